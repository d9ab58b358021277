/** `Single` extends ioredis for one shard: a single server, or the current primary of a group. */

import * as net from "node:net";
import * as tls from "node:tls";

import { AbstractConnector, type Command, Redis } from "ioredis";

import { hasCode, Unavailable } from "./errors";
import { hookErrors, openWith } from "./hooks";
import type { DriverOptions, Routes } from "./routes";
import { hostAndPort } from "./settings";
import { TransactionState } from "./transaction-state";

type Stream = Parameters<Redis["sendCommand"]>[1];

const RECONNECT_MS = 100;
const NO_LONGER_PRIMARY = /^(READONLY |MASTERDOWN |NOREPLICAS Primary lease expired)/;

function primaryConnector({ discovery, settings }: Routes): new () => AbstractConnector {
  return class extends AbstractConnector {
    constructor() {
      super(RECONNECT_MS);
    }

    async connect(): Promise<net.Socket> {
      this.connecting = true;
      try {
        const target = hostAndPort((await discovery.discover()).shards[0].primary);
        if (!this.connecting) throw new Error("the client is closed");
        const secure = settings.tls && { ...settings.tls, ...target };
        this.stream = secure ? tls.connect(secure) : net.connect(target);
        this.stream.once("error", (error: Error) => (this.firstError = error));
      } catch (error) {
        // ioredis would never try again after a rejection, but does after a dead socket.
        this.firstError = error as Error;
        this.stream = new net.Socket().destroy();
      }
      return this.stream;
    }
  };
}

export class Single extends Redis {
  readonly #routes: Routes;
  readonly #refused: Command[] = [];
  readonly #transaction = new TransactionState();

  constructor(routes: Routes) {
    const { followsPrimary } = routes.discovery;
    super({
      retryStrategy: () => RECONNECT_MS,
      ...routes.options,
      ...hostAndPort(routes.layout.shards[0].primary),
      ...(followsPrimary && {
        Connector: primaryConnector(routes),
        reconnectOnError: (error) => NO_LONGER_PRIMARY.test(error.message),
      }),
    });
    this.#routes = routes;
    openWith(this, routes.settings.durability);
    const resend = () => {
      for (const command of this.#refused.splice(0)) super.sendCommand(command);
    };
    this.on("connecting", resend).on("end", resend);
    this.on("close", () => this.#transaction.noteDrop());
    routes.endWith(this);
  }

  override sendCommand(command: Command, stream?: Stream): unknown {
    const routes = this.#routes;
    // ioredis reads the errors of its opening commands itself.
    if (this.status === "connect" && this.condition?.handshake && isOpening(command)) {
      return super.sendCommand(command, stream);
    }
    const isAlone = !stream && !this.#transaction.isOpen;
    let mayResend = isAlone && routes.discovery.followsPrimary;
    const isNew = hookErrors(command, (error) => {
      if (!mayResend || !hasCode(error, "READONLY")) return false;
      mayResend = false;
      return this.#refused.push(command) > 0;
    });
    if (isNew && !this.#transaction.admits(command.name.toLowerCase())) {
      command.reject(new Unavailable("the connection has dropped since WATCH or MULTI"));
      return command.promise;
    }
    const isInOwnDb = (this.condition?.select ?? this.options.db) === routes.options.db;
    if (!isNew || !isAlone || !isInOwnDb || !routes.isReplicaRead(command)) {
      return super.sendCommand(command, stream);
    }
    routes.readFromReplica(command, () => void super.sendCommand(command)).catch(command.reject);
    return command.promise;
  }

  override duplicate = ((options?: DriverOptions): unknown => {
    const copy = new Single(this.#routes.copy(options));
    // `monitor` asks for an immediate connection. If it fails, ioredis tries again.
    if (options?.lazyConnect === false) copy.connect().catch(() => {});
    return copy;
  }) as Redis["duplicate"];

  override disconnect(reconnect = false): void {
    if (!reconnect) this.#routes.close();
    super.disconnect(reconnect);
  }
}

function isOpening({ name }: Command): boolean {
  return ["hello", "auth", "select", "client"].includes(name);
}
