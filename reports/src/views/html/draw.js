// Drawing the view on the canvas. A frame costs the ops in sight, and no more boxes than pixels.

const canvas = element("canvas");
const context = canvas.getContext("2d", { alpha: false });
const SHADES = 4;
const HUES = picture.colours.length / SHADES;
// A track with more ops under two pixels wide than this merges them, in columns of COLUMN pixels.
const MAX_THIN_BOXES = 100;
const COLUMN = 3;
let theme;
let isDrawPending = false;

function redraw() {
  if (isDrawPending) return;
  isDrawPending = true;
  requestAnimationFrame(() => {
    isDrawPending = false;
    draw();
  });
}

function draw() {
  const style = getComputedStyle(document.documentElement);
  const names = ["page", "ink", "note", "grid", "edge", "zone", "memory", "alarm", "tint", "shorter"];
  theme = Object.fromEntries(names.map((name) => [name, style.getPropertyValue(`--${name}`)]));
  context.setTransform(devicePixelRatio, 0, 0, devicePixelRatio, 0, 0);
  context.textBaseline = "middle";
  fill(theme.page, 0, 0, view.width, view.height);
  const bands = view.bands.filter((band) => band.y + band.height > view.scroll && band.y < view.scroll + view.height);
  const ticks = findTicks();
  for (const tick of ticks) fill(theme.grid, Math.round(xOf(tick)), 0, 1, bandsEnd() - view.scroll);
  for (const band of bands) {
    if (band.kind === "track") drawTrack(band);
    if (band.kind === "marks") drawMarks(band);
    if (band.kind === "memory") drawMemory(band);
  }
  drawLines();
  fill(theme.page, 0, 0, view.left - 1, view.height);
  bands.forEach(drawName);
  drawAxis(ticks);
  const digit = 10 ** Math.floor(Math.log10(view.end - view.start) - 3);
  element("range").value = timeRange(...[view.start, view.end].map((time) => Math.round(time / digit) * digit));
}

function fill(colour, x, y, width, height) {
  context.fillStyle = colour;
  context.fillRect(x, y, width, height);
}

function outline(colour, lineWidth, { x, y, width, height }) {
  context.strokeStyle = colour;
  context.lineWidth = lineWidth;
  context.strokeRect(x, y, width, height);
}

function write(text, x, y, colour, align = "left", font = "12px", room = undefined) {
  context.font = `${font} Helvetica, Arial, "Liberation Sans", sans-serif`;
  context.fillStyle = colour;
  context.textAlign = align;
  context.fillText(text, x, y + 0.5, room);
}

/** Writes in the middle of a box, a little smaller if need be. A long name is cut short; a number never is. */
function label(text, box, colour, style = "") {
  const [room, largest] = [box.width - 2, Math.min(12, Math.floor(0.8 * box.height))];
  const size = Math.min(largest, Math.floor(room / (0.52 * text.length)));
  const isCut = size < Math.max(8, largest - 3);
  if (largest < 8 || (isCut && room < 6 * largest)) return;
  const shown = isCut ? `${text.slice(0, room / (0.52 * largest) - 1)}…` : text;
  write(shown, box.x + box.width / 2, box.y + box.height / 2, colour, "center", `${style} ${isCut ? largest : size}px`, room);
}

function findTicks() {
  if (panels.every((panel) => !panel.end)) return [];
  const least = Math.max(1, ((view.end - view.start) * 90) / plotWidth());
  const power = 10 ** Math.floor(Math.log10(least));
  const step = [1, 2, 5, 10].map((factor) => factor * power).find((step) => step >= least);
  const first = Math.ceil(view.start / step);
  const count = Math.floor(Math.min(view.end, picture.end) / step) - first + 1;
  return Array.from({ length: Math.max(0, count) }, (_, index) => (first + index) * step);
}

