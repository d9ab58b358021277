import { randomUUID } from "node:crypto";
import { setTimeout as sleep } from "node:timers/promises";

import type { Cluster, Redis } from "ioredis";

import { Blocks, type Key } from "./blocks";
import { type ChangeOptions, ChangeStream } from "./changes";
import { Discovery } from "./discovery";
import { ClaimLost, Conflict, InProgress, NotAcquired } from "./errors";
import { LeaseRenewer, type Lease } from "./lease";
import { type DriverOptions, Routes } from "./routes";
import { parseUrl } from "./settings";
import { Sharded } from "./sharded";
import { Single } from "./single";

export interface HoldOptions {
  ttlMs: number;
  waitMs?: number;
  /** If set, the lease is one place in a semaphore that admits this many holders. */
  holders?: number;
}

export interface CacheOptions {
  ttlMs: number;
  /** How long others wait for the caller that loads. The default is 10,000. */
  fillMs?: number;
  staleMs?: number;
}

type Producer = () => Promise<string | Buffer> | string | Buffer;

const POLL_MS = 20;

/** Connects to a server, a managed group or a cluster. The options go to ioredis. */
export async function connect(url: string, options: DriverOptions = {}): Promise<Client> {
  const routes = await Routes.find(new Discovery(parseUrl(url)), options);
  const driver = routes.layout.isSharded ? new Sharded(routes) : new Single(routes);
  try {
    await driver.ping();
  } catch (error) {
    driver.disconnect();
    throw error;
  }
  return new Client(driver, routes.discovery);
}

/** A client offers the building blocks and the change stream. Other commands are on `redis`. */
export class Client extends Blocks {
  readonly #discovery: Discovery;

  /** @internal */
  constructor(driver: Redis | Cluster, discovery: Discovery) {
    super(driver);
    this.#discovery = discovery;
  }

  /** Holds a lease during the work. Throws `NotAcquired` before it, or `LeaseLost` after it. */
  async hold<T>(key: Key, options: HoldOptions, work: (lease: Lease) => Promise<T>): Promise<T> {
    const [token, askedAt] = await this.#acquire(key, options);
    const renewer = new LeaseRenewer(options.ttlMs, askedAt, () =>
      this.renew(key, token, options.ttlMs),
    );
    let result;
    try {
      result = await work({ token, signal: renewer.signal });
    } catch (error) {
      renewer.stop();
      // A failed release must not hide the work's error. The lease expires anyway.
      if (!renewer.signal.aborted) await this.release(key, token).catch(() => {});
      throw error;
    }
    renewer.stop();
    if (!renewer.signal.aborted && !(await this.release(key, token))) renewer.lose();
    renewer.signal.throwIfAborted();
    return result;
  }

  async #acquire(key: Key, { ttlMs, waitMs = 0, holders }: HoldOptions): Promise<[number, number]> {
    const giveUpAt = performance.now() + waitMs;
    for (;;) {
      const askedAt = performance.now();
      const token = await (holders === undefined
        ? this.lease(key, ttlMs)
        : this.semaphore(key, holders, ttlMs));
      if (token !== null) return [token, askedAt];
      if (askedAt >= giveUpAt) throw new NotAcquired("the lease is held by others");
      await sleep(POLL_MS);
    }
  }

  /** Does the work, or returns the result of an earlier call. Work that throws can be tried
   * again. Throws `InProgress`, `Conflict` or `ClaimLost`. */
  async idempotent(key: Key, fingerprint: Key, ttlMs: number, work: Producer): Promise<Buffer> {
    const owner = randomUUID();
    // A BEGIN that failed may still have run. A failed ABORT must not hide the first error.
    const abort = async (error: unknown): Promise<never> => {
      await this.idemAbort(key, fingerprint, owner).catch(() => {});
      throw error;
    };
    const attempt = await this.idemBegin(key, fingerprint, owner, ttlMs).catch(abort);
    if (attempt.state === "completed") return attempt.result;
    if (attempt.state === "pending") {
      throw new InProgress("another attempt at this request is under way");
    }
    if (attempt.state === "conflict") {
      throw new Conflict("the key has been used for another request");
    }
    const result = await (async () => Buffer.from(await work()))().catch(abort);
    const isStored = await this.idemComplete(key, fingerprint, owner, result).catch((error) => {
      throw new ClaimLost(result, error);
    });
    if (!isStored) throw new ClaimLost(result);
    return result;
  }

  /** Returns the key's value. If the value is missing, only one of the callers loads it. */
  async cached(key: Key, options: CacheOptions, load: Producer): Promise<Buffer> {
    const { ttlMs, fillMs = 10_000, staleMs } = options;
    for (;;) {
      const { value, token } = await this.fillGet(key, fillMs);
      if (token !== null) {
        const loaded = Buffer.from(await load());
        await this.fillSet(key, loaded, ttlMs, token, staleMs);
        return loaded;
      }
      if (value !== null) return value;
      await sleep(POLL_MS);
    }
  }

  /** Streams the changes of all shards. Resolves once every shard's subscription has begun. */
  changes(options: ChangeOptions = {}): Promise<ChangeStream> {
    return ChangeStream.open(this.#discovery, options);
  }

  /** Commands that are under way may fail. Change streams have their own `close`. */
  close(): void {
    this.redis.disconnect();
  }
}
