// The pointer, the keys and the controls.

const tooltip = element("tooltip");
const microbatchField = element("microbatch");
const microbatchIn = (text) => (/^\s*\d+\s*$/.test(text) ? Number(text) : null);

/** Makes the controls agree with the view. What is being typed is left alone while it means the same. */
function showControls() {
  for (const layer of LAYERS) element(layer).checked = view.layers.has(layer);
  const microbatch = view.followed?.microbatch ?? null;
  if (microbatchIn(microbatchField.value) !== microbatch) microbatchField.value = microbatch ?? "";
  microbatchField.ariaInvalid = microbatch === null && microbatchField.value.trim() !== "";
}

function hover(event) {
  const found = find(event.offsetX, event.offsetY);
  tooltip.hidden = !found;
  canvas.style.cursor = found?.item || found?.group ? "pointer" : "grab";
  if (!found) return;
  tooltip.textContent = describe(found).join("\n");
  tooltip.style.left = "0";
  const isLow = event.clientY + 18 + tooltip.offsetHeight > innerHeight;
  tooltip.style.top = `${Math.max(0, event.clientY + (isLow ? -10 - tooltip.offsetHeight : 18))}px`;
  tooltip.style.left = `${Math.max(0, Math.min(event.clientX + 12, innerWidth - tooltip.offsetWidth - 8))}px`;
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
    const [top, down] = [scroller.scrollTop, drag.y - event.clientY];
    scroller.scrollTop += down;
    // A finger has no other way to scroll the page back up.
    if (event.pointerType === "touch") scrollBy(0, down - (scroller.scrollTop - top));
    drag = { x: event.clientX, y: event.clientY, hasMoved: true };
    tooltip.hidden = true;
  };
  canvas.onpointerup = (event) => {
    const found = find(event.offsetX, event.offsetY);
    if (drag && !drag.hasMoved) found?.group ? toggleGroup(found.group) : select(found?.item ?? null);
    drag = null;
  };
  canvas.onpointercancel = canvas.onpointerleave = () => {
    drag = null;
    tooltip.hidden = true;
  };
  // Over the workers' names the wheel scrolls, as on any page.
  const onWheel = (event) => {
    if (event.offsetX < view.left) return;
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
    n: () => selectNeighbour(1),
    p: () => selectNeighbour(-1),
    Escape: () => follow(null),
  };
  onkeydown = (event) => {
    const isTyping = event.target === microbatchField && event.key !== "Escape";
    if (!isTyping && !event.ctrlKey && !event.metaKey && !event.altKey) keys[event.key]?.();
  };
  element("zoom-in").onclick = keys["+"];
  element("zoom-out").onclick = keys["-"];
  element("fit").onclick = keys[0];
  microbatchField.oninput = () => follow(microbatchIn(microbatchField.value));
  for (const layer of LAYERS) {
    element(layer).onchange = ({ target }) => {
      view.layers[target.checked ? "add" : "delete"](layer);
      resize();
      addToHistory();
    };
  }
  element("replicas").parentElement.hidden = workers.every((worker) => !worker.copies.length);
  element("memory").disabled = workers.every((worker) => !worker.peak);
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
  for (const panel of panels) for (const op of panel.ops.values()) op.parts?.forEach((part) => used.add(part[0]));
  const entries = new Map();
  for (const colour of picture.colours.filter((_, index) => used.has(index))) {
    if (!entries.has(colour.name)) entries.set(colour.name, make("span", ` ${colour.name}`));
    entries.get(colour.name).lastChild.before(swatch(colour.fill));
  }
  const shades = [...used].some((index) => index % SHADES) ? [make("span", "darker: later chunk", { className: "note" })] : [];
  const baseline = panels[panels.find((panel) => panel.baseline !== null)?.baseline];
  const stripes = baseline ? [["alarm", "longer"], ["shorter", "shorter"]] : [];
  const stripe = ([colour, word]) => make("span", [styled(swatch(`var(--${colour})`), { height: "5px" }), ` ${word} than ${baseline.title.toLowerCase()}`]);
  element("legend").append(...entries.values(), ...shades, ...stripes.map(stripe));
}

element("title").textContent = picture.title;
showOverview();
fillLegend();
listenToPointer();
listenToControls();
readAddress();
new ResizeObserver(resize).observe(scroller);
onpopstate = readAddress;
// A browser that comes back to the page restores the boxes as they were, which the view may not be.
onpageshow = showControls;
