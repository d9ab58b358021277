import { Command, Redis } from "ioredis";

import { typed, Unavailable } from "./errors";
import { type Address, type Credentials, hostAndPort, type Settings } from "./settings";

export const PROBE_MS = 2000;
const QUEUED_MESSAGES = 1024;

/** A probe is an unshared connection, used to query a server or to read a feed. */
export class Probe {
  private readonly link: Redis;
  private messages: unknown[] = [];
  private failure?: Error;
  private wake = (): void => {};

  private constructor(
    settings: Settings,
    readonly address: Address,
  ) {
    this.link = new Redis({
      ...hostAndPort(address),
      tls: settings.tls,
      protocol: 2,
      connectTimeout: PROBE_MS,
      disconnectTimeout: 0,
      retryStrategy: null,
      enableReadyCheck: false,
      disableClientInfo: true,
    });
    this.link.on("error", (error: Error) => this.fail(error));
  }

  static async open(
    settings: Settings,
    address: Address,
    credentials: Credentials,
  ): Promise<Probe> {
    const probe = new Probe(settings, address);
    try {
      if (credentials.username ?? credentials.password) {
        await probe.call("auth", credentials.username ?? "default", credentials.password ?? "");
      }
      return probe;
    } catch (error) {
      probe.close();
      throw error;
    }
  }

  async call<T>(name: string, ...words: string[]): Promise<T> {
    const reply = this.link.call(name, ...words);
    reply.then(
      (message) => this.accept(message),
      (error: Error) => this.fail(error),
    );
    return this.receive(PROBE_MS);
  }

  /** Sends a command that goes on replying. ioredis hands each reply to the command at the head
   * of its queue, so the command puts itself back there. */
  listen(name: string, ...words: (string | Buffer)[]): void {
    const command = new Command(name, words);
    command.resolve = (message: unknown) => {
      this.link.commandQueue.push({ command, stream: this.link.stream, select: 0 });
      this.accept(message);
    };
    command.reject = (error) => this.fail(error);
    void this.link.sendCommand(command);
  }

  async receive<T>(timeoutMs: number): Promise<T> {
    if (!this.messages.length && !this.failure) {
      this.link.stream?.resume();
      await new Promise<void>((resolve) => {
        // After a stall of this process, what has arrived meanwhile is read first.
        const expire = () => setImmediate(() => this.wake === wake && wake());
        const timer = setTimeout(expire, timeoutMs);
        const wake = (this.wake = () => {
          clearTimeout(timer);
          resolve();
        });
      });
    }
    if (this.messages.length) return this.messages.shift() as T;
    const failure = this.failure ?? new Unavailable(`${this.address} does not answer`);
    this.failure = undefined;
    throw failure;
  }

  private accept(message: unknown): void {
    if (this.messages.push(message) >= QUEUED_MESSAGES) this.link.stream.pause();
    this.wake();
  }

  private fail(error: Error): void {
    this.failure ??= typed(error, false);
    this.wake();
  }

  close(): void {
    this.link.disconnect();
    this.fail(new Unavailable("the connection is closed"));
  }

  async using<T>(work: (probe: Probe) => Promise<T>): Promise<T> {
    try {
      return await work(this);
    } finally {
      this.close();
    }
  }
}
