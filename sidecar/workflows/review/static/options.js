// The options, their number keys, and the box that filters them.

import { element } from "./values.js";

const NUMBER_KEYS = 9;
const [filter, matches, list] = ["filter", "matches", "options"].map((id) => document.getElementById(id));
let options = [];
let choose;

const plain = (text) => text.normalize("NFKD").replace(/\p{M}/gu, "").toLowerCase().replace(/[\s_-]+/g, " ").trim();

export function showOptions(offered, onChoice) {
  choose = onChoice;
  options = offered.map((option) => ({ ...option, button: buttonFor(option) }));
  filter.hidden = matches.hidden = options.length <= NUMBER_KEYS;
  filter.placeholder = `Type to filter ${options.length} options`;
  filter.value = "";
  list.classList.toggle("many", !filter.hidden);
  applyFilter();
}

/** Says whether the key was used up. */
export function press(key) {
  const shown = [...list.children];
  const focused = document.activeElement;
  const isOnOptions = focused === filter || shown.includes(focused);
  const numbered = shown.find((button) => button.ariaKeyShortcuts === key);
  if (numbered) {
    numbered.click();
  } else if (key === "Enter" && focused === filter) {
    list.querySelector(".best")?.click();
  } else if (isOnOptions && (key === "ArrowDown" || key === "ArrowUp")) {
    // The best match already looks chosen, so the first step down is to the one after it.
    const from = focused === filter ? (list.querySelector(".best") ? 0 : -1) : shown.indexOf(focused);
    (shown[Math.min(from + (key === "ArrowDown" ? 1 : -1), shown.length - 1)] ?? filter).focus();
  } else if (!filter.hidden && (key === "Escape" || (key === "/" && focused !== filter))) {
    filter.value = "";
    applyFilter();
    filter.focus();
  } else {
    // The browser then types the letter into the box.
    if (!filter.hidden && (key === "Backspace" || /^\S$/u.test(key))) filter.focus();
    return false;
  }
  return true;
}

/** Names such as error_404 must be typed, so their characters are no shortcuts. */
export const isTyped = (character) => !filter.hidden && options.some(({ name }) => character.test(name));

function buttonFor(option) {
  const button = Object.assign(document.createElement("button"), { type: "button", className: "option" });
  const words = document.createElement("span");
  words.append(element("b", "", option.name), " ", element("small", "", option.description));
  button.append(Object.assign(document.createElement("kbd"), { ariaHidden: "true" }), words);
  button.addEventListener("click", (event) => choose(event, option.value, option.name));
  return button;
}

function applyFilter() {
  const typed = plain(filter.value);
  const ranked = options.map((option) => [typed ? rank(option, typed) : 0, option]).filter(([place]) => place >= 0);
  const shown = ranked.sort(([a], [b]) => a - b).map(([, option]) => option);
  // On a scale of 0 to 4, the key 1 must not mean 0.
  const areDigits = options.every(({ name }) => /^\d$/.test(name));
  const numberKeys = isTyped(/\d/) ? 0 : NUMBER_KEYS;
  shown.forEach(({ button, name }, place) => {
    const key = areDigits ? name : place < numberKeys ? `${place + 1}` : null;
    button.ariaKeyShortcuts = button.firstChild.textContent = key;
    button.firstChild.hidden = !areDigits && !numberKeys;
    button.classList.toggle("best", typed !== "" && place === 0);
  });
  list.replaceChildren(...shown.map(({ button }) => button));
  list.scrollTop = 0;
  if (!typed) matches.textContent = "Type, then Enter picks the first match.";
  else if (!shown.length) matches.textContent = "No option matches.";
  else matches.textContent = `${shown.length} of ${options.length}. Enter picks ${shown[0].name}.`;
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
