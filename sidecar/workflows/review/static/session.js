// This tab's session with the review service: what it remembers, and its requests. Each is safe to repeat, and is until it is answered.

// Well inside the service's lease of 90 s, even in a hidden tab, whose timers run once a minute.
const HEARTBEAT_MS = 5000;
// No label after an unlabelled case counts, so a grader who has walked away must not keep one.
const IDLE_MS = 180000;
const PATIENCE_MS = 60000;

// Taken out while the page is open, so that a duplicated tab gets a session of its own.
const kept = JSON.parse(sessionStorage.getItem("session"));
sessionStorage.removeItem("session");

export const session = kept ?? {
  name: crypto.getRandomValues(new Uint32Array(4)).join("-"),
  shown: null,
  goesOn: false,
  // The labels that can be undone, and the label or undo that is not known to be stored.
  labelled: [],
  pending: null,
};

let hasTask = false;
let activeAt = Date.now();
let wake = () => {};

const isIdle = () => Date.now() - activeAt > IDLE_MS;
const pause = (ms) => new Promise((resolve) => { wake = resolve; if (ms) setTimeout(resolve, ms); });

export function send(action) {
  session.pending = action;
  wake();
}

export async function keepSession({ onView, onTrouble, askForToken }) {
  for (let failures = 0; ; ) {
    const action = session.pending;
    const look = { goes_on: session.goesOn, shown: session.shown, has_task: hasTask };
    const { status, reply } = await post(action?.route ?? "view", { ...look, ...action?.fields });
    if (status === 401) {
      sessionStorage.setItem("token", await askForToken(sessionStorage.getItem("token") !== null));
    } else if (status === 200) {
      failures = 0;
      // A heartbeat that a label has overtaken is out of date.
      if (action !== session.pending) continue;
      Object.assign(session, { pending: null, shown: reply.task?.consult_id ?? null });
      hasTask = true;
      onView(reply, action);
      if (look.goes_on === session.goesOn) await pause(HEARTBEAT_MS);
      if (isIdle()) await post("leave");
      if (isIdle() && !session.pending) await pause();
    } else if (status === 400 && action) {
      // The question has changed since this case was drawn.
      session.pending = null;
      hasTask = false;
      onTrouble(reply?.error, null);
    } else {
      onTrouble(reply?.error, session.pending);
      await pause(Math.min(250 * 2 ** failures++, 2000));
    }
  }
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
  addEventListener(type, () => {
    if (isIdle()) wake();
    activeAt = Date.now();
  }, { capture: true, passive: true });
}
addEventListener("pagehide", () => {
  sessionStorage.setItem("session", JSON.stringify(session));
  post("leave");
});
addEventListener("pageshow", () => sessionStorage.removeItem("session"));
