// Elements and numbers. The trace's text enters the page only as text nodes, never as markup.

const byId = (id) => document.getElementById(id);

function element(tag, properties, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children.flat().filter(Boolean));
  return node;
}

const span = (className, ...children) => element("span", { className }, ...children);
const link = (text, onclick) => element("button", { type: "button", className: "link", onclick }, text);
const clamp = (value, low, high) => Math.max(low, Math.min(value, high));

/** Findings put names between backquotes. */
const prose = (text) => text.split(/`([^`]+)`/).map((part, index) => (index % 2 ? element("code", {}, part) : part));
/** Where room is short: C++ names differ at their end. */
const unqualified = (name) => name.replace(/^((\w+|\(anonymous namespace\))::)+/, "");

const grouped = new Intl.NumberFormat("en-US").format;
const counted = (count, one, many = `${one}s`) => `${grouped(count)} ${count == 1 ? one : many}`;

function scaled(value, step, units) {
  let unit = 0;
  for (; value >= step && unit + 1 < units.length; unit++) value /= step;
  return `${value.toFixed(unit ? (value < 10) + (value < 100) : 0)} ${units[unit]}`;
}

const roundBytes = (bytes) => scaled(Number(bytes), 1024, ["B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"]);
const exactBytes = (bytes) => counted(bytes, "byte") + (bytes >= 2 ** 20 ? ` (${roundBytes(bytes)})` : "");
const duration = (nanoseconds) => scaled(nanoseconds, 1000, ["ns", "µs", "ms", "s"]);
const instant = (nanoseconds) => `${(nanoseconds / 1e9).toFixed(6)} s`;
