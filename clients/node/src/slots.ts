import calculateSlot from "cluster-key-slot";

/** The slot of a key, from 0 to 16383. Keys with the same `{tag}` share one. */
export function hashSlot(key: string | Buffer): number {
  return calculateSlot(key);
}
