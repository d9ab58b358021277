/** A change stream merges all shards' feeds, keeping each key's order across slot migrations. */

import { Directory } from "./directory";
import type { Discovery } from "./discovery";
import { Resync } from "./errors";
import type { ChangeEvent } from "./events";
import { Feed, groupOf, type Item, RETRY_DELAY_MS, hasReached, shardOf, SNAPSHOT } from "./feed";

export interface ChangeOptions {
  /** "now", which is the default, "snapshot" or a saved position. */
  start?: string;
  match?: string | Buffer;
  types?: string[];
  values?: boolean;
  effects?: boolean;
  committed?: boolean;
}

interface FeedState {
  feed: Feed;
  items: AsyncGenerator<Item, Item>;
  next?: Item | Error;
}

const REFRESH_MS = 5000;
const PROGRESS_MS = 1000;

function feedOptions({ match, types, values, effects, committed }: ChangeOptions) {
  if (values && effects) throw new TypeError("a stream has either values or effects");
  const flags = Object.entries({ VALUES: values, EFFECTS: effects, COMMITTED: committed });
  return [
    ...(match === undefined ? [] : ["MATCH", match]),
    ...(types?.length ? ["TYPES", types.join()] : []),
    ...flags.filter(([, isSet]) => isSet).map(([name]) => name),
  ];
}

function beginning(shard: string): string {
  return `0:${shard.slice(groupOf(shard).length)}:0`;
}

/** A change stream yields events. It closes on an error, and when a `for await` loop is left. */
export class ChangeStream implements AsyncIterable<ChangeEvent> {
  /** The position of the latest event, or the position at which the stream began. */
  position: string | null = null;
  readonly #directory: Directory;
  readonly #options: (string | Buffer)[];
  readonly #sources = new Map<string, FeedState>();
  /** How far each shard has been delivered. Removed shards stay, as later marks may name them. */
  readonly #cursors = new Map<string, string | null>();
  readonly #missedAt = new Map<string, number>();
  #publishedAt = performance.now();
  #refresh?: { timer: NodeJS.Timeout; isUrgent: boolean };
  #isClosed = false;
  #wake = (): void => {};

  private constructor(discovery: Discovery, options: ChangeOptions) {
    this.#directory = new Directory(discovery);
    this.#options = feedOptions(options);
  }

  /** @internal */
  static async open(discovery: Discovery, options: ChangeOptions): Promise<ChangeStream> {
    const stream = new ChangeStream(discovery, options);
    await stream.#subscribe(options.start ?? "now").catch((error: Error) => {
      stream.close();
      throw error;
    });
    return stream;
  }

  async #subscribe(start: string): Promise<void> {
    const keyword = { now: "NOW", snapshot: SNAPSHOT }[start];
    for (const cursor of keyword ? [] : start.split(",")) {
      this.#cursors.set(shardOf(cursor), cursor.slice(groupOf(cursor).length));
    }
    await this.#directory.refresh();
    const { addresses, problem } = this.#directory;
    if (problem) throw problem;
    if (!keyword && ![...this.#cursors.keys()].some((shard) => addresses.has(shard))) {
      throw new Resync("none of the position's shards is here");
    }
    for (const [shard, address] of addresses) {
      const { feed } = this.#add(shard, keyword ?? this.#cursors.get(shard) ?? beginning(shard));
      this.#cursors.set(shard, await feed.subscribe(address));
    }
    for (const source of this.#sources.values()) this.#pull(source);
    this.position = this.#currentPosition();
    this.#scheduleRefresh(false);
  }

  #add(shard: string, start: string): FeedState {
    const ask = () => this.#requestRefresh();
    const feed = new Feed(shard, start, this.#options, this.#directory, ask);
    const source = { feed, items: feed.items() };
    this.#sources.set(shard, source);
    return source;
  }

  #pull(source: FeedState): void {
    source.next = undefined;
    const arrive = (item: Item | Error) => {
      source.next = item;
      this.#wake();
    };
    source.items.next().then(({ value }) => arrive(value), arrive);
  }

  #requestRefresh(): void {
    if (this.#refresh?.isUrgent === false) this.#scheduleRefresh(true);
  }

  #scheduleRefresh(isUrgent: boolean): void {
    clearTimeout(this.#refresh?.timer);
    if (this.#isClosed) return;
    const refresh = async () => {
      this.#refresh = undefined;
      await this.#directory.refresh();
      this.#scheduleRefresh(false);
      this.#wake();
    };
    const timer = setTimeout(() => void refresh(), isUrgent ? RETRY_DELAY_MS : REFRESH_MS);
    this.#refresh = { timer, isUrgent };
  }

  async *[Symbol.asyncIterator](): AsyncGenerator<ChangeEvent> {
    try {
      while (!this.#isClosed) {
        const event = this.#poll();
        if (event) yield event;
        else await new Promise<void>((resolve) => (this.#wake = resolve));
      }
    } finally {
      this.close();
    }
  }

  #poll(): ChangeEvent | undefined {
    for (const shard of this.#directory.addresses.keys()) {
      if (this.#sources.has(shard)) continue;
      const start = this.#cursors.get(shard) ?? beginning(shard);
      this.#cursors.set(shard, start);
      this.#pull(this.#add(shard, start));
    }
    for (let taken; (taken = this.#take());) {
      const [shard, item] = taken;
      if (item.kind !== "step") continue;
      this.#cursors.set(shard, item.cursor);
      if (item.event) return { ...item.event, position: this.#publishPosition() };
    }
    const position = this.#currentPosition();
    const isDue = !this.position || performance.now() >= this.#publishedAt + PROGRESS_MS;
    if (!position || position === this.position || !isDue) return undefined;
    this.#publishPosition();
    return { kind: "progress", position };
  }

  #take(): [string, Item] | undefined {
    for (const [shard, source] of this.#sources) {
      const item = source.next;
      if (item instanceof Error) throw item;
      if (!item || (item.kind === "after" && !this.#hasReached(item))) continue;
      // The feed moves to the back, so that the other feeds come first next time.
      this.#sources.delete(shard);
      if (item.kind !== "gone") {
        this.#sources.set(shard, source);
        this.#pull(source);
      }
      return [shard, item];
    }
    return undefined;
  }

  #hasReached({ shard, cursor: mark }: { shard: string; cursor: string }): boolean {
    const cursor = this.#cursors.get(shard);
    if (cursor && hasReached(cursor, mark)) return true;
    if (!this.#sources.has(shard)) {
      // The shard may be new, and the refresh under way may have begun before it joined.
      const refreshes = this.#directory.completeRefreshes;
      const missedAt = this.#missedAt.get(shard) ?? refreshes;
      if (refreshes >= missedAt + 2) {
        throw new Resync(`shard ${shard} was removed before all its changes were read`);
      }
      this.#missedAt.set(shard, missedAt);
      this.#requestRefresh();
    }
    return false;
  }

  #currentPosition(): string | null {
    const cursors = [...this.#cursors].map(([shard, cursor]) => cursor && groupOf(shard) + cursor);
    return cursors.includes(null) ? null : cursors.sort().join();
  }

  #publishPosition(): string | null {
    this.#publishedAt = performance.now();
    return (this.position = this.#currentPosition());
  }

  close(): void {
    this.#isClosed = true;
    clearTimeout(this.#refresh?.timer);
    for (const { feed } of this.#sources.values()) feed.close();
    this.#wake();
  }
}
