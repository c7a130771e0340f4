/**
 * Settling leases. Each shard has a queue of its own, so one without a leader holds up no other.
 *
 * A settlement is safe to repeat, but if the first try took effect then the repeat finds the lease
 * lost. The record's state then tells whether the verb's aim has been reached.
 */

import { type Batcher, Item } from "./batcher.js";
import { CLOSE_TIMEOUT_MS, Deadline } from "./deadline.js";
import { LeaseLost, OutcomeUnknown, type State, TenureError } from "./errors.js";

/** A settlement as the gateway takes it, but for its token. Durations are seconds. */
export type Action =
  | { verb: "complete" }
  | { verb: "retry" | "fail"; reason?: string; traceback?: string }
  | { verb: "retry_after"; delay: number; reason?: string; traceback?: string }
  | { verb: "release"; delay?: number }
  | { verb: "extend"; duration: number };

export interface Lease {
  readonly token: string;
  readonly shard: number;
  readonly lengthMs: number;
  /** Set while a consumer holds the lease. */
  holder: LeaseHolder | undefined;
}

export interface LeaseHolder {
  began(settlement: Settlement): void;
  /** `error` is undefined if the settlement was committed. */
  ended(settlement: Settlement, error: unknown): void;
}

export interface Settlement {
  readonly lease: Lease;
  readonly action: Action;
  /** Why it was not committed, once `settle` has returned. */
  error?: TenureError | undefined;
}

const FINAL_STATES: Partial<Record<Action["verb"], State>> = { complete: "acked", fail: "dead" };

/** Sets the `error` of each that is not committed. It rejects only if cancelled or closed. */
export async function settle(
  batcher: Batcher,
  settlements: readonly Settlement[],
  deadline: Deadline,
): Promise<void> {
  const byShard = new Map<number, Settlement[]>();
  for (const settlement of settlements) {
    const { shard } = settlement.lease;
    const onShard = byShard.get(shard) ?? [];
    if (onShard.push(settlement) === 1) byShard.set(shard, onShard);
  }
  await Promise.all([...byShard].map((part) => settleOnShard(batcher, ...part, deadline)));
}

/** Settles what nobody will work on. It never rejects: a lease that it cannot end will lapse. */
export async function giveBack(batcher: Batcher, settlements: Settlement[]): Promise<void> {
  await settle(batcher, settlements, new Deadline(CLOSE_TIMEOUT_MS)).catch(() => {});
}

async function settleOnShard(
  batcher: Batcher,
  shard: number,
  settlements: readonly Settlement[],
  deadline: Deadline,
): Promise<void> {
  const route = { key: shard, path: "/v1/settlements", resultsField: "results", body };
  for (const each of settlements) each.lease.holder?.began(each);
  try {
    const items = await batcher.submit(route, () => settlements.map(itemOf), deadline);
    for (const [index, each] of settlements.entries()) {
      each.error = errorOfItem(items[index] as Item, each.action);
      each.lease.holder?.ended(each, each.error);
    }
  } catch (error) {
    for (const each of settlements) each.lease.holder?.ended(each, error);
    throw error;
  }
}

function body(settlements: string): string {
  return `{"settlements":${settlements}}`;
}

function itemOf({ lease, action }: Settlement): Item {
  return new Item(JSON.stringify({ token: lease.token, ...action }), true);
}

function errorOfItem({ outcome, lostAt }: Item, { verb }: Action): TenureError | undefined {
  if (outcome instanceof TenureError) return outcome;
  const { status, state = null } = outcome as { status: string; state?: State | null };
  if (status === "settled") return undefined;
  if (lostAt === undefined || verb === "extend") return new LeaseLost(state);
  if (state === FINAL_STATES[verb]) return undefined;
  return new OutcomeUnknown(`the answer to ${verb} was lost, and the lease has ended since`);
}
