// The pointer, the keys, the controls and the side panel. Names reach the page only as text.

const scroller = element("scroller");
const tooltip = element("tooltip");
const MOST_LISTED = 300;

function make(tag, text, properties = {}) {
  return Object.assign(document.createElement(tag), { textContent: text }, properties);
}

function show(start, end) {
  const length = Math.min(Math.max(end - start, 10), whole.end - whole.start);
  view.start = Math.min(Math.max((start + end - length) / 2, whole.start), whole.end - length);
  view.end = view.start + length;
  redraw();
}

const zoom = (factor, at = (view.start + view.end) / 2) => show(at - (at - view.start) / factor, at + (view.end - at) / factor);
const pan = (pixels) => show(timeAt(view.gutter + pixels), timeAt(view.gutter + pixels) + view.end - view.start);

function resize() {
  [view.width, view.height] = [scroller.clientWidth, scroller.clientHeight];
  [canvas.width, canvas.height] = [view.width * devicePixelRatio, view.height * devicePixelRatio];
  Object.assign(canvas.style, { width: `${view.width}px`, height: `${view.height}px` });
  element("spacer").style.height = `${Math.max(0, layOut() - view.height)}px`;
  draw();
}

function describe({ op, gap, worker, bytes }) {
  if (worker) return [`worker ${worker.id} holds ${rounded(bytes, SIZE_UNITS)}`, `peak ${rounded(worker.peak, SIZE_UNITS)}`];
  const { start, end } = op ?? gap;
  const when = `${rounded(end - start)}, from ${stretch(start, end)}`;
  if (gap) {
    const causes = gap.causes.map((time, cause) => [time, picture.causes[cause][1]]).filter(([time]) => time > 0);
    return [`idle for ${when}`, ...causes.sort(([one], [other]) => other - one).map(([time, cause]) => `${rounded(time)}: ${cause}`)];
  }
  const notes = [op.posted > 0 && `posted ${rounded(op.posted)} before it could start`, op.isCritical && "on the critical path"];
  return [`${op.name} on worker ${op.worker.id}`, op.about, op.isStuck ? "never ends" : when, ...notes.filter(Boolean)];
}

/** Selects an op, and brings it into sight, wide enough to see. */
function goTo(op) {
  const length = Math.min(view.end - view.start, ((op.end - op.start) * plotWidth()) / 4);
  if (op.start < view.start || op.end > view.end || length < view.end - view.start) {
    show((op.start + op.end - length) / 2, (op.start + op.end + length) / 2);
  }
  const y = op.band ? op.band.y - view.scroll : AXIS_HEIGHT;
  if (y < AXIS_HEIGHT || y > view.height - 30) scroller.scrollTop = op.band.y - view.height / 2;
  select(op);
}

function select(op) {
  view.selected = op;
  const parts = op ? detailsOf(op) : view.followed ? [] : overview();
  if (view.followed) parts.push(...journey());
  element("details").replaceChildren(...parts);
  redraw();
}

const link = (op, note = "") => make("button", `${op.name} on worker ${op.worker.id}${note}`, { onclick: () => goTo(op) });

function overview() {
  const hint = "Scroll to zoom, and drag to pan. Hover over an op or a gap for details. Click an op to see what it waited for.";
  const stuck = stuckOps.filter((op) => op.isMarked).slice(0, MOST_LISTED).map((op) => link(op));
  return [
    ...panels.flatMap((panel) => [make("h2", panel.title || "This step"), make("p", panel.outcome), make("p", panel.why ?? "")]),
    ...(stuck.length ? [make("h2", "At fault"), ...stuck] : []),
    make("h2", "To look closer"),
    make("p", hint, { className: "note" }),
  ];
}

function detailsOf(op) {
  const [heading, ...lines] = describe({ op });
  const parts = [make("h2", heading), ...lines.map((line) => make("p", line))];
  if (op.waits.length) parts.push(make("h2", op.isStuck ? "Waits for" : "Waited for"));
  for (const other of waitsOf(op)) {
    const early = op.start - other.end;
    parts.push(link(other, op.isStuck || early < 0 ? "" : `, which ended ${early ? `${rounded(early)} before` : "just as"} it started`));
  }
  const unseen = op.waits.length - waitsOf(op).length;
  if (unseen) parts.push(make("p", `${unseen} outside this picture`, { className: "note" }));
  const gap = op.worker.gaps[search(op.worker.gaps, (gap) => gap.end < op.start)];
  if (gap?.end === op.start && op.band?.track.role === "compute") {
    parts.push(make("h2", "Before it"), ...describe({ gap }).map((line) => make("p", line)));
  }
  for (const microbatch of new Set(op.pieces?.map((piece) => piece[2]))) {
    if (microbatch === null || microbatch === view.followed?.microbatch) continue;
    parts.push(make("button", `Follow microbatch ${microbatch}`, { onclick: () => follow(microbatch) }));
  }
  return parts;
}

function journey() {
  const { microbatch, paths } = view.followed;
  const ops = paths.flat();
  const links = ops.slice(0, MOST_LISTED).map((op) => link(op, panels.length > 1 ? ` (${op.worker.panel.title})` : ""));
  const rest = ops.length > MOST_LISTED ? [make("p", `and ${ops.length - MOST_LISTED} more`)] : [];
  return [make("h2", `Microbatch ${microbatch}`), ...(ops.length ? links : [make("p", "It is not in this picture.")]), ...rest];
}

