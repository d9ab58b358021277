import { setTimeout as sleep } from "node:timers/promises";

import { LeaseLost } from "./errors";

export interface Lease {
  /** Pass this fencing token to the resource that the lease protects. */
  readonly token: number;
  /** Aborted, with a `LeaseLost`, once others may have the lease. */
  readonly signal: AbortSignal;
}

const RENEWALS_PER_TTL = 3;
const RETRIES_PER_TTL = 10;

/** Renews a lease. A renewal can hang, so the deadline has a timer of its own. */
export class LeaseRenewer {
  private readonly lost = new AbortController();
  private readonly stopped = new AbortController();
  private deadline?: NodeJS.Timeout;
  readonly signal = this.lost.signal;

  constructor(
    private readonly ttlMs: number,
    askedAt: number,
    renew: () => Promise<boolean>,
  ) {
    this.extend(askedAt);
    // The promise rejects when `stop` is called, which is how the loop normally ends.
    this.renewPeriodically(renew).catch(() => {});
  }

  /** Counts from before the request, so that the deadline is never later than the server's. */
  private extend(askedAt: number): void {
    clearTimeout(this.deadline);
    const left = Math.max(askedAt + this.ttlMs - performance.now(), 0);
    this.deadline = setTimeout(() => this.lose(), left);
  }

  private async renewPeriodically(renew: () => Promise<boolean>): Promise<void> {
    const { signal } = this.stopped;
    for (let share = RENEWALS_PER_TTL; ;) {
      await sleep(this.ttlMs / share, undefined, { signal });
      const askedAt = performance.now();
      const holds = await renew().catch(() => undefined);
      signal.throwIfAborted();
      if (holds === false) return this.lose();
      if (holds) this.extend(askedAt);
      share = holds ? RENEWALS_PER_TTL : RETRIES_PER_TTL;
    }
  }

  lose(): void {
    this.stop();
    this.lost.abort(new LeaseLost("the lease ended before its work did"));
  }

  stop(): void {
    clearTimeout(this.deadline);
    this.stopped.abort();
  }
}
