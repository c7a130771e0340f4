import { after, onAbort } from "./waiting.js";

/** Hangs up on a request that is overdue or cancelled. */
export class Watchdog {
  readonly #hangUp = new AbortController();
  readonly signal = this.#hangUp.signal;
  readonly #deadlineAt: number;
  readonly #lingerMs: number;
  readonly #cancel: AbortSignal | undefined;
  readonly #forget: () => void;
  #stepAt = 0;
  #stopTimer = () => {};

  constructor(leftMs: number, lingerMs: number, cancel: AbortSignal | undefined) {
    this.#deadlineAt = performance.now() + leftMs;
    this.#lingerMs = lingerMs;
    this.#cancel = cancel;
    this.#forget = onAbort(cancel, () => this.#hangUpAt(this.#stepAt + lingerMs));
  }

  /** Begins a step of the request that may take so long. */
  allow(ms: number): void {
    this.#stepAt = performance.now();
    this.#hangUpAt(this.#stepAt + (this.#cancel?.aborted ? this.#lingerMs : ms));
  }

  stop(): void {
    this.#stopTimer();
    this.#forget();
  }

  #hangUpAt(at: number): void {
    this.#stopTimer();
    this.#stopTimer = after(Math.min(at, this.#deadlineAt) - performance.now(), () =>
      this.#hangUp.abort(new Error("no answer in time")),
    );
  }
}
