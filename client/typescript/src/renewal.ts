/**
 * The leases that one consumer holds, and their renewal.
 *
 * One timer looks at them all, ten times in a lease's length, and renews by `extend` each that has
 * only two thirds of its length left. So a longer `extend` by the user just puts the next renewal
 * off. A lease is not renewed while another settlement of it is under way, since that may be such
 * an `extend`, which the renewal would cut short.
 *
 * A lease leaves when it is settled or found lost, or when it lapses after `maxHold`. It also
 * leaves if its settlement times out, because its caller has then given up on it.
 */

import type { Batcher } from "./batcher.js";
import { Deadline } from "./deadline.js";
import { isTransient, LeaseLost, PermissionDenied } from "./errors.js";
import { type Lease, type LeaseHolder, type Settlement, settle } from "./settlements.js";

const MAX_TICK_MS = 1000;

export interface HolderEvents {
  left(): void;
  refused(error: PermissionDenied): void;
}

interface Hold {
  readonly bytes: number;
  readonly renewUntil: number;
  endsAt: number;
  settlementsUnderWay: number;
}

export class HeldLeases implements LeaseHolder {
  readonly #holds = new Map<Lease, Hold>();
  readonly #batcher: Batcher;
  readonly #maxHoldMs: number;
  readonly #events: HolderEvents;
  readonly #stop = new AbortController();
  #bytes = 0;
  #tickMs = Infinity;
  #timer: ReturnType<typeof setInterval> | undefined;

  constructor(batcher: Batcher, maxHoldMs: number, events: HolderEvents) {
    this.#batcher = batcher;
    this.#maxHoldMs = maxHoldMs;
    this.#events = events;
  }

  get size(): number {
    return this.#holds.size;
  }

  get bytes(): number {
    return this.#bytes;
  }

  add(lease: Lease, bytes: number): void {
    const now = performance.now();
    const renewUntil = now + this.#maxHoldMs;
    const endsAt = now + lease.lengthMs;
    this.#holds.set(lease, { bytes, renewUntil, endsAt, settlementsUnderWay: 0 });
    this.#bytes += bytes;
    lease.holder = this;
    const tickMs = Math.min(lease.lengthMs / 10, MAX_TICK_MS);
    if (tickMs < this.#tickMs) {
      clearInterval(this.#timer);
      this.#timer = setInterval(() => this.#renewDue(), tickMs);
      this.#tickMs = tickMs;
    }
  }

  began({ lease }: Settlement): void {
    (this.#holds.get(lease) as Hold).settlementsUnderWay++;
  }

  ended({ lease, action }: Settlement, error: unknown): void {
    const hold = this.#holds.get(lease) as Hold;
    hold.settlementsUnderWay--;
    if (error instanceof LeaseLost) this.#remove(lease, hold);
    else if (action.verb === "extend") {
      if (!error) hold.endsAt = performance.now() + action.duration * 1000;
    } else if (!error || isTransient(error)) this.#remove(lease, hold);
  }

  /** Stops renewing, and returns the leases that it held. */
  close(): Lease[] {
    this.#stop.abort();
    clearInterval(this.#timer);
    const leases = [...this.#holds.keys()];
    for (const [lease, hold] of this.#holds) this.#remove(lease, hold);
    return leases;
  }

  #remove(lease: Lease, hold: Hold): void {
    this.#holds.delete(lease);
    this.#bytes -= hold.bytes;
    lease.holder = undefined;
    this.#events.left();
  }

  async #renewDue(): Promise<void> {
    const now = performance.now();
    const renewals: Settlement[] = [];
    for (const [lease, hold] of this.#holds) {
      if (hold.settlementsUnderWay > 0) continue;
      if (now < hold.renewUntil && hold.endsAt - now <= (lease.lengthMs * 2) / 3) {
        renewals.push({ lease, action: { verb: "extend", duration: lease.lengthMs / 1000 } });
      } else if (now >= hold.endsAt) this.#remove(lease, hold);
    }
    await settle(this.#batcher, renewals, new Deadline(Infinity, this.#stop.signal)).catch(
      () => {},
    );
    const refusal = renewals.find(({ error }) => error instanceof PermissionDenied)?.error;
    if (refusal) this.#events.refused(refusal);
  }
}
