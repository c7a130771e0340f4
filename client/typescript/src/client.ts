import { count, duration, groupPath } from "./arguments.js";
import { Batcher } from "./batcher.js";
import { type ConsumeOptions, Consumer } from "./consumer.js";
import { type CallOptions, CLOSE_TIMEOUT_MS, Deadline } from "./deadline.js";
import { errorOfMany, InvalidArgument, LeaseLost, TenureError, Unavailable } from "./errors.js";
import { Gateways } from "./gateways.js";
import { Message, type Settler } from "./message.js";
import { variable } from "./platform.js";
import { Poller, type PollOptions } from "./polling.js";
import { publish } from "./publishing.js";
import type { NewRecord, Payload, Receipt } from "./records.js";
import { type Settlement, settle } from "./settlements.js";
import { type SubscribeOptions, Subscription } from "./subscription.js";
import { after, onAbort } from "./waiting.js";

const DEFAULT_URL = "http://127.0.0.1:7480";
const DEFAULT_TIMEOUT_MS = 30_000;
const DEFAULT_PREFETCH = 32;
const DEFAULT_MAX_HOLD_MS = 3_600_000;

/** What a {@link Client} takes. */
export interface ClientOptions {
  /**
   * The gateways' URLs, as a list or with commas between. The default is `$TENURE_URL`, else
   * `http://127.0.0.1:7480`.
   */
  url?: string | readonly string[] | undefined;
  /** The bearer token. The default is `$TENURE_TOKEN`. */
  token?: string | undefined;
  /** For how many milliseconds a call tries, unless it has its own. The default is 30,000. */
  timeout?: number | undefined;
  /** Takes the place of the global `fetch`. It must never repeat a request by itself. */
  fetch?: ((url: string, init: RequestInit) => Promise<Response>) | undefined;
  /**
   * Hears why requests are failing, at most once in 10 s. Consumers and subscriptions wait through
   * an outage, so nothing else reports it. The default is a line on `console.warn`.
   */
  onOutage?: ((error: TenureError) => void) | undefined;
}

/** How many of a group's records are in each state, over all shards. */
export interface Ledger {
  /** The sum of the other six. */
  readonly published: number;
  /** Waiting to be leased. */
  readonly ready: number;
  /** Not due yet. */
  readonly delayed: number;
  /** Leased and unsettled. */
  readonly inflight: number;
  /** Done. */
  readonly completed: number;
  /** Failed, or out of attempts. */
  readonly dead: number;
  /** Cancelled, purged or expired. */
  readonly discarded: number;
}

/**
 * A client of one cluster, through its HTTP gateways. Share one: concurrent publishes and
 * settlements share requests. Each call retries through failovers until its timeout.
 */
export class Client implements AsyncDisposable {
  readonly #gateways: Gateways;
  readonly #batcher: Batcher;
  readonly #timeout: number;
  readonly #settler: Settler;
  readonly #reads = new Set<Promise<unknown>>();
  readonly #feeds = new Set<Consumer | Subscription>();
  readonly #closing = new AbortController();
  #closed: Promise<void> | undefined;

