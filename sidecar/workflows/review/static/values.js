// Users' JSON as elements. It is only ever set as text, and never parsed whole, which would round its numbers.

const TOKEN = /"[^"\\]*(?:\\.[^"\\]*)*"|[[\]{}]|[^\s,:[\]{}"]+/g;
// With more than this, so many elements would stall the page.
const MOST_TOKENS = 20000;
const LONG_TEXT = 60;

export function element(tag, className, text = "") {
  return Object.assign(document.createElement(tag), { className, textContent: text, dir: "auto" });
}

export function drawn(json) {
  const tokens = json.match(TOKEN).reverse();
  if (tokens.length <= MOST_TOKENS) return value(tokens);
  const unescaped = json.replace(TOKEN, (token) => (token[0] === '"' ? JSON.stringify(JSON.parse(token)) : token));
  return element("div", "text", unescaped);
}

function value(tokens) {
  const first = tokens.pop();
  if (first[0] === '"') return element("div", "text", JSON.parse(first));
  if (first !== "{" && first !== "[") return element("div", "literal", first);
  const list = document.createElement("dl");
  for (let place = 1; !"]}".includes(tokens.at(-1)); place++) {
    const name = first === "{" ? JSON.parse(tokens.pop()) : `${place}.`;
    const member = value(tokens);
    const kind = member.tagName === "DL" ? "nested" : member.textContent.length > LONG_TEXT ? "long" : "";
    const holder = Object.assign(document.createElement("dd"), { className: kind });
    holder.append(member);
    list.append(element("dt", kind, name), holder);
  }
  const last = tokens.pop();
  return list.childElementCount ? list : element("div", "literal", first + last);
}
