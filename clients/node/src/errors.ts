import { ReplyError } from "ioredis";

/** An error reply. Its message is the server's text, and it is an ioredis `ReplyError`. */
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
/** The stored version is not the given one. */
export class VersionMismatch extends ServerError {}
/** The write was refused, since too few replicas are there. */
export class NoReplicas extends ServerError {}
/** The write has run, but too few replicas confirmed it in time. A failover can undo it. */
export class Unconfirmed extends ServerError {}
/** The keys are in several slots. The command was not sent. */
export class CrossSlot extends ServerError {
  constructor(text = "CROSSSLOT Keys in request don't hash to the same slot") {
    super(text);
  }
}

/** Any error that is no reply. */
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
/** The work is done, but may not be on record, so it can be done again. */
export class ClaimLost extends RuvioError {
  constructor(
    readonly result: Buffer,
    cause?: unknown,
  ) {
    super("the work is done, but its result may not be stored", { cause });
  }
}

// The first that fits counts.
const BY_PREFIX: [string, typeof ServerError][] = [
  ["WRONGTYPE ", WrongType],
  ["ERR version mismatch", VersionMismatch],
  ["NOREPLICAS Too few replicas have confirmed", Unconfirmed],
  ["NOREPLICAS ", NoReplicas],
  ["CROSSSLOT ", CrossSlot],
];
// How ioredis wraps the reply that it has given up on.
const GAVE_UP = /^Too many Cluster redirections\. Last error: \w+: /;

/** What to tell the caller of a command that ioredis has failed. */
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
