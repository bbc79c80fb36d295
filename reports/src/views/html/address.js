// The view in the URL, so that a reload, Back and a shared link all show the same.

// A page inside a frame, as in a notebook, has no address of its own.
const hasAddress = self === top;
let addressTimer;

const workerKey = (worker) => `${worker.panel.index}.${worker.id}`;
const workerOf = (key) => workers.find((worker) => workerKey(worker) === key);

/** Only what differs from the page as it was written. */
function address() {
  const { start, end, selected, followed } = view;
  const layers = (set) => LAYERS.filter((layer) => set.has(layer)).join(",");
  const fields = {
    time: (start > whole.start || end < whole.end) && `${Math.round(start)}-${Math.round(end)}`,
    show: layers(view.layers) !== layers(new Set(picture.layers)) && (layers(view.layers) || "none"),
    op: selected && !selected.isGap && `${selected.worker.panel.index}.${selected.id}`,
    gap: selected?.isGap && `${workerKey(selected.worker)}_${selected.start}`,
    follow: followed && String(followed.microbatch),
    open: [...view.opened].map(workerKey).join(","),
    plan: view.alternative && view.alternative + 1,
  };
  return `#${Object.entries(fields).filter(([, value]) => value).map((field) => field.join("=")).join("&")}`;
}

/** For a choice, which Back undoes. */
function addToHistory() {
  clearTimeout(addressTimer);
  showControls();
  if (hasAddress && address() !== (location.hash || "#")) history.pushState(null, "", address());
}

/** For zooming and panning, which come in many small steps. */
function updateAddressSoon() {
  clearTimeout(addressTimer);
  if (hasAddress) addressTimer = setTimeout(() => history.replaceState(null, "", address()), 100);
}

/** Sets the whole view from the URL. Whatever does not fit this picture is left at its default. */
function readAddress() {
  const fields = new URLSearchParams(location.hash.slice(1));
  const split = (name, separator) => fields.get(name)?.split(separator) ?? [];
  const [[start, end], [panel, id], [gapWorker, gapStart]] = [split("time", "-").map(Number), split("op", ".").map(Number), split("gap", "_")];
  view.layers = new Set(fields.has("show") ? split("show", ",").filter((layer) => LAYERS.includes(layer)) : picture.layers);
  view.opened = new Set(split("open", ",").map(workerOf).filter(Boolean));
  view.selected = panels[panel]?.ops.get(id) ?? workerOf(gapWorker)?.gaps.find((gap) => gap.start === Number(gapStart)) ?? null;
  view.alternative = plans[fields.get("plan") - 1] ? fields.get("plan") - 1 : 0;
  setFollowed(microbatchIn(fields.get("follow") ?? ""));
  show(...(start < end && end < Infinity ? [start, end] : [whole.start, whole.end]));
  clearTimeout(addressTimer);
  resize();
  if (view.selected) scrollRowIntoSight(view.selected);
  showControls();
  showDetails();
  showPlan();
}
