// Changing the view: zooming, selecting, following a microbatch and opening a group of workers.

const scroller = element("scroller");

function show(start, end) {
  const length = Math.min(Math.max(end - start, 10), whole.end - whole.start);
  view.start = Math.min(Math.max((start + end - length) / 2, whole.start), whole.end - length);
  view.end = view.start + length;
  redraw();
  updateAddressSoon();
}

/** Zooms about a time: unless given, that of the selection, or else the middle. */
function zoom(factor, at) {
  const selected = view.selected && (view.selected.start + view.selected.end) / 2;
  const length = view.end - view.start;
  if (at === undefined && view.selected) return show(selected - length / factor / 2, selected + length / factor / 2);
  at ??= view.start + length / 2;
  show(at - (at - view.start) / factor, at + (view.end - at) / factor);
}

const pan = (pixels) => show(timeAt(view.left + pixels), timeAt(view.left + pixels) + view.end - view.start);

function resize() {
  [view.width, view.height] = [scroller.clientWidth, scroller.clientHeight];
  [canvas.width, canvas.height] = [view.width * devicePixelRatio, view.height * devicePixelRatio];
  Object.assign(canvas.style, { width: `${view.width}px`, height: `${view.height}px` });
  element("spacer").style.height = `${Math.max(0, layOut() - view.height)}px`;
  draw();
}

/** Selects an op or a gap, and brings it into sight together with the one that led to it. */
function goTo(item, from = item) {
  const [start, end] = [Math.min(item.start, from.start), Math.max(item.end, from.end)];
  const fourPixelsWide = item.end > item.start ? ((item.end - item.start) * plotWidth()) / 4 : Infinity;
  const length = Math.max(1.2 * (end - start), Math.min(view.end - view.start, fourPixelsWide));
  if (start < view.start || end > view.end || length < view.end - view.start) show((start + end - length) / 2, (start + end + length) / 2);
  scrollRowIntoSight(item);
  select(item);
}

function scrollRowIntoSight({ band }) {
  const y = band ? band.y - view.scroll : AXIS_HEIGHT;
  if (y < AXIS_HEIGHT || y > view.height - 30) scroller.scrollRowIntoSightp = band.y - view.height / 2;
}

function select(item) {
  view.selected = item;
  showDetails();
  element("details").scrollIntoView({ block: "nearest" });
  redraw();
  addToHistory();
}

/** Selects the op before or after the selected one in its row, or with none selected the first in sight. */
function selectNeighbour(step) {
  const { selected } = view;
  const { ops } = selected?.band?.track ?? view.bands.find((band) => band.track?.ops.length)?.track ?? { ops: [] };
  const index = search(ops, (op) => op.start < (selected?.start ?? view.start));
  const next = ops[selected && (step < 0 || !selected.isGap) ? index + step : index];
  if (next) goTo(next);
}

/** Picks out one microbatch, or with `null` none. */
function setFollowed(microbatch) {
  const isPart = (op) => !op.original && op.parts?.some((part) => part[2] === microbatch);
  const pathIn = (panel) => [...panel.ops.values()].filter(isPart).sort((one, other) => one.start - other.start);
  view.followed = microbatch === null ? null : { microbatch, paths: panels.map(pathIn) };
}

/** Follows a microbatch, and zooms to it. */
function follow(microbatch) {
  setFollowed(microbatch);
  const ops = view.followed?.paths.flat() ?? [];
  if (ops.length) {
    const start = ops.reduce((start, op) => Math.min(start, op.start), Infinity);
    const end = largest(ops.map((op) => op.end));
    show(start - 0.05 * (end - start), end + 0.05 * (end - start));
  }
  select(null);
}

function toggleGroup(first) {
  if (!view.opened.delete(first)) view.opened.add(first);
  resize();
  select(view.selected);
}
