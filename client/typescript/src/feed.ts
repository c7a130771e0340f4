/// <reference lib="esnext.disposable" preserve="true" />

import { Deadline } from "./deadline.js";
import { Condition } from "./waiting.js";

/**
 * What a consumer and a subscription share: they fetch in the background, and are read with
 * `for await` or `receive`. An open one keeps the process alive, so close it.
 */
export abstract class Feed<T> implements AsyncIterable<T>, AsyncDisposable {
  readonly #stop = new AbortController();
  readonly #filled = new Condition();
  #ended: Promise<void> = Promise.resolve();
  #failure: { error: unknown } | undefined;
  /** @internal Notify it when `hasRoom` may have become true. */
  protected readonly roomMade = new Condition();

  /** @internal */
  protected abstract hasRoom(): boolean;
  /** @internal Adds to the buffer. It waits through outages, so any error is final. */
  protected abstract fetch(deadline: Deadline): Promise<void>;
  /** @internal */
  protected abstract take(): T | undefined;
  /** @internal Lets go of all that is held, once fetching has stopped. It never rejects. */
  protected abstract finish(): Promise<void>;

  /**
   * Waits for the next one, and gives undefined once this is closed. Cancelling loses nothing.
   * It rejects after a refusal that no retry can mend, such as `NotFound` or `PermissionDenied`.
   */
  async receive(options?: { signal?: AbortSignal | undefined }): Promise<T | undefined> {
    for (;;) {
      options?.signal?.throwIfAborted();
      if (this.#failure) throw this.#failure.error;
      if (this.#stop.signal.aborted) return undefined;
      const next = this.take();
      if (next) return next;
      await this.#filled.wait(options?.signal);
    }
  }

  /** Stops, and ends any loop or `receive` that waits. It never rejects, and may be repeated. */
  close(): Promise<void> {
    this.#stop.abort();
    this.#filled.notifyAll();
    return this.#ended;
  }

  /** Leaving the loop, by `break`, `return` or an exception, closes this. */
  async *[Symbol.asyncIterator](): AsyncGenerator<T, void, undefined> {
    try {
      for (let next = await this.receive(); next; next = await this.receive()) yield next;
    } finally {
      await this.close();
    }
  }

  /** Closes this at the end of an `await using`. */
  [Symbol.asyncDispose](): Promise<void> {
    return this.close();
  }

  /** @internal Begins to fetch, and resolves once this has closed. */
  start(): Promise<void> {
    this.#ended = this.#fetchUntilClosed().then(() => this.finish());
    return this.#ended;
  }

  /** @internal */
  protected fail(error: unknown): void {
    if (!this.#stop.signal.aborted) this.#failure = { error };
    void this.close();
  }

  async #fetchUntilClosed(): Promise<void> {
    const { signal } = this.#stop;
    const deadline = new Deadline(Infinity, signal);
    try {
      while (!signal.aborted) {
        await (this.hasRoom() ? this.fetch(deadline) : this.roomMade.wait(signal));
        this.#filled.notifyAll();
      }
    } catch (error) {
      this.fail(error);
    }
  }
}
