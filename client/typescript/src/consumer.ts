import type { Batcher } from "./batcher.js";
import type { CallOptions, Deadline } from "./deadline.js";
import { Feed } from "./feed.js";
import { Message } from "./message.js";
import type { Poller } from "./polling.js";
import { HeldLeases } from "./renewal.js";
import { giveBack, type Settlement } from "./settlements.js";

const MAX_HELD_BYTES = 64 * 2 ** 20;
const REASON_AT_CLOSE = "the consumer closed before the message was settled";

/** What `consume` takes. `timeout` and `signal` are for the call, and not for the consumer. */
export interface ConsumeOptions extends CallOptions {
  /** The most unsettled messages to hold, buffered or handed out. The default is 32. */
  prefetch?: number | undefined;
  /** For how many milliseconds to renew a lease. The default is an hour. It may be `Infinity`. */
  maxHold?: number | undefined;
}

/**
 * A group's messages, whose leases it renews until they are settled. It waits through any outage.
 *
 * Closing releases the messages that it has not handed out, which costs them no attempt, and
 * retries those that it has handed out and nobody has settled.
 */
export class Consumer extends Feed<Message> {
  readonly #poller: Poller;
  readonly #batcher: Batcher;
  readonly #prefetch: number;
  readonly #held: HeldLeases;
  #buffer: Message[] = [];

  /** @internal */
  constructor(poller: Poller, batcher: Batcher, prefetch: number, maxHoldMs: number) {
    super();
    this.#poller = poller;
    this.#batcher = batcher;
    this.#prefetch = prefetch;
    this.#held = new HeldLeases(batcher, maxHoldMs, {
      left: () => this.roomMade.notifyAll(),
      refused: (error) => this.fail(error),
    });
  }

  /** @internal The first poll does not wait. It creates the stream and the group. */
  async open(deadline: Deadline): Promise<void> {
    await this.fetch(deadline, 0);
  }

  /** @internal */
  protected hasRoom(): boolean {
    return this.#held.size < this.#prefetch && this.#held.bytes < MAX_HELD_BYTES;
  }

  /** @internal */
  protected async fetch(deadline: Deadline, waitMs = Infinity): Promise<void> {
    const messages = await this.#poller.poll(this.#prefetch - this.#held.size, waitMs, deadline);
    for (const message of messages)
      this.#held.add(Message.leaseOf(message), message.payload.length);
    this.#buffer = this.#buffer.filter(isHeld).concat(messages);
  }

  /** @internal */
  protected take(): Message | undefined {
    let message = this.#buffer.shift();
    while (message && !isHeld(message)) message = this.#buffer.shift();
    return message;
  }

  /** @internal */
  protected finish(): Promise<void> {
    const buffered = new Set(this.#buffer.splice(0).map(Message.leaseOf));
    // A settlement that is under way is ahead in its queue, so these cannot undo it.
    const settlements = this.#held.close().map(
      (lease): Settlement => ({
        lease,
        action: buffered.has(lease)
          ? { verb: "release" }
          : { verb: "retry", reason: REASON_AT_CLOSE },
      }),
    );
    return giveBack(this.#batcher, settlements);
  }
}

function isHeld(message: Message): boolean {
  return Message.leaseOf(message).holder !== undefined;
}
