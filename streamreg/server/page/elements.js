// Elements, and numbers as text. A child that is a string becomes a text node: nothing is ever parsed as HTML.

function filled(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.append(...children.flat().filter(Boolean));
  return element;
}

const html = (tag, attributes, ...children) => filled(document.createElement(tag), attributes, children);
const svg = (tag, attributes, ...children) =>
  filled(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
const byId = (id) => document.getElementById(id);

// Changes only what differs, so that a selection, a tooltip or a touch outlasts the next update.
function update(parent, children) {
  children = children.flat().filter(Boolean);
  children.forEach((next, index) => {
    const old = parent.childNodes[index];
    if (!old) parent.append(next);
    else if (old.isEqualNode(next)) return;
    else if (next.hasChildNodes() && old.cloneNode().isEqualNode(next.cloneNode())) update(old, [...next.childNodes]);
    else old.replaceWith(next);
  });
  while (parent.childNodes.length > children.length) parent.lastChild.remove();
}

function table(headings, rows) {
  const row = (tag, cells) => html("tr", {}, cells.map((cell) => html(tag, {}, cell)));
  return html("table", {}, row("th", headings), rows.map((cells) => row("td", cells)));
}

const empty = (text) => html("p", { class: "empty" }, text);
const named = (name) => html("span", { class: "name", title: name }, name);

const NONE = "–";
const formats = new Map();

function formatted(value, notation, most, least) {
  const key = [notation, most, least].join();
  const options = { notation, maximumSignificantDigits: most, minimumSignificantDigits: least };
  if (!formats.has(key)) formats.set(key, new Intl.NumberFormat("en", options));
  return formats.get(key).format(value || 0).replace("E", "e").replace(/^-/, "−");
}

// Trailing zeros are kept, so that a figure does not change its width, unless it is `round`.
function number(value, digits = 3, round = Number.isInteger(value)) {
  if (value == null) return NONE;
  const size = Math.abs(value);
  const notation = size && (size < 1e-4 || size >= 1e15) ? "scientific" : size >= 1e4 ? "compact" : "standard";
  return formatted(value, notation, size >= 1e3 && size < 1e4 ? Math.max(digits, 4) : digits, round ? 1 : digits);
}

const count = (value) => (value == null ? NONE : Math.round(value).toLocaleString("en"));
const percent = (share, ...how) => (share == null ? NONE : `${number(100 * share, ...how)}%`);

function duration(seconds) {
  const [unit, size] = [["days", 86400], ["h", 3600], ["min", 60]].find(([, size]) => seconds >= 2 * size) ?? ["s", 1];
  return `${Math.floor(Math.max(seconds, 0) / size)} ${unit}`;
}

const ago = (seconds) => (seconds < 2 ? "just now" : `${duration(seconds)} ago`);
