//! `debubble simulate`.

use std::io::{self, Write};

use debubble_reports::internal::{StepReport, printable};
use debubble_reports::{Panel, Picture};
use debubble_sim::Timeline;
use serde_json::{Map, Value, json};

use crate::draw::{self, DrawArgs};
use crate::error::{Result, Status};
use crate::files;
use crate::judge::{JudgeArgs, Judgement};
use crate::schedule::pipeline::pytorch_fact;
use crate::schedule::{Fact, Schedule, ScheduleArgs};

/// Up to so many ops, explaining the idle time is too quick to notice.
const WHY_OPS: usize = 250_000;

/// Check a schedule, time it, and draw its timeline
#[derive(clap::Args)]
#[command(after_help = "Examples:
  debubble simulate 1f1b -p 4 -m 8 --forward 2ms --backward 4ms -o timeline.svg
  debubble simulate interleaved -p 4 -m 16 --model llama3-8b --transfers megatron-overlap
  debubble simulate fsdp -p 8 --model llama3-8b --json
  debubble simulate schedule.csv --transfer-time 200us --show critical-path -o timeline.html")]
pub struct Args {
    #[command(flatten)]
    schedule: ScheduleArgs,
    #[command(flatten)]
    judge: JudgeArgs,
    #[command(flatten)]
    draw: DrawArgs,
    /// Print the result as one JSON object
    #[arg(long, help_heading = "Output")]
    json: bool,
    /// Put the causes of idle time in the JSON even above 250,000 ops, where that takes most of the run
    #[arg(long, requires = "json", help_heading = "Output")]
    why: bool,
}

pub fn run(args: &Args) -> Result<Status> {
    args.draw.validate_for(&args.schedule)?;
    let schedule = args.schedule.load()?;
    // First, so that the two simulations are never held at once.
    let in_pytorch = if args.json { None } else { pytorch_fact(&schedule, args.judge.assumptions()) };
    let graph = args.judge.graph(&schedule);
    let timeline = schedule.simulate(&graph);
    let judgement = args.judge.judge(&schedule, &timeline)?;
    let mut results = Results::new(&schedule, &timeline, &judgement)?;
    results.json_has_why |= args.why;

    let mut picture = results.picture();
    picture.memory_limit = args.judge.memory_limit;
    args.draw.draw(&picture)?;

    judgement.print_warnings();
    if args.json {
        files::print_json(&results.json())?;
    } else {
        files::print(|out| results.write_text(in_pytorch, out))?;
    }
    Ok(judgement.status())
}

/// All that is printed about one simulated schedule.
pub struct Results<'a> {
    schedule: &'a Schedule,
    timeline: &'a Timeline<'a>,
    judgement: &'a Judgement,
    /// A caller may add its own.
    pub facts: Vec<Fact>,
    json_has_why: bool,
}

impl<'a> Results<'a> {
    pub fn new(schedule: &'a Schedule, timeline: &'a Timeline<'a>, judgement: &'a Judgement) -> Result<Self> {
        let json_has_why = schedule.program.op_count() <= WHY_OPS;
        Ok(Self { schedule, timeline, judgement, facts: schedule.facts(timeline)?, json_has_why })
    }

    /// A step that never ends has no figures.
    fn report(&self) -> Option<StepReport<'_>> {
        self.timeline.is_complete().then(|| StepReport::new(self.timeline))
    }

    pub fn picture(&self) -> Picture<'a> {
        let mut panel = Panel::new("", self.timeline);
        panel.cycle = self.judgement.cycle();
        Picture::new(&self.schedule.title, vec![panel])
    }

    pub fn json(&self) -> Map<String, Value> {
        let mut result = self.judgement.json();
        let fields = if self.json_has_why { StepReport::json } else { StepReport::figures_json };
        result.extend(self.report().iter().flat_map(fields));
        result.insert("costs".into(), json!(self.schedule.costs));
        result.extend(self.facts.iter().flat_map(|fact| fact.fields.clone()));
        result
    }

    pub fn write_text(&self, in_pytorch: Option<Fact>, out: &mut dyn Write) -> io::Result<()> {
        writeln!(out, "{}\n", printable(&self.schedule.title))?;
        if let Some(report) = self.report() {
            let split = self.facts.iter().position(|fact| fact.label == "transfers").map_or(0, |index| index + 1);
            let facts = self.facts[..split].iter().chain(&in_pytorch).chain(&self.facts[split..]);
            let facts = facts.map(|fact| (fact.label, fact.text.as_str()));
            report.write_text(facts, &self.schedule.costs, out)?;
            writeln!(out)?;
        }
        draw::write_terminal(&self.picture(), out)?;
        self.judgement.write_text(out)
    }
}
