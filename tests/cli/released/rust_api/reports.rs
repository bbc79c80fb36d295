//! Every documented item of `debubble-reports` 0.1.0.

use super::*;

fn explanation() {
    implements!(Explanation: Auto + Clone + Debug + PartialEq);
    fn fields(Explanation { kind, headline, steps, notes, fields, .. }: &Explanation) { let _: &&'static str = kind; let _: &String = headline; let _: &Vec<String> = steps; let _: &Vec<String> = notes; let _: &Map<String, Value> = fields; }
    fn new(kind: &'static str, headline: impl Into<String>) -> Explanation { Explanation::new(kind, headline) }
    fn write_text(this: &Explanation, source: Option<&SourceText<'_>>, out: &mut dyn io::Write) -> io::Result<()> { Explanation::write_text(this, source, out) }
    fn json(this: &Explanation) -> Value { Explanation::json(this) }
}

fn source_text() {
    implements!(SourceText<'static>: Send + Unpin + UnwindSafe + Debug);
    fn new<'a>(path: &'a str, text: &'a str, places: &'a Places) -> SourceText<'a> { SourceText::new(path, text, places) }
}

fn call_explain(finding: &Finding, graph: &Graph<'_>, source: Option<&SourceText<'_>>) -> Explanation { debubble_reports::explain(finding, graph, source) }

fn layer() {
    implements!(Layer: Auto + Clone + Copy + Debug + PartialEq + Eq + Serialize);
    fn variants(value: &Layer) { match value {
        Layer::Streams | Layer::CriticalPath | Layer::Memory | Layer::Idle => {}
        _ => {}
    } }
}

fn panel() {
    implements!(Panel<'static>: Auto + Clone + Debug);
    fn fields<'a>(Panel { title, timeline, cycle, .. }: &Panel<'a>) { let _: &String = title; let _: &&'a Timeline<'a> = timeline; let _: &Vec<OpId> = cycle; }
    fn new<'a>(title: impl Into<String>, timeline: &'a Timeline<'a>) -> Panel<'a> { Panel::new(title, timeline) }
}

fn picture() {
    implements!(Picture<'static>: Auto + Clone + Debug);
    fn fields<'a>(Picture { title, panels, memory_limit, layers, window, workers, .. }: &Picture<'a>) { let _: &String = title; let _: &Vec<Panel<'a>> = panels; let _: &Option<Bytes> = memory_limit; let _: &Vec<Layer> = layers; let _: &Option<Range<Nanos>> = window; let _: &Option<Vec<RangeInclusive<WorkerId>>> = workers; }
    fn write_html<'a>(this: &Picture<'a>, out: &mut dyn io::Write) -> io::Result<()> { Picture::write_html(this, out) }
    fn write_perfetto<'a>(this: &Picture<'a>, out: &mut dyn io::Write) -> io::Result<()> { Picture::write_perfetto(this, out) }
    fn write_svg<'a>(this: &Picture<'a>, out: &mut dyn io::Write) -> io::Result<()> { Picture::write_svg(this, out) }
    fn new<'a>(title: impl Into<String>, panels: Vec<Panel<'a>>) -> Picture<'a> { Picture::new(title, panels) }
}
