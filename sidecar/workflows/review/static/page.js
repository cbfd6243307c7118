// Draws what the service says, and turns keys and clicks into the machine's events.

import { machine } from "./machine.js";
import { clearFilter, isTyping, press, showOptions } from "./options.js";
import { keepSession, session, send } from "./session.js";
import { drawn } from "./values.js";

const TELL = "Please tell the person who sent you this page that you have finished. Your answers are saved, and you can close it.";
// The screens that show no case: a headline, an explanation and perhaps a button.
const PANELS = {
  taken: ["That case is no longer yours", "Someone else has it now, or has answered it. Nothing was saved for it from this page.", "Continue"],
  confirm: ["Are you happy with your last answers?", "You can still undo them. After you finish you cannot, and a few more cases may follow.", "Finish"],
  waiting: ["Waiting for a case", "Other people have all that are left. If one comes free, it will appear here."],
  optional: ["That is enough. Thank you", `${TELL} If you have time, more answers would still be useful.`, "Answer more"],
  done: ["That is all. Thank you", TELL],
};
const STALE = "Typing that began before this case was shown does not count, up to the next Enter.";
const LONG_QUESTION = 200;

const $ = (id) => document.getElementById(id);
const number = (count) => count.toLocaleString("en");
// What is drawn: a case, by its id, or a panel, by its name.
let screen = {};

const page = machine((state, takesText) => {
  $("case").ariaBusy = $("end").ariaBusy = state !== "ready";
  for (const id of ["options", "cannot-tell", "proceed"]) $(id).inert = state !== "ready";
  $("filter").inert = !takesText;
});

function say(id, text) {
  // A screen reader would repeat it at every heartbeat.
  if ($(id).textContent !== text) $(id).textContent = text;
}

function reveal(id) {
  for (const each of ["case", "end", "sign-in"]) $(each).hidden = each !== id;
}

function onView(view, action) {
  say("trouble", "");
  if (action) say("notice", noticeOf(action, view.stored));
  say("grader", `as ${view.grader}`);
  say("count", `${number(view.labels)} answered${view.task ? ` · at most ${number(view.cases - view.labels)} to go` : ""}`);
  $("undo").disabled = !session.undoable.length;
  // It is drawn even behind a panel, since the service sends each case only once.
  if (view.task?.options) drawCase(view.task);
  const next = screenFor(view, action);
  $("progress").value = ["done", "optional"].includes(next.panel) ? 1 : view.labels / view.cases;
  if (action || view.task?.options || next.id !== screen.id || next.panel !== screen.panel) show(next);
}

function screenFor({ task, question, stage, can_go_on, stored }, action) {
  // A case never takes the place of one that was not answered: the grader may be typing, with their eyes on the keys.
  const isTaken = action ? action.route === "label" && !stored : screen.id && (screen.id !== task?.consult_id || screen.question !== question);
  if (task) return isTaken || (!action && screen.panel === "taken") ? { panel: "taken" } : { id: task.consult_id, question };
  if (session.undoable.length) return { panel: "confirm" };
  return { panel: stage === "labelling" ? "waiting" : can_go_on ? "optional" : "done" };
}

function noticeOf({ route, name }, isStored) {
  if (route === "label") return isStored ? `Saved “${name}”.` : `“${name}” was not saved: someone else has that case.`;
  if (route === "undo") return isStored ? `Took back “${name}”. Here is that case again.` : "That answer can no longer be taken back.";
  return name ? `“${name}” was not saved: the options have changed.` : "";
}

function drawCase(task) {
  $("question").replaceChildren(task.question === '""' ? "Which is it?" : drawn(task.question));
  $("question").classList.toggle("long", task.question.length > LONG_QUESTION);
  $("input").replaceChildren(drawn(task.input));
  $("cannot-tell").hidden = task.offers_cannot_tell;
  showOptions(task.options, label);
}

function show(next) {
  screen = next;
  reveal(screen.panel ? "end" : "case");
  if (screen.panel) {
    const [headline, explanation, button = ""] = PANELS[screen.panel];
    say("headline", headline);
    say("explanation", explanation);
    say("proceed", button);
    $("proceed").hidden = !button;
  }
  if (session.undoable.length) $("about").open = false;
  document.querySelector(".chosen")?.classList.remove("chosen");
  // A screen reader reads only what newly gets the focus.
  document.activeElement.blur();
  $(screen.panel ? "headline" : "input").focus({ preventScroll: true });
  $("input").scrollTop = 0;
  scrollTo(0, 0);
  page.fire("shown");
}

