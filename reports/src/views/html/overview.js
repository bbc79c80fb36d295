// What stands above the timeline: the findings, the answer, the alternatives, and time and memory by part.

const { overview } = picture;
const PART_COLOURS = ["#2a6fbd", "#8fcaf7", "#6f52b0", "#f4a468", "#35634a", "#c2e3c6", "#a34a7f", "#cdb998", "#6b7380"];
const plans = overview.alternatives.filter((alternative) => alternative.commands.length);
const sum = (numbers) => numbers.reduce((total, number) => total + number, 0);

function styled(made, style) {
  Object.assign(made.style, style);
  return made;
}

const block = (id, heading, parts) => make("section", [make("h2", heading), ...parts], { id });
const facts = (pairs, className = "facts") => make("dl", pairs.map(([label, text]) => make("div", [make("dt", label), make("dd", text)])), { className });
const swatch = (colour) => styled(make("i"), { background: colour });

/** A table whose cells are texts or elements. */
function table(heads, rows) {
  const cell = (content) => make("td", content, { className: content?.className === "bar" ? "wide" : "" });
  return make("table", [make("tr", heads.map((head) => make("th", head))), ...rows.map((row) => make("tr", row.map(cell)))]);
}

/** A bar of `[value, colour, hover text]` parts, on a scale from 0 to `top`, and perhaps a line at a limit. */
function bar(parts, top, limit = null) {
  const share = (value) => `${(100 * value) / Math.max(1, top)}%`;
  const pieces = parts.map(([value, colour, title = ""]) => styled(make("span", [], { title }), { width: share(value), background: colour }));
  const line = limit !== null && styled(make("span", [], { className: "limit", title: `limit ${size(limit)}` }), { left: share(limit) });
  return make("div", [...pieces, line], { className: "bar" });
}

const memoryText = ({ peakMemory, fits }) => size(peakMemory ?? 0) + (fits ? "" : ", does not fit");
// Choosing a plan changes nothing below the plans.
const whose = plans.length ? " (fastest plan)" : "";
const limitNote = () => overview.memoryLimit !== null && note(`The red line is the limit of ${size(overview.memoryLimit)}.`);

function findingsOf(panel) {
  const entry = (finding, index) => {
    const ops = [...new Set(finding.ops)].map((id) => panel.ops.get(id)).filter(Boolean);
    const headline = make("strong", `[${index + 1}] ${finding.kind}: `);
    return make("li", [headline, finding.headline, ...finding.steps.map(note), ...ops.map((op) => link(op))]);
  };
  const rest = panel.findingCount - panel.findings.length;
  const list = make("ul", [...panel.findings.map(entry), rest > 0 && make("li", `and ${rest} more`)]);
  return make("section", [make("h2", panel.title ? `${panel.title}: unsafe` : "unsafe"), list], { className: "findings" });
}

function alternativesBlock() {
  const all = overview.alternatives;
  const time = (own) => own.stepTime / (own.microbatches ?? 1);
  const [longest, fullest] = [largest(all.map(time)), largest([overview.memoryLimit ?? 0, ...all.map((own) => own.peakMemory ?? 0)])];
  const hasMemory = all.some((own) => own.peakMemory !== null);
  const isPerMicrobatch = all.some((own) => own.microbatches !== null);
  const memory = (own) => [memoryText(own), bar([[own.peakMemory, own.fits ? "var(--memory)" : "var(--alarm)"]], fullest, overview.memoryLimit)];
  const rows = all.map((own, index) => [
    plans.length ? choice(index, own.name) : own.name,
    rounded(own.stepTime),
    ...(isPerMicrobatch ? [rounded(time(own))] : []),
    bar([[time(own), PART_COLOURS[0]]], longest),
    ...(hasMemory ? memory(own) : []),
  ]);
  const heads = ["", "step time", ...(isPerMicrobatch ? ["per microbatch"] : []), "", ...(hasMemory ? ["peak memory", ""] : [])];
  const list = make("div", table(heads, rows), { className: "list" });
  if (!plans.length) return block("alternatives", `All ${all.length} schedules`, [list, limitNote()]);
  return block("alternatives", "Plans", [make("div", [scatter(), make("div", [], { id: "plan" })], { className: "pair" }), list, limitNote()]);
}

function choice(index, content, className = "") {
  const onclick = () => {
    view.alternative = index;
    showPlan();
    addToHistory();
  };
  return make("button", content, { onclick, className: `choice ${className}`, value: index });
}

/** Step time against peak memory, with a point for each plan. */
function scatter() {
  const axis = (values, mayBeLog) => {
    const [least, most] = [Math.min(...values), Math.max(...values)];
    // A few very slow plans would otherwise press all the others into one line.
    if (mayBeLog && least > 0 && most > 4 * least) return { low: least / 1.1, high: most * 1.1, isLog: true };
    const margin = 0.08 * (most - least || most || 1);
    return { low: Math.max(0, least - margin), high: most + margin };
  };
  const [x, y] = [axis(plans.map((plan) => plan.peakMemory), false), axis(plans.map((plan) => plan.stepTime), true)];
  const share = (value, { low, high, isLog }) => (isLog ? Math.log(value / low) / Math.log(high / low) : (value - low) / (high - low));
  const place = (value, along) => `${100 * share(value, along)}%`;
  // The best is added last, so that it lies on top.
  const points = plans.map((plan, index) => {
    const point = Object.assign(choice(index, [], plan.fits ? "point" : "point over"), { title: `${plan.name}: ${rounded(plan.stepTime)}, ${memoryText(plan)}` });
    return styled(point, { left: place(plan.peakMemory, x), bottom: place(plan.stepTime, y) });
  });
  const ends = (texts, className) => make("div", texts.map((text) => make("span", text)), { className });
  const parts = [
    ends([rounded(y.high), y.isLog ? "step time (log)" : "step time", rounded(y.low)], "y"),
    make("div", points.reverse(), { className: "points" }),
    ends([size(x.low), "peak memory", size(x.high)], "x"),
  ];
  return make("div", parts, { id: "scatter" });
}

