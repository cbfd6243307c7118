// Draws what the service says, and turns keys and clicks into labels.

import { isTyped, press, showOptions } from "./options.js";
import { keepSession, session, send } from "./session.js";
import { drawn } from "./values.js";

const ENDS = {
  ships: ["Enough: it ships", "The labels show that the model can be trusted with cases like these."],
  does_not_help: ["Enough: it does not help", "The labels show that the model would do too much harm."],
  exhausted: ["There are no more cases", ""],
  in_doubt: ["More labels cannot settle this", "Please tell whoever started the review."],
  labelling: ["Waiting for a case", "Other graders have all that are left. If one comes free, it will appear here."],
};
const LONG_QUESTION = 200;
// A key that was meant for one case must not land on another that has just taken its place.
const SETTLE_MS = 700;

const $ = (id) => document.getElementById(id);
const number = (count) => count.toLocaleString("en");
let drawnId = null;
let swappedAt = -Infinity;

function say(id, text) {
  // A screen reader would repeat it at every heartbeat.
  if ($(id).textContent !== text) $(id).textContent = text;
}

/** Says whether it was hidden. */
function reveal(id) {
  const wasHidden = $(id).hidden;
  for (const each of ["case", "end", "sign-in"]) $(each).hidden = each !== id;
  return wasHidden;
}

function onView(view, action) {
  say("trouble", "");
  if (action) {
    say("notice", settle(action, view.stored));
  } else if (drawnId && drawnId !== session.shown) {
    say("notice", "Another grader has taken the case that was here.");
    swappedAt = performance.now();
  }
  say("grader", `as ${view.grader}`);
  showProgress(view);
  $("undo").disabled = !session.labelled.length;
  $("case").ariaBusy = false;
  document.querySelector(".chosen")?.classList.remove("chosen");
  drawnId = session.shown;
  if (view.task) showCase(view.task);
  else showEnd(view);
}

/** How near the verdict is would tell the grader whether their last label agreed with the oracle. */
function showProgress({ stage, task, labels, cases }) {
  const isAtWork = stage === "labelling";
  const ahead = isAtWork ? ` · at most ${number(cases - labels)} to go` : task && stage === "ships" ? " · it ships" : "";
  say("count", `${number(labels)} labelled${ahead}`);
  $("progress").value = isAtWork ? labels / cases : 1;
}

function settle({ route, fields, name }, isStored) {
  if (route === "undo") {
    session.labelled.pop();
    return isStored ? `Took back “${name}”. Here is that case again.` : "That label can no longer be taken back.";
  }
  if (!isStored) return `“${name}” was not stored: another grader has taken that case.`;
  session.labelled.push({ id: fields.consult_id, name });
  return `Stored “${name}”.`;
}

function showCase(task) {
  reveal("case");
  if (!task.options) return;
  $("question").replaceChildren(task.question === '""' ? "Which is it?" : drawn(task.question));
  $("question").classList.toggle("long", task.question.length > LONG_QUESTION);
  $("input").replaceChildren(drawn(task.input));
  $("cannot-tell").hidden = task.offers_cannot_tell;
  showOptions(task.options, label);
  // A screen reader reads only what newly gets the focus.
  $("input").blur();
  $("input").focus({ preventScroll: true });
  $("input").scrollTop = 0;
  scrollTo(0, 0);
}

function showEnd({ stage, message, can_go_on }) {
  const [headline, explanation] = ENDS[stage];
  const isNew = reveal("end") || $("end").dataset.stage !== stage;
  $("end").dataset.stage = stage;
  say("headline", headline);
  say("explanation", explanation);
  say("more", message.replace(`${headline}.`, "").trim());
  $("more").hidden = stage !== "ships" && stage !== "exhausted";
  $("go-on").hidden = !can_go_on;
  $("thanks").hidden = stage === "labelling";
  if (isNew) $("headline").focus();
}

function onTrouble(cause, action) {
  const what = action?.route === "undo" ? "Your undo" : "Your label";
  const waiting = action ? ` ${what} is not known to be stored, and will be sent again.` : "";
  say("trouble", `${cause ? `Sorry, ${cause}.` : "The review cannot be reached."}${waiting} Keep this page open: it keeps trying.`);
}

function askForToken(wasRefused) {
  reveal("sign-in");
  say("trouble", wasRefused ? "That is not the token." : "");
  $("token").select();
  $("token").focus();
  return new Promise((resolve) => {
    $("sign-in").onsubmit = (event) => {
      event.preventDefault();
      resolve($("token").value.trim());
    };
  });
}

function act(action) {
  $("case").ariaBusy = true;
  say("notice", "");
  send(action);
}

function label(event, truth, name) {
  // The second half of a double click would land on the next case.
  if (session.pending || event.detail > 1 || performance.now() - swappedAt < SETTLE_MS) return;
  event.currentTarget.classList.add("chosen");
  act({ route: "label", fields: { consult_id: drawnId, truth }, name });
}

$("cannot-tell").addEventListener("click", (event) => label(event, null, "cannot tell"));
$("undo").addEventListener("click", () => {
  const { id, name } = session.labelled.at(-1);
  if (!session.pending) act({ route: "undo", fields: { consult_id: id }, name });
});
$("go-on").addEventListener("click", () => {
  session.goesOn = true;
  send(session.pending);
});

addEventListener("keydown", (event) => {
  const hasModifier = (event.ctrlKey || event.metaKey || event.altKey) && !event.getModifierState("AltGraph");
  if (event.isComposing || !$("sign-in").hidden) return;
  if (event.repeat && /^([\d?]|Enter)$/.test(event.key)) return event.preventDefault();
  if (hasModifier) {
    // In a box that holds text, it is the text that is undone.
    if (event.key !== "z" || event.altKey || event.repeat || (event.target === $("filter") && $("filter").value)) return;
    $("undo").click();
  } else if ($("case").hidden) {
    return;
  } else if (event.key === "?" && !$("cannot-tell").hidden && !(event.target === $("filter") && isTyped(/\?/))) {
    $("cannot-tell").click();
  } else if (!press(event.key)) {
    return;
  }
  event.preventDefault();
});

if (/Mac/.test(navigator.platform)) $("undo").lastElementChild.textContent = "⌘ Z";
keepSession({ onView, onTrouble, askForToken });
