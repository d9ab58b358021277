export type { Allowance, Attempt, Fill, Value } from "./blocks";
export type { ChangeOptions, ChangeStream } from "./changes";
export { type CacheOptions, type Client, connect, type HoldOptions } from "./client";
export {
  ClaimLost,
  Conflict,
  CrossSlot,
  InProgress,
  LeaseLost,
  NoReplicas,
  NotAcquired,
  OutcomeUnknown,
  Resync,
  RuvioError,
  ServerError,
  Unavailable,
  Unconfirmed,
  VersionMismatch,
  WrongType,
} from "./errors";
export type { Change, ChangeEvent, Moved, Progress, Rewound, Transaction } from "./events";
export type { Lease } from "./lease";
export { hashSlot } from "./slots";