/** Picks out one microbatch and zooms to it, or with `null` none. */
function follow(microbatch) {
  const isPart = (op) => op.pieces?.some((piece) => piece[2] === microbatch);
  const pathIn = (panel) => [...panel.ops.values()].filter(isPart).sort((one, other) => one.start - other.start);
  view.followed = microbatch === null ? null : { microbatch, paths: panels.map(pathIn) };
  element("microbatch").value = microbatch ?? "";
  const ops = view.followed?.paths.flat() ?? [];
  if (ops.length) {
    const start = ops.reduce((start, op) => Math.min(start, op.start), Infinity);
    const end = ops.reduce((end, op) => Math.max(end, op.end), 0);
    show(start - 0.05 * (end - start), end + 0.05 * (end - start));
  }
  select(null);
}

function hover(event) {
  const found = find(event.offsetX, event.offsetY);
  tooltip.hidden = !found;
  canvas.style.cursor = found?.op ? "pointer" : "grab";
  if (!found) return;
  tooltip.textContent = describe(found).join("\n");
  tooltip.style.left = "0";
  const isLow = event.clientY + 18 + tooltip.offsetHeight > innerHeight;
  tooltip.style.top = `${event.clientY + (isLow ? -10 - tooltip.offsetHeight : 18)}px`;
  tooltip.style.left = `${Math.min(event.clientX + 12, innerWidth - tooltip.offsetWidth - 8)}px`;
}

function listenToPointer() {
  let drag = null;
  canvas.onpointerdown = (event) => {
    canvas.setPointerCapture(event.pointerId);
    drag = { x: event.clientX, y: event.clientY, hasMoved: false };
  };
  canvas.onpointermove = (event) => {
    if (!drag) return hover(event);
    if (!drag.hasMoved && Math.hypot(event.clientX - drag.x, event.clientY - drag.y) < 4) return;
    pan(drag.x - event.clientX);
    scroller.scrollTop += drag.y - event.clientY;
    drag = { x: event.clientX, y: event.clientY, hasMoved: true };
    tooltip.hidden = true;
  };
  canvas.onpointerup = (event) => {
    if (drag && !drag.hasMoved) select(find(event.offsetX, event.offsetY)?.op ?? null);
    drag = null;
  };
  canvas.onpointercancel = canvas.onpointerleave = () => {
    drag = null;
    tooltip.hidden = true;
  };
  // Over the workers' names the wheel scrolls, as on any page.
  const onWheel = (event) => {
    if (event.offsetX < view.gutter) return;
    event.preventDefault();
    tooltip.hidden = true;
    const [x, y] = [event.deltaX, event.deltaY].map((delta) => delta * (event.deltaMode ? 30 : 1));
    if (event.shiftKey || Math.abs(x) > Math.abs(y)) pan(x || y);
    else zoom(Math.exp(-y * (event.ctrlKey ? 0.01 : 0.002)), timeAt(event.offsetX));
  };
  canvas.addEventListener("wheel", onWheel, { passive: false });
}

function listenToControls() {
  const keys = {
    "+": () => zoom(2),
    "=": () => zoom(2),
    "-": () => zoom(0.5),
    0: () => show(whole.start, whole.end),
    ArrowLeft: () => pan(-100),
    ArrowRight: () => pan(100),
    Escape: () => follow(null),
  };
  onkeydown = (event) => {
    const isTyping = event.target === element("microbatch") && event.key !== "Escape";
    if (!isTyping && !event.ctrlKey && !event.metaKey && !event.altKey) keys[event.key]?.();
  };
  element("zoom-in").onclick = keys["+"];
  element("zoom-out").onclick = keys["-"];
  element("fit").onclick = keys[0];
  element("microbatch").oninput = ({ target }) => follow(target.value === "" ? null : target.valueAsNumber);
  for (const layer of ["streams", "critical_path", "idle", "memory"]) {
    element(layer).checked = view.layers.has(layer);
    element(layer).onchange = ({ target }) => {
      view.layers[target.checked ? "add" : "delete"](layer);
      resize();
    };
  }
  element("memory").disabled = panels.every((panel) => !panel.peak);
  element("critical_path").disabled = panels.every((panel) => !panel.critical.length);
  element("idle").disabled = workers.every((worker) => !worker.gaps.length);
  scroller.onscroll = () => {
    view.scroll = scroller.scrollTop;
    redraw();
  };
  matchMedia("(prefers-color-scheme: dark)").onchange = redraw;
}

function fillLegend() {
  const used = new Set();
  for (const panel of panels) for (const op of panel.ops.values()) op.pieces?.forEach((piece) => used.add(piece[0]));
  const entries = new Map();
  for (const paint of picture.paints.filter((_, index) => used.has(index))) {
    if (!entries.has(paint.name)) entries.set(paint.name, make("span", ` ${paint.name}`));
    const swatch = make("i", "");
    swatch.style.background = paint.fill;
    entries.get(paint.name).lastChild.before(swatch);
  }
  const shades = [...used].some((index) => index % SHADES) ? [make("span", "darker: later chunk", { className: "note" })] : [];
  element("legend").append(...entries.values(), ...shades);
}

element("title").textContent = picture.title;
fillLegend();
listenToPointer();
listenToControls();
resize();
new ResizeObserver(resize).observe(scroller);
select(null);