function showPlan() {
  const plan = plans[view.alternative];
  if (!plan) return;
  for (const own of document.querySelectorAll(".choice")) own.ariaPressed = Number(own.value) === view.alternative;
  const figures = [["step time", rounded(plan.stepTime)], ["peak memory", memoryText(plan)]];
  element("plan").replaceChildren(make("h3", plan.name), facts([...figures, ...plan.layout]), ...plan.commands.map(commandBlock));
}

function commandBlock([label, text]) {
  // A line would otherwise break at any hyphen, in the middle of a flag.
  const code = make("pre", text.split(/(\s+)/).map((word, index) => (index % 2 ? word : make("span", word))));
  // Where the browser allows no clipboard, the text is left selected.
  const copy = button("Copy", async () => {
    getSelection().selectAllChildren(code);
    copy.textContent = await navigator.clipboard?.writeText(text).then(() => "Copied", () => null) ?? "Press Ctrl+C";
  });
  return make("div", [make("h4", [label, copy]), code]);
}

function timeBlock() {
  const times = overview.time.map(([, time]) => time);
  const rows = overview.time.map(([cause, time]) => [cause, rounded(time), percent(time, sum(times)), bar([[time, PART_COLOURS[0]]], largest(times))]);
  return block("time", `Time by cause${whose}`, [table([], rows)]);
}

function memoryBlock() {
  const names = [...new Set(overview.memory.flatMap((stage) => stage.parts.filter(([, bytes]) => bytes).map(([name]) => name)))];
  const colour = (name) => PART_COLOURS[names.indexOf(name) % PART_COLOURS.length];
  const total = (stage) => sum(stage.parts.map(([, bytes]) => bytes));
  const top = largest([overview.memoryLimit ?? 0, ...overview.memory.map(total)]);
  const parts = (stage) => stage.parts.map(([name, bytes]) => [bytes, colour(name), `${name}: ${size(bytes)}`]);
  const rows = overview.memory.map((stage) => [stage.name, size(total(stage)), bar(parts(stage), top, overview.memoryLimit)]);
  const legend = make("div", names.map((name) => make("span", [swatch(colour(name)), ` ${name}`])), { className: "legend" });
  const figures = overview.memory.map((stage) => [stage.name, ...names.map((name) => size(stage.parts.find(([own]) => own === name)?.[1] ?? 0))]);
  const exact = make("details", [make("summary", "The sizes"), make("div", table(["", ...names], figures), { className: "list" })]);
  return block("memory-parts", `Memory by part, at the peak${whose}`, [make("div", table([], rows), { className: "list" }), legend, limitNote(), exact]);
}

/** A kind of layer, which opens into its operators and collectives for these passes. */
function layerTable(layer, count, passes) {
  const time = (operator) => sum(passes.map((pass) => operator[pass]));
  const operators = layer.operators.filter(time);
  const longest = largest(operators.map(time));
  const rows = operators.map((operator) => [
    operator.name,
    ...passes.map((pass) => rounded(operator[pass])),
    bar([[time(operator), operator.isCollective ? PART_COLOURS[2] : PART_COLOURS[1], operator.isCollective ? "collective" : "compute"]], longest),
  ]);
  const times = passes.map((pass) => `${pass} ${rounded(sum(operators.map((operator) => operator[pass])))}`);
  return make("details", [make("summary", `${count} × ${layer.name}: ${times.join(", ")}${count > 1 ? " each" : ""}`), table(["", ...passes, ""], rows)]);
}

function layersBlock() {
  const layers = overview.layers.map((layer) => layerTable(layer, sum(layer.counts), ["forward", "backward"]));
  return block("layers", `Layers${whose}`, [...layers, note("Times are for one microbatch on one GPU. Collectives are purple.")]);
}

function showOverview() {
  const { answer, warnings, alternatives, time, memory, layers, assumptions } = overview;
  const parts = [
    answer.length && facts(answer.slice(0, 4), "facts answer"),
    overview.findings.length && make("section", [make("h2", "unsafe"), ...paragraphs(overview.findings)], { className: "findings" }),
    ...panels.filter((panel) => panel.findingCount).map(findingsOf),
    ...warnings.map((warning) => make("p", warning, { className: "alarm" })),
    answer.length > 4 && facts(answer.slice(4)),
    ...picture.notes.map(note),
    alternatives.length && alternativesBlock(),
    (time.length || memory.length) && make("div", [time.length && timeBlock(), memory.length && memoryBlock()], { className: "pair" }),
    layers.length && layersBlock(),
    assumptions.length && make("details", [make("summary", "Where the figures come from"), table([], assumptions)], { id: "assumptions" }),
  ];
  element("overview").append(...parts.filter(Boolean));
  document.body.classList.toggle("long", Boolean(answer.length || alternatives.length));
}
