// The picture's data, the state of the view, and where everything lies. Times are nanoseconds.

const element = (id) => document.getElementById(id);
const [picture, panelData] = JSON.parse(element("data").textContent);
const panels = panelData.map(readPanel);
const workers = panels.flatMap((panel) => panel.workers);
const stuckOps = workers.flatMap((worker) => worker.stuck);

const AXIS_HEIGHT = 26;
const RIGHT_MARGIN = 16;
const whole = { start: picture.start, end: stuckOps.reduce((end, op) => Math.max(end, op.end + (op.end - op.start) / 5), picture.end) };

const view = {
  ...whole,
  width: 0,
  height: 0,
  gutter: 0,
  scroll: 0,
  layers: new Set(picture.layers),
  selected: null,
  // The followed microbatch, and its ops in each panel in order of time.
  followed: null,
  // From top to bottom: headings, tracks and memory.
  bands: [],
};

function readPanel([head, workerData]) {
  const panel = { ...head, ops: new Map() };
  panel.workers = workerData.map((data) => readWorker(panel, data));
  panel.critical = head.critical.map((id) => panel.ops.get(id)).filter(Boolean);
  for (const op of panel.critical) op.isCritical = true;
  panel.peak = panel.workers.reduce((peak, worker) => Math.max(peak, worker.peak), 0);
  return panel;
}

function readWorker(panel, [head, opData]) {
  const worker = { ...head, panel };
  for (const [id, start, end, posted, name, about, pieces, waits] of opData) {
    panel.ops.set(id, { worker, start, end, posted, name, about, pieces, waits, isCritical: false, band: null });
  }
  for (const op of worker.stuck) panel.ops.set(op.id, Object.assign(op, { worker, isStuck: true }));
  for (const track of [...worker.folded, ...worker.unfolded]) {
    track.ops = track.ops.map((id) => panel.ops.get(id));
    // Ops of one track can overlap, so a search needs the latest end so far.
    let reach = 0;
    track.reach = track.ops.map((op) => (reach = Math.max(reach, op.end)));
  }
  worker.gaps = worker.gaps.map(([start, end, causes]) => ({ start, end, causes }));
  worker.peak = worker.memory.reduce((peak, [, bytes]) => Math.max(peak, bytes), 0);
  return worker;
}

/** Lays the bands out, and returns their height. */
function layOut() {
  const isUnfolded = view.layers.has("streams");
  const row = isUnfolded ? 24 : Math.max(10, Math.min(40, Math.floor((view.height - 40 - 34 * panels.length) / workers.length)));
  const heights = { compute: row, sends: Math.max(2, Math.round(0.15 * row)), transfers: Math.round(0.64 * row), host: Math.round(0.64 * row) };
  const last = workers.reduce((last, worker) => Math.max(last, worker.id), 0);
  view.gutter = 66 + 7 * String(last).length + (isUnfolded ? 100 : 0);
  view.bands = [];
  let y = AXIS_HEIGHT;
  const add = (band, height) => {
    view.bands.push(Object.assign(band, { y, height }));
    y += height;
  };
  for (const panel of panels) {
    for (const op of panel.ops.values()) op.band = null;
    add({ kind: "heading", panel }, 30);
    for (const worker of panel.workers) {
      const top = y;
      (isUnfolded ? worker.unfolded : worker.folded).forEach((track, index) => {
        const band = { kind: "track", worker, track, isFirst: index === 0 };
        if (track.role === "sends") y -= heights.sends;
        add(band, heights[track.role]);
        for (const op of index === 0 ? [...track.ops, ...worker.stuck] : track.ops) op.band = band;
      });
      if (view.layers.has("memory")) add({ kind: "memory", worker }, row);
      if (y > top + row) y += Math.round(0.3 * row);
    }
  }
  return y + 12;
}

const plotWidth = () => Math.max(1, view.width - view.gutter - RIGHT_MARGIN);
const xOf = (time) => view.gutter + ((time - view.start) / (view.end - view.start)) * plotWidth();
const timeAt = (x) => view.start + ((x - view.gutter) / plotWidth()) * (view.end - view.start);

/** Where an op is on the canvas, cut off just outside it. */
function boxOf(op, band = op.band) {
  const x = Math.max(xOf(op.start), view.gutter - 2);
  return { x, y: band.y - view.scroll, width: Math.min(xOf(op.end), view.width + 2) - x, height: band.height };
}

/** The first index of a list for which `isBefore` fails. */
function search(list, isBefore) {
  let [low, high] = [0, list.length];
  while (low < high) {
    const middle = (low + high) >> 1;
    if (isBefore(list[middle])) low = middle + 1;
    else high = middle;
  }
  return low;
}

const opsBetween = (track, start, end) =>
  track.ops.slice(search(track.reach, (reach) => reach <= start), search(track.ops, (op) => op.start < end));
const gapsBetween = (worker, start, end) =>
  worker.gaps.slice(search(worker.gaps, (gap) => gap.end <= start), search(worker.gaps, (gap) => gap.start < end));
const waitsOf = (op) => op.waits.map((id) => op.worker.panel.ops.get(id)).filter(Boolean);

/** What lies under a point of the canvas: `{op}`, `{gap}`, `{worker, bytes}` or nothing. */
function find(x, y) {
  if (x < view.gutter || y < AXIS_HEIGHT) return null;
  const [time, slack] = [timeAt(x), timeAt(x + 1.5) - timeAt(x)];
  const holds = (op) => op.start <= time && time < op.end;
  const bands = view.bands.filter((band) => band.y <= y + view.scroll && y + view.scroll < band.y + band.height);
  for (const { kind, worker, track, isFirst } of bands.reverse()) {
    if (kind === "memory" && time <= worker.panel.end) {
      return { worker, bytes: worker.memory[Math.max(0, search(worker.memory, ([at]) => at <= time) - 1)][1] };
    }
    if (kind !== "track") continue;
    const near = opsBetween(track, time - slack, time + slack).filter((op) => op.end > time - slack);
    const op = near.find(holds) ?? near[0] ?? (isFirst && worker.stuck.find(holds));
    if (op) return { op };
    const gap = isFirst && gapsBetween(worker, time, time + 1)[0];
    if (gap) return { gap };
  }
  return null;
}

const TIME_UNITS = [["s", 1e9], ["ms", 1e6], ["us", 1e3], ["ns", 1]];
const SIZE_UNITS = [["TiB", 2 ** 40], ["GiB", 2 ** 30], ["MiB", 2 ** 20], ["KiB", 2 ** 10], ["B", 1]];
const unitFor = (value, units) => units.find(([, scale]) => value >= scale) ?? units.at(-1);

function rounded(value, units = TIME_UNITS) {
  const [unit, scale] = unitFor(value, units);
  return `${Number((value / scale).toPrecision(4))} ${unit}`;
}

function stretch(start, end) {
  const [unit, scale] = unitFor(end / 2, TIME_UNITS);
  return `${Math.round(start) / scale} to ${Math.round(end) / scale} ${unit}`;
}
