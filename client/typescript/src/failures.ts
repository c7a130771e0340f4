/**
 * What a failed request means. It is Unavailable only if it certainly had no effect, and otherwise
 * OutcomeUnknown. An error of `fetch` that is not recognised is therefore OutcomeUnknown.
 */

import {
  errorOf,
  OutcomeUnknown,
  PermissionDenied,
  type Problem,
  type TenureError,
  TooLarge,
  Unavailable,
} from "./errors.js";

const TLS_HANDSHAKE_CODES = /CERT|^UNABLE_TO_|^ERR_SSL_(WRONG_VERSION|PACKET_LENGTH|.*HANDSHAKE)/;
const BY_PROXY_STATUS: Record<number, typeof TenureError> = {
  401: PermissionDenied,
  403: PermissionDenied,
  413: TooLarge,
};

export interface Failure {
  error: TenureError;
  /** What became of each item, if they did not all fare alike. */
  results?: (object | TenureError)[] | undefined;
}

export async function failureOfResponse(url: string, response: Response): Promise<Failure> {
  const text = await response.text();
  if (response.headers.get("content-type")?.startsWith("application/problem+json")) {
    const problem: Problem = JSON.parse(text);
    const results = problem.results?.map((each) =>
      "problem" in each ? errorOf(each.problem) : each,
    );
    if (problem.reason) return { error: errorOf(problem), results };
  }
  // A balancer answered. After its 5xx, the gateway behind it may have had the request.
  const { status } = response;
  const kind = BY_PROXY_STATUS[status] ?? (status >= 500 ? OutcomeUnknown : Unavailable);
  return { error: new kind(`${url}: HTTP ${status}, which did not come from a gateway`) };
}

export function failureOfFetch(url: string, thrown: unknown, hint: string): Failure {
  const cause = rootCause(thrown);
  const kind = wasNeverSent(cause) ? Unavailable : OutcomeUnknown;
  return { error: new kind(`${url}: ${cause.message.trim()}${hint}`, { cause }) };
}

type NetworkError = Error & { code?: string; syscall?: string };

/** `fetch` wraps the socket's error, or one error for each address of the host. */
function rootCause(thrown: unknown): NetworkError {
  if (!(thrown instanceof Error)) return new Error(String(thrown));
  const inner = thrown instanceof AggregateError ? thrown.errors[0] : thrown.cause;
  return inner instanceof Error ? rootCause(inner) : thrown;
}

function wasNeverSent({ code, syscall, message }: NetworkError): boolean {
  return (
    syscall === "connect" ||
    syscall === "getaddrinfo" ||
    code === "UND_ERR_CONNECT_TIMEOUT" ||
    TLS_HANDSHAKE_CODES.test(code ?? "") ||
    /^bad port$|before secure TLS connection was established/.test(message)
  );
}
