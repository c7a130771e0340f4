import { streamPath, time } from "./arguments.js";
import type { CallOptions, Deadline } from "./deadline.js";
import { Feed } from "./feed.js";
import { type Gateways, LONG_POLL_MS, MAX_PAGE_ITEMS } from "./gateways.js";
import { StoredRecord, type WireRecord } from "./records.js";

/** Where to begin. With offsets by shard, a shard that is left out starts at its beginning. */
export type Start = "new" | "beginning" | Date | Readonly<Record<number, number>>;

/** What `subscribe` takes. `timeout` and `signal` are for the call, and not for the subscription. */
export interface SubscribeOptions extends CallOptions {
  /** The default is `"new"`. */
  start?: Start | undefined;
}

/**
 * Every record of a stream, once each and in order on each shard. It waits through any outage, and
 * ends with `NotFound` if the stream is deleted or retention overtakes it.
 */
export class Subscription extends Feed<StoredRecord> {
  readonly #gateways: Gateways;
  readonly #path: string;
  #position: { start: string } | { cursor: string };
  #page: StoredRecord[] = [];

  /** @internal */
  constructor(gateways: Gateways, stream: string, start: Start) {
    super();
    this.#gateways = gateways;
    this.#path = `${streamPath(stream)}/records`;
    this.#position = { start: startInQuery(start) };
  }

  /** @internal The first page does not wait. It turns the start into a cursor. */
  async open(deadline: Deadline): Promise<void> {
    await this.fetch(deadline, 0);
  }

  /** @internal */
  protected hasRoom(): boolean {
    return this.#page.length === 0;
  }

  /** @internal */
  protected async fetch(deadline: Deadline, waitMs = LONG_POLL_MS): Promise<void> {
    const request = {
      path: this.#path,
      query: { ...this.#position, limit: `${MAX_PAGE_ITEMS}`, wait: `${waitMs / 1000}` },
      waitMs,
      read: (page: { records: WireRecord[]; position: string }) => ({
        records: page.records.map((wire) => new StoredRecord(wire)),
        cursor: page.position,
      }),
    };
    const { records, cursor } = await this.#gateways.retry(() => request, deadline);
    this.#page = records;
    this.#position = { cursor };
  }

  /** @internal */
  protected take(): StoredRecord | undefined {
    if (this.#page.length === 1) this.roomMade.notifyAll();
    return this.#page.shift();
  }

  /** @internal */
  protected async finish(): Promise<void> {
    this.#page = [];
  }
}

function startInQuery(start: Start): string {
  if (start instanceof Date) return time("start", start);
  if (typeof start !== "object") return start;
  const offsets = Object.entries(start).map(([shard, offset]) => `${shard}:${offset}`);
  return offsets.join() || "beginning";
}