function onTrouble(cause) {
  const waiting = session.outbox.length ? " What you just did may not be saved yet, and will be sent again." : "";
  say("trouble", `${cause ? `Sorry, ${cause}.` : "The review cannot be reached."}${waiting} Keep this page open: it keeps trying.`);
}

function askForToken(wasRefused) {
  screen = {};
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

function label({ value, name }, button) {
  if (!page.fire("label")) return;
  button.classList.add("chosen");
  $("undo").disabled = false;
  say("notice", `Saving “${name}”…`);
  send({ route: "label", fields: { consult_id: screen.id, truth: value }, name });
}

function undo() {
  const last = session.outbox[0] ?? session.undoable.at(-1);
  if (last?.route !== "label" || !page.fire("undo")) return;
  say("notice", `Taking back “${last.name}”…`);
  send({ route: "undo", fields: { consult_id: last.fields.consult_id }, name: last.name });
}

function proceed() {
  if (!page.fire("proceed")) return;
  session.goesOn ||= screen.panel === "optional";
  send({ route: screen.panel === "confirm" ? "finish" : "view" });
}

/** The key as a US keyboard would give it, where this layout has no such character in that place. */
function shortcutOf({ key, code, shiftKey, ctrlKey, metaKey }) {
  if (ctrlKey || metaKey) return /^[ -~]$/.test(key) ? key.toLowerCase() : code.replace("Key", "").toLowerCase();
  if (/^[?؟？]$/.test(key)) return "?";
  return $("filter").hidden && !shiftKey && /^Digit/.test(code) && !/^\d$/.test(key) ? code.at(-1) : key;
}

/** Says whether the key was used up. */
function onKey(event) {
  const key = shortcutOf(event);
  if ((event.ctrlKey || event.metaKey || event.altKey) && !event.getModifierState("AltGraph")) {
    // In a box that holds text, it is the text that is undone.
    if (key !== "z" || event.altKey || event.shiftKey || (event.target === $("filter") && isTyping())) return false;
    if (!event.repeat) undo();
    return true;
  }
  if (key === "Escape") page.endWord();
  if (!/^(.|Enter|Backspace|Dead|Process)$/u.test(key)) return page.takesText() && !screen.panel && press(key);
  // A key that is held down was pressed for an earlier screen.
  const isHeld = event.repeat && key !== "Backspace";
  const pressesControl = event.target.matches("#undo, #proceed, summary") && (key === "Enter" || key === " ");
  const hasFilter = !$("filter").hidden;
  const isStale = hasFilter && page.wordIs("stale");
  const meansCannotTell = key === "?" && !isTyping() && !isStale && !$("cannot-tell").hidden;
  if (hasFilter && key !== "Enter" && !isHeld && !pressesControl && !meansCannotTell) return onText(key);

  page.fire("input");
  if (isHeld) return true;
  page.endWord();
  if (pressesControl) return false;
  if (isStale || !page.is("ready")) {
    // Otherwise the next word would be added to this one.
    if (page.takesText()) clearFilter();
    return true;
  }
  const button = screen.panel ? key === "Enter" && $("proceed") : meansCannotTell && $("cannot-tell");
  if (!button || button.hidden) return !screen.panel && press(key);
  button.click();
  return true;
}

function onText(key) {
  if (key !== " " && key !== "Backspace") page.letter(!screen.panel);
  if (!screen.panel && page.takesText()) return press(key);
  if (!screen.panel && !$("filter").inert) say("notice", STALE);
  return true;
}

$("cannot-tell").addEventListener("click", () => label({ value: null, name: "Cannot tell" }, $("cannot-tell")));
$("undo").addEventListener("click", undo);
$("proceed").addEventListener("click", proceed);
addEventListener("pointerdown", () => {
  page.endWord();
  page.fire("input");
});
addEventListener("keydown", (event) => {
  if (!event.isComposing && $("sign-in").hidden && onKey(event)) event.preventDefault();
});

if (/Mac/.test(navigator.platform)) $("undo").lastElementChild.textContent = "⌘ Z";
keepSession({ onView, onTrouble, askForToken });
