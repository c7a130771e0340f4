import { streamPath } from "./arguments.js";
import { type Batcher, Item } from "./batcher.js";
import type { Deadline } from "./deadline.js";
import type { TenureError } from "./errors.js";
import { encodeRecord, type NewRecord, type Payload, type Receipt } from "./records.js";

/** Returns each record's receipt or error. */
export async function publish(
  batcher: Batcher,
  stream: string,
  records: readonly (Payload | NewRecord)[],
  deadline: Deadline,
): Promise<(Receipt | TenureError)[]> {
  const path = `${streamPath(stream)}/records`;
  const route = { key: stream, path, resultsField: "receipts", body };
  if (records.length === 0) return [];
  const items = await batcher.submit(route, () => records.map(itemOf), deadline);
  return items.map((item) => item.outcome as Receipt | TenureError);
}

/** Only an id lets the cluster recognise a record that it has stored already. */
function itemOf(record: Payload | NewRecord): Item {
  return new Item(encodeRecord(record), Boolean((record as NewRecord).id));
}

function body(records: string, lostMsAgo: number | undefined): string {
  const repeat = lostMsAgo === undefined ? "" : `,"first_sent":${lostMsAgo / 1000}`;
  return `{"records":${records}${repeat}}`;
}
