/** What the client takes from Node where it is there. All the rest is the web's. */

interface Platform {
  process?: { env: Record<string, string | undefined> };
  Buffer?: {
    from(text: string, encoding: "base64"): Uint8Array;
    from(buffer: ArrayBufferLike, at: number, length: number): { toString(as: "base64"): string };
  };
  Uint8Array: {
    fromBase64(text: string): Uint8Array;
    prototype: { toBase64(): string };
  };
}

const platform = globalThis as unknown as Platform;
const { Buffer } = platform;

export function variable(name: string): string | undefined {
  return platform.process?.env[name]?.trim() || undefined;
}

export function toBase64(bytes: Uint8Array): string {
  return Buffer
    ? Buffer.from(bytes.buffer, bytes.byteOffset, bytes.length).toString("base64")
    : platform.Uint8Array.prototype.toBase64.call(bytes);
}

export function fromBase64(text: string): Uint8Array {
  // The copy is because a small Buffer shares its memory with others.
  return Buffer
    ? new Uint8Array(Buffer.from(text, "base64"))
    : platform.Uint8Array.fromBase64(text);
}
