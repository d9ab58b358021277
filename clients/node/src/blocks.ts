/** Each of Ruvio's building blocks is a typed method. */

import type { Cluster, Redis } from "ioredis";

export type Key = string | Buffer;
export type Value = string | Buffer | number;

/** A rate limiter answers whether a call may pass. */
export interface Allowance {
  allowed: boolean;
  remaining: number;
  retryAfterMs: number;
}

/** `idemBegin` answers with the state of a request, and its result if it has completed. */
export type Attempt =
  { state: "acquired" | "pending" | "conflict" } | { state: "completed"; result: Buffer };

/** A caller that gets a `token` must load the value, and pass both to `fillSet`. */
export interface Fill {
  state: "hit" | "fill" | "busy" | "stale";
  value: Buffer | null;
  token: string | null;
}

function option(name: string, value?: Value): Value[] {
  return value === undefined ? [] : [name, value];
}

function score(text: string): number {
  return Number(text.replace("inf", "Infinity"));
}

export class Blocks {
  /** @param redis The ioredis client, which has all other commands. */
  constructor(readonly redis: Redis | Cluster) {}

  #call<T>(name: string, ...words: Value[]): Promise<T> {
    return this.redis.callBuffer(name, ...words) as Promise<T>;
  }

  async #flag(name: string, ...words: Value[]): Promise<boolean> {
    return ![null, 0, "0"].includes(await this.#call(name, ...words));
  }

  async #number(name: string, ...words: Value[]): Promise<number> {
    return Number(await this.#call(name, ...words));
  }

  async #numberOrNull(name: string, ...words: Value[]): Promise<number | null> {
    const reply = await this.#call(name, ...words);
    return reply === null ? null : Number(reply);
  }

  async #limit(...words: Value[]): Promise<Allowance> {
    const reply = await this.#call<unknown[]>("limit", ...words, "WITHRETRY");
    const [left, retryAfterMs] = [Number(reply[0]), Number(reply[1])];
    return { allowed: left >= 0, remaining: Math.max(left, 0), retryAfterMs };
  }

  /** Returns a fencing token, or null while another client holds the lease. */
  lease(key: Key, ttlMs: number): Promise<number | null> {
    return this.#numberOrNull("lease", key, ttlMs);
  }

  /** Returns a fencing token, or null while all places are taken. */
  semaphore(key: Key, holders: number, ttlMs: number): Promise<number | null> {
    return this.#numberOrNull("semaphore", key, holders, ttlMs);
  }

  renew(key: Key, token: number, ttlMs: number): Promise<boolean> {
    return this.#flag("renew", key, token, ttlMs);
  }

  release(key: Key, token: number): Promise<boolean> {
    return this.#flag("release", key, token);
  }

  /** Returns true for the first caller only. */
  once(key: Key, ttlMs: number): Promise<boolean> {
    return this.#flag("once", key, ttlMs);
  }

  limitFixed(key: Key, most: number, windowMs: number): Promise<Allowance> {
    return this.#limit(key, most, windowMs);
  }

  limitSliding(key: Key, most: number, windowMs: number): Promise<Allowance> {
    return this.#limit(key, most, windowMs, "SLIDING");
  }

  limitTokens(key: Key, capacity: number, refillMs: number, cost = 1): Promise<Allowance> {
    return this.#limit(key, capacity, refillMs, "TOKENS", "COST", cost);
  }

  async idemBegin(key: Key, fingerprint: Key, owner: Key, ttlMs: number): Promise<Attempt> {
    const words = [key, "BEGIN", fingerprint, owner, ttlMs];
    const [state, result] = await this.#call<Buffer[]>("idem", ...words);
    return { state: String(state), ...(result && { result }) } as Attempt;
  }

  idemComplete(key: Key, fingerprint: Key, owner: Key, result: Value): Promise<boolean> {
    return this.#flag("idem", key, "COMPLETE", fingerprint, owner, result);
  }

  idemAbort(key: Key, fingerprint: Key, owner: Key): Promise<boolean> {
    return this.#flag("idem", key, "ABORT", fingerprint, owner);
  }

  setIfEqual(key: Key, value: Value, expected: Value, ttlMs?: number): Promise<boolean> {
    return this.#flag("set", key, value, "IFEQ", expected, ...option("PX", ttlMs));
  }

  setIfGreater(key: Key, value: number, ttlMs?: number): Promise<boolean> {
    return this.#flag("set", key, value, "IFGT", ...option("PX", ttlMs));
  }

  setIfLess(key: Key, value: number, ttlMs?: number): Promise<boolean> {
    return this.#flag("set", key, value, "IFLT", ...option("PX", ttlMs));
  }

  deleteIfEqual(key: Key, expected: Value): Promise<boolean> {
    return this.#flag("delex", key, "IFEQ", expected);
  }

  /** Returns the sum, or null if it would be above the limit. */
  incrUpTo(key: Key, amount: number, limit: number): Promise<number | null> {
    return this.#numberOrNull("incrby", key, amount, "MAX", limit);
  }

  /** Returns what is left, or null if there is too little. */
  take(key: Key, amount: number): Promise<number | null> {
    return this.#numberOrNull("take", key, amount);
  }

  /** Returns both new values, or null if the source has too little or the target no room. */
  async transfer(
    source: Key,
    target: Key,
    amount: number,
    limit?: number,
  ): Promise<[number, number] | null> {
    const words = [source, target, amount, ...option("MAX", limit)];
    const reply = await this.#call<unknown[] | null>("transfer", ...words);
    return reply && [Number(reply[0]), Number(reply[1])];
  }

  /** Returns the new version. Throws `VersionMismatch`. */
  setVersioned(key: Key, value: Value, version?: number): Promise<number> {
    return this.#number("setv", key, value, ...(version === undefined ? [] : [version]));
  }

  async fillGet(key: Key, fillMs: number): Promise<Fill> {
    const [word, ...rest] = await this.#call<(Buffer | null)[]>("fillget", key, fillMs);
    const state = String(word).toLowerCase() as Fill["state"];
    const [value = null, token] = state === "fill" ? [null, ...rest] : rest;
    return { state, value, token: token?.toString() ?? null };
  }

  fillSet(key: Key, value: Value, ttlMs: number, token: string, staleMs?: number) {
    return this.#flag("fillset", key, value, ttlMs, token, ...option("SWR", staleMs));
  }

  lpushCapped(key: Key, cap: number, ...values: Value[]): Promise<number> {
    return this.#number("lpushcap", key, cap, ...values);
  }

  rpushCapped(key: Key, cap: number, ...values: Value[]): Promise<number> {
    return this.#number("rpushcap", key, cap, ...values);
  }

  async zpopByScore(
    key: Key,
    highest: number,
    count = 1,
    lowest?: number,
  ): Promise<[member: Buffer, score: number][]> {
    const words = [key, highest, ...option("MIN", lowest), "COUNT", count, "WITHSCORES"];
    const flat = (await this.#call<Buffer[][]>("zpopbyscore", ...words)).flat();
    const members = flat.filter((_, index) => index % 2 === 0);
    return members.map((member, index) => [member, score(String(flat[2 * index + 1]))]);
  }

  zmoveDue(key: Key, target: Key, highest: number, count = 1): Promise<number> {
    return this.#number("zmovedue", key, target, highest, "COUNT", count);
  }

  /** Adds an entry that consumer groups get only after the delay, and returns its id. */
  async xaddDelayed(key: Key, delayMs: number, fields: Record<string, Value>): Promise<string> {
    const pairs = Object.entries(fields).flat();
    return (await this.#call<Buffer>("xadd", key, "DELAY", delayMs, "*", ...pairs)).toString();
  }
}
