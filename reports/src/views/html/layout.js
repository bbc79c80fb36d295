// Where everything lies on the canvas, and what lies under a point.

const AXIS_HEIGHT = 26;
const RIGHT_MARGIN = 16;
const MARK_HEIGHT = 17;
const isNarrow = () => view.width < 600;
const leftMargin = () => (isNarrow() ? 6 : 16);
const textWidth = (text, fontSize = 12) => 0.54 * fontSize * text.length;

/** What a row is called. A narrow page has room only for the numbers. */
function rowLabel(worker) {
  const sign = !worker.copies.length || view.layers.has("replicas") ? "" : isFolded(worker) ? "▸ " : "▾ ";
  const { name, place } = rowName(worker);
  return isNarrow() ? { name: sign + name.replace(/^workers? /, ""), place: "" } : { name: sign + name, place };
}

/** Lays the bands out, and returns their height. */
function layOut() {
  const shown = workers.filter((worker) => !isHidden(worker));
  const labels = shown.map(rowLabel);
  view.placeColumn = leftMargin() + largest(labels.map(({ name }) => textWidth(name))) + 8;
  view.streamWidth = !view.layers.has("streams") ? 0 : isNarrow() ? 56 : 100;
  const peakWidth = view.layers.has("memory") ? leftMargin() + (isNarrow() ? 52 : 128) : 0;
  view.left = Math.max(36, peakWidth, view.placeColumn + largest(labels.map(({ place }) => textWidth(place, 11))) + view.streamWidth + 4);

  const rows = shown.reduce((rows, worker) => rows + (worker.byKind.some((track) => track.kind === "transfers") ? 2 : 1), 0);
  const fitting = Math.floor((view.height - 40 - 34 * panels.length) / (rows + (view.layers.has("memory") ? 1.3 * shown.length : 0)));
  const row = view.streamWidth ? 24 : Math.max(panels.length > 1 ? 14 : 10, Math.min(40, fitting));
  view.bands = [];
  for (const panel of panels) {
    for (const op of panel.ops.values()) op.band = null;
    addBand({ kind: "heading", panel }, isNarrow() ? 42 : 30);
    // An opened group's workers follow its first.
    for (const first of panel.workers.filter((worker) => !worker.first)) {
      for (const worker of isFolded(first) ? [first] : [first, ...first.copies]) layOutWorker(worker, row);
    }
    for (const op of panel.ops.values()) if (op.original && isHidden(op.worker)) op.band = op.original.band;
  }
  return bandsEnd() + 12;
}

const bandsEnd = () => view.bands.at(-1)?.end ?? AXIS_HEIGHT;

/** Sends lie along the bottom of the band before them. */
function addBand(band, height) {
  const y = bandsEnd() - (band.track?.kind === "sends" ? height : 0);
  view.bands.push(Object.assign(band, { y, height, end: y + height }));
  return band;
}

function layOutWorker(worker, row) {
  const heights = { compute: row, sends: Math.max(2, Math.round(0.15 * row)), transfers: Math.round(0.64 * row), host: Math.round(0.64 * row) };
  const top = bandsEnd();
  (view.streamWidth ? worker.byStream : worker.byKind).forEach((track, index) => {
    const band = addBand({ kind: "track", worker, track, isFirst: index === 0 }, heights[track.kind]);
    for (const op of index === 0 ? [...track.ops, ...worker.stuck] : track.ops) op.band = band;
    if (index === 0) for (const gap of worker.gaps) gap.band = band;
  });
  if (worker.marks.length) {
    const band = addBand({ kind: "marks", worker }, MARK_HEIGHT + 8);
    for (const { op } of worker.marks) op.band ??= band;
  }
  if (view.layers.has("memory")) addBand({ kind: "memory", worker }, Math.max(row, 18));
  if (bandsEnd() > top + row) view.bands.at(-1).end += Math.round(0.3 * row);
}

const plotWidth = () => Math.max(1, view.width - view.left - RIGHT_MARGIN);
const xOf = (time) => view.left + ((time - view.start) / (view.end - view.start)) * plotWidth();
const timeAt = (x) => view.start + ((x - view.left) / plotWidth()) * (view.end - view.start);

/** Where an op or a gap is on the canvas, cut off just outside it. An op with no box of its own is at its mark. */
function boxOf(op, band = op.band) {
  if (band.kind === "marks") return markBoxes(band).find((box) => box.mark.op === op) ?? { x: xOf(op.start), y: band.y - view.scroll, width: 0, height: 0 };
  const x = Math.max(xOf(op.start), view.left - 2);
  return { x, y: band.y - view.scroll, width: Math.min(xOf(op.end), view.width + 2) - x, height: band.height };
}

/** The labels of the marks in sight, each under its op or as near as the others allow. */
function markBoxes({ worker, y }) {
  let free = view.left;
  return worker.marks
    .filter((mark) => mark.end >= view.start && mark.start <= view.end)
    .map((mark) => {
      const text = `[${mark.finding}] ${mark.name}`;
      const width = Math.min(220, textWidth(text) + 10);
      const x = Math.max(free, Math.min(xOf(mark.start), view.width - width - 2));
      free = x + width + 6;
      return { mark, text, x, y: y - view.scroll + 5, width, height: MARK_HEIGHT };
    });
}

const bandsAt = (y) => (y < AXIS_HEIGHT ? [] : view.bands.filter((band) => band.y <= y + view.scroll && y + view.scroll < band.y + band.height));

/** What lies under a point of the canvas: `{item}` for an op or a gap, `{worker, bytes}`, `{group}` for a name, or nothing. */
function find(x, y) {
  for (const band of bandsAt(y).reverse()) {
    const { kind, worker } = band;
    if (x < view.left) {
      if (band.isFirst && worker.copies.length && !view.layers.has("replicas")) return { group: worker };
    } else if (kind === "memory" && timeAt(x) <= worker.panel.end) {
      return { worker, bytes: worker.memory[Math.max(0, search(worker.memory, ([at]) => at <= timeAt(x)) - 1)][1] };
    } else if (kind === "marks" || kind === "track") {
      const item = kind === "track" ? itemAt(band, x) : markBoxes(band).find((box) => box.x <= x && x < box.x + box.width)?.mark.op;
      if (item) return { item };
    }
  }
  return null;
}

/** Anything thinner than six pixels can be hit from three pixels away, even over a wide neighbour. */
function itemAt({ worker, track, isFirst }, x) {
  const [time, pixel] = [timeAt(x), timeAt(x + 1) - timeAt(x)];
  const [from, to] = [time - 3 * pixel, time + 3 * pixel];
  const near = [...opsBetween(track, from, to), ...(isFirst ? [...gapsBetween(worker, from, to), ...worker.stuck] : [])];
  const distance = (item) => Math.max(0, item.start - time, time - item.end);
  const thin = near.filter((item) => item.end - item.start < 6 * pixel && distance(item) <= 3 * pixel);
  return thin.sort((one, other) => distance(one) - distance(other))[0] ?? near.find((item) => item.start <= time && time < item.end);
}
