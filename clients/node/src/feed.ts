/** A feed reads one shard's changes, and resumes when its connection breaks. */

import { setTimeout as sleep } from "node:timers/promises";

import type { Directory } from "./directory";
import { Resync } from "./errors";
import type { Change, Moved, Rewound, Transaction } from "./events";
import type { Probe } from "./probe";
import type { Address } from "./settings";

export const SNAPSHOT = "SNAPSHOT";
export const RETRY_DELAY_MS = 200;
const RETRY_TIMEOUT_MS = 60_000;
// The server sends a heartbeat every second.
const READ_TIMEOUT_MS = 10_000;
// The server sends no heartbeats while it writes or reads a snapshot.
const SNAPSHOT_READ_TIMEOUT_MS = 600_000;
// A connection that has lasted this long resets the retry timeout.
const HEALTHY_AFTER_MS = 1000;
const SNAPSHOT_BATCH_SIZE = 1000;

type FeedEvent = Transaction | Moved | Rewound;
export type Item =
  /** The feed has reached `cursor`, which is null within a snapshot. */
  | { kind: "step"; cursor: string | null; event?: FeedEvent }
  /** The feed's next items must wait until `shard` has been delivered up to `cursor`. */
  | { kind: "after"; shard: string; cursor: string }
  /** The shard's group has been removed. */
  | { kind: "gone" };

type Message = [kind: Buffer, subject: Buffer, ...ChangeFields];
type ChangeFields = [db: number, type: Buffer, key: Buffer | null, Buffer | Buffer[][] | null];

/** Turns the cursor `group/generation:shard:sequence` into `group/shard`. */
export function shardOf(cursor: string): string {
  const parts = /^(.*\/)?\d+:(\d+):\d+$/.exec(cursor);
  if (!parts) throw new TypeError("not a position of a change stream");
  return `${parts[1] ?? ""}${parts[2]}`;
}

/** Returns the `group/` prefix of a name, or an empty string if there is no group. */
export function groupOf(name: string): string {
  return name.slice(0, name.lastIndexOf("/") + 1);
}

/** Compares the generations too, because a failover reuses sequence numbers. */
export function hasReached(cursor: string, mark: string): boolean {
  const reached = cursor.split(":");
  return mark.split(":").every((needed, index) => BigInt(reached[index] ?? 0) >= BigInt(needed));
}

export class Feed {
  private probe?: Probe;
  private isInSnapshot: boolean;
  private isClosed = false;
  private failingSince?: number;

  constructor(
    readonly shard: string,
    /** The cursor of the last whole record that has been passed on. */
    private cursor: string,
    private readonly options: (string | Buffer)[],
    private readonly directory: Directory,
    private readonly requestRefresh: () => void,
  ) {
    this.isInSnapshot = cursor === SNAPSHOT;
  }

  /** Subscribes to the shard's changes, and returns the cursor to resume from. */
  async subscribe(address: Address): Promise<string | null> {
    const probe = (this.probe = await this.directory.discovery.probe(address));
    if (this.isClosed) probe.close();
    probe.listen("changes", "SUBSCRIBE", "FROM", this.cursor, "MARKS", ...this.options);
    const reply = await this.receive<Buffer>(probe).then(String, (error: Error) => {
      const isForeign = error.message.includes("generation is unknown");
      throw isForeign ? new Resync(`shard ${this.shard}: ${error.message}`) : error;
    });
    // A cursor from before a failover is kept until the `rewound` event has been delivered.
    if (!/^[1-9]/.test(this.cursor)) this.cursor = reply;
    return this.isInSnapshot ? null : this.cursor;
  }

  private receive<T>(probe: Probe): Promise<T> {
    return probe.receive(this.isInSnapshot ? SNAPSHOT_READ_TIMEOUT_MS : READ_TIMEOUT_MS);
  }

  async *items(): AsyncGenerator<Item, Item> {
    while (!this.isClosed) {
      try {
        if (!this.probe) {
          const address = this.directory.locate(this.shard);
          if (!address) break;
          await this.subscribe(address);
        }
        if (this.probe) yield* this.read(this.probe);
      } catch (error) {
        if (error instanceof Resync || this.isClosed) throw error;
        if (this.isInSnapshot) {
          throw new Resync(`the snapshot of shard ${this.shard} broke off`, { cause: error });
        }
        this.failingSince ??= performance.now();
        if (performance.now() > this.failingSince + RETRY_TIMEOUT_MS) throw error;
        this.requestRefresh();
        await sleep(RETRY_DELAY_MS);
      } finally {
        this.probe?.close();
        this.probe = undefined;
      }
    }
    return { kind: "gone" };
  }

  /** Returns when the shard has another primary. */
  private async *read(probe: Probe): AsyncGenerator<Item> {
    const { shard } = this;
    let record = this.cursor;
    let changes: Change[] = [];
    const transaction = (): FeedEvent => ({ kind: "transaction", shard, changes, position: null });
    const healthyAt = performance.now() + HEALTHY_AFTER_MS;
    for (;;) {
      const [word, subject, ...fields] = await this.receive<Message>(probe);
      const [kind, text] = [String(word), String(subject)];
      if (performance.now() > healthyAt) this.failingSince = undefined;
      if (kind === "resync") throw new Resync(`shard ${shard}: ${text}`);
      if (this.isInSnapshot && kind === "change" && !changes.length) record = text;
      if (kind !== "change" || text !== record) {
        this.isInSnapshot = false;
        if (changes.length) yield this.advance(record, transaction());
        record = text;
        changes = [];
      }
      if (kind === "change" && String(fields[1]) === "moved") {
        const [first = 0, last = first] = String(fields[2]).split("-").map(Number);
        yield this.advance(text, { kind: "moved", shard, first, last, position: null });
      } else if (kind === "change") {
        if (this.isInSnapshot && changes.length === SNAPSHOT_BATCH_SIZE) {
          yield { kind: "step", cursor: null, event: transaction() };
          changes = [];
        }
        changes.push(change(...fields));
      } else if (kind === "rewound") {
        yield this.advance(text, { kind, shard, cursor: text, position: null });
      } else if (kind === "after") {
        const source = shardOf(groupOf(text) ? text : groupOf(shard) + text);
        yield { kind, shard: source, cursor: text.slice(groupOf(text).length) };
      } else if (kind === "cursor") {
        yield this.advance(text);
        if (this.directory.locate(shard) !== probe.address) return;
      }
    }
  }

  private advance(cursor: string, event?: FeedEvent): Item {
    this.cursor = cursor;
    return { kind: "step", cursor, event };
  }

  close(): void {
    this.isClosed = true;
    this.probe?.close();
  }
}

function change(...[db, type, key, payload]: ChangeFields): Change {
  const [value, effects] = Array.isArray(payload) ? [null, payload] : [payload, []];
  return { db, type: String(type), key, value, effects };
}
