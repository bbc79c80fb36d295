//! `debubble search`.

mod facts;
mod monitor;

use std::path::PathBuf;

use debubble_schedules::internal::Layout;
use debubble_schedules::{Costs, Objective, PyTorchVersion, Search, SearchError};
use debubble_sim::{Graph, Nanos, Timeline};
use rayon::prelude::*;

use super::compare::{ChunkChoice, require_activations, rounding, with_chunks};
use super::simulate::Results;
use crate::costs::{CostArgs, Resolved};
use crate::draw::{self, DrawArgs};
use crate::error::{Error, Result, Status};
use crate::files;
use crate::judge::JudgeArgs;
use crate::schedule::pipeline::{self, PipelineArgs};
use crate::schedule::{Schedule, ShapeArgs};
use monitor::Monitor;

/// Find the fastest schedule within a memory limit
#[derive(clap::Args)]
#[command(after_help = "Examples:
  debubble search -p 4 -v 2 -m 8 --transfer-time 100us --activation 1GiB --memory-limit 8GiB
  debubble search -p 4 -m 8 --model llama3-8b --memory-limit 70GiB --transfers tuned -o best.csv
  debubble search -p 8 -m 32 --model llama3-8b --transfers megatron-overlap --time-limit 2s")]
#[command(
    mut_arg("chunks", |arg| arg.help("Stages on each worker [default: the best of up to 4, for the same model]")),
    mut_arg("output", |arg| arg.help("Write the winner as a PyTorch .csv, or draw it as .svg, .html or .json; may be repeated")),
    mut_arg("lead", |arg| arg.hide(true)),
    mut_arg("group_size", |arg| arg.hide(true)),
    mut_arg("forward_only", |arg| arg.hide(true)),
)]
pub struct Args {
    #[command(flatten)]
    shape: ShapeArgs,
    /// What to make short
    #[arg(long, value_name = "FIGURE", default_value = "step", ignore_case = true, help_heading = "Search")]
    objective: Figure,
    /// Search for this long, or until Ctrl-C [default: a fixed amount of work, which repeats exactly]
    #[arg(long, value_name = "TIME", help_heading = "Search")]
    time_limit: Option<Nanos>,
    /// The source of all randomness
    #[arg(long, value_name = "N", default_value_t = 0, help_heading = "Search")]
    seed: u64,
    #[command(flatten)]
    pipeline: PipelineArgs,
    #[command(flatten)]
    costs: CostArgs,
    #[command(flatten)]
    judge: JudgeArgs,
    #[command(flatten)]
    draw: DrawArgs,
    /// Print the result as one JSON object
    #[arg(long, help_heading = "Output")]
    json: bool,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Figure {
    /// The step time
    Step,
    /// The longest time from a worker's first action to its last
    Span,
}

/// One way to cut the model into stages.
struct Cut {
    layout: Option<Layout>,
    resolved: Resolved,
}

pub fn run(args: &Args) -> Result<Status> {
    let (csv_files, pictures) = args.draw.without("csv");
    pictures.validate_with(&args.costs)?;
    for path in &csv_files {
        draw::check_writable(path).and_then(|()| draw::check_not_input(path, &args.costs))?;
    }
    let search = args.search()?;
    let chunks = ChunkChoice::new(search.workers, args.shape.chunks.as_slice(), &args.costs)?;
    let monitor = Monitor::new(args.time_limit);
    let mut cuts = args.cuts(&search, &chunks, &monitor)?;
    let costs: Vec<Costs> = cuts.iter().map(|cut| args.as_run(cut.resolved.costs.clone())).collect();
    let found = search.run(&costs, &monitor).map_err(failure)?;
    drop(monitor);

    let Cut { layout, resolved } = cuts.swap_remove(found.costs);
    let title = pipeline::title("the best found", &found.pipeline);
    let options = with_chunks(&args.pipeline, search.lowering.transfers, found.pipeline.stages() / search.workers);
    let mut schedule = pipeline::lower(title, found.pipeline.clone(), resolved, &options)?;
    args.costs.apply_links(&mut schedule)?;
    schedule.warnings.extend(args.costs.contention_left_out("the search"));
    let graph = Graph::new(&schedule.program, args.judge.assumptions());
    let timeline = schedule.simulate(&graph);
    let judgement = args.judge.judge(&schedule, &timeline)?;
    let time = if args.objective == Figure::Span { timeline.summary().longest_span } else { timeline.step_time() };
    let mut results = Results::new(&schedule, &timeline, &judgement)?;
    results.facts.splice(
        ..0,
        [
            facts::bound(&found, time, args.objective),
            facts::built_in(&found),
            facts::stages(&found, &chunks, layout.as_ref()),
        ],
    );
    results.facts.extend(layout.as_ref().map(facts::layout).into_iter().chain(facts::megatron(
        &search,
        &found,
        layout.as_ref(),
    )));

    if judgement.status() == Status::Fine {
        write_csv(&schedule, &timeline, &csv_files)?;
    }
    let mut picture = results.picture();
    picture.memory_limit = args.judge.memory_limit;
    pictures.draw(&picture)?;

    judgement.print_warnings();
    if args.json {
        files::print_json(&results.json())?;
    } else {
        files::print(|out| results.write_text(pipeline::pytorch_fact(&schedule, graph.assumptions()), out))?;
    }
    Ok(judgement.status())
}

/// Only a `compute_comms` file can carry tuned transfers. Any other winner is written `compute_only`.
fn write_csv(winner: &Schedule, timeline: &Timeline<'_>, paths: &[PathBuf]) -> Result<()> {
    let Some(loaded) = winner.pipeline.as_ref().filter(|_| !paths.is_empty()) else { return Ok(()) };
    let (csv, note) = match &loaded.placed {
        Some(placed) => (
            placed.for_pytorch(PyTorchVersion::V2_11).to_csv(),
            Some("is a compute_comms file for PyTorch 2.11; `debubble export --to pytorch-2.16-comms` converts it".into()),
        ),
        None => (
            loaded.pipeline.to_csv(),
            pipeline::step_in_pytorch(winner, timeline.graph().assumptions()).filter(|there| *there != Some(timeline.step_time())).map(|there| {
                let outcome = there.map_or("it hangs".into(), |time| format!("a step takes {time}"));
                format!(
                    "leaves the transfers to PyTorch, where {outcome}; to run it there, search with --transfers tuned or pytorch-2.11"
                )
            }),
        ),
    };
    let csv = csv.map_err(Error::input)?;
    for path in paths {
        files::write_file(path, |out| out.write_all(csv.as_bytes()))?;
        note.iter().for_each(|note: &String| files::print_note(format_args!("note: {} {note}", path.display())));
    }
    Ok(())
}

impl Args {
    fn search(&self) -> Result<Search> {
        if self.pipeline.lead.is_some() || self.pipeline.group_size.is_some() {
            return Err(Error::input("search chooses the order itself; leave out --lead and --group-size"));
        }
        if self.pipeline.forward_only {
            return Err(Error::input(
                "with --forward-only there is no backward to put in order; try `debubble compare`",
            ));
        }
        let mut search = Search::new(self.shape.workers(), self.shape.microbatches());
        search.lowering = self.pipeline.lowering()?;
        search.assumptions = self.judge.assumptions();
        search.memory_limit = self.judge.memory_limit;
        search.objective = if self.objective == Figure::Span { Objective::Span } else { Objective::Step };
        search.seed = self.seed;
        search.work = search.work.filter(|_| self.time_limit.is_none());
        Ok(search)
    }

