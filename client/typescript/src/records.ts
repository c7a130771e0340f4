/** Records, and their JSON in both directions. */

import { seconds, time } from "./arguments.js";
import { InvalidArgument } from "./errors.js";
import { fromBase64, toBase64 } from "./platform.js";

/** Bytes, or text to store as UTF-8. */
export type Payload = Uint8Array | string;

/** What a record to publish may have besides its payload. */
export interface RecordOptions {
  /** Picks the shard. An ordered group keeps each key's order. */
  key?: string | undefined;
  /** A repeat of it within the stream's dedupe window is not stored again. */
  id?: string | undefined;
  /** Pairs of text that travel with the record. */
  headers?: Readonly<Record<string, string>> | undefined;
  /** Groups see the record after so many milliseconds, or at this time. */
  delay?: number | Date | undefined;
  /** From -100 to 100, and 0 by default. A higher one is leased first. */
  priority?: number | undefined;
  /** The record is never leased after so many milliseconds, or after this time. */
  expires?: number | Date | undefined;
  /** The `id` also counts as a repeat for as long as its job is unfinished. */
  unique?: boolean | undefined;
}

/** A record to publish, with either a `payload` or a value to store as `json`. */
export type NewRecord = RecordOptions &
  ({ payload: Payload; json?: never } | { json: unknown; payload?: never });

/** Where a published record is stored. */
export interface Receipt {
  /** The shard that holds the record. */
  readonly shard: number;
  /** The record's place on that shard. */
  readonly offset: number;
  /** Its id was stored before, at this place. */
  readonly duplicate: boolean;
}

/** @internal */
export interface WireRecord {
  shard: number;
  offset: number;
  key: string | null;
  id: string | null;
  headers: Record<string, string>;
  priority: number;
  published_at: string;
  text?: string;
  base64?: string;
}

const encoder = new TextEncoder();
const decoder = new TextDecoder("utf-8", { ignoreBOM: true });

/** A record of a stream. */
export class StoredRecord {
  /** The shard that holds the record. */
  readonly shard: number;
  /** The record's place on that shard. */
  readonly offset: number;
  /** The bytes that were published. */
  readonly payload: Uint8Array;
  /** The key that it was published with, if any. */
  readonly key: string | undefined;
  /** The id that it was published with, if any. */
  readonly id: string | undefined;
  /** The headers that it was published with. */
  readonly headers: Readonly<Record<string, string>>;
  /** A higher one is leased first. */
  readonly priority: number;
  /** When the shard's leader stored it. */
  readonly publishedAt: Date;

  /** @internal */
  constructor(wire: WireRecord) {
    this.shard = wire.shard;
    this.offset = wire.offset;
    this.payload = wire.base64 ? fromBase64(wire.base64) : encoder.encode(wire.text);
    this.key = wire.key ?? undefined;
    this.id = wire.id ?? undefined;
    this.headers = wire.headers;
    this.priority = wire.priority;
    this.publishedAt = new Date(wire.published_at);
  }

  /** The payload as UTF-8 text. Bytes that are not valid become U+FFFD. */
  text(): string {
    return decoder.decode(this.payload);
  }

  /** The payload parsed as JSON. It throws a `SyntaxError` if it is not JSON. */
  json(): unknown {
    return JSON.parse(this.text());
  }
}

/** @internal */
export function encodeRecord(record: Payload | NewRecord): string {
  if (isPayload(record)) return `{${payloadField(record)}}`;
  if (record?.json === undefined ? !isPayload(record?.payload) : record.payload !== undefined) {
    throw new InvalidArgument("a record needs either json, or a string or Uint8Array as payload");
  }
  const { key, id, headers, priority, unique } = record;
  // JSON would turn a Map or a Headers into an empty object.
  if (Symbol.iterator in Object(headers))
    throw new InvalidArgument("headers must be a plain object");
  const delay = secondsOrTime("delay", record.delay);
  const expires = secondsOrTime("expires", record.expires);
  const payload = payloadField(record.payload ?? stringify(record.json));
  const options = stringify({ key, id, headers, priority, unique, delay, expires });
  return options === "{}" ? `{${payload}}` : `{${payload},${options.slice(1)}`;
}

function isPayload(value: unknown): value is Payload {
  return typeof value === "string" || value instanceof Uint8Array;
}

/** Base64 needs no escapes, so it is spared the scan that `JSON.stringify` would make. */
function payloadField(payload: Payload): string {
  return typeof payload === "string"
    ? `"text":${JSON.stringify(payload)}`
    : `"base64":"${toBase64(payload)}"`;
}

function secondsOrTime(what: string, value?: number | Date): number | string | undefined {
  if (value === undefined) return undefined;
  return value instanceof Date ? time(what, value) : seconds(what, value);
}

function stringify(value: unknown): string {
  try {
    const json = JSON.stringify(value);
    if (json === undefined) throw new TypeError(`it holds a ${typeof value}`);
    return json;
  } catch (cause) {
    throw new InvalidArgument(`the record cannot be written as JSON: ${cause}`, { cause });
  }
}
