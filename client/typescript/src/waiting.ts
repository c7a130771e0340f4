/** Waits that an AbortSignal can end, and that leave no listener on it. */

const callbacksBySignal = new WeakMap<AbortSignal, Set<() => void>>();

function runCallbacks(this: AbortSignal): void {
  for (const callback of callbacksBySignal.get(this) ?? []) callback();
}

/**
 * Calls back when the signal aborts, unless the function returned was called first. All callbacks
 * share one listener, because thousands of calls may share a signal and Node warns at eleven.
 */
export function onAbort(signal: AbortSignal | undefined, callback: () => void): () => void {
  if (!signal) return () => {};
  const callbacks = callbacksBySignal.get(signal) ?? new Set();
  callbacksBySignal.set(signal, callbacks.add(callback));
  signal.addEventListener("abort", runCallbacks);
  return () => {
    callbacks.delete(callback);
    if (callbacks.size === 0) signal.removeEventListener("abort", runCallbacks);
  };
}

/** Like `setTimeout`, which would run a callback at once if it were 25 days away or more. */
export function after(ms: number, callback: () => void): () => void {
  if (ms >= 2 ** 31) return () => {};
  const timer = setTimeout(callback, Math.max(ms, 0));
  return () => clearTimeout(timer);
}

/** Waits until what `start` began calls back, or the signal aborts. `start` returns its undoing. */
function until(start: (wake: () => void) => () => void, signal?: AbortSignal): Promise<void> {
  return new Promise((resolve) => {
    if (signal?.aborted) return resolve();
    const wake = () => {
      undo();
      forget();
      resolve();
    };
    const undo = start(wake);
    const forget = onAbort(signal, wake);
  });
}

/** Returns early if the signal aborts. */
export function sleep(ms: number, signal?: AbortSignal): Promise<void> {
  return until((wake) => after(ms, wake), signal);
}

/** A condition variable. Whoever waits checks its condition again afterwards. */
export class Condition {
  readonly #waiters = new Set<() => void>();

  /** Returns early if the signal aborts. */
  wait(signal?: AbortSignal): Promise<void> {
    return until((wake) => {
      this.#waiters.add(wake);
      return () => this.#waiters.delete(wake);
    }, signal);
  }

  notifyAll(): void {
    for (const wake of this.#waiters) wake();
  }
}
