/** The benchmark's two ops. A payload is a number in eight bytes, and then the filler. */

import type { Client, Consumer, Message } from "tenure";

const NUMBER_BYTES = 8;

export interface Flood {
  stream: string;
  filler: string;
  duration_ms: number;
  senders: number;
  batch: number;
}

export async function flood(client: Client, load: Flood): Promise<number> {
  const filler = Buffer.from(load.filler, "base64");
  const size = NUMBER_BYTES + filler.length;
  const endAt = performance.now() + load.duration_ms;
  let count = 0;

  async function sender(): Promise<void> {
    const memory = new Uint8Array(load.batch * size);
    const view = new DataView(memory.buffer);
    const payloads = Array.from({ length: load.batch }, (_, index) => {
      memory.set(filler, index * size + NUMBER_BYTES);
      return memory.subarray(index * size, (index + 1) * size);
    });
    while (performance.now() < endAt) {
      for (const { byteOffset } of payloads) view.setBigUint64(byteOffset, BigInt(count++), true);
      if (load.batch === 1) await client.publish(load.stream, memory);
      else await client.publishMany(load.stream, payloads);
    }
  }

  await Promise.all(Array.from({ length: load.senders }, sender));
  return count;
}

export async function drain(
  client: Client,
  consumer: Consumer,
  load: { filler: string; batch: number },
): Promise<{ distinct: number; damaged: number }> {
  const filler = Buffer.from(load.filler, "base64");
  const numbers = new Set<number>();
  const completions = new Set<Promise<unknown>>();
  const atHand: Message[] = [];
  let damaged = 0;

  function track(completion: Promise<unknown>): void {
    completions.add(completion);
    // One that fails stays in the set, and fails the call at its end.
    completion.then(
      () => completions.delete(completion),
      () => {},
    );
  }

  function completeAtHand(): void {
    if (atHand.length > 0) track(client.completeMany(atHand.splice(0)));
  }

  for await (const message of consumer) {
    const { payload } = message;
    if (payload.length < NUMBER_BYTES || Buffer.compare(payload.subarray(NUMBER_BYTES), filler)) {
      damaged++;
    } else {
      numbers.add(Number(new DataView(payload.buffer, payload.byteOffset).getBigUint64(0, true)));
    }
    if (load.batch === 1) track(message.complete());
    else if (atHand.push(message) === load.batch) completeAtHand();
    else if (atHand.length === 1) setImmediate(completeAtHand);
  }
  await Promise.all(completions);
  return { distinct: numbers.size, damaged };
}
