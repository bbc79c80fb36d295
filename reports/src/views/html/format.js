// Numbers as text, and elements. Names reach the page only as text.

const element = (id) => document.getElementById(id);

/** Makes an element that holds a text or a list of children. */
function make(tag, content = [], properties = {}) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...[content].flat().filter(Boolean));
  return made;
}

const note = (text) => make("p", text, { className: "note" });
const percent = (part, whole) => `${((100 * part) / Math.max(1, whole)).toFixed(1)}%`;
const largest = (numbers) => numbers.reduce((most, number) => Math.max(most, number), 0);

const TIME_UNITS = [["s", 1e9], ["ms", 1e6], ["us", 1e3], ["ns", 1]];
const SIZE_UNITS = [["TiB", 2 ** 40], ["GiB", 2 ** 30], ["MiB", 2 ** 20], ["KiB", 2 ** 10], ["B", 1]];
const unitFor = (value, units) => units.find(([, scale]) => value >= scale) ?? units.at(-1);

function rounded(value, units = TIME_UNITS) {
  const [unit, scale] = unitFor(value, units);
  return `${Number((value / scale).toPrecision(4))} ${unit}`;
}

const size = (bytes) => rounded(bytes, SIZE_UNITS);

function timeRange(start, end) {
  const [unit, scale] = unitFor(end / 2, TIME_UNITS);
  return `${Math.round(start) / scale} to ${Math.round(end) / scale} ${unit}`;
}
