/** Whether a connection is within `WATCH` or `MULTI`, which ioredis forgets when it reconnects. */
export class TransactionState {
  private isWatching = false;
  private isInMulti = false;
  private isVoid = false;

  get isOpen(): boolean {
    return this.isWatching || this.isInMulti;
  }

  noteDrop(): void {
    this.isVoid = this.isOpen;
  }

  /** False if the command is part of a transaction that began on an earlier socket. */
  admits(name: string): boolean {
    this.isWatching ||= name === "watch";
    this.isInMulti ||= name === "multi";
    const isRefused = this.isVoid && this.isInMulti;
    if (name === "exec" || name === "discard" || (name === "unwatch" && !this.isInMulti)) {
      this.isWatching = this.isInMulti = this.isVoid = false;
    }
    return !isRefused;
  }
}
