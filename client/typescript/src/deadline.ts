import { duration } from "./arguments.js";

/** What every call takes. */
export interface CallOptions {
  /** For how many milliseconds to try. The default is the client's. It may be `Infinity`. */
  timeout?: number | undefined;
  /** Cancels the call, which then rejects with the signal's reason. */
  signal?: AbortSignal | undefined;
}

/** How long closing waits for what is still to be sent. */
export const CLOSE_TIMEOUT_MS = 5000;

const SHORTEST_TRY_MS = 500;

/** When a call gives up. */
export class Deadline {
  readonly signal: AbortSignal | undefined;
  readonly #at: number;
  readonly #shortestTryMs: number;

  constructor(timeout: number, signal?: AbortSignal, waitMs = 0) {
    const timeoutMs = duration("timeout", timeout);
    this.signal = signal;
    this.#at = performance.now() + timeoutMs + waitMs;
    this.#shortestTryMs = Math.min(timeoutMs / 4, SHORTEST_TRY_MS);
  }

  get leftMs(): number {
    return this.#at - performance.now();
  }

  /** A try with no time for its answer would only turn Unavailable into OutcomeUnknown. */
  get allowsTry(): boolean {
    return this.leftMs > this.#shortestTryMs;
  }
}
