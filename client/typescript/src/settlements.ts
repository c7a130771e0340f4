/**
 * Settling leases. A settlement is safe to repeat, but if the first try took effect then the repeat
 * finds the lease lost. The record's state then tells whether the verb's aim has been reached.
 */

import { type Batcher, Item, type Route } from "./batcher.js";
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
  readonly lengthMs: number;
  /** A consumer's record of the lease, which must hear of its settlements. */
  observer?: LeaseObserver | undefined;
}

export interface LeaseObserver {
  began(action: Action): void;
  /** `error` is undefined if the action was committed. */
  ended(action: Action, error: unknown): void;
}

export interface Settlement {
  readonly lease: Lease;
  readonly action: Action;
}

const ROUTE: Route = {
  path: "/v1/settlements",
  resultsField: "results",
  body: (settlements) => `{"settlements":${settlements}}`,
};
const FINAL_STATES: Partial<Record<Action["verb"], State>> = { complete: "acked", fail: "dead" };

/** Returns each settlement's error, or undefined where it was committed. */
export async function settle(
  batcher: Batcher,
  settlements: readonly Settlement[],
  deadline: Deadline,
): Promise<(TenureError | undefined)[]> {
  if (settlements.length === 0) return [];
  for (const { lease, action } of settlements) lease.observer?.began(action);
  try {
    const items = await batcher.submit(ROUTE, () => settlements.map(itemOf), deadline);
    return settlements.map(({ lease, action }, index) => {
      const error = errorOfItem(items[index] as Item, action);
      lease.observer?.ended(action, error);
      return error;
    });
  } catch (error) {
    for (const { lease, action } of settlements) lease.observer?.ended(action, error);
    throw error;
  }
}

/** Settles what nobody will work on. It never rejects: a lease that it cannot end will lapse. */
export async function giveBack(batcher: Batcher, settlements: Settlement[]): Promise<void> {
  await settle(batcher, settlements, new Deadline(CLOSE_TIMEOUT_MS)).catch(() => {});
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
