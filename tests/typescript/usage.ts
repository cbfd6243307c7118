// Compiled against the installed package, with no types for Node. It is never run.
import { Client, type Result, type Results, type Suggestion } from "oracle-sidecar";

const client = new Client("http://127.0.0.1:8787", { timeoutMs: 3000, token: undefined });
const result: Result<Date> = await client.decide("queue", { text: "hi" }, { ownAnswer: new Date(), tags: { paid: true } });
if (result.source === "own") result.answer satisfies Date;
else result.consultId satisfies string;
(await client.outcome(result.consultId, { truth: "billing", grader: "support-team" })) satisfies boolean;

result.suggestion satisfies Suggestion | undefined;
({ source: "own", answer: 1, reason: "shadow", consultId: null }) satisfies Result<number>;
(await client.decide("queue", "hi")) satisfies Result<undefined>;
(await client.decide("queue", "hi", { variables: { plan: "gold" } })) satisfies Result<undefined>;

const results = await client.decideAll("triage", "hi", { ownAnswers: { due: new Date() }, variables: { plan: 2 } });
results.answers.due satisfies Result<Date>;
results.answers.urgent.suggestion?.topProbability satisfies number | null | undefined;
results satisfies Results;
(await client.decideAll("triage", "hi")) satisfies Results;

// @ts-expect-error An abstention is no Date.
(await client.decide("queue", "hi", {})) satisfies Result<Date>;
// @ts-expect-error There may be no suggestion.
results.answers.due.suggestion.answer;
// @ts-expect-error A tag is no list.
client.decide("queue", "hi", { ownAnswer: null, tags: { a: [1] } });
// @ts-expect-error The grader is required.
client.outcome(null, { truth: "billing" });
// @ts-expect-error The oracle may have overridden.
result.answer satisfies Date;
