/**
 * The call site that cannot throw.
 *
 *     const client = new Client("http://127.0.0.1:8787");
 *     const { answer } = await client.decide("queue", ticket, { ownAnswer: byKeywords(ticket) });
 */

import { Failure } from "./failure.js";
import { hidesItsContent, readJson, writeJson } from "./json.js";
import { fieldsOf, isObject, ownResult, type Result, type Results, readResult, resultsOf } from "./results.js";
import { post } from "./transport.js";

export type { Result, Results, Suggestion } from "./results.js";

const DEFAULT_TIMEOUT_MS = 3000;
const WARN_EVERY_S = 60;

type Headers = Record<string, string | null | undefined>;

export interface ClientOptions {
  /** Covers a whole call, and is 3000 unless given. Keep it above the decision's deadline. */
  timeoutMs?: number | undefined;
  token?: string | undefined;
}

interface ConsultOptions {
  key?: string | undefined;
  ownVersion?: string | undefined;
  criteria?: unknown;
  variables?: Record<string, string | number | boolean> | undefined;
  tags?: Record<string, string | number | boolean | null | undefined> | undefined;
  /** Can carry `traceparent`, for example. One that is `null` or `undefined` is left out. */
  headers?: Headers | undefined;
}

export interface DecideOptions<Own> extends ConsultOptions {
  /** `null` and `undefined` abstain. */
  ownAnswer: Own;
}

export interface DecideAllOptions<Own extends object> extends ConsultOptions {
  /** By question. One that is left out abstains. */
  ownAnswers?: Own | undefined;
}

export interface OutcomeOptions {
  grader: string;
  truth?: unknown;
  correct?: boolean | undefined;
  key?: string | undefined;
  decision?: string | undefined;
  oracle?: string | undefined;
  question?: string | undefined;
}

export class Client {
  readonly #url: string;
  readonly #options: ClientOptions;
  readonly #warnedAt = new Map<string, number>();

  /** Never throws: with a bad address or option, every call gives `sidecar_unsendable` and a warning names it. */
  constructor(url: string, options?: ClientOptions) {
    this.#url = url;
    this.#options = options ?? {};
    // Passed on as a callback or called through a proxy, a method would otherwise reject.
    this.decide = this.decide.bind(this);
    this.decideAll = this.decideAll.bind(this);
    this.outcome = this.outcome.bind(this);
  }

