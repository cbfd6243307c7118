// The options. A few have number keys. Many have a box that filters them, and then every character is text.

import { element } from "./values.js";

const NUMBER_KEYS = 9;
const [filter, matches, list] = ["filter", "matches", "options"].map((id) => document.getElementById(id));
let options = [];

const plain = (text) => text.normalize("NFKD").replace(/\p{M}/gu, "").toLowerCase().replace(/[\s_-]+/g, " ").trim();

const isScale = (offered) => offered.some(({ value }) => typeof value === "number");

export function showOptions(offered, onChoice) {
  // On a scale of 0 to 4, the key 1 must not mean 0. On one of 5 to 12 it must not mean 5, so that number is typed.
  const areDigits = offered.every(({ name }) => /^\d$/.test(name));
  const hasKeys = areDigits || (!isScale(offered) && offered.length <= NUMBER_KEYS);
  const keyOf = ({ name }, place) => (!hasKeys ? null : areDigits ? name : `${place + 1}`);
  options = offered.map((option, place) => ({ ...option, button: buttonFor(option, keyOf(option, place), onChoice) }));
  filter.hidden = matches.hidden = hasKeys;
  filter.placeholder = `Type to filter ${options.length} options`;
  list.classList.toggle("many", !hasKeys);
  clearFilter();
}

export const isTyping = () => filter.value !== "";

export function clearFilter() {
  filter.value = "";
  applyFilter();
}

/** Says whether the key was used up. */
export function press(key) {
  const shown = [...list.children];
  const focused = document.activeElement;
  const button = key === "Enter" ? picked() : shown.find((each) => each.ariaKeyShortcuts === key);
  if (button) {
    button.click();
  } else if ((focused === filter || shown.includes(focused)) && (key === "ArrowDown" || key === "ArrowUp")) {
    const place = shown.indexOf(picked()) + (key === "ArrowDown" ? 1 : -1);
    (shown[Math.min(place, shown.length - 1)] ?? filter).focus();
  } else if (!filter.hidden && (key === "Escape" || (key === "/" && focused !== filter))) {
    clearFilter();
    filter.focus();
  } else {
    // The browser then types the letter into the box.
    if (!filter.hidden && /^(\S|Backspace|Dead|Process)$/u.test(key)) filter.focus();
    return false;
  }
  return true;
}

/** The button that Enter presses. The highlight and the words "Enter picks" come from here too. */
function picked() {
  const focused = document.activeElement;
  if (focused.matches("button, summary")) return focused.matches(".option") ? focused : null;
  return plain(filter.value) ? list.firstElementChild : null;
}

function showPicked() {
  const [button, count] = [picked(), list.childElementCount];
  for (const each of options) each.button.classList.toggle("picked", each.button === button);
  const found = !button && !plain(filter.value) ? `Type ${isScale(options) ? "the number" : "a few letters"}, then press Enter.` : count ? `${count} of ${options.length}.` : "No option matches.";
  matches.textContent = button ? `${found} Enter picks ${button.querySelector("b").textContent}.` : found;
}

function buttonFor(option, key, onChoice) {
  const button = Object.assign(document.createElement("button"), { type: "button", className: "option", ariaKeyShortcuts: key });
  const words = document.createElement("span");
  words.append(element("b", "", option.name), " ", element("small", "", option.description));
  button.append(Object.assign(document.createElement("kbd"), { ariaHidden: "true", textContent: key }), words);
  button.addEventListener("click", () => onChoice(option, button));
  return button;
}

function applyFilter() {
  const typed = plain(filter.value);
  const ranked = options.map((option) => [typed ? rank(option, typed) : 0, option]).filter(([place]) => place >= 0);
  list.replaceChildren(...ranked.sort(([a], [b]) => a - b).map(([, option]) => option.button));
  list.scrollTop = 0;
  showPicked();
}

/** Lower is better, and -1 is no match. */
function rank(option, typed) {
  const [name, description] = [plain(option.name), plain(option.description)];
  const holdsAll = (text) => typed.split(" ").every((word) => text.includes(word));
  const tests = [
    option.name === filter.value.trim(),
    name === typed,
    name.startsWith(typed),
    description.startsWith(typed),
    holdsAll(name),
    holdsAll(`${name} ${description}`),
  ];
  return tests.indexOf(true);
}

filter.addEventListener("input", applyFilter);
for (const type of ["focusin", "focusout"]) addEventListener(type, showPicked);
