//! `debubble simulate`.

use debubble_reports::{Panel, Picture};
use debubble_sim::Graph;
use serde_json::json;

use crate::draw::DrawArgs;
use crate::error::{Result, Status};
use crate::files;
use crate::judge::JudgeArgs;
use crate::schedule::ScheduleArgs;

/// Check a schedule, time it, and draw its timeline
#[derive(clap::Args)]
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
}

pub fn run(args: &Args) -> Result<Status> {
    let schedule = args.schedule.load()?;
    let graph = Graph::new(&schedule.program, args.judge.assumptions());
    let timeline = schedule.simulate(&graph);
    let judgement = args.judge.judge(&schedule, &timeline)?;
    let summary = timeline.summary();
    let mut panel = Panel::new("", &timeline);
    panel.cycle = judgement.cycle();
    args.draw.draw(&Picture::new(&schedule.title, vec![panel]))?;
    judgement.print_warnings();
    if args.json {
        let mut result = judgement.json();
        if timeline.is_complete() {
            let workers: Vec<_> = summary
                .workers
                .iter()
                .map(|worker| json!({"busy_ns": worker.busy, "peak_memory_bytes": worker.peak_memory.total()}))
                .collect();
            result.insert("step_time_ns".into(), json!(summary.step_time));
            result.insert("longest_span_ns".into(), json!(summary.longest_span));
            result.insert("bubble".into(), json!(summary.bubble));
            result.insert("workers".into(), json!(workers));
        }
        result.insert("costs".into(), json!(schedule.costs));
        for fact in schedule.facts(&timeline)? {
            result.extend(fact.fields);
        }
        files::print_json(&result)?;
    } else {
        let facts = schedule.facts(&timeline)?;
        files::print(|out| {
            writeln!(out, "step time {}", summary.step_time)?;
            facts.iter().try_for_each(|fact| writeln!(out, "{} {}", fact.label, fact.text))?;
            judgement.write_text(out)
        })?;
    }
    Ok(judgement.status())
}
