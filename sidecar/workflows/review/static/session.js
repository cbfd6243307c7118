// This tab's session with the review service: what it remembers, and its requests. Each is safe to repeat, and is until it is answered.

// Well inside the service's lease of 90 s, even in a hidden tab, whose timers run once a minute.
const HEARTBEAT_MS = 5000;
// No label after an unlabelled case counts, so a grader who has walked away must not keep one.
const IDLE_MS = 180000;
const PATIENCE_MS = 60000;

// Taken out while the page is open, so that a duplicated tab gets a session of its own.
const kept = JSON.parse(sessionStorage.getItem("session"));
sessionStorage.removeItem("session");

export const session = kept?.outbox ? kept : {
  name: crypto.getRandomValues(new Uint32Array(4)).join("-"),
  shown: null,
  question: null,
  goesOn: false,
  // The labels that can be undone, and the actions that are not known to be stored. Both are oldest first.
  undoable: [],
  outbox: [],
};

let hasTask = false;
let activeAt = Date.now();
let wake = () => {};

const isIdle = () => Date.now() - activeAt > IDLE_MS;
const pause = (ms) => new Promise((resolve) => { wake = resolve; if (ms) setTimeout(resolve, ms); });

export function send(action) {
  session.outbox.push(action);
  wake();
}

export async function keepSession({ onView, onTrouble, askForToken }) {
  for (let failures = 0; ; ) {
    const [action] = session.outbox;
    const look = { goes_on: session.goesOn, shown: session.shown, question: session.question, has_task: hasTask && !action };
    const { status, reply } = await post(action?.route ?? "view", { ...look, ...action?.fields });
    if (status === 401) {
      sessionStorage.setItem("token", await askForToken(sessionStorage.getItem("token") !== null));
    } else if (status === 200) {
      failures = 0;
      // A heartbeat that an action has overtaken is out of date.
      if (action !== session.outbox[0]) continue;
      record(action, reply);
      // So is the case that comes with a label, if its undo is waiting.
      if (session.outbox.length) continue;
      session.shown = reply.task?.consult_id ?? null;
      session.question = reply.question;
      hasTask = true;
      onView(reply, action);
      await pause(HEARTBEAT_MS);
      if (isIdle() && !session.outbox.length) await post("leave");
      if (isIdle() && !session.outbox.length) await pause();
    } else if (status === 400 && action?.route === "label") {
      // The question has changed since this case was drawn.
      session.outbox = [{ route: "view", name: action.name }];
    } else {
      onTrouble(reply?.error);
      await pause(Math.min(250 * 2 ** failures++, 2000));
    }
  }
}

function record(action, { stored, undoable }) {
  // A label that was refused leaves nothing to undo.
  session.outbox = stored ? session.outbox.slice(1) : [];
  if (action?.route === "label") session.undoable.push(action);
  session.undoable = session.undoable.filter(({ fields }) => undoable.includes(fields.consult_id));
}

async function post(route, fields = {}) {
  try {
    const response = await fetch(route, {
      method: "POST",
      headers: { "Content-Type": "application/json", "Sidecar-Token": sessionStorage.getItem("token") ?? "" },
      body: JSON.stringify({ session: session.name, ...fields }),
      keepalive: route === "leave",
      signal: AbortSignal.timeout(PATIENCE_MS),
    });
    return { status: response.status, reply: await response.json() };
  } catch {
    return {};
  }
}

for (const type of ["keydown", "pointerdown", "pointermove", "wheel", "scroll", "focus"]) {
  addEventListener(type, (event) => {
    // A tab that was hidden may be a minute from its next try.
    if (isIdle() || (type === "focus" && event.target === window)) wake();
    activeAt = Date.now();
  }, { capture: true, passive: true });
}
addEventListener("beforeunload", (event) => {
  if (session.outbox.length) event.preventDefault();
});
addEventListener("pagehide", () => {
  sessionStorage.setItem("session", JSON.stringify(session));
  post("leave");
});
addEventListener("pageshow", () => sessionStorage.removeItem("session"));
