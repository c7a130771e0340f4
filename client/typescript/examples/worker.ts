// Sends the emails of the stream `emails`, until SIGTERM or Ctrl-C. It reads $TENURE_URL and
// $TENURE_TOKEN. Each payload is an address.

import { Client, LeaseLost, type Message, OutcomeUnknown, Unavailable } from "tenure";

async function send(message: Message): Promise<void> {
  const address = message.text();
  const isFirstAttempt = message.attempts === 1;
  if (!address.includes("@")) {
    await message.fail("not an address");
  } else if (address.endsWith("@busy.example") && isFirstAttempt) {
    await message.retryAfter(1000);
  } else if (address.endsWith("@flaky.example") && isFirstAttempt) {
    await message.retry();
  } else {
    console.log(`sent to ${address}`);
    await message.complete();
  }
}

const stopping = new AbortController();
const client = new Client();
for (const name of ["SIGTERM", "SIGINT"]) {
  process.once(name, () => {
    stopping.abort();
    void client.close();
  });
}

try {
  for await (const message of await client.consume("emails", "senders", { timeout: Infinity })) {
    try {
      await send(message);
    } catch (error) {
      // If the settlement was not made, the message is delivered again.
      if (![LeaseLost, OutcomeUnknown, Unavailable].some((kind) => error instanceof kind))
        throw error;
      console.warn(`${message.text()}: ${error}`);
    }
  }
} catch (error) {
  if (!stopping.signal.aborted) throw error;
} finally {
  await client.close();
}
