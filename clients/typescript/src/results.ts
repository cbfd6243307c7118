/** What a call gives, and how it is read from a reply that may hold anything. */

import { Failure } from "./failure.js";

/** What the oracle said, applied or not. A field that the oracle did not give is null. */
export interface Suggestion {
  oracle: string;
  model: string | null;
  answer: string | number | boolean;
  topProbability: number | null;
  margin: number | null;
  confidence: number | null;
  /** Probability by option. */
  distribution: Record<string, number> | null;
  /** Only a score has one. */
  mean: number | null;
}

export type Result<Own> =
  | {
      source: "oracle";
      answer: string | number | boolean;
      reason: "applied";
      consultId: string;
      suggestion?: Suggestion;
    }
  | {
      source: "own";
      /** The very value that was passed as the own answer. */
      answer: Own;
      /** The sidecar's reason or, when it gave none, one that starts with `sidecar_`. */
      reason: string;
      /** Null when the sidecar gave none. */
      consultId: string | null;
      /** Left out when the oracle gave no answer. */
      suggestion?: Suggestion;
    };

export interface Results<Own extends object = object> {
  /** Null when the sidecar gave none. */
  consultId: string | null;
  /** The consult's reason or, when the sidecar gave none, one that starts with `sidecar_`. */
  reason: string;
  /** By question. `answers[name]` works for any name. */
  answers: { [Name in keyof Own]-?: Result<Own[Name]> } & Record<string, Result<unknown>>;
}

export function ownResult<Own>(answer: Own, reason: string, consultId: string | null): Result<Own> {
  return { answer, source: "own", reason, consultId };
}

export function readResult<Own>(reply: unknown, ownAnswer: Own, consultId: unknown): Result<Own> {
  const { answer, source, reason, suggestion } = fieldsOf(reply);
  if (typeof consultId === "string" && typeof reason === "string") {
    if (source === "oracle" && reason === "applied" && isAnswer(answer)) {
      return { answer, source, reason, consultId, ...readSuggestion(suggestion) };
    }
    if (source === "own" && reason !== "applied") {
      return { ...ownResult(ownAnswer, reason, consultId), ...readSuggestion(suggestion) };
    }
  }
  throw new Failure("sidecar_malformed", "an answer is missing or is not a decision");
}

/** Any other name, even `constructor`, gives an abstention. The proxy is only the prototype, so the rest can be cloned. */
export function resultsOf<Own extends object>(
  consultId: string | null,
  reason: string,
  answers: Iterable<[string, Result<unknown>]>,
): Results<Own> {
  const abstention = ownResult(undefined, consultId === null ? reason : "sidecar_unknown_question", consultId);
  const others = new Proxy(Object.create(null), {
    get: (_, name) => (typeof name === "string" ? abstention : undefined),
  });
  return { consultId, reason, answers: Object.setPrototypeOf(Object.fromEntries(answers), others) };
}

export function fieldsOf(value: unknown): Record<string, unknown> {
  return isObject(value) ? value : {};
}

export function isObject(value: unknown): value is Record<string, unknown> {
  return typeof value === "object" && value !== null && !Array.isArray(value);
}

/** Nothing if it is malformed, which does not cost the answer beside it. */
function readSuggestion(sent: unknown): { suggestion?: Suggestion } {
  const { oracle, answer, model = null, distribution: shares = null, ...scores } = fieldsOf(sent);
  const { top_probability: topProbability = null, margin = null, confidence = null, mean = null } = scores;
  const isSaid = typeof oracle === "string" && isAnswer(answer) && (model === null || typeof model === "string");
  const isScored = isScore(topProbability) && isScore(margin) && isScore(confidence) && isScore(mean);
  if (isSaid && isScored && (shares === null || (isObject(shares) && Object.values(shares).every(Number.isFinite)))) {
    const distribution = shares && Object.setPrototypeOf(shares, null);
    return { suggestion: { oracle, model, answer, topProbability, margin, confidence, distribution, mean } };
  }
  return {};
}

function isScore(value: unknown): value is number | null {
  return value === null || Number.isFinite(value);
}

function isAnswer(value: unknown): value is string | number | boolean {
  return typeof value === "string" || typeof value === "boolean" || Number.isInteger(value);
}
