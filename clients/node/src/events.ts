/** A change stream yields these events. A `shard` is `number`, or `group/number` in a cluster. */

export interface Change {
  db: number;
  type: string;
  key: Buffer | null;
  value: Buffer | null;
  effects: Buffer[][];
}

interface Positioned {
  /** Where to resume once this event has been handled. Null while a snapshot is delivered. */
  position: string | null;
}

/** These changes come from one command, transaction or script, or are part of a snapshot. */
export interface Transaction extends Positioned {
  kind: "transaction";
  shard: string;
  changes: Change[];
}

/** These slots have left the shard. The stream follows them by itself. */
export interface Moved extends Positioned {
  kind: "moved";
  shard: string;
  first: number;
  last: number;
}

/** A failover, restore or repair has discarded the shard's changes after `cursor`. */
export interface Rewound extends Positioned {
  kind: "rewound";
  shard: string;
  cursor: string;
}

/** The position has advanced past records that produced no changes. */
export interface Progress {
  kind: "progress";
  position: string;
}

export type ChangeEvent = Transaction | Moved | Rewound | Progress;
