/** Tracks whether a connection is in `WATCH` or `MULTI`, which ioredis forgets on a reconnect. */
export class TransactionState {
  private isWatching = false;
  private isInMulti = false;
  private isBroken = false;

  get isOpen(): boolean {
    return this.isWatching || this.isInMulti;
  }

  noteDrop(): void {
    this.isBroken = this.isOpen;
  }

  /** Returns false if the command is part of a transaction that began on an earlier socket. */
  admits(name: string): boolean {
    this.isWatching ||= name === "watch";
    this.isInMulti ||= name === "multi";
    const isRefused = this.isBroken && this.isInMulti;
    if (name === "exec" || name === "discard" || (name === "unwatch" && !this.isInMulti)) {
      this.isWatching = this.isInMulti = this.isBroken = false;
    }
    return !isRefused;
  }
}