function drawAxis(ticks) {
  fill(theme.page, 0, 0, view.width, AXIS_HEIGHT);
  fill(theme.grid, 0, AXIS_HEIGHT - 1, view.width, 1);
  const [unit, scale] = unitFor(view.end / 2, TIME_UNITS);
  write(unit, leftMargin(), 12, theme.note);
  for (const tick of ticks) {
    fill(theme.note, Math.round(xOf(tick)), AXIS_HEIGHT - 5, 1, 4);
    write(String(tick / scale), xOf(tick), 12, theme.note, "center");
  }
}

function drawName({ kind, panel, worker, track, isFirst, y, height }) {
  const middle = y - view.scroll + height / 2;
  if (kind === "heading") {
    fill(theme.page, 0, y - view.scroll + 2, view.width, height - 4);
    drawHeading(panel, middle + 2);
  } else if (kind === "memory") {
    const text = isNarrow() ? size(worker.peak) : `peak ${size(worker.peak)} at ${rounded(worker.peakTime)}`;
    write(text, view.left - 6, middle, worker.peak > (picture.memoryLimit ?? Infinity) ? theme.alarm : theme.note, "right", "10px", view.left - 8);
  } else if (kind === "track") {
    if (view.streamWidth) write(track.name.slice(0, view.streamWidth / 5), view.left - 6, middle, theme.note, "right", "11px", view.streamWidth - 4);
    if (!isFirst) return;
    const { name, place } = rowLabel(worker);
    write(name, leftMargin(), middle, worker.isAtFault ? theme.alarm : theme.ink, "left", `${worker.isAtFault ? "bold " : ""}${Math.min(12, height)}px`);
    write(place, view.placeColumn, middle, theme.note, "left", `${Math.min(11, height)}px`);
  }
}

function drawHeading(panel, y) {
  let x = leftMargin();
  for (const [text, colour] of [[panel.title, theme.ink], [panel.findingCount ? "unsafe" : "", theme.alarm]]) {
    write(text, x, isNarrow() ? y - 8 : y, colour, "left", "bold 13px");
    x += text ? context.measureText(text).width + 10 : 0;
  }
  if (isNarrow()) write(panel.outcome, leftMargin(), y + 8, theme.note, "left", "12px", view.width - 12);
  else write(panel.outcome, x, y, theme.note, "left", "13px");
}

/** With something picked out, all else fades. */
function isFaded(op, microbatch) {
  if (view.followed) return microbatch !== view.followed.microbatch;
  return view.layers.has("critical_path") && !(isFolded(op.worker) ? op.isCriticalInGroup : op.isCritical);
}

function drawTrack(band) {
  const { worker, track } = band;
  const pixel = (view.end - view.start) / plotWidth();
  let ops = opsBetween(track, view.start, view.end + RIGHT_MARGIN * pixel);
  if (ops.reduce((count, op) => count + (op.end - op.start < 2 * pixel), 0) > MAX_THIN_BOXES) {
    drawMerged(band, ops, 4 * pixel);
    ops = ops.filter((op) => op.end - op.start >= 4 * pixel);
  }
  for (const op of ops) drawOp(op, band);
  if (!band.isFirst) return;
  if (view.layers.has("idle")) {
    for (const gap of gapsBetween(worker, view.start, view.end).filter((gap) => gap.end - gap.start > 24 * pixel)) {
      label(picture.causes[gap.causes.indexOf(Math.max(...gap.causes))][0], boxOf(gap, band), theme.note, "italic");
    }
  }
  for (const op of worker.stuck) {
    const box = insetBox(op);
    fill(op.isMarked ? theme.tint : theme.zone, box.x, box.y, box.width, box.height);
    outline(op.isMarked ? theme.alarm : theme.note, op.isMarked ? 1.5 : 0.5, box);
    label(op.name, box, op.isMarked ? theme.ink : theme.note);
  }
}

function insetBox(op) {
  const box = boxOf(op);
  const height = Math.min(20, 0.8 * box.height);
  return { ...box, y: box.y + (box.height - height) / 2, height };
}

