/** The checks that the gateway cannot make, because a URL or JSON would hide the mistake. */

import { InvalidArgument } from "./errors.js";

export function streamPath(stream: string): string {
  return `/v1/streams/${nameInPath("stream", stream)}`;
}

export function groupPath(stream: string, group: string): string {
  return `${streamPath(stream)}/groups/${nameInPath("group", group)}`;
}

function nameInPath(what: string, name: string): string {
  if (typeof name !== "string" || !/^[\w.:-]{1,200}$/.test(name)) {
    const given = JSON.stringify(String(name).slice(0, 200));
    throw new InvalidArgument(`a ${what}'s name is 1 to 200 of A-Z a-z 0-9 . _ - :, not ${given}`);
  }
  return name === "." || name === ".." ? `~${name}` : name;
}

export function count(what: string, value: number): number {
  if (Number.isInteger(value) && value >= 1) return value;
  throw new InvalidArgument(`${what} must be a whole number from 1 up, not ${value}`);
}

/** A duration that stays in the client, and so may be infinite. A negative one is 0. */
export function duration(what: string, ms: number): number {
  if (typeof ms === "number" && !Number.isNaN(ms)) return Math.max(ms, 0);
  throw new InvalidArgument(`${what} must be a number of milliseconds, not ${ms}`);
}

/** A duration as the gateway takes it. */
export function seconds(what: string, ms: number): number {
  if (ms === Infinity) throw new InvalidArgument(`${what} must be finite`);
  return duration(what, ms) / 1000;
}

export function time(what: string, date: Date): string {
  if (Number.isNaN(date.getTime())) throw new InvalidArgument(`${what} is an invalid Date`);
  return date.toISOString();
}