  /** Does no I/O. It throws `InvalidArgument` for a malformed URL, token or timeout. */
  constructor(options: ClientOptions = {}) {
    const url = options.url ?? variable("TENURE_URL") ?? DEFAULT_URL;
    this.#gateways = new Gateways({
      urls: typeof url === "string" ? url.split(",").filter((each) => each.trim()) : url,
      token: (options.token ?? variable("TENURE_TOKEN") ?? "").trim(),
      fetch: options.fetch ?? ((url, init) => fetch(url, init)),
      onOutage: options.onOutage ?? ((error) => console.warn(`tenure: ${error.message}`)),
    });
    this.#batcher = new Batcher(this.#gateways);
    this.#timeout = duration("timeout", options.timeout ?? DEFAULT_TIMEOUT_MS);
    this.#settler = { batcher: this.#batcher, timeout: this.#timeout };
  }

  /**
   * Stores a record, and creates the stream if need be. It resolves once a majority has the record
   * on disk. Leave the record unchanged until then.
   *
   * If the answer is lost, a record with an `id` is sent again. One without ends in
   * `OutcomeUnknown`.
   */
  async publish(
    stream: string,
    record: Payload | NewRecord,
    options?: CallOptions,
  ): Promise<Receipt> {
    const [result] = await publish(this.#batcher, stream, [record], this.#deadline(options));
    if (result instanceof TenureError) throw result;
    return result as Receipt;
  }

  /**
   * Stores any number of records, in order on each shard, and gives their receipts. If some fail,
   * the error's `results` has a receipt or an error for each.
   */
  async publishMany(
    stream: string,
    records: readonly (Payload | NewRecord)[],
    options?: CallOptions,
  ): Promise<Receipt[]> {
    if (!Array.isArray(records)) throw new InvalidArgument("records must be an array");
    const results = await publish(this.#batcher, stream, [...records], this.#deadline(options));
    const error = errorOfMany("records", results);
    if (error) throw Object.assign(error, { results });
    return results as Receipt[];
  }

  /**
   * Leases messages as soon as any is Ready, or gives none after `wait`. It creates the stream and
   * the group if need be. Nothing renews these leases: call `extend` to keep one.
   */
  async poll(stream: string, group: string, options: PollOptions = {}): Promise<Message[]> {
    const poller = new Poller(this.#gateways, this.#settler, stream, group);
    const { limit = 1, lease } = options;
    const waitMs = duration("wait", options.wait ?? 0);
    return this.#read(options, (deadline) => poller.poll(limit, waitMs, deadline, lease), waitMs);
  }

  /** Opens a {@link Consumer}. It resolves once the stream and the group exist, and creates them. */
  async consume(stream: string, group: string, options: ConsumeOptions = {}): Promise<Consumer> {
    const poller = new Poller(this.#gateways, this.#settler, stream, group);
    const prefetch = count("prefetch", options.prefetch ?? DEFAULT_PREFETCH);
    const maxHoldMs = duration("maxHold", options.maxHold ?? DEFAULT_MAX_HOLD_MS);
    return this.#open(new Consumer(poller, this.#batcher, prefetch, maxHoldMs), options);
  }

  /** Completes them all, and gives those whose lease was lost. */
  async completeMany(messages: readonly Message[], options?: CallOptions): Promise<Message[]> {
    const all = [...messages];
    const action = { verb: "complete" } as const;
    const settlements = all.map((each): Settlement => ({ lease: Message.leaseOf(each), action }));
    const deadline = new Deadline(options?.timeout ?? this.#timeout, options?.signal);
    await settle(this.#batcher, settlements, deadline);
    const errors = settlements.map(({ error }) => error);
    const notLost = errors.filter((each) => !(each instanceof LeaseLost));
    const error = errorOfMany("completions", notLost);
    if (error) throw error;
    return all.filter((_, index) => errors[index]);
  }

  /**
   * Opens a {@link Subscription}. It resolves once its position is fixed. A stream that does not
   * exist is waited for.
   */
  async subscribe(stream: string, options: SubscribeOptions = {}): Promise<Subscription> {
    return this.#open(new Subscription(this.#gateways, stream, options.start ?? "new"), options);
  }

  /** Counts a group's records by state. */
  async ledger(stream: string, group: string, options: CallOptions = {}): Promise<Ledger> {
    const read = ({ ledger }: { ledger: Ledger }) => {
      const { published, ready, delayed, inflight, completed, dead, discarded } = ledger;
      return { published, ready, delayed, inflight, completed, dead, discarded };
    };
    const request = { path: groupPath(stream, group), read };
    return this.#read(options, (deadline) => this.#gateways.retry(() => request, deadline));
  }

  /**
   * Closes the consumers and subscriptions, and gives queued publishes and settlements up to 5 s.
   * Later calls reject with `Unavailable`. It never rejects, and may be repeated.
   */
  close(): Promise<void> {
    this.#closed ??= this.#close();
    return this.#closed;
  }

  /** Closes the client at the end of an `await using`. */
  [Symbol.asyncDispose](): Promise<void> {
    return this.close();
  }

  async #close(): Promise<void> {
    const reason = new Unavailable("the client is closed");
    this.#closing.abort(reason);
    const stopTimer = after(CLOSE_TIMEOUT_MS, () => this.#batcher.close(reason));
    const closeFeeds = () => [...this.#feeds].map((feed) => feed.close());
    await Promise.allSettled([...closeFeeds(), ...this.#reads]);
    await Promise.all(closeFeeds()); // One of those reads may have opened another.
    await this.#batcher.flush();
    stopTimer();
    this.#batcher.close(reason);
  }

  #deadline(options?: CallOptions, signal = options?.signal, waitMs = 0): Deadline {
    options?.signal?.throwIfAborted();
    this.#closing.signal.throwIfAborted();
    return new Deadline(options?.timeout ?? this.#timeout, signal, waitMs);
  }

  /** Runs a call that closing cancels, as it does not cancel a write. */
  async #read<T>(options: CallOptions, run: (deadline: Deadline) => Promise<T>, waitMs = 0) {
    const cancel = new AbortController();
    const running = run(this.#deadline(options, cancel.signal, waitMs));
    const links = [options.signal, this.#closing.signal].map((signal) =>
      onAbort(signal, () => cancel.abort(signal?.reason)),
    );
    this.#reads.add(running);
    try {
      return await running;
    } finally {
      this.#reads.delete(running);
      for (const forget of links) forget();
    }
  }

  #open<T extends Consumer | Subscription>(feed: T, options: CallOptions): Promise<T> {
    return this.#read(options, async (deadline) => {
      await feed.open(deadline);
      this.#feeds.add(feed);
      void feed.start().then(() => this.#feeds.delete(feed));
      return feed;
    });
  }
}