function drawOp(op, band) {
  const box = boxOf(op, band);
  box.height /= op.parts.length;
  for (const [index, text, microbatch] of op.parts) {
    const [colour, faded] = [picture.colours[index], isFaded(op, microbatch)];
    context.globalAlpha = faded ? 0.3 : 1;
    fill(colour.fill, box.x, box.y, Math.max(box.width, 0.5), box.height);
    if (box.width >= 4 && band.track.kind !== "sends") {
      fill(theme.edge, box.x, box.y, 0.6, box.height);
      fill(theme.edge, box.x, box.y + box.height - 0.5, box.width, 0.5);
      if (box.width >= 8) outline(theme.edge, 0.4, box);
    }
    context.globalAlpha = 1;
    if (box.width >= 8) label(text, box, faded ? theme.note : colour.isDark ? "#fff" : "#15181c");
    box.y += box.height;
  }
  if (op.worker.panel.baseline !== null) drawDifference(op, boxOf(op, band));
}

/** A stripe on an op that takes at least 1% longer or shorter than its counterpart. It is opaque from 10% on. */
function drawDifference(op, box) {
  const other = counterpartOf(op);
  const change = other ? (op.end - op.start) / (other.end - other.start) - 1 : 0;
  if (Math.abs(change) < 0.01) return;
  context.globalAlpha = Math.min(1, 0.35 + 6.5 * Math.abs(change));
  fill(change > 0 ? theme.alarm : theme.shorter, box.x, box.y, Math.max(box.width, 0.5), Math.min(box.height, 5));
  context.globalAlpha = 1;
}

/** Draws the ops shorter than `narrow` as the share of time that each kind of work takes. */
function drawMerged(band, ops, narrow) {
  const scale = plotWidth() / COLUMN / (view.end - view.start);
  // Columns are fixed in time, so that they do not flicker while the view pans.
  const first = Math.floor(view.start * scale);
  const columns = Math.ceil((view.width - view.left) / COLUMN) + 1;
  const [hidden, used, hues] = [new Float32Array(columns), new Float32Array(columns), []];
  const cover = (list, op, weight) => {
    const [left, right] = [Math.max(0, op.start * scale - first), Math.min(columns, op.end * scale - first)];
    for (let column = Math.floor(left); column < right; column++) {
      list[column] += weight * (Math.min(right, column + 1) - Math.max(left, column));
      used[column] = 1;
    }
  };
  for (const op of ops) {
    if (op.end - op.start >= narrow) cover(hidden, op, 1);
    else {
      for (const part of op.parts) {
        cover((hues[Math.floor(part[0] / SHADES)] ??= new Float32Array(columns)), op, 1 / op.parts.length);
      }
    }
  }
  const open = blur(used.map((isUsed, column) => isUsed - hidden[column]));
  const [left, bottom] = [Math.round(xOf(first / scale)), band.y - view.scroll + band.height];
  let [stacked, below] = [new Float32Array(columns), new Float32Array(columns)];
  context.globalAlpha = view.followed || view.layers.has("critical_path") ? 0.4 : 1;
  for (let hue = HUES - 1; hue >= 0; hue--) {
    if (!hues[hue]) continue;
    stacked = blur(hues[hue]).map((share, column) => stacked[column] + share / Math.max(1e-4, open[column]));
    const above = levels(stacked.map((share, column) => used[column] * Math.min(1, share) * band.height));
    context.fillStyle = picture.colours[hue * SHADES].fill;
    for (let from = 0, to = 1; from < columns; from = to++) {
      while (to < columns && below[to] === below[from] && above[to] === above[from]) to++;
      const height = above[from] - below[from];
      if (height > 0) context.fillRect(left + from * COLUMN, bottom - above[from], (to - from) * COLUMN, height);
    }
    below = above;
  }
  context.globalAlpha = 1;
}

/** Mixes each column with its neighbours, or a regular schedule would beat against the columns. */
function blur(list) {
  const at = (column) => (column >= 0 && column < list.length ? list[column] : 0);
  return list.map((own, column) => 3 * own + 2 * (at(column - 1) + at(column + 1)) + at(column - 2) + at(column + 2));
}

/** Heights in whole pixels. A level is kept until the height is well off it. */
function levels(heights) {
  let level = 0;
  return heights.map((height) => (level = Math.abs(height - level) > 0.9 ? Math.round(height) : level));
}
