// When input counts. Every key, tap and reply is an event here, and one that a state does not list is dropped.

// Longer than a double click or the gap between two letters, and shorter than it takes to read a case.
const READ_MS = 500;

const TRANSITIONS = {
  // Nothing to act on yet, or an action that cannot be taken back is on its way.
  waiting: { shown: "new" },
  // The screen has just changed. Input was meant for the last one, and the wait starts again until the hands rest.
  new: { input: "new", read: "ready", undo: "undoing", shown: "new" },
  ready: { label: "labelling", undo: "undoing", proceed: "waiting", shown: "new" },
  labelling: { undo: "undoing", shown: "new" },
  undoing: { shown: "restored" },
  // As `new`, but a second undo is the other half of a double click.
  restored: { input: "restored", read: "ready", shown: "new" },
};

/** `onEnter` is called with each state that is entered. */
export function machine(onEnter) {
  let state = "waiting";
  let timer;
  /** Says whether the event counts. */
  function fire(event) {
    const next = TRANSITIONS[state][event];
    if (!next) return false;
    state = next;
    clearTimeout(timer);
    if (TRANSITIONS[state].read) timer = setTimeout(fire, READ_MS, "read");
    onEnter(state);
    return true;
  }
  return { fire, is: (name) => state === name };
}