    fn as_run(&self, costs: Costs) -> Costs {
        if self.pipeline.recompute { costs.with_recomputation() } else { costs }
    }

    /// The first number of chunks must work. The others are left out if they are too many for the
    /// layers, the sizes or the search.
    fn cuts(&self, search: &Search, chunks: &ChunkChoice, monitor: &Monitor) -> Result<Vec<Cut>> {
        let cuts = chunks.counts.par_iter().map(|&count| {
            let stages = u64::from(search.workers) * u64::from(count);
            search.check_stages(stages).map_err(failure)?;
            self.cuts_into(stages as u32, search, chunks.own_stages, monitor)
        });
        let mut cuts = cuts.collect::<Vec<_>>().into_iter();
        let mut kept = cuts.next().expect("there is a number of chunks")?;
        let is_same_model = |other: &Vec<Cut>| rounding(&kept[0].resolved.costs, &other[0].resolved.costs).is_none();
        let others: Vec<Cut> = cuts.flatten().filter(is_same_model).flatten().collect();
        kept.extend(others);
        Ok(kept)
    }

    fn cuts_into(&self, stages: u32, search: &Search, own_stages: u32, monitor: &Monitor) -> Result<Vec<Cut>> {
        let resolved = self.costs.resolve_as(own_stages, stages)?;
        require_activations(&self.judge, &resolved)?;
        let even = match self.costs.layout(stages)? {
            Some(even) if self.costs.layout.is_none() => even,
            layout => return Ok(vec![Cut { layout, resolved }]),
        };
        let resolve = |layout: &Layout| self.costs.resolve_layout(own_stages, layout);
        let layouts = search.balance(
            &even,
            &|layout| Some(self.as_run(resolve(layout).ok()?.costs)),
            &Default::default(),
            monitor,
        );
        layouts.into_iter().map(|layout| Ok(Cut { resolved: resolve(&layout)?, layout: Some(layout) })).collect()
    }
}

fn failure(error: SearchError) -> Error {
    match error {
        SearchError::NothingFits { .. } | SearchError::NothingSafe => Error::new(Status::Unsafe, error),
        error => Error::input(error),
    }
}
