import { Failure } from "./failure.js";

// JSON.stringify escapes only the surrogates that lack their other half.
const BACKSLASH_OR_HALF_A_PAIR = /\\(?:\\|ud[89a-f][0-9a-f]{2})/g;

/** Half a surrogate pair, as `slice` leaves of an emoji, becomes "?" as in Python: the sidecar would refuse it. */
export function writeJson(value: unknown): string {
  return JSON.stringify(value, faithfully).replace(BACKSLASH_OR_HALF_A_PAIR, (found) =>
    found[1] === "u" ? "?" : found,
  );
}

export function readJson(bytes: Uint8Array): unknown {
  try {
    return JSON.parse(new TextDecoder("utf-8", { fatal: true }).decode(bytes));
  } catch {
    throw new Failure("sidecar_malformed", "the reply is not JSON");
  }
}

/** JSON.stringify would quietly write these as null, {} or nothing, and the log would hold what nobody said. */
function faithfully(this: Record<string, unknown>, name: string, value: unknown): unknown {
  if (typeof value === "number" && !Number.isFinite(value)) {
    throw new TypeError(`JSON has no ${value}`);
  }
  if (typeof value === "function" || typeof value === "symbol") {
    throw new TypeError(`JSON has no ${typeof value}`);
  }
  if (value === null && this[name] instanceof Date) {
    throw new TypeError("JSON has no invalid Date");
  }
  if (typeof value === "object" && value !== null && !Array.isArray(value) && hidesItsContent(value)) {
    throw new TypeError(`JSON has no ${value.constructor?.name}`);
  }
  return value;
}

/** A built-in such as a Map, an Error or a Blob; or an instance whose fields are all private. */
export function hidesItsContent(value: object): boolean {
  const prototype = Object.getPrototypeOf(value);
  const isPlain = prototype === null || Object.getPrototypeOf(prototype) === null;
  const isBuiltIn = value instanceof Error || value instanceof Map || value instanceof Set || value instanceof Promise;
  return isBuiltIn || (!isPlain && Object.keys(value).length === 0);
}
