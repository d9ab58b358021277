import crc16 from "crc/crc16xmodem";

/** Returns a key's hash slot, from 0 to 16383. Keys with the same `{tag}` share a slot. */
export function hashSlot(key: string | Buffer): number {
  // The function that ioredis uses looks for a second tag after an empty one.
  const bytes = Buffer.from(key);
  const open = bytes.indexOf("{");
  const close = open < 0 ? -1 : bytes.indexOf("}", open);
  return crc16(close > open + 1 ? bytes.subarray(open + 1, close) : bytes) % 16384;
}

/** Returns the slot of a command's argument, which ioredis sends as text unless it is a buffer. */
export function slotOfWord(word: unknown): number {
  return hashSlot(Buffer.isBuffer(word) ? word : String(word));
}
