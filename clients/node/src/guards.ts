/** What every command and connection of ioredis gets from us. */

import type { Command, Redis } from "ioredis";

import { typed } from "./errors";

// By promise, since ioredis gives a command that it starts over a new one, and new callbacks.
const guarded = new WeakSet<object>();

/** Types the command's errors, of which `retries` may take some over. False if that was done. */
export function guard(command: Command, retries?: (error: Error) => boolean): boolean {
  if (guarded.has(command.promise)) return false;
  guarded.add(command.promise);
  const { reject, resolve } = command;
  const toWritable = command.toWritable.bind(command);
  let wasSent = false;
  command.toWritable = (socket) => {
    wasSent = true;
    return toWritable(socket);
  };
  command.reject = (cause) => {
    const error = typed(cause, wasSent);
    if (retries?.(error)) wasSent = false;
    else reject.call(command, error);
  };
  if (command.name === "exec") {
    const typedItem = (item: unknown) => (item instanceof Error ? typed(item, true) : item);
    command.resolve = (reply: unknown) => {
      resolve.call(command, Array.isArray(reply) ? reply.map(typedItem) : reply);
    };
  }
  return true;
}

/** Sends commands first on each new socket. If one is refused, so are all that were waiting. */
export function openWith(link: Redis, command?: string[]): void {
  // Each error reaches the commands that it fails.
  link.on("error", () => {});
  // ioredis selects it too, but goes on in database 0 if that is refused.
  const select = link.options.db ? ["select", String(link.options.db)] : undefined;
  for (const [name, ...words] of [select ?? [], command ?? []]) {
    if (!name) continue;
    link.on("connect", () => {
      link.call(name, ...words).catch((error: Error) => {
        if (link.status === "connect") link.recoverFromFatalError(error, error, {});
      });
    });
  }
}
