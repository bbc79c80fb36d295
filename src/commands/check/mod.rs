//! `debubble check`.

mod dumps;
mod fix;

use std::path::Path;

use debubble_reports::{Panel, Picture};
use debubble_schedules::Generator;

use crate::draw::DrawArgs;
use crate::error::{Result, Status};
use crate::files;
use crate::judge::{JudgeArgs, Judgement};
use crate::schedule::ScheduleArgs;

/// Prove a schedule safe or show why it is not, or read a folder of Flight Recorder dumps
#[derive(clap::Args)]
#[command(after_help = "Examples:
  debubble check schedule.csv
  debubble check 1f1b -p 8 --transfers batched --cold --one-queue
  debubble check hangs.csv --fix -o fixed.csv
  debubble check dumps/")]
pub struct Args {
    #[command(flatten)]
    schedule: ScheduleArgs,
    #[command(flatten)]
    judge: JudgeArgs,
    #[command(flatten)]
    draw: DrawArgs,
    /// Repair it by moving its transfers, and write the result to -o instead of a picture
    #[arg(long, help_heading = "Output", conflicts_with_all = ["show", "window", "only_workers"])]
    fix: bool,
    /// Print the result as one JSON object
    #[arg(long, help_heading = "Output")]
    json: bool,
}

pub fn run(args: &Args) -> Result<Status> {
    let path = Path::new(&args.schedule.schedule);
    if path.is_dir() && Generator::named(&args.schedule.schedule).is_none() {
        return args.report(&dumps::judge(path, args)?);
    }
    if args.fix {
        return fix::run(args);
    }
    args.draw.validate_for(&args.schedule)?;
    let schedule = args.schedule.load()?;
    let graph = args.judge.graph(&schedule);
    let timeline = schedule.simulate(&graph);
    let judgement = args.judge.judge(&schedule, &timeline)?;
    let mut panel = Panel::new("", &timeline);
    panel.cycle = judgement.cycle();
    let mut picture = Picture::new(&schedule.title, vec![panel]);
    picture.memory_limit = args.judge.memory_limit;
    args.draw.draw(&picture)?;
    args.report(&judgement)
}

impl Args {
    fn report(&self, judgement: &Judgement) -> Result<Status> {
        judgement.print_warnings();
        if self.json { files::print_json(&judgement.json()) } else { files::print(|out| judgement.write_text(out)) }?;
        Ok(judgement.status())
    }
}
