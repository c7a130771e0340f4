/**
 * Leasing messages. A poll is cancelled by hanging up, and the gateway then releases what it had
 * leased, unless its answer is already on the way. A poll that finds messages Ready is answered
 * within moments, so a young one is left to finish, and its messages are released from here.
 */

import { count, groupPath, seconds } from "./arguments.js";
import type { CallOptions, Deadline } from "./deadline.js";
import { type Gateways, LONG_POLL_MS, MAX_PAGE_ITEMS } from "./gateways.js";
import { Message, type Settler, type WireMessage } from "./message.js";
import { giveBack } from "./settlements.js";

const LINGER_MS = 250;

/** What `poll` takes. Its `timeout` is on top of its `wait`. */
export interface PollOptions extends CallOptions {
  /** The most messages to lease, 1 by default. One poll gives at most 4,096, or about 4 MiB. */
  limit?: number | undefined;
  /** For how many milliseconds to wait if none is Ready, 0 by default. It may be `Infinity`. */
  wait?: number | undefined;
  /** For how many milliseconds to lease them. The default is the group's. */
  lease?: number | undefined;
}

/** @internal Polls one group. */
export class Poller {
  readonly #gateways: Gateways;
  readonly #settler: Settler;
  readonly #path: string;

  constructor(gateways: Gateways, settler: Settler, stream: string, group: string) {
    this.#gateways = gateways;
    this.#settler = settler;
    this.#path = `${groupPath(stream, group)}/poll`;
  }

  async poll(most: number, waitMs: number, deadline: Deadline, leaseMs?: number) {
    const limit = Math.min(count("limit", most), MAX_PAGE_ITEMS);
    const lease = leaseMs === undefined ? undefined : seconds("lease", leaseMs);
    const waitUntil = performance.now() + waitMs;
    const request = () => {
      const waitMs = Math.min(Math.max(waitUntil - performance.now(), 0), LONG_POLL_MS);
      return {
        path: this.#path,
        body: JSON.stringify({ limit, lease, wait: waitMs / 1000 }),
        waitMs,
        lingerMs: LINGER_MS,
        read: ({ messages }: { messages: WireMessage[] }) =>
          messages.map((wire) => new Message(wire, this.#settler)),
      };
    };
    let messages: Message[];
    do messages = await this.#gateways.retry(request, deadline);
    while (messages.length === 0 && performance.now() < waitUntil);

    if (!deadline.signal?.aborted) return messages;
    const action = { verb: "release" } as const;
    const releases = messages.map((message) => ({ lease: Message.leaseOf(message), action }));
    await giveBack(this.#settler.batcher, releases);
    throw deadline.signal.reason;
  }
}
