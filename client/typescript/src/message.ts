import { seconds } from "./arguments.js";
import type { Batcher } from "./batcher.js";
import { type CallOptions, Deadline } from "./deadline.js";
import { InvalidArgument } from "./errors.js";
import { StoredRecord, type WireRecord } from "./records.js";
import { type Action, type Lease, type Settlement, settle } from "./settlements.js";

const MIN_LEASE_S = 0.1;
const MAX_REASON_LENGTH = 4096;
/** The cluster keeps the end of a longer one, and a JavaScript stack matters most at its start. */
const MAX_TRACEBACK_LENGTH = 2000;

/** @internal */
export interface WireMessage extends WireRecord {
  token: string;
  attempts: number;
  lease: number;
}

/** @internal What a message needs of its client. */
export interface Settler {
  readonly batcher: Batcher;
  readonly timeout: number;
}

/**
 * A leased record. Settle it once, with `complete`, `retry`, `retryAfter`, `fail` or `release`.
 *
 * Each resolves once it is committed, and rejects with `LeaseLost` if the lease has lapsed or the
 * message was settled before. A `reason` is text, or whatever was thrown: a dead letter keeps an
 * error's stack too.
 */
export class Message extends StoredRecord {
  /** 1 on the first delivery, and one more after each retry or lapsed lease. */
  readonly attempts: number;
  readonly #lease: Lease;
  readonly #settler: Settler;

  /** @internal */
  constructor(wire: WireMessage, settler: Settler) {
    super(wire);
    this.attempts = wire.attempts;
    const { token, shard } = wire;
    this.#lease = { token, shard, lengthMs: wire.lease * 1000, holder: undefined };
    this.#settler = settler;
  }

  /** @internal */
  static leaseOf(message: Message): Lease {
    if (message instanceof Message) return message.#lease;
    throw new InvalidArgument("only a message from poll or consume can be settled");
  }

  /** The work is done. The group never delivers the record again. */
  complete(options?: CallOptions): Promise<void> {
    return this.#settle({ verb: "complete" }, options);
  }

  /** Makes the record Ready at once, or a dead letter if this was its last attempt. */
  async retry(reason?: unknown, options?: CallOptions): Promise<void> {
    await this.#settle({ verb: "retry", ...describe(reason) }, options);
  }

  /** Like `retry`, but the record is Ready only after `delay` milliseconds. */
  async retryAfter(delay: number, reason?: unknown, options?: CallOptions): Promise<void> {
    const failure = { delay: seconds("delay", delay), ...describe(reason) };
    await this.#settle({ verb: "retry_after", ...failure }, options);
  }

  /** Makes the record a dead letter at once. */
  async fail(reason?: unknown, options?: CallOptions): Promise<void> {
    await this.#settle({ verb: "fail", ...describe(reason) }, options);
  }

  /** Makes the record Ready, now or after `delay` milliseconds, and gives the attempt back. */
  async release(delay = 0, options?: CallOptions): Promise<void> {
    await this.#settle({ verb: "release", delay: seconds("delay", delay) }, options);
  }

  /** Keeps the lease until `duration` milliseconds from now. The message stays unsettled. */
  async extend(duration: number, options?: CallOptions): Promise<void> {
    const durationS = Math.max(seconds("duration", duration), MIN_LEASE_S);
    await this.#settle({ verb: "extend", duration: durationS }, options);
  }

  async #settle(action: Action, options?: CallOptions): Promise<void> {
    const { batcher, timeout } = this.#settler;
    const deadline = new Deadline(options?.timeout ?? timeout, options?.signal);
    const settlement: Settlement = { lease: this.#lease, action };
    await settle(batcher, [settlement], deadline);
    if (settlement.error) throw settlement.error;
  }
}

function describe(reason: unknown): { reason?: string; traceback?: string } {
  if (reason === undefined || reason === null) return {};
  const stack = (reason instanceof Error && reason.stack) || "";
  return {
    reason: String(reason).slice(0, MAX_REASON_LENGTH).toWellFormed(),
    traceback: stack.slice(0, MAX_TRACEBACK_LENGTH).toWellFormed(),
  };
}
