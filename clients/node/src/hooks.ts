/** These hooks are installed on every command and every connection of ioredis. */

import type { Command, Redis } from "ioredis";

import { typed } from "./errors";

// The set holds promises, because ioredis gives a retried command a new promise and new callbacks.
const hooked = new WeakSet<object>();

/** Makes a command fail with this client's error classes, unless `retries` takes the error over.
 * Returns false if the command has the hook already. */
export function hookErrors(command: Command, retries?: (error: Error) => boolean): boolean {
  if (hooked.has(command.promise)) return false;
  hooked.add(command.promise);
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

/** Sends the opening commands on each new socket. If one fails, all queued commands fail too. */
export function openWith(link: Redis, command?: string[]): void {
  // The event can be ignored, because each error also reaches the commands that it fails.
  link.on("error", () => {});
  // ioredis selects the database too, but continues in database 0 if the server refuses.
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
