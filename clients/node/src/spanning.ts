/** These functions run the commands that concern more than one slot. */

import type { Command } from "ioredis";

import { CrossSlot } from "./errors";
import type { Routes } from "./routes";
import { slotOfWord } from "./slots";

type Send = (name: string, words: unknown[]) => Promise<unknown>;

const SPLIT = ["mget", "mset", "del", "exists", "unlink", "touch"];
const EVERYWHERE =
  /^(scan|dbsize|keys|flushall|flushdb|(script|function) (load|flush|delete|restore))\b/;
// The low bits of a scan's cursor hold the index of a port, and the rest hold that port's cursor.
const PORT_BITS = 12n;

/** Runs a command that spans slots or shards. Returns null if one shard can answer it. */
export function spanning(command: Command, routes: Routes, send: Send): Promise<unknown> | null {
  const name = command.name.toLowerCase();
  const words: unknown[] = command.args;
  const slots = routes.slotsOf(command).length;
  if (slots > 1) {
    return SPLIT.includes(name) ? split(name, words, send) : Promise.reject(new CrossSlot());
  }
  if (name === "scan") return scan(words, routes);
  return !slots && takesOwnConnections(command) ? everywhere(name, words, routes) : null;
}

/** Returns whether a command uses separate connections, where a pipeline could overtake it. */
export function takesOwnConnections({ name, args }: Command): boolean {
  const words: unknown[] = args;
  return EVERYWHERE.test(`${name} ${String(words[0])}`.toLowerCase());
}

async function split(name: string, words: unknown[], send: Send): Promise<unknown> {
  const step = name === "mset" ? 2 : 1;
  if (words.length % step) return send(name, words.slice(-1));
  const bySlot = new Map<number, number[]>();
  for (let place = 0; place < words.length; place += step) {
    const slot = slotOfWord(words[place]);
    const places = bySlot.get(slot) ?? [];
    places.push(place);
    bySlot.set(slot, places);
  }
  const parts = [...bySlot.values()];
  const wordsAt = (places: number[]) => places.flatMap((at) => words.slice(at, at + step));
  const replies = await allFinished(parts.map((places) => send(name, wordsAt(places))));
  if (name !== "mget") return merged(replies);
  const values = new Array<unknown>(words.length);
  parts.forEach((places, part) => {
    places.forEach((place, index) => (values[place] = (replies[part] as unknown[])[index]));
  });
  return values;
}

async function everywhere(name: string, words: unknown[], routes: Routes): Promise<unknown> {
  const { shards } = await routes.discovery.discover();
  const replies = shards.map(({ primary }) => routes.send(primary, "primary", name, words));
  return merged(await allFinished(replies));
}

async function scan([cursor, ...options]: unknown[], routes: Routes): Promise<unknown> {
  const given = BigInt(String(cursor));
  const ports = (await routes.recentLayout()).shards.map((shard) => shard.primary);
  const port = BigInt.asUintN(Number(PORT_BITS), given);
  const address = ports[Number(port)];
  if (!address) return ["0", []];
  const words = [String(given >> PORT_BITS), ...options];
  const [next, keys] = (await routes.send(address, "primary", "scan", words)) as unknown[];
  const within = BigInt(String(next));
  const following = within ? (within << PORT_BITS) | port : (port + 1n) % BigInt(ports.length);
  return [Buffer.from(String(following)), keys];
}

/** Collects all replies. It fails only after every part has finished. */
async function allFinished(replies: Promise<unknown>[]): Promise<unknown[]> {
  await Promise.allSettled(replies);
  return Promise.all(replies);
}

function merged(replies: unknown[]): unknown {
  if (replies.every((reply) => typeof reply === "number")) return replies.reduce((a, b) => a + b);
  return Array.isArray(replies[0]) ? replies.flat() : replies[0];
}
