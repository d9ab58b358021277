import { ReplyError } from "ioredis";

/** The server replied with an error. This ioredis `ReplyError` has the server's text as message. */
export class ServerError extends (ReplyError as new (message: string) => Error) {
  /** The first word, such as `ERR` or `OOM`. */
  readonly code: string;

  constructor(text: string) {
    super(text);
    this.code = text.split(" ", 1).join("");
  }
}

/** The key holds another type. */
export class WrongType extends ServerError {}
/** The stored version differs from the version that the caller gave. */
export class VersionMismatch extends ServerError {}
/** The command was refused, because too few replicas are available. */
export class NoReplicas extends ServerError {}
/** The write has run, but too few replicas confirmed it in time. A failover can undo it. */
export class Unconfirmed extends ServerError {}
/** The keys are in several slots. The command was not sent. */
export class CrossSlot extends ServerError {
  constructor(text = "CROSSSLOT Keys in request don't hash to the same slot") {
    super(text);
  }
}

/** This is the base class of every error that is not a reply from the server. */
export class RuvioError extends Error {
  override name = this.constructor.name;
}

/** The connection failed after the command was sent. It may have run, and was not resent. */
export class OutcomeUnknown extends RuvioError {}
/** No server was found to send the command to. It has not run. */
export class Unavailable extends RuvioError {}
/** Others held the lease for all the time that the caller would wait. */
export class NotAcquired extends RuvioError {}
/** The lease ended before its holder gave it up. */
export class LeaseLost extends RuvioError {}
/** Another attempt at this request is under way. */
export class InProgress extends RuvioError {}
/** The key has been used for a request with another fingerprint. */
export class Conflict extends RuvioError {}
/** The changes after the position are gone. Start again from a snapshot. */
export class Resync extends RuvioError {}
/** The work is done, but the server may not have recorded that, so it may be done again. */
export class ClaimLost extends RuvioError {
  constructor(
    readonly result: Buffer,
    cause?: unknown,
  ) {
    super("the work is done, but its result may not be stored", { cause });
  }
}

// The first matching prefix decides the error's class.
const BY_PREFIX: [string, typeof ServerError][] = [
  ["WRONGTYPE ", WrongType],
  ["ERR version mismatch", VersionMismatch],
  ["NOREPLICAS Too few replicas have confirmed", Unconfirmed],
  ["NOREPLICAS ", NoReplicas],
  ["CROSSSLOT ", CrossSlot],
];
// ioredis puts this text before the last error reply when it runs out of redirections.
const GAVE_UP = /^Too many Cluster redirections\. Last error: \w+: /;

/** Converts the error with which ioredis failed a command into the error that the caller sees. */
export function typed(error: Error, wasSent: boolean): Error {
  if (error instanceof RuvioError || error instanceof ServerError) return error;
  if (error instanceof ReplyError || GAVE_UP.test(error.message)) {
    const text = error.message.replace(GAVE_UP, "");
    const kind = BY_PREFIX.find(([prefix]) => text.startsWith(prefix))?.[1] ?? ServerError;
    return Object.assign(new kind(text), error);
  }
  if (error.name === "WatchError") return error;
  return wasSent
    ? new OutcomeUnknown("the command may or may not have run", { cause: error })
    : new Unavailable(`the command was not sent. ${error.message}`, { cause: error });
}

export function hasCode(error: unknown, ...codes: string[]): boolean {
  return error instanceof ServerError && codes.includes(error.code);
}
