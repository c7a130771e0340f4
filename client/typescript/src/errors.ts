import type { Receipt } from "./records.js";

/** Where a record stands in a group. */
export type State = "ready" | "delayed" | "inflight" | "dead" | "acked" | "unknown";

/** The class of all the client's errors. A cancelled call rejects with its signal's reason. */
export class TenureError extends Error {
  override name = "TenureError";
  /** From `publishMany`: each record's receipt or error, in order. Some may have been stored. */
  declare results?: readonly (Receipt | TenureError)[];
}

/** The cluster could not be reached in time, or the client is closed. Nothing was changed. */
export class Unavailable extends TenureError {
  override name = "Unavailable";
}

/** The write was sent and its answer was lost, so it may have taken effect. */
export class OutcomeUnknown extends TenureError {
  override name = "OutcomeUnknown";
}

/** The lease had lapsed, or the message was settled before. Nothing was changed. */
export class LeaseLost extends TenureError {
  override name = "LeaseLost";
  /** Where the record stands now, or null if its group is gone. */
  readonly state: State | null;

  constructor(state: State | null) {
    super(`the lease was lost, and ${state ? `the record is ${state}` : "the group is gone"}`);
    this.state = state;
  }
}

/** There is no such stream or group, or retention has removed the record. */
export class NotFound extends TenureError {
  override name = "NotFound";
}

/** A setting has another value. */
export class Conflict extends TenureError {
  override name = "Conflict";
}

/** A value is malformed or out of range. */
export class InvalidArgument extends TenureError {
  override name = "InvalidArgument";
}

/** A size or a count is past a limit. */
export class TooLarge extends TenureError {
  override name = "TooLarge";
}

/** Unfinished work fills the stream, or a node is short of disk space. Try again later. */
export class StreamFull extends TenureError {
  override name = "StreamFull";
}

/** The node keeps its data in memory, and so has no groups. */
export class NoDurableStorage extends TenureError {
  override name = "NoDurableStorage";
}

/** The token is missing, unknown or revoked, or lacks the right. */
export class PermissionDenied extends TenureError {
  override name = "PermissionDenied";
}

/** The cluster must be upgraded first. */
export class Unsupported extends TenureError {
  override name = "Unsupported";
}

/** @internal An error as the gateway sends it. */
export interface Problem {
  reason: string;
  detail: string;
  /** The gateway did not send this repeat of a record, and will send no later one. */
  declined?: boolean;
  results?: (object | { problem: Problem })[];
}

const BY_REASON: Record<string, typeof TenureError> = {
  NO_LEADER: Unavailable,
  BUSY: Unavailable,
  OUTCOME_UNKNOWN: OutcomeUnknown,
  STREAM_FULL: StreamFull,
  DISK_FULL: StreamFull,
  TOO_LARGE: TooLarge,
  INVALID_ARGUMENT: InvalidArgument,
  WRONG_SHARD: InvalidArgument,
  NOT_FOUND: NotFound,
  TRIMMED: NotFound,
  CONFLICT: Conflict,
  NO_DURABLE_STORAGE: NoDurableStorage,
  UNAUTHENTICATED: PermissionDenied,
  PERMISSION_DENIED: PermissionDenied,
  UNSUPPORTED: Unsupported,
};

/** @internal */
export function errorOf(problem: Problem): TenureError {
  const kind = problem.declined ? Conflict : BY_REASON[problem.reason];
  return new (kind ?? TenureError)(problem.detail);
}

/**
 * @internal The error of a call of several items, if any failed. An unknown outcome comes first,
 * and Unavailable would deny that the others took effect. The error is new, since other calls may
 * share its cause.
 */
export function errorOfMany(noun: string, outcomes: readonly unknown[]): TenureError | undefined {
  const errors = outcomes.filter((outcome) => outcome instanceof TenureError);
  const cause = errors.find((error) => error instanceof OutcomeUnknown) ?? errors[0];
  if (!cause) return undefined;
  const isPartial = errors.length < outcomes.length;
  const kind = isPartial && cause instanceof Unavailable ? OutcomeUnknown : cause.constructor;
  const message = `${errors.length} of ${outcomes.length} ${noun} failed: ${cause.message}`;
  return new (kind as typeof TenureError)(message, { cause });
}

/** @internal Whether another try may end differently. */
export function isTransient(outcome: unknown): outcome is Unavailable | OutcomeUnknown {
  return outcome instanceof Unavailable || outcome instanceof OutcomeUnknown;
}
