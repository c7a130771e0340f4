/**
 * Lets concurrent writes share requests. Each queue has one request under way at a time, and what
 * is queued meanwhile goes in the next. That keeps the order of the items, and needs no timer.
 *
 * An item stays in its place in the queue until it has an outcome:
 *
 * - After Unavailable it is sent again as it was.
 * - After OutcomeUnknown it is sent again only if it is `repeatable`. From then on, no failure of
 *   it may claim that nothing was changed.
 * - A refusal of a whole request may be due to one caller's item. So the calls that shared it are
 *   halved until the refusal falls on one alone.
 */

import type { Deadline } from "./deadline.js";
import { isTransient, OutcomeUnknown, TenureError, Unavailable } from "./errors.js";
import { backoffMs, type Gateways, timedOut } from "./gateways.js";
import { after, Condition, onAbort, sleep } from "./waiting.js";

const MAX_REQUEST_ITEMS = 4096;
/** In UTF-16 units, each of at most 3 bytes, so that a request fits the gateway's 12 MiB. */
const MAX_REQUEST_LENGTH = 3 * 2 ** 20;
/** Past this, a call waits without being encoded until its turn comes. */
const MAX_QUEUED_BYTES = 64 * 2 ** 20;
const ITEM_OVERHEAD_BYTES = 128;

/** A record or a settlement. */
export class Item {
  readonly json: string;
  readonly repeatable: boolean;
  /** When the first try whose answer was lost began. */
  lostAt: number | undefined;
  isUnderWay = false;
  outcome: object | TenureError | undefined;

  constructor(json: string, repeatable: boolean) {
    this.json = json;
    this.repeatable = repeatable;
  }
}

export interface Route {
  /** Calls share a queue if their routes have the same key. */
  key: string | number;
  path: string;
  /** The field of the answer that has a result for each item. */
  resultsField: string;
  /** `lostMsAgo` is given if the items are repeats of a request whose answer was lost. */
  body(items: string, lostMsAgo: number | undefined): string;
}

interface Call {
  readonly deadline: Deadline;
  /** Encodes the items, unless that is done. If they are invalid, it ends the call. */
  encode(): readonly Item[];
  /** Ends the call. `cause` is why the items that have no outcome have none. */
  end(cause?: string): void;
  /** The index of the first item that has no outcome. */
  next: number;
  /** The most calls that may share a request with this one, itself included. */
  maxSharing: number;
}

interface Queue {
  readonly calls: Set<Call>;
  lastError?: TenureError | undefined;
}

export class Batcher {
  readonly #gateways: Gateways;
  readonly #queues = new Map<Route["key"], Queue>();
  readonly #closed = new AbortController();
  readonly #queueEnded = new Condition();
  #queuedBytes = 0;

  constructor(gateways: Gateways) {
    this.#gateways = gateways;
  }

