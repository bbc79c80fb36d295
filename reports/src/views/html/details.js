// The tooltip's text, and the panel of details.

const MAX_LISTED = 300;

const when = ({ start, end }) => `${rounded(end - start)}, from ${timeRange(start, end)}`;
const fullName = (op) => (op.isPlaceholder && !op.isMarked ? op.name : op.isPlaceholder ? `worker ${op.worker.id} ${op.name}` : `${op.name} on worker ${op.worker.id}`);
const button = (text, onclick) => make("button", text, { onclick });
const link = (op, suffix = "", from = op) => button(fullName(op) + suffix, () => goTo(op, from));
const paragraphs = (lines) => lines.map((line) => make("p", line));

/** Lines of text on what `find` found. The first is the heading. */
function describe({ item, worker, bytes, group }) {
  if (group) return [`${group.groupName.name} do the same`, isFolded(group) ? "Click to show each." : "Click to show them as one."];
  if (worker) return [`${rowName(worker).name}: ${size(bytes)}`, `peak of the step: ${size(worker.peak)} at ${rounded(worker.peakTime)}`];
  if (item.isGap) {
    const causes = item.causes.map((time, cause) => [time, picture.causes[cause][1]]).filter(([time]) => time > 0);
    return [`idle for ${when(item)}`, ...causes.sort(([one], [other]) => other - one).map(([time, cause]) => `${rounded(time)}: ${cause}`)];
  }
  if (item.isPlaceholder) return [fullName(item)];
  const notes = [
    item.posted > 0 && `posted ${rounded(item.posted)} before it could start`,
    item.isCritical && "on the critical path",
    isFolded(item.worker) && `the same on ${item.worker.groupName.name}`,
  ];
  return [fullName(item), item.about, item.isStuck ? "never ends" : when(item), ...notes.filter(Boolean), ...difference(item)];
}

/** How an op differs from its counterpart in the other panel. */
function difference(op) {
  const other = counterpartOf(op);
  if (!other) return [];
  const [longer, later] = [op.end - op.start - (other.end - other.start), op.start - other.start];
  const takes = longer ? `${rounded(Math.abs(longer))} (${percent(Math.abs(longer), other.end - other.start)}) ${longer > 0 ? "longer" : "shorter"}` : "as long";
  const starts = later ? `${rounded(Math.abs(later))} ${later > 0 ? "later" : "earlier"}` : "at the same time";
  return [`${other.worker.panel.title}: ${when(other)}`, `Here it takes ${takes}, and starts ${starts}.`];
}

/** Fills the panel. If it held the keyboard's focus, it keeps it. */
function showDetails() {
  const [details, item] = [element("details"), view.selected];
  const hadFocus = details.contains(document.activeElement);
  const parts = item ? (item.isGap ? gapDetails(item) : opDetails(item)) : view.followed ? [] : summary();
  details.replaceChildren(...parts, ...(view.followed ? followedOps() : []));
  if (hadFocus) (details.querySelector("button") ?? details).focus({ preventScroll: true });
  details.scrollTop = 0;
}

function summary() {
  const hint = "Scroll to zoom, and drag to pan. Click an op to see what it waited for, or a gap to see why it is idle. Keys: + and - zoom, n and p select the next and previous op.";
  const stuck = stuckOps.filter((op) => op.isMarked).slice(0, MAX_LISTED).map((op) => link(op));
  const differences = panels.flatMap((panel) =>
    panel.differences.filter(([id]) => panel.ops.has(id)).map(([id, text]) => button(text, () => goTo(panel.ops.get(id)))),
  );
  return [
    ...section("At fault", stuck),
    ...panels.flatMap((panel) => section(panel.title || "This step", paragraphs([panel.outcome, panel.why ?? ""]))),
    ...section("Largest differences", differences),
    ...section("To look closer", [note(hint)]),
  ];
}

const section = (heading, parts) => (parts.length ? [make("h2", heading), ...parts] : []);

function gapDetails(gap) {
  const [heading, ...lines] = describe({ item: gap });
  const next = gap.worker.byKind[0].ops.filter((op) => op.start === gap.end).map((op) => link(op, "", gap));
  return [make("h2", `${rowName(gap.worker).name}: ${heading}`), ...paragraphs(lines), ...section("It ends with", next)];
}

function opDetails(op) {
  const [heading, ...lines] = describe({ item: op });
  const { worker } = op;
  const gap = worker.gaps[search(worker.gaps, (gap) => gap.end < op.start)];
  const gapBefore = gap?.end === op.start && op.band?.track?.kind === "compute" ? describe({ item: gap }) : [];
  const findings = worker.panel.findings.filter((finding) => finding.ops.includes(op.id));
  const microbatches = [...new Set(op.parts?.map((part) => part[2]))].filter((own) => own !== null && own !== view.followed?.microbatch);
  const counterpart = counterpartOf(op);
  return [
    make("h2", heading),
    ...paragraphs(lines),
    ...findings.map((finding) => make("p", `${finding.kind}: ${finding.headline}`, { className: "alarm" })),
    ...section("Layers of its stage", layersOf(op)),
    ...section(op.isStuck ? "Waits for" : "Waited for", waitLinks(op)),
    ...section("Before it", paragraphs(gapBefore)),
    ...(counterpart ? [button(`Go to it in ${counterpart.worker.panel.title}`, () => goTo(counterpart, op))] : []),
    ...microbatches.map((microbatch) => button(`Follow microbatch ${microbatch}`, () => follow(microbatch))),
    ...(isFolded(worker) && worker.copies.length ? [button(`Show each of ${worker.groupName.name}`, () => toggleGroup(worker))] : []),
  ];
}

function waitLinks(op) {
  const links = waitsOf(op).map((other) => {
    const early = op.start - other.end;
    return link(other, op.isStuck || early < 0 ? "" : `, which ended ${early ? `${rounded(early)} before` : "just as"} it started`, op);
  });
  const unseen = op.waits.length - links.length;
  return unseen ? [...links, note(`${unseen} outside this picture`)] : links;
}

/** The layers of the stage that an op computes, each of which opens into its operators. */
function layersOf(op) {
  return (op.parts ?? []).flatMap(([colour, , , stage]) => {
    const pass = picture.colours[colour].name === "forward" ? "forward" : "backward";
    return picture.overview.layers.filter((layer) => layer.counts[stage]).map((layer) => layerTable(layer, layer.counts[stage], [pass]));
  });
}

function followedOps() {
  const { microbatch, paths } = view.followed;
  const ops = paths.flat();
  const links = ops.slice(0, MAX_LISTED).map((op) => link(op, panels.length > 1 ? ` (${op.worker.panel.title})` : ""));
  const rest = ops.length > MAX_LISTED ? [make("p", `and ${ops.length - MAX_LISTED} more`)] : [];
  return [make("h2", `Microbatch ${microbatch}`), ...(ops.length ? links : [make("p", "It is not in this picture.")]), ...rest];
}
