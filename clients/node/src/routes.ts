/** `Routes` knows a client's servers and keys, and sends the commands that ioredis cannot route. */

import type { EventEmitter } from "node:events";

import { Command, Redis, type RedisOptions } from "ioredis";

import type { Discovery, Layout } from "./discovery";
import { hasCode, ServerError, Unavailable } from "./errors";
import { hookErrors, openWith } from "./hooks";
import { PROBE_MS } from "./probe";
import { type Address, hostAndPort, type Settings } from "./settings";
import { slotOfWord } from "./slots";

export type DriverOptions = Omit<RedisOptions, "keyPrefix" | "replyMapping">;
type Description = [name: string, arity: number, flags: string[], ...keys: KeyPlaces];
type KeyPlaces = [first: number, last: number, step: number];

const REFRESH_MS = 5000;
const REFRESH_MS_IF_STALE = 500;
const REPLICA_ERRORS = ["LOADING", "MASTERDOWN", "NOREPLICAS", "MOVED", "CLUSTERDOWN", "TRYAGAIN"];

export class Routes {
  readonly settings: Settings;
  readonly options: DriverOptions;
  private readonly links = new Map<string, Redis>();
  private refreshedAt = performance.now();
  private isStale = false;
  private isClosed = false;
  private turn = 0;

  private constructor(
    readonly discovery: Discovery,
    public layout: Layout,
    private readonly commands: Map<string, Description>,
    options: DriverOptions,
  ) {
    const { credentials, db, tls, timeoutMs } = (this.settings = discovery.settings);
    this.options = {
      ...credentials,
      db,
      tls,
      socketTimeout: timeoutMs,
      connectTimeout: PROBE_MS,
      ...options,
      // Nothing is resent, and nothing is sent before the opening commands are answered.
      maxRetriesPerRequest: 0,
      autoResendUnfulfilledCommands: false,
      enableReadyCheck: true,
      lazyConnect: true,
    };
  }

  static async find(discovery: Discovery, options: DriverOptions): Promise<Routes> {
    const layout = await discovery.discover();
    if (layout.isSharded && discovery.settings.db) {
      throw new TypeError("a server with several shards has only database 0");
    }
    const needsKeys = layout.isSharded || discovery.settings.read !== "primary";
    const all = needsKeys ? await discovery.call<Description[]>(layout.reportedBy, "command") : [];
    return new Routes(discovery, layout, new Map(all.map((entry) => [entry[0], entry])), options);
  }

  /** Returns a copy that has its own connections. */
  copy(options?: DriverOptions): Routes {
    return new Routes(this.discovery, this.layout, this.commands, { ...this.options, ...options });
  }

  /** Returns a command's slots. Also tells ioredis its slot, and its keys if ioredis lacks them. */
  slotsOf(command: Command): number[] {
    const keys = command.getKeys();
    const [, , , first = 0, last = 0, step = 1] = this.describe(command) ?? [];
    if (!keys.length && first > 0) {
      const words = command.args.slice(first - 1, last < 0 ? last + 1 || undefined : last);
      keys.push(...(words.filter((_, index) => index % step === 0) as (string | Buffer)[]));
    }
    const slots = keys.map(slotOfWord);
    command.getSlot = () => slots[0] as number;
    return [...new Set(slots)];
  }

  private describe(command: Command): Description | undefined {
    return this.commands.get(command.name.toLowerCase());
  }

  isReplicaRead(command: Command): boolean {
    if (this.settings.read === "primary") return false;
    const [name = "", , flags = [], first = 0] = this.describe(command) ?? [];
    // A scan's cursor is valid only on the server that issued it.
    const isRead = flags.includes("readonly") && first > 0 && !name.endsWith("scan");
    return isRead && (!this.layout.isSharded || this.slotsOf(command).length === 1);
  }

  /** Settles the command, or passes it to `askPrimary`. */
  async readFromReplica(command: Command, askPrimary: () => void): Promise<void> {
    const [slot = 0] = this.slotsOf(command);
    const { shards } = await this.recentLayout();
    const shard = shards.find(({ slots }) =>
      slots.some(([from, to]) => from <= slot && slot <= to),
    );
    const replicas = shard?.replicas ?? [];
    const turn = this.turn++ % replicas.length;
    let problem = "There is none";
    for (const address of [...replicas.slice(turn), ...replicas.slice(0, turn)]) {
      try {
        return command.resolve(await this.send(address, "replica", command.name, command.args));
      } catch (error) {
        if (error instanceof ServerError && !hasCode(error, ...REPLICA_ERRORS)) throw error;
        problem = (error as Error).message;
        this.isStale = true;
      }
    }
    this.isStale = true;
    if (this.settings.read === "replica") throw new Unavailable(`no replica answered. ${problem}`);
    askPrimary();
  }

  async recentLayout(): Promise<Layout> {
    if (performance.now() > this.refreshedAt + (this.isStale ? REFRESH_MS_IF_STALE : REFRESH_MS)) {
      this.refreshedAt = performance.now();
      this.isStale = false;
      // The known replicas can answer while there is no primary.
      this.layout = await this.discovery.discover().catch(() => this.layout);
    }
    return this.layout;
  }

  /** Returns the unconverted reply, which the caller's own command then converts. */
  send(address: Address, role: "primary" | "replica", name: string, words: unknown[]) {
    if (this.isClosed) return Promise.reject(new Unavailable("the client is closed"));
    let link = this.links.get(role + address);
    if (!link || link.status === "end") {
      // The link speaks RESP2, whose replies need no conversion that depends on the connection.
      link = new Redis({
        ...this.options,
        ...hostAndPort(address),
        protocol: 2,
        retryStrategy: null,
      });
      const readOnly = this.layout.isSharded ? ["readonly"] : undefined;
      openWith(link, role === "primary" ? this.settings.durability : readOnly);
      this.links.set(role + address, link);
    }
    const command = new Command(name, words as string[]);
    hookErrors(command);
    return rawReply(command, () => link.sendCommand(command));
  }

  /** Closes this object's connections whenever the ioredis client ends. */
  endWith(driver: EventEmitter): void {
    driver.on("end", () => this.close()).on("connecting", () => (this.isClosed = false));
  }

  close(): void {
    this.isClosed = true;
    for (const link of this.links.values()) link.disconnect();
    this.links.clear();
  }
}

/** Leaves out the conversions that ioredis makes for a command's name, such as HGETALL's. */
export function rawReply(command: Command, send: () => unknown): Promise<unknown> {
  return new Promise((resolve, reject) => {
    command.resolve = resolve;
    command.promise.catch(reject);
    send();
  });
}