  /** Returns the items once each has an outcome. It rejects only if `encode` throws, or on abort. */
  submit(route: Route, encode: () => Item[], deadline: Deadline): Promise<readonly Item[]> {
    return new Promise((resolve, reject) => {
      const { signal } = deadline;
      signal?.throwIfAborted();
      this.#closed.signal.throwIfAborted();
      const queue = this.#queueOf(route);
      let items: Item[] | undefined;
      let bytes = 0;
      const leave = () => {
        if (queue.calls.delete(call)) this.#queuedBytes -= bytes;
        stopTimer();
        forget();
      };
      const abandon = (reason: unknown) => {
        leave();
        reject(reason);
      };
      const call: Call = {
        deadline,
        next: 0,
        maxSharing: Infinity,
        encode: () => {
          if (items) return items;
          try {
            items = encode();
          } catch (error) {
            items = [];
            abandon(error);
          }
          for (const item of items) bytes += item.json.length + ITEM_OVERHEAD_BYTES;
          this.#queuedBytes += bytes;
          return items;
        },
        end: (cause) => {
          const all = call.encode();
          if (cause) giveUp(all, cause);
          leave();
          resolve(all);
        },
      };
      const stopTimer = after(deadline.leftMs, () => call.end(timedOut(queue.lastError)));
      const forget = onAbort(signal, () => abandon(signal?.reason));
      queue.calls.add(call);
      if (this.#queuedBytes < MAX_QUEUED_BYTES) call.encode();
    });
  }

  /** Waits until nothing is queued. */
  async flush(): Promise<void> {
    while (this.#queues.size > 0) await this.#queueEnded.wait();
  }

  /** Fails what is queued, and all later calls. */
  close(reason: Unavailable): void {
    this.#closed.abort(reason);
    for (const { calls } of this.#queues.values()) {
      for (const call of calls) call.end(reason.message);
    }
  }

  #queueOf(route: Route): Queue {
    const found = this.#queues.get(route.key);
    if (found) return found;
    const queue = { calls: new Set<Call>() };
    this.#queues.set(route.key, queue);
    // Not at once, so that the calls of one loop share the first request too.
    queueMicrotask(() => this.#drain(route, queue));
    return queue;
  }

  async #drain(route: Route, queue: Queue): Promise<void> {
    let failures = 0;
    while (queue.calls.size > 0) {
      const { calls, items } = nextBatch(queue.calls);
      if (items.length > 0) queue.lastError = await this.#send(route, calls, items);
      for (const call of calls) if (queue.calls.has(call) && isAnswered(call)) call.end();
      const mustPause = items.length > 0 ? queue.lastError : queue.calls.size > 0;
      if (mustPause) await sleep(backoffMs(failures++), this.#closed.signal);
      else failures = 0;
    }
    this.#queues.delete(route.key);
    this.#queueEnded.notifyAll();
  }

  /** Makes one try. If another may end differently, it returns the error. */
  async #send(route: Route, calls: Call[], items: Item[]): Promise<TenureError | undefined> {
    const sentAt = performance.now();
    const lostAt = items[0]?.lostAt;
    const list = `[${items.map((item) => item.json).join()}]`;
    const body = route.body(list, lostAt === undefined ? undefined : sentAt - lostAt);
    const read = (answer: Record<string, object[]>) => {
      const results = answer[route.resultsField];
      if (results?.length !== items.length) throw new Error("the answer is not a gateway's");
      return results;
    };
    // The latest deadline, so that one caller's haste does not cut short another's try.
    const leftMs = Math.max(...calls.map((call) => call.deadline.leftMs));
    for (const item of items) item.isUnderWay = true;
    const request = { path: route.path, body, read };
    const reply = await this.#gateways.tryOnce(request, leftMs, this.#closed.signal);
    for (const item of items) item.isUnderWay = false;

    const results = "value" in reply ? reply.value : reply.results;
    const error = "error" in reply ? reply.error : undefined;
    if (!results && !isTransient(error) && calls.length > 1) {
      for (const call of calls) call.maxSharing = Math.ceil(calls.length / 2);
      return undefined;
    }
    let transient: TenureError | undefined;
    for (const [index, item] of items.entries()) {
      const result = results?.[index] ?? error;
      if (isTransient(result)) transient ??= result;
      item.outcome ??= outcomeOf(item, result, sentAt);
    }
    return transient;
  }
}

/** The items at the head of the queue that fit one request. Repeats go apart from first tries. */
function nextBatch(queued: Iterable<Call>): { calls: Call[]; items: Item[] } {
  const batch = { calls: [] as Call[], items: [] as Item[] };
  let length = 0;
  for (const call of queued) {
    if (batch.calls.length >= (batch.calls[0]?.maxSharing ?? 1)) break;
    if (!call.deadline.allowsTry) continue;
    const items = call.encode();
    for (let index = call.next; index < items.length; index++) {
      const item = items[index] as Item;
      if (item.outcome) continue;
      length += item.json.length;
      const isFull = batch.items.length === MAX_REQUEST_ITEMS || length > MAX_REQUEST_LENGTH;
      if (batch.items[0] && (isFull || item.lostAt !== batch.items[0].lostAt)) return batch;
      if (batch.calls.at(-1) !== call) batch.calls.push(call);
      batch.items.push(item);
    }
  }
  return batch;
}

function isAnswered(call: Call): boolean {
  const items = call.encode();
  while (items[call.next]?.outcome) call.next++;
  return call.next === items.length;
}

/** What one try's result means for an item. It has no outcome yet if it is to be sent again. */
function outcomeOf(item: Item, result: Item["outcome"], sentAt: number): Item["outcome"] {
  if (!(result instanceof TenureError)) return result;
  if (result instanceof Unavailable) return undefined;
  if (result instanceof OutcomeUnknown) {
    item.lostAt ??= sentAt;
    return item.repeatable ? undefined : result;
  }
  if (item.lostAt === undefined) return result;
  const { message } = result;
  return new OutcomeUnknown(`an answer was lost, and the repeat failed: ${message}`, {
    cause: result,
  });
}

function giveUp(items: readonly Item[], cause: string): void {
  const unknown = new OutcomeUnknown(`it was sent, and may have taken effect: ${cause}`);
  const unsent = new Unavailable(cause);
  for (const item of items) {
    item.outcome ??= item.isUnderWay || item.lostAt !== undefined ? unknown : unsent;
  }
}
