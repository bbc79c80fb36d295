//! `debubble check`.

use debubble_sim::Graph;

use crate::error::{Result, Status};
use crate::files;
use crate::judge::JudgeArgs;
use crate::schedule::ScheduleArgs;

/// Prove a schedule safe, or show why it is not
#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    schedule: ScheduleArgs,
    #[command(flatten)]
    judge: JudgeArgs,
    /// Print the result as one JSON object
    #[arg(long, help_heading = "Output")]
    json: bool,
}

pub fn run(args: &Args) -> Result<Status> {
    let schedule = args.schedule.load()?;
    let graph = Graph::new(&schedule.program, args.judge.assumptions());
    let judgement = args.judge.judge(&schedule, &schedule.simulate(&graph))?;
    judgement.print_warnings();
    if args.json {
        files::print_json(&judgement.json())?;
    } else {
        files::print(|out| judgement.write_text(out))?;
    }
    Ok(judgement.status())
}