  /** Never rejects. Without `ownAnswer`, the application abstains. */
  decide(
    decision: string,
    input: unknown,
    options?: ConsultOptions & { ownAnswer?: undefined },
  ): Promise<Result<undefined>>;
  decide<Own>(decision: string, input: unknown, options: DecideOptions<Own>): Promise<Result<Own>>;
  async decide(decision: string, input: unknown, options?: Partial<DecideOptions<unknown>>): Promise<Result<unknown>> {
    let ownAnswer: unknown;
    try {
      ownAnswer = options?.ownAnswer;
      const reply = await this.#consult(decision, input, { own_answer: ownAnswer ?? null }, options);
      const { consult_id: consultId } = reply;
      return readResult(reply, ownAnswer, consultId);
    } catch (thrown) {
      return ownResult(ownAnswer, this.#fallBack(thrown), null);
    }
  }

  /** `decide`, for a decision with `questions`. */
  async decideAll<Own extends object = object>(
    decision: string,
    input: unknown,
    options?: DecideAllOptions<Own>,
  ): Promise<Results<Own>> {
    const own = new Map<string, unknown>();
    try {
      copyOwnAnswers(options?.ownAnswers ?? {}, own);
      const sent = Object.fromEntries([...own].map(([name, answer]) => [name, answer ?? null]));
      const reply = await this.#consult(decision, input, { own_answers: sent }, options);
      const { consult_id: consultId, reason, answers } = reply;
      if (typeof consultId !== "string" || typeof reason !== "string" || !isObject(answers)) {
        throw new Failure("sidecar_malformed", "the reply holds no answers");
      }
      const replied = new Map(Object.entries(answers));
      const read = (name: string): [string, Result<unknown>] => {
        try {
          return [name, readResult(replied.get(name), own.get(name), consultId)];
        } catch (thrown) {
          return [name, ownResult(own.get(name), this.#fallBack(thrown), consultId)];
        }
      };
      return resultsOf(consultId, reason, [...new Set([...replied.keys(), ...own.keys()])].map(read));
    } catch (thrown) {
      const reason = this.#fallBack(thrown);
      return resultsOf(
        null,
        reason,
        [...own].map(([name, answer]) => [name, ownResult(answer, reason, null)]),
      );
    }
  }

  /** Reports an outcome, and says whether it was stored. Never rejects: on false, a warning names the cause. */
  async outcome(consultId: string | null | undefined, options: OutcomeOptions): Promise<boolean> {
    try {
      const { grader, truth, correct, key, decision, oracle, question } = options;
      const body = given({ consult_id: consultId, key, decision, oracle, question, grader, truth, correct });
      await this.#post("/v1/outcomes", body, 202);
      return true;
    } catch (thrown) {
      this.#warn("an outcome was not stored", Failure.from(thrown));
      return false;
    }
  }

  async #consult(
    decision: string,
    input: unknown,
    own: object,
    options?: ConsultOptions,
  ): Promise<Record<string, unknown>> {
    if ((decision ?? null) === null) {
      throw new TypeError("the decision's name is missing");
    }
    const { key, ownVersion, criteria, variables, tags, headers } = options ?? {};
    const body = {
      input: input ?? null,
      ...own,
      ...given({ key, own_version: ownVersion, criteria, variables, tags }),
    };
    return fieldsOf(await this.#post(`/v1/decide/${encodeURIComponent(decision)}`, body, 200, headers));
  }

  async #post(path: string, body: object, expected: number, headers?: Headers): Promise<unknown> {
    const { timeoutMs = DEFAULT_TIMEOUT_MS, token } = this.#options;
    if (!Number.isFinite(timeoutMs) || timeoutMs <= 0) {
      throw new RangeError(`timeoutMs must be a number of milliseconds above 0, not ${timeoutMs}`);
    }
    const reply = await post({
      base: asAddress(this.#url),
      path,
      headers: given({ "Content-Type": "application/json", "Sidecar-Token": token?.trim() || null, ...headers }),
      body: writeJson(body),
      timeoutMs,
    });
    if (reply.status !== expected) {
      const start = new TextDecoder().decode(reply.body.subarray(0, 300));
      throw new Failure("sidecar_rejected", `HTTP ${reply.status}: ${JSON.stringify(start)}`);
    }
    return readJson(reply.body);
  }

  /** Warns, and gives the reason. */
  #fallBack(thrown: unknown): string {
    const failure = Failure.from(thrown);
    this.#warn("using the own answer", failure);
    return failure.reason;
  }

  #warn(consequence: string, { reason, message }: Failure): void {
    const now = performance.now() / 1000;
    const kind = consequence + reason;
    if (now - (this.#warnedAt.get(kind) ?? -Infinity) >= WARN_EVERY_S) {
      this.#warnedAt.set(kind, now);
      process.emitWarning(
        `${consequence} (${reason}): ${message}; not repeated for ${WARN_EVERY_S} s`,
        "SidecarWarning",
      );
    }
  }
}

function asAddress(url: string): URL {
  const address = URL.canParse(url) ? new URL(url) : null;
  if (address?.protocol !== "http:" && address?.protocol !== "https:") {
    throw new TypeError(`url must be the sidecar's address, such as http://127.0.0.1:8787, not ${JSON.stringify(url)}`);
  }
  return address;
}

/** A getter that throws costs the consult, but not the other own answers. */
function copyOwnAnswers(ownAnswers: unknown, copy: Map<string, unknown>): void {
  if (!isObject(ownAnswers) || hidesItsContent(ownAnswers)) {
    throw new TypeError("ownAnswers must be a plain object, by question");
  }
  const errors: unknown[] = [];
  for (const name of Object.keys(ownAnswers)) {
    try {
      copy.set(name, ownAnswers[name]);
    } catch (thrown) {
      errors.push(thrown);
    }
  }
  if (errors.length > 0) {
    throw errors[0];
  }
}

function given<T>(fields: Record<string, T | null | undefined>): Record<string, T> {
  const isGiven = (field: [string, T | null | undefined]): field is [string, T] => (field[1] ?? null) !== null;
  return Object.fromEntries(Object.entries(fields).filter(isGiven));
}
