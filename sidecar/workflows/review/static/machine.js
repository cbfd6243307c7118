// When input counts. Every key, tap and reply is an event here, and one that a state does not list is dropped.

// Longer than a double click, and shorter than it takes to read a case.
const READ_MS = 500;

const TRANSITIONS = {
  // Nothing to act on yet, or an action that cannot be taken back is on its way.
  waiting: { shown: "new" },
  // The screen has just changed. An answer was meant for the last one, and the wait starts again until the hands rest.
  new: { input: "new", read: "ready", undo: "undoing", shown: "new" },
  ready: { label: "labelling", undo: "undoing", proceed: "waiting", shown: "new" },
  labelling: { undo: "undoing", shown: "new" },
  undoing: { shown: "restored" },
  // As `new`, but a second undo is the other half of a double click.
  restored: { input: "restored", read: "ready", shown: "new" },
};
// Typing into the filter stores nothing, so it need not wait until the case is read.
const TAKES_TEXT = ["new", "restored", "ready"];

// A word counts whole or not at all, however slowly it is typed. It ends with Enter, Escape, a tap or an action.
const WORD = {
  none: { letter: "begun", lostLetter: "stale" },
  begun: { lostLetter: "stale", shown: "stale", end: "none", label: "none", undo: "none" },
  stale: { end: "none", label: "none", undo: "none" },
};

/** `onEnter` is called with each state that is entered, and whether that takes text. */
export function machine(onEnter) {
  let state = "waiting";
  let word = "none";
  let timer;
  const moveWord = (event) => (word = WORD[word][event] ?? word);
  const takesText = () => TAKES_TEXT.includes(state) && word !== "stale";

  /** Says whether the event counts. */
  function fire(event) {
    const next = TRANSITIONS[state][event];
    if (!next) return false;
    state = next;
    moveWord(event);
    clearTimeout(timer);
    if (TRANSITIONS[state].read) timer = setTimeout(fire, READ_MS, "read");
    onEnter(state, TAKES_TEXT.includes(state));
    return true;
  }
  return {
    fire,
    takesText,
    is: (name) => state === name,
    wordIs: (name) => word === name,
    letter: (hasBox) => moveWord(hasBox && takesText() ? "letter" : "lostLetter"),
    endWord: () => moveWord("end"),
  };
}
