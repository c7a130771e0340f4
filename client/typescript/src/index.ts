/**
 * A client for Tenure, a replicated work queue. Start with {@link Client}.
 *
 * Durations are milliseconds, and times are `Date`s.
 *
 * @module
 */

export { Client, type ClientOptions, type Ledger } from "./client.js";
export type { ConsumeOptions, Consumer } from "./consumer.js";
export type { CallOptions } from "./deadline.js";
export {
  Conflict,
  InvalidArgument,
  LeaseLost,
  NoDurableStorage,
  NotFound,
  OutcomeUnknown,
  PermissionDenied,
  type State,
  StreamFull,
  TenureError,
  TooLarge,
  Unavailable,
  Unsupported,
} from "./errors.js";
export type { Message } from "./message.js";
export type { PollOptions } from "./polling.js";
export type { NewRecord, Payload, Receipt, RecordOptions, StoredRecord } from "./records.js";
export type { Start, SubscribeOptions, Subscription } from "./subscription.js";
