/** `Sharded` extends ioredis's cluster client with the commands that span shards. */

import { Cluster, Command, type Redis, ScanStream } from "ioredis";
import type { ChainableCommander } from "ioredis";

import { members } from "./discovery";
import { CrossSlot } from "./errors";
import { hookErrors, openWith } from "./hooks";
import { rawReply, type Routes } from "./routes";
import { hostAndPort } from "./settings";
import { spanning, takesOwnConnections } from "./spanning";

type Routing = Parameters<Cluster["sendCommand"]>;
type Callback = (error: Error) => void;

/** ioredis's pipeline has these members beyond its declared type. */
interface Pipeline {
  _queue: Command[];
  isCluster: boolean;
  exec(callback?: Callback): Promise<unknown>;
  execBuffer(callback?: Callback): Promise<unknown>;
}

// ioredis has no backoff for TRYAGAIN. These waits add up to those of seven from 5 to 320 ms.
const TRIES = 8;
const TRY_AGAIN_MS = 90;
const RECONNECT_MS = 100;

export class Sharded extends Cluster {
  readonly #routes: Routes;

  constructor(routes: Routes) {
    super(members(routes.layout).map(hostAndPort), {
      lazyConnect: true,
      redisOptions: routes.options,
      // Keeps host names, because certificates are issued for them.
      dnsLookup: (host, done) => done(null, host),
      maxRedirections: TRIES,
      retryDelayOnTryAgain: TRY_AGAIN_MS,
      // Any other value resends the commands of a connection that has dropped.
      retryDelayOnFailover: 0,
      clusterRetryStrategy(this: Cluster, _, cause) {
        const queue = this as unknown as { flushQueue(error: Error): void };
        queue.flushQueue(cause ?? new Error("no server answers"));
        return RECONNECT_MS;
      },
    });
    this.#routes = routes;
    this.on("+node", (node: Redis) => openWith(node, routes.settings.durability));
    routes.endWith(this);
    // The event can be ignored, because each error also reaches the commands that it fails.
    this.on("error", () => {});
  }

  override sendCommand(...[command, stream, node]: Routing): unknown {
    const routes = this.#routes;
    if (!hookErrors(command) || node) return super.sendCommand(command, stream, node);
    const sendPart = (name: string, words: unknown[]) => {
      const part = new Command(name, words as string[]);
      return rawReply(part, () => this.sendCommand(part, stream));
    };
    const whole = spanning(command, routes, sendPart);
    if (whole) {
      whole.then(command.resolve, command.reject);
    } else if (!stream && routes.isReplicaRead(command)) {
      routes.readFromReplica(command, () => void super.sendCommand(command)).catch(command.reject);
    } else {
      super.sendCommand(command);
    }
    return command.promise;
  }

  override pipeline(commands?: unknown[][]): ChainableCommander {
    return this.#routed(super.pipeline(commands));
  }

  override multi(): ChainableCommander;
  override multi(options: { pipeline: false }): Promise<"OK">;
  override multi(options: { pipeline: true } | unknown[][]): ChainableCommander;
  override multi(options?: { pipeline: boolean } | unknown[][]): unknown {
    if (options && "pipeline" in options && !options.pipeline) {
      return Promise.reject(new TypeError("on several shards, a transaction must be a pipeline"));
    }
    return this.#routed(super.multi(options as unknown[][]));
  }

  /** ioredis takes only a pipeline for one node. A pipeline with `isCluster` unset hands its
   * commands to `sendCommand` one by one, which groups them by port without waiting. */
  #routed(commander: ChainableCommander): ChainableCommander {
    const pipeline = commander as unknown as Pipeline;
    for (const method of ["exec", "execBuffer"] as const) {
      const exec = pipeline[method].bind(pipeline);
      pipeline[method] = (callback) => {
        pipeline.isCluster = pipeline._queue.some((command) => command.name === "multi");
        const slots = new Set(pipeline._queue.flatMap((queued) => this.#routes.slotsOf(queued)));
        const unpipelinable = pipeline._queue.find(takesOwnConnections);
        if (!unpipelinable && (!pipeline.isCluster || slots.size <= 1)) return exec(callback);
        const text = unpipelinable && `CROSSSLOT ${unpipelinable.name} cannot be pipelined`;
        const refusal = Promise.reject(new CrossSlot(text));
        return callback ? refusal.catch(callback) : refusal;
      };
    }
    return commander;
  }

  /** Streams the keys of all shards. */
  scanStream(options?: Parameters<Redis["scanStream"]>[0]): ScanStream {
    return new ScanStream({ ...options, command: "scan", redis: this, objectMode: true });
  }

  override duplicate = ((): unknown => new Sharded(this.#routes.copy())) as Cluster["duplicate"];

  override disconnect(reconnect = false): void {
    if (!reconnect) this.#routes.close();
    super.disconnect(reconnect);
  }
}
