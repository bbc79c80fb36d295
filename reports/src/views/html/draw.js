// Drawing the view on the canvas. A frame costs the ops in sight, and no more boxes than pixels.

const canvas = element("canvas");
const pen = canvas.getContext("2d", { alpha: false });
const SHADES = 4;
const HUES = picture.paints.length / SHADES;
// A track with more ops under two pixels wide than this merges them, in columns of COLUMN pixels.
const HAIRLINES = 100;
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
  const names = ["page", "ink", "note", "grid", "edge", "zone", "memory", "alarm", "tint"];
  theme = Object.fromEntries(names.map((name) => [name, style.getPropertyValue(`--${name}`)]));
  pen.setTransform(devicePixelRatio, 0, 0, devicePixelRatio, 0, 0);
  pen.textBaseline = "middle";
  fill(theme.page, 0, 0, view.width, view.height);
  const bands = view.bands.filter((band) => band.y + band.height > view.scroll && band.y < view.scroll + view.height);
  const ticks = findTicks();
  for (const tick of ticks) fill(theme.grid, Math.round(xOf(tick)), 0, 1, view.bands.at(-1).y + view.bands.at(-1).height - view.scroll);
  for (const band of bands) {
    if (band.kind === "track") drawTrack(band);
    if (band.kind === "memory") drawMemory(band);
  }
  drawLines();
  fill(theme.page, 0, 0, view.gutter - 1, view.height);
  bands.forEach(drawName);
  drawAxis(ticks);
  const digit = 10 ** Math.floor(Math.log10(view.end - view.start) - 3);
  element("range").value = stretch(...[view.start, view.end].map((time) => Math.round(time / digit) * digit));
}

function fill(colour, x, y, width, height) {
  pen.fillStyle = colour;
  pen.fillRect(x, y, width, height);
}

function outline(colour, lineWidth, { x, y, width, height }) {
  pen.strokeStyle = colour;
  pen.lineWidth = lineWidth;
  pen.strokeRect(x, y, width, height);
}

function write(text, x, y, colour, align = "left", font = "12px", room = undefined) {
  pen.font = `${font} Helvetica, Arial, "Liberation Sans", sans-serif`;
  pen.fillStyle = colour;
  pen.textAlign = align;
  pen.fillText(text, x, y + 0.5, room);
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
  write(unit, 16, 12, theme.note);
  for (const tick of ticks) {
    fill(theme.note, Math.round(xOf(tick)), AXIS_HEIGHT - 5, 1, 4);
    write(String(tick / scale), xOf(tick), 12, theme.note, "center");
  }
}

function drawName({ kind, panel, worker, track, isFirst, y, height }) {
  const middle = y - view.scroll + height / 2;
  if (kind === "heading") {
    fill(theme.page, 0, y - view.scroll + 2, view.width, height - 4);
    write(panel.title, 16, middle + 2, theme.ink, "left", "bold 13px");
    const x = 16 + (panel.title ? pen.measureText(panel.title).width + 10 : 0);
    write(panel.outcome, x, middle + 2, theme.note, "left", "13px");
  } else if (kind === "memory") {
    write(rounded(worker.peak, SIZE_UNITS), view.gutter - 6, middle, theme.note, "right", "10px");
  } else {
    if (isFirst) write(`worker ${worker.id}`, 16, middle, theme.ink, "left", `${Math.min(12, height)}px`);
    write(track.name.slice(0, 20), view.gutter - 6, middle, theme.note, "right", "11px", 96);
  }
}

/** With something picked out, all else fades. */
function isFaded(op, microbatch) {
  if (view.followed) return microbatch !== view.followed.microbatch;
  return view.layers.has("critical_path") && !op.isCritical;
}

function drawTrack(band) {
  const { worker, track } = band;
  const pixel = (view.end - view.start) / plotWidth();
  let ops = opsBetween(track, view.start, view.end + RIGHT_MARGIN * pixel);
  if (ops.reduce((count, op) => count + (op.end - op.start < 2 * pixel), 0) > HAIRLINES) {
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
  box.height /= op.pieces.length;
  for (const [index, text, microbatch] of op.pieces) {
    const [paint, faded] = [picture.paints[index], isFaded(op, microbatch)];
    pen.globalAlpha = faded ? 0.3 : 1;
    fill(paint.fill, box.x, box.y, Math.max(box.width, 0.5), box.height);
    if (box.width >= 4 && band.track.role !== "sends") {
      fill(theme.edge, box.x, box.y, 0.6, box.height);
      fill(theme.edge, box.x, box.y + box.height - 0.5, box.width, 0.5);
      if (box.width >= 8) outline(theme.edge, 0.4, box);
    }
    pen.globalAlpha = 1;
    if (box.width >= 8) label(text, box, faded ? theme.note : paint.isDark ? "#fff" : "#15181c");
    box.y += box.height;
  }
}

/** Draws the ops shorter than `narrow` as the share of time that each kind of work takes. */
function drawMerged(band, ops, narrow) {
  const scale = plotWidth() / COLUMN / (view.end - view.start);
  // Columns are fixed in time, so that they do not flicker while the view pans.
  const first = Math.floor(view.start * scale);
  const columns = Math.ceil((view.width - view.gutter) / COLUMN) + 1;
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
      for (const piece of op.pieces) {
        cover((hues[Math.floor(piece[0] / SHADES)] ??= new Float32Array(columns)), op, 1 / op.pieces.length);
      }
    }
  }
  const open = blur(used.map((isUsed, column) => isUsed - hidden[column]));
  const [left, foot] = [Math.round(xOf(first / scale)), band.y - view.scroll + band.height];
  let [stacked, below] = [new Float32Array(columns), new Float32Array(columns)];
  pen.globalAlpha = view.followed || view.layers.has("critical_path") ? 0.4 : 1;
  for (let hue = HUES - 1; hue >= 0; hue--) {
    if (!hues[hue]) continue;
    stacked = blur(hues[hue]).map((share, column) => stacked[column] + share / Math.max(1e-4, open[column]));
    const above = levels(stacked.map((share, column) => used[column] * Math.min(1, share) * band.height));
    pen.fillStyle = picture.paints[hue * SHADES].fill;
    for (let from = 0, to = 1; from < columns; from = to++) {
      while (to < columns && below[to] === below[from] && above[to] === above[from]) to++;
      const height = above[from] - below[from];
      if (height > 0) pen.fillRect(left + from * COLUMN, foot - above[from], (to - from) * COLUMN, height);
    }
    below = above;
  }
  pen.globalAlpha = 1;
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

