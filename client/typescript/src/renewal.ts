/**
 * The leases that one consumer holds, and their renewal.
 *
 * A lease is renewed once a third of it has passed, by an `extend` in the queue that all
 * settlements share. One timer serves them all. A lease is not renewed while another settlement of
 * it is under way, since that may be a longer `extend`, which the renewal would cut short.
 *
 * A lease leaves when it is settled or found lost, or when it lapses after `maxHold`. It also
 * leaves if its settlement times out, because its caller has then given up on it.
 */

import type { Batcher } from "./batcher.js";
import { Deadline } from "./deadline.js";
import { isTransient, LeaseLost, PermissionDenied } from "./errors.js";
import { type Action, type Lease, type LeaseObserver, settle } from "./settlements.js";
import { after } from "./waiting.js";

/** Leases that are due within this share of their length are renewed early, in one request. */
const EARLY_SHARE = 1 / 12;
const MIN_RENEWAL_TIMEOUT_MS = 2000;

export interface HolderEvents {
  left(): void;
  refused(error: PermissionDenied): void;
}

export class HeldLease implements LeaseObserver {
  readonly lease: Lease;
  readonly bytes: number;
  readonly holdUntil: number;
  readonly #held: HeldLeases;
  renewAt = 0;
  endsAt = 0;
  /** How many actions are under way, and how many of those would end the lease. */
  actions = 0;
  endings = 0;

  constructor(held: HeldLeases, lease: Lease, bytes: number, holdUntil: number) {
    this.#held = held;
    this.lease = lease;
    this.bytes = bytes;
    this.holdUntil = holdUntil;
    lease.observer = this;
    this.#lastsFor(lease.lengthMs);
  }

  /** When it is next to be renewed or, past `maxHold`, forgotten. */
  get dueAt(): number {
    return this.renewAt < this.holdUntil ? this.renewAt : this.endsAt;
  }

  began({ verb }: Action): void {
    this.actions++;
    if (verb !== "extend") this.endings++;
  }

  ended(action: Action, error: unknown): void {
    this.actions--;
    if (action.verb !== "extend") this.endings--;
    if (
      error instanceof LeaseLost ||
      (action.verb !== "extend" && (!error || isTransient(error)))
    ) {
      this.#held.remove(this);
      return;
    }
    if (action.verb === "extend" && !error) this.#lastsFor(action.duration * 1000);
    else this.renewAt = Math.max(this.renewAt, performance.now() + this.lease.lengthMs / 6);
    this.#held.wakeAt(this.dueAt);
  }

  #lastsFor(ms: number): void {
    this.endsAt = performance.now() + ms;
    this.renewAt = this.endsAt - (2 / 3) * Math.min(ms, this.lease.lengthMs);
  }
}

export class HeldLeases {
  readonly #all = new Set<HeldLease>();
  readonly #batcher: Batcher;
  readonly #maxHoldMs: number;
  readonly #events: HolderEvents;
  readonly #stop = new AbortController();
  #bytes = 0;
  #timerAt = Infinity;
  #stopTimer = () => {};

  constructor(batcher: Batcher, maxHoldMs: number, events: HolderEvents) {
    this.#batcher = batcher;
    this.#maxHoldMs = maxHoldMs;
    this.#events = events;
  }

  get size(): number {
    return this.#all.size;
  }

  get bytes(): number {
    return this.#bytes;
  }

  add(lease: Lease, bytes: number): void {
    const held = new HeldLease(this, lease, bytes, performance.now() + this.#maxHoldMs);
    this.#all.add(held);
    this.#bytes += bytes;
    this.wakeAt(held.dueAt);
  }

  remove(held: HeldLease): void {
    if (!this.#all.delete(held)) return;
    held.lease.observer = undefined;
    this.#bytes -= held.bytes;
    this.#events.left();
  }

  /** Stops renewing, and returns the leases that nobody is settling. */
  close(): Lease[] {
    this.#stop.abort();
    this.#stopTimer();
    const unsettled = [...this.#all].filter((held) => held.endings === 0);
    for (const held of this.#all) this.remove(held);
    return unsettled.map((held) => held.lease);
  }

  wakeAt(at: number): void {
    if (at >= this.#timerAt) return;
    this.#stopTimer();
    this.#timerAt = at;
    this.#stopTimer = after(at - performance.now(), () => this.#renewDue());
  }

  async #renewDue(): Promise<void> {
    this.#timerAt = Infinity;
    const now = performance.now();
    const due: Lease[] = [];
    for (const held of this.#all) {
      if (held.actions > 0) continue;
      const isRenewable = held.renewAt < held.holdUntil;
      const earlyMs = isRenewable ? held.lease.lengthMs * EARLY_SHARE : 0;
      if (held.dueAt > now + earlyMs) this.wakeAt(held.dueAt);
      else if (isRenewable) due.push(held.lease);
      else this.remove(held);
    }
    const renewals = due.map((lease) => ({
      lease,
      action: { verb: "extend", duration: lease.lengthMs / 1000 } as const,
    }));
    // Not for ever: a shard that is down must not keep the other shards' leases from their next turn.
    const timeoutMs = Math.max((due[0]?.lengthMs ?? 0) / 2, MIN_RENEWAL_TIMEOUT_MS);
    const deadline = new Deadline(timeoutMs, this.#stop.signal);
    const errors = await settle(this.#batcher, renewals, deadline).catch(() => []);
    const refusal = errors.find((error) => error instanceof PermissionDenied);
    if (refusal) this.#events.refused(refusal);
  }
}
