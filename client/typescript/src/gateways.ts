/**
 * Requests to the gateways. The client stays with one, and moves to the next after a failure that
 * another might not have.
 *
 * Each try tells the gateway to give up before the client does, since only the gateway can say
 * that nothing was changed. A gateway that is silent for longer than that is taken to be frozen.
 */

import type { Deadline } from "./deadline.js";
import {
  InvalidArgument,
  isTransient,
  OutcomeUnknown,
  type TenureError,
  Unavailable,
} from "./errors.js";
import { type Failure, failureOfFetch, failureOfResponse } from "./failures.js";
import { sleep } from "./waiting.js";
import { Watchdog } from "./watchdog.js";

/** The most that a poll or a page can give. */
export const MAX_PAGE_ITEMS = 4096;
/** Longer waits are made of several requests, so that a frozen gateway is noticed. */
export const LONG_POLL_MS = 10_000;

const TRY_TIMEOUT_MS = 5000;
const ANSWER_MARGIN_MS = 500;
const FROZEN_AFTER_MS = 2000;
const SLOWEST_UPLOAD_BYTES_PER_MS = 1000;
const DOWNLOAD_TIMEOUT_MS = 30_000;
const FIRST_BACKOFF_MS = 20;
const MAX_BACKOFF_MS = 500;
const OUTAGE_REPORT_INTERVAL_MS = 10_000;
const WRONG_URL_HINT = " (is it the URL that `tenure web` serves, and not a node's address?)";

export interface Request<Wire, T> {
  path: string;
  query?: Record<string, string>;
  /** JSON. With it the request is a POST. */
  body?: string;
  /** For how long the request asks the gateway to wait for news. */
  waitMs?: number;
  /** Cancelling does not hang up this soon after the request, or its answer, began. */
  lingerMs?: number;
  /** Reads the answer. If it throws, the answer counts as lost. */
  read(answer: Wire): T;
}

export interface GatewayOptions {
  urls: readonly string[];
  token: string;
  fetch: (url: string, init: RequestInit) => Promise<Response>;
  onOutage: (error: TenureError) => void;
}

export class Gateways {
  readonly #options: GatewayOptions;
  readonly #urls: readonly string[];
  readonly #headers: Record<string, string> = { "content-type": "application/json" };
  #current = 0;
  #wasAnswered = false;
  #reportedAt = -Infinity;

  constructor(options: GatewayOptions) {
    this.#options = options;
    this.#urls = options.urls.map(parseUrl);
    if (this.#urls.length === 0) throw new InvalidArgument("give at least one gateway's URL");
    if (!/^[ -~]*$/.test(options.token)) {
      throw new InvalidArgument("the token holds characters that no token has");
    }
    if (options.token) this.#headers.authorization = `Bearer ${options.token}`;
  }

  /** Tries a request that is safe to repeat until the deadline. It is made anew for each try. */
  async retry<Wire, T>(request: () => Request<Wire, T>, deadline: Deadline): Promise<T> {
    const { signal } = deadline;
    let cause: TenureError | undefined;
    let mayHaveTakenEffect = false;
    for (let failures = 0; deadline.allowsTry; failures++) {
      signal?.throwIfAborted();
      const sent = request();
      const reply = await this.tryOnce(sent, deadline.leftMs, signal);
      if ("value" in reply) return reply.value;
      signal?.throwIfAborted();
      cause = reply.error;
      if (!isTransient(reply.error)) throw cause;
      if (sent.body && cause instanceof OutcomeUnknown) mayHaveTakenEffect = true;
      await sleep(Math.min(backoffMs(failures), deadline.leftMs), signal);
    }
    await sleep(deadline.leftMs, signal);
    signal?.throwIfAborted();
    throw new (mayHaveTakenEffect ? OutcomeUnknown : Unavailable)(timedOut(cause), { cause });
  }

  /** Sends a request once, to the current gateway. It never rejects. */
  async tryOnce<Wire, T>(
    request: Request<Wire, T>,
    leftMs: number,
    signal?: AbortSignal,
  ): Promise<{ value: T } | Failure> {
    const index = this.#current;
    const reply = await this.#exchange(this.#urls[index] as string, request, leftMs, signal);
    const failure = "error" in reply && (reply.results ?? [reply.error]).find(isTransient);
    if (failure && !signal?.aborted) {
      // Of the tries that fail at one gateway together, only the first moves on.
      if (index === this.#current) this.#current = (index + 1) % this.#urls.length;
      this.#reportOutage(failure);
    }
    return reply;
  }

  async #exchange<Wire, T>(
    url: string,
    { path, query, body, waitMs = 0, lingerMs = 0, read }: Request<Wire, T>,
    leftMs: number,
    signal: AbortSignal | undefined,
  ): Promise<{ value: T } | Failure> {
    const spareMs = leftMs - waitMs;
    const timeoutMs = Math.min(
      Math.max(spareMs - ANSWER_MARGIN_MS, spareMs / 2, 1),
      TRY_TIMEOUT_MS,
    );
    const search = new URLSearchParams({ ...query, timeout: (timeoutMs / 1000).toFixed(3) });
    const uploadMs = (body?.length ?? 0) / SLOWEST_UPLOAD_BYTES_PER_MS;
    const watchdog = new Watchdog(leftMs, lingerMs, signal);
    watchdog.allow(uploadMs + waitMs + timeoutMs + FROZEN_AFTER_MS);
    try {
      const { fetch } = this.#options;
      const response = await fetch(`${url}${path}?${search}`, {
        method: body ? "POST" : "GET",
        headers: this.#headers,
        body: body ?? null,
        redirect: "manual",
        signal: watchdog.signal,
      });
      this.#wasAnswered = true;
      watchdog.allow(DOWNLOAD_TIMEOUT_MS);
      if (response.ok) return { value: read(await response.json()) };
      return await failureOfResponse(url, response);
    } catch (thrown) {
      return failureOfFetch(url, thrown, this.#wasAnswered ? "" : WRONG_URL_HINT);
    } finally {
      watchdog.stop();
    }
  }

  #reportOutage(error: TenureError): void {
    if (performance.now() - this.#reportedAt < OUTAGE_REPORT_INTERVAL_MS) return;
    this.#reportedAt = performance.now();
    // Apart from the try, so that a callback that throws cannot stop the retries.
    queueMicrotask(() => this.#options.onOutage(error));
  }
}

export function backoffMs(failures: number): number {
  return Math.min(FIRST_BACKOFF_MS * 2 ** failures, MAX_BACKOFF_MS) * (0.5 + Math.random() / 2);
}

export function timedOut(cause: TenureError | undefined): string {
  return cause ? `timed out; the last try: ${cause.message}` : "timed out";
}

/** The error does not repeat the URL, which may hold a password. */
function parseUrl(text: string): string {
  const url = URL.canParse(text) ? new URL(text) : undefined;
  if (!url || !/^https?:$/.test(url.protocol) || url.href !== url.origin + url.pathname) {
    throw new InvalidArgument("a gateway's URL must be like http://HOST:PORT or https://HOST:PORT");
  }
  return url.href.replace(/\/$/, "");
}