/** Each column of pixels has the most that is held in it, so that no peak is lost. */
function drawMemory({ worker, y, height }) {
  const [samples, limit] = [worker.memory, picture.memoryLimit ?? Infinity];
  const scale = (height - 4) / Math.max(1, worker.panel.peak, picture.memoryLimit ?? 0);
  const foot = y - view.scroll + height;
  const column = (time) => Math.round(Math.max(view.gutter, Math.min(view.width, xOf(time))));
  const bar = (x, width, bytes) => {
    if (bytes > limit) fill(theme.alarm, x, foot, width, -bytes * scale);
    fill(theme.memory, x, foot, width, -Math.min(bytes, limit) * scale);
  };
  let most = 0;
  for (let index = Math.max(0, search(samples, ([at]) => at <= view.start) - 1); index < samples.length; index++) {
    const [time, bytes] = samples[index];
    const [left, right] = [column(time), column(samples[index + 1]?.[0] ?? worker.panel.end)];
    if (left >= view.width) break;
    most = Math.max(most, bytes);
    if (right === left) continue;
    bar(left, right - left, bytes);
    if (most > bytes) bar(left, 1, most);
    most = 0;
  }
  if (limit < Infinity) fill(theme.alarm, view.gutter, foot - limit * scale, plotWidth(), 0.7);
}

function drawLines() {
  if (view.followed) view.followed.paths.forEach(drawPath);
  else if (view.layers.has("critical_path")) panels.forEach((panel) => drawPath(panel.critical));
  for (const op of stuckOps) waitsOf(op).forEach((next) => drawStuckArrow(insetBox(op), insetBox(next)));
  if (!view.selected?.band) return;
  if (view.selected.isStuck) return outline(theme.ink, 2.5, insetBox(view.selected));
  const box = boxOf(view.selected);
  for (const other of waitsOf(view.selected).filter((other) => other.band)) {
    outline(theme.alarm, 2, boxOf(other));
    if (other.band !== view.selected.band) drawArrow(pointOf(boxOf(other), 0.6, 0), pointOf(box, -0.6, 0));
  }
  outline(theme.ink, 2.5, box);
}

/** A line along the foot of ops in order of time. A message is the slope between two of them. */
function drawPath(ops) {
  pen.beginPath();
  let last = -Infinity;
  const inSight = ops.slice(Math.max(0, search(ops, (op) => op.end < view.start) - 2), search(ops, (op) => op.start < view.end) + 2);
  for (const op of inSight) {
    if (!op.band || op.band.track.role === "sends" || xOf(op.end) < last + 1) continue;
    const y = op.band.y - view.scroll + 0.86 * op.band.height;
    pen.lineTo(xOf(op.start), y);
    pen.lineTo((last = xOf(op.end)), y);
  }
  Object.assign(pen, { strokeStyle: theme.ink, lineWidth: 2, lineJoin: "bevel" }).stroke();
}

/** A point of a box, from -1 to 1 in each direction. */
const pointOf = (box, x, y) => [box.x + ((1 + x) * box.width) / 2, box.y + ((1 + y) * box.height) / 2];

/** Within a column the arrow bulges out, so that two ops that wait for each other make a ring. */
function drawStuckArrow(from, to) {
  const [right, down] = [Math.sign(to.x - from.x), Math.sign(to.y - from.y)];
  if (!right) drawArrow(pointOf(from, down, 0), pointOf(to, down, 0), 40 * down);
  else if (!down) drawArrow(pointOf(from, right, 0.3 * right), pointOf(to, -right, 0.3 * right));
  else drawArrow(pointOf(from, 0.5 * right, down), pointOf(to, -0.2 * right, -down));
}

function drawArrow([x0, y0], [x2, y2], bulge = 0) {
  const [x1, y1] = [(x0 + x2) / 2 + bulge, (y0 + y2) / 2];
  Object.assign(pen, { strokeStyle: theme.alarm, fillStyle: theme.alarm, lineWidth: 1.5 });
  pen.stroke(new Path2D(`M${x0} ${y0}Q${x1} ${y1} ${x2} ${y2}`));
  pen.save();
  pen.translate(x2, y2);
  pen.rotate(Math.atan2(y2 - y1, x2 - x1));
  pen.fill(new Path2D("M1 0l-9 -4v8z"));
  pen.restore();
}
