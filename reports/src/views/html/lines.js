// What is drawn beside and over the ops: memory, the marks of findings, paths and arrows.

/** Each column of pixels has the most that is held in it, so that no peak is lost. */
function drawMemory({ worker, y, height }) {
  const [samples, limit] = [worker.memory, picture.memoryLimit ?? Infinity];
  const scale = (height - 4) / memoryScale;
  const bottom = y - view.scroll + height;
  const column = (time) => Math.round(Math.max(view.left, Math.min(view.width, xOf(time))));
  const bar = (x, width, bytes) => {
    if (bytes > limit) fill(theme.alarm, x, bottom, width, -bytes * scale);
    fill(theme.memory, x, bottom, width, -Math.min(bytes, limit) * scale);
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
  if (worker.peakTime >= view.start && worker.peakTime <= view.end) fill(theme.ink, Math.round(xOf(worker.peakTime)), bottom, 1, 4 - height);
  if (limit === Infinity) return;
  fill(theme.alarm, view.left, bottom - limit * scale, plotWidth(), 0.7);
  const labelY = bottom - limit * scale + (limit * scale > height / 2 ? 7 : -7);
  if (worker === worker.panel.workers[0]) write(`limit ${size(limit)}`, view.width - RIGHT_MARGIN, labelY, theme.alarm, "right", "10px");
}

function drawMarks(band) {
  for (const box of markBoxes(band)) {
    const { op } = box.mark;
    if (op.band !== band) outline(theme.alarm, 2.5, boxOf(op));
    fill(theme.alarm, Math.max(view.left, xOf(op.start)), box.y - 5, 1.5, 5);
    fill(theme.tint, box.x, box.y, box.width, box.height);
    outline(theme.alarm, 1, box);
    label(box.text, box, theme.ink);
  }
}

function drawLines() {
  if (view.followed) view.followed.paths.forEach(drawPath);
  else if (view.layers.has("critical_path")) panels.forEach((panel) => drawPath(panel.critical));
  for (const op of stuckOps) waitsOf(op).forEach((next) => drawStuckArrow(insetBox(op), insetBox(next)));
  if (!view.selected?.band) return;
  if (view.selected.isStuck) return outline(theme.ink, 2.5, insetBox(view.selected));
  const box = boxOf(view.selected);
  const counterpart = view.selected.isGap ? null : counterpartOf(view.selected);
  if (counterpart?.band) outline(theme.ink, 2.5, boxOf(counterpart));
  for (const other of waitsOf(view.selected).filter((other) => other.band)) {
    outline(theme.alarm, 2, boxOf(other));
    if (other.band !== view.selected.band) drawArrow(pointOf(boxOf(other), 0.6, 0), pointOf(box, -0.6, 0));
  }
  outline(theme.ink, 2.5, box);
}

/** A line along the bottom of ops in order of time. A message is the slope between two of them. */
function drawPath(ops) {
  context.beginPath();
  let last = -Infinity;
  const inSight = ops.slice(Math.max(0, search(ops, (op) => op.end < view.start) - 2), search(ops, (op) => op.start < view.end) + 2);
  for (const op of inSight) {
    if (!op.band || op.band.track.kind === "sends" || xOf(op.end) < last + 1) continue;
    const y = op.band.y - view.scroll + 0.86 * op.band.height;
    context.lineTo(xOf(op.start), y);
    context.lineTo((last = xOf(op.end)), y);
  }
  Object.assign(context, { strokeStyle: theme.ink, lineWidth: 2, lineJoin: "bevel" }).stroke();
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
  Object.assign(context, { strokeStyle: theme.alarm, fillStyle: theme.alarm, lineWidth: 1.5 });
  context.stroke(new Path2D(`M${x0} ${y0}Q${x1} ${y1} ${x2} ${y2}`));
  context.save();
  context.translate(x2, y2);
  context.rotate(Math.atan2(y2 - y1, x2 - x1));
  context.fill(new Path2D("M1 0l-9 -4v8z"));
  context.restore();
}
