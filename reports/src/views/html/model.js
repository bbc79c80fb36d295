// The picture's data, and the state of the view. Times are nanoseconds.

const [picture, panelData] = JSON.parse(element("data").textContent);
const panels = panelData.map(readPanel);
const workers = panels.flatMap((panel) => panel.workers);
const stuckOps = workers.flatMap((worker) => worker.stuck);
const whole = { start: picture.start, end: largest([picture.end, ...stuckOps.map((op) => op.end + (op.end - op.start) / 5)]) };
// All memory is drawn to one scale.
const memoryScale = largest([1, picture.memoryLimit ?? 0, ...workers.map((worker) => worker.peak)]);
const LAYERS = ["streams", "critical_path", "idle", "memory", "replicas"];

/** What the reader has chosen. `address.js` keeps it in the URL. */
const view = {
  ...whole,
  layers: new Set(picture.layers),
  // An op or an idle gap.
  selected: null,
  // The followed microbatch, and its ops in each panel in order of time.
  followed: null,
  // The groups of identical workers that have a row each, by their first worker.
  opened: new Set(),
  // The index of the chosen plan.
  alternative: 0,
  // The rest follows from the above and from the window.
  width: 0,
  height: 0,
  left: 0,
  scroll: 0,
  // From top to bottom: headings, tracks, marks and memory.
  bands: [],
};

function readPanel([head, workerData], index) {
  const panel = { ...head, index, ops: new Map() };
  panel.workers = workerData.map((data) => readWorker(panel, data));
  const byId = new Map(panel.workers.map((worker) => [worker.id, worker]));
  for (const worker of panel.workers.filter((worker) => worker.sameAs !== null)) joinGroup(worker, byId.get(worker.sameAs));
  panel.critical = head.critical.map((id) => panel.ops.get(id)).filter(Boolean);
  for (const op of panel.critical) op.isCritical = (op.original ?? op).isCriticalInGroup = true;
  return panel;
}

function readWorker(panel, [head, opData]) {
  const worker = { ...head, panel, copies: [], first: null };
  for (const [id, start, end, posted, name, about, parts, waits] of opData) {
    panel.ops.set(id, { id, worker, start, end, posted, name, about, parts, waits, isCritical: false, band: null });
  }
  for (const op of worker.stuck) panel.ops.set(op.id, Object.assign(op, op.time, { worker, isStuck: true }));
  for (const mark of worker.marks) {
    if (!panel.ops.has(mark.id)) panel.ops.set(mark.id, { ...mark, worker, waits: [] });
    mark.op = Object.assign(panel.ops.get(mark.id), { hasFinding: true });
  }
  for (const track of [...worker.byKind, ...worker.byStream]) {
    track.ops = track.ops.map((id) => panel.ops.get(id));
    // Ops of one track can overlap, so a search needs the latest end so far.
    let reach = 0;
    track.reach = track.ops.map((op) => (reach = Math.max(reach, op.end)));
  }
  worker.gaps = worker.gaps.map(([start, end, causes]) => ({ isGap: true, worker, start, end, causes }));
  return worker;
}

/** Ties each op of a worker to the same op of the first worker of its group. */
function joinGroup(worker, first) {
  worker.first = first;
  first.copies.push(worker);
  const ops = (own) => own.byStream.flatMap((track) => track.ops).sort((one, other) => one.id - other.id);
  const originals = ops(first);
  ops(worker).forEach((op, index) => (op.original = originals[index]));
}

/** Whether this worker's row stands for its whole group. A very large page holds no others to show. */
const isFolded = (worker) =>
  worker.groupName !== null && !(worker.copies.length && (view.layers.has("replicas") || view.opened.has(worker)));
const isHidden = (worker) => worker.first !== null && isFolded(worker.first);
const rowName = (worker) => (isFolded(worker) ? worker.groupName : worker.name);

/** The same op in the panel that this one is compared with, or that is compared with this one. */
function counterpartOf(op) {
  const { panel } = op.worker;
  const other = panels[panel.baseline] ?? panels.find((other) => other.baseline === panel.index);
  const found = other?.ops.get(op.id);
  return found && !found.isStuck && !op.isStuck ? found : null;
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
const waitsOf = (op) => (op.waits ?? []).map((id) => op.worker.panel.ops.get(id)).filter(Boolean);
