// The little of Node that the driver and the example use, in place of @types/node.

declare const process: {
  argv: string[];
  stdin: unknown;
  stdout: { write(text: string): void };
  exit(status: number): never;
  once(signal: string, listener: () => void): void;
};

declare const Buffer: {
  from(text: string, encoding: "base64"): Uint8Array;
  from(bytes: Uint8Array): { toString(encoding: "base64"): string };
  compare(one: Uint8Array, other: Uint8Array): number;
};

declare function setImmediate(callback: () => void): void;

declare module "node:readline" {
  export function createInterface(options: { input: unknown }): AsyncIterable<string>;
}
