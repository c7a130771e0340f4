/** The driver that docs/internals/conformance.md describes. */

import { createInterface } from "node:readline";
import {
  type CallOptions,
  Client,
  type Consumer,
  LeaseLost,
  type Message,
  type NewRecord,
  type Start,
  type StoredRecord,
  type Subscription,
  TenureError,
} from "tenure";
import { drain, type Flood, flood } from "./load.js";

interface GivenRecord {
  payload: string;
  key?: string;
  id?: string;
  headers?: Record<string, string>;
  delay_ms?: number;
  due_at_ms?: number;
  priority?: number;
  expires_in_ms?: number;
  expires_at_ms?: number;
  unique?: boolean;
}

/** Each op has only some of these. */
interface Call extends Flood {
  call: number;
  op: string;
  group: string;
  record: GivenRecord;
  records: GivenRecord[];
  limit: number;
  message: number;
  messages: number[];
  verb: string;
  source: number;
  target: number;
  start: "new" | "beginning" | { time_ms: number } | { offsets: Record<number, number> };
  reason?: string;
  timeout_ms?: number;
  wait_ms?: number;
  lease_ms?: number;
  prefetch?: number;
  max_hold_ms?: number;
}

const client = connect();
const messages: Message[] = [];
const sources: (Consumer | Subscription)[] = [];
const running = new Map<number, AbortController>();

function connect(): Client {
  try {
    return new Client({ timeout: Number(process.argv[2]) });
  } catch (error) {
    console.error(String(error));
    return process.exit(1);
  }
}

function named(name: string, message: string): Error {
  return Object.assign(new Error(message), { name });
}

function byHandle<T>(table: T[], handle: number): T {
  const found = table[handle];
  if (!found) throw named("UnknownHandle", `nothing has the handle ${handle}`);
  return found;
}

function newRecord(given: GivenRecord): NewRecord {
  const { payload, delay_ms, due_at_ms, expires_in_ms, expires_at_ms, ...others } = given;
  return {
    ...others,
    payload: Buffer.from(payload, "base64"),
    delay: due_at_ms === undefined ? delay_ms : new Date(due_at_ms),
    expires: expires_at_ms === undefined ? expires_in_ms : new Date(expires_at_ms),
  };
}

function startOf({ start }: Call): Start {
  if (typeof start === "string") return start;
  return "time_ms" in start ? new Date(start.time_ms) : start.offsets;
}

function show(record: StoredRecord | Message): object {
  const { payload, key = null, id = null, publishedAt, ...others } = record;
  return {
    ...others,
    key,
    id,
    payload: Buffer.from(payload).toString("base64"),
    published_at_ms: publishedAt.getTime(),
    handle: "attempts" in record ? messages.push(record) - 1 : undefined,
  };
}

function showError(error: Error): object {
  const results = error instanceof TenureError ? error.results : undefined;
  return {
    kind: error.name === "AbortError" ? "Cancelled" : error.name,
    message: error.message,
    state: error instanceof LeaseLost ? error.state : undefined,
    results: results?.map((each) => (each instanceof TenureError ? { kind: each.name } : each)),
  };
}

function settle(call: Call, options: CallOptions): Promise<void> {
  const message = byHandle(messages, call.message);
  switch (call.verb) {
    case "complete":
      return message.complete(options);
    case "retry":
      return message.retry(call.reason, options);
    case "retry_after":
      return message.retryAfter(call.duration_ms, call.reason, options);
    case "fail":
      return message.fail(call.reason, options);
    case "release":
      return message.release(call.duration_ms, options);
    case "extend":
      return message.extend(call.duration_ms, options);
    default:
      throw named("UnknownOp", `no verb is named ${call.verb}`);
  }
}

async function perform(call: Call, signal: AbortSignal): Promise<unknown> {
  const { stream, group } = call;
  const options = { timeout: call.timeout_ms, signal };
  switch (call.op) {
    case "publish":
      return client.publish(stream, newRecord(call.record), options);
    case "publish_many":
      return client.publishMany(stream, call.records.map(newRecord), options);
    case "poll": {
      const { limit, wait_ms: wait, lease_ms: lease } = call;
      return (await client.poll(stream, group, { limit, wait, lease, ...options })).map(show);
    }
    case "settle":
      return settle(call, options);
    case "complete_many": {
      const given = call.messages.map((handle) => byHandle(messages, handle));
      return (await client.completeMany(given, options)).map((lost) => messages.indexOf(lost));
    }
    case "consume": {
      const { prefetch, max_hold_ms: maxHold } = call;
      return (
        sources.push(await client.consume(stream, group, { prefetch, maxHold, ...options })) - 1
      );
    }
    case "subscribe":
      return sources.push(await client.subscribe(stream, { start: startOf(call), ...options })) - 1;
    case "next": {
      const next = await byHandle(sources, call.source).receive({ signal });
      return next && show(next);
    }
    case "close":
      return byHandle(sources, call.source).close();
    case "ledger":
      return client.ledger(stream, group, options);
    case "cancel":
      return running.get(call.target)?.abort();
    case "flood":
      return flood(client, call);
    case "drain":
      return drain(client, byHandle(sources, call.source) as Consumer, call);
    default:
      throw named("UnknownOp", `no op is named ${call.op}`);
  }
}

async function answer(call: Call): Promise<void> {
  const cancel = new AbortController();
  running.set(call.call, cancel);
  const outcome = await perform(call, cancel.signal).then(
    (ok) => ({ ok: ok ?? null }),
    (error) => ({ error: showError(error) }),
  );
  running.delete(call.call);
  process.stdout.write(`${JSON.stringify({ call: call.call, ...outcome })}\n`);
}

for await (const line of createInterface({ input: process.stdin })) void answer(JSON.parse(line));
// There is no call to exit, so that the suite notices a client that keeps the process alive.
await client.close();
