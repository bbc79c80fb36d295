//! `debubble search`.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use debubble_schedules::{
    Costs, Layout, Objective, Search, SearchError, SearchMonitor, SearchResult, Shape, StageOrder, Transfers,
};
use debubble_sim::{Graph, Nanos};
use indicatif::{ProgressBar, ProgressStyle};
use rayon::prelude::*;

use super::compare::{ChunkChoice, require_activations};
use super::simulate::Results;
use crate::costs::{CostArgs, Resolved};
use crate::draw::{self, DrawArgs};
use crate::error::{Error, Result, Status};
use crate::files;
use crate::judge::JudgeArgs;
use crate::schedule::pipeline::{self, PipelineArgs};
use crate::schedule::{Fact, ShapeArgs};

/// Find the fastest schedule within a memory limit
#[derive(clap::Args)]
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
    let found = search.run(&costs, &monitor).map_err(failure);
    monitor.bar.finish_and_clear();
    let found = found?;

    let Cut { layout, resolved } = cuts.swap_remove(found.costs);
    let title = pipeline::title("the best found", &found.pipeline);
    let mut schedule = pipeline::lower(title, found.pipeline.clone(), resolved, &args.pipeline)?;
    args.costs.apply_links(&mut schedule)?;
    schedule.warnings.extend(args.costs.contention_left_out("the search"));
    let graph = Graph::new(&schedule.program, args.judge.assumptions());
    let timeline = schedule.simulate(&graph);
    let judgement = args.judge.judge(&schedule, &timeline)?;
    let time = if args.objective == Figure::Span { timeline.summary().longest_span } else { timeline.step_time() };
    let mut results = Results::new(&schedule, &timeline, &judgement)?;
    results.facts.splice(
        ..0,
        [bound_fact(&found, time, args.objective), built_in_fact(&found), stages_fact(&found, &chunks, &layout)],
    );
    results.facts.extend(layout.as_ref().map(layout_fact).into_iter().chain(megatron_fact(&search, &found, &layout)));

    let csv = found.pipeline.to_csv().map_err(Error::input)?;
    for path in csv_files.iter().filter(|_| judgement.status() == Status::Fine) {
        files::write_file(path, |out| out.write_all(csv.as_bytes()))?;
        if search.lowering.transfers != Transfers::PyTorch {
            files::print_note(format_args!(
                "PyTorch places the transfers of {} itself; `debubble export` with --transfers tuned places them better",
                path.display()
            ));
        }
    }
    let mut picture = results.picture();
    picture.memory_limit = args.judge.memory_limit;
    pictures.draw(&picture)?;

    judgement.print_warnings();
    if args.json {
        files::print_json(&results.json())?;
    } else {
        files::print(|out| results.write_text(out))?;
    }
    Ok(judgement.status())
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
    /// layers or for the search.
    fn cuts(&self, search: &Search, chunks: &ChunkChoice, monitor: &Monitor) -> Result<Vec<Cut>> {
        let cuts = chunks.counts.par_iter().map(|&count| {
            let stages = u64::from(search.workers) * u64::from(count);
            search.check_stages(stages).map_err(failure)?;
            self.cuts_into(stages as u32, search, chunks.own_stages, monitor)
        });
        let mut cuts = cuts.collect::<Vec<_>>().into_iter();
        let first = cuts.next().transpose()?;
        Ok(first.into_iter().chain(cuts.flatten()).flatten().collect())
    }

    fn cuts_into(&self, stages: u32, search: &Search, own_stages: u32, monitor: &Monitor) -> Result<Vec<Cut>> {
        let resolved = self.costs.resolve_as(own_stages, stages)?;
        require_activations(&self.judge, &resolved)?;
        let even = match self.costs.layout(stages)? {
            Some(even) if self.costs.layout.is_none() => even,
            layout => return Ok(vec![Cut { layout, resolved }]),
        };
        let resolve = |layout: &Layout| self.costs.resolve_layout(own_stages, layout);
        let layouts = search.balance(&even, &|layout| Some(self.as_run(resolve(layout).ok()?.costs)), monitor);
        layouts.into_iter().map(|layout| Ok(Cut { resolved: resolve(&layout)?, layout: Some(layout) })).collect()
    }
}

fn failure(error: SearchError) -> Error {
    match error {
        SearchError::NothingFits { .. } | SearchError::NothingSafe => Error::new(Status::Unsafe, error),
        error => Error::input(error),
    }
}

fn bound_fact(found: &SearchResult, time: Nanos, objective: Figure) -> Fact {
    let bound = found.lower_bound;
    let subject = if objective == Figure::Span { format!("the span of {time}") } else { "this".into() };
    let text = if time <= bound {
        format!("{bound}, so {subject} is optimal")
    } else {
        format!("{bound}, so {subject} is within {} of optimal", percent(time - bound, time))
    };
    Fact::new("bound", text)
        .field("objective", if objective == Figure::Span { "span" } else { "step" })
        .field("lower_bound_ns", bound.0)
        .field("optimal", time <= bound)
}

fn built_in_fact(found: &SearchResult) -> Fact {
    let Some((generator, time)) = found.best_built_in else {
        return Fact::new("built-ins", "none fits").field("best_built_in", ());
    };
    let name = generator.name();
    let text = if time == found.time {
        format!("this is {name}")
    } else {
        format!("the best, {name}, takes {time}; this saves {}", percent(time - found.time, time))
    };
    Fact::new("built-ins", text).field("best_built_in", serde_json::json!({"name": name, "time_ns": time}))
}

fn stages_fact(found: &SearchResult, chunks: &ChunkChoice, layout: &Option<Layout>) -> Fact {
    let (stages, own) = (found.pipeline.stages(), chunks.own_stages);
    let count = stages / found.pipeline.rows().len() as u32;
    let place = match found.stage_order {
        StageOrder::V => ", in a V",
        StageOrder::Looped => ", in a loop",
        _ => "",
    };
    let rescaled = if stages != own && layout.is_none() {
        format!("; the costs of {own} stages are spread over {stages}")
    } else {
        String::new()
    };
    Fact::new("chunks", format!("{count} on each worker{place}{rescaled}"))
        .field("chunks", count)
        .field("stage_order", found.stage_order.name())
}

fn layout_fact(layout: &Layout) -> Fact {
    Fact::new("layout", format!("--layout {layout} or --layout '{}'", layout.to_megatron()))
        .field("layout", layout.to_string())
        .field("megatron_layout", layout.to_megatron())
}

fn megatron_fact(search: &Search, found: &SearchResult, layout: &Option<Layout>) -> Option<Fact> {
    let transfers = Some(search.lowering.transfers).filter(|transfers| transfers.is_megatrons())?;
    let mut shape = Shape::new(search.workers, search.microbatches);
    shape.chunks = Some(found.pipeline.stages() / search.workers);
    let flags = found.best_built_in?.0.megatron_shape(shape).ok()?.megatron_flags(transfers, layout.as_ref());
    Some(Fact::new("Megatron", &flags).field("megatron_flags", flags))
}

/// Never 0.00%, which would read as nothing.
fn percent(part: Nanos, whole: Nanos) -> String {
    format!("{:.2}%", (100.0 * part.0 as f64 / whole.0 as f64).max(0.01))
}

/// Shows progress on a terminal, and ends the search at the time limit or on Ctrl-C.
struct Monitor {
    deadline: Option<Instant>,
    is_interrupted: Arc<AtomicBool>,
    bar: ProgressBar,
}

impl Monitor {
    fn new(time_limit: Option<Nanos>) -> Self {
        let is_interrupted = Arc::new(AtomicBool::new(false));
        if time_limit.is_some() {
            let flag = Arc::clone(&is_interrupted);
            // Without the handler, Ctrl-C ends the process as usual.
            _ = ctrlc::set_handler(move || flag.store(true, Ordering::Relaxed));
        }
        let style = ProgressStyle::with_template("{spinner} searching for {elapsed}{msg}").expect("a valid template");
        let bar = ProgressBar::new_spinner().with_style(style).with_finish(indicatif::ProgressFinish::AndClear);
        if !bar.is_hidden() {
            bar.enable_steady_tick(Duration::from_millis(100));
        }
        let deadline = time_limit.and_then(|limit| Instant::now().checked_add(Duration::from_nanos(limit.0)));
        Self { deadline, is_interrupted, bar }
    }
}

impl SearchMonitor for Monitor {
    fn should_stop(&self) -> bool {
        self.is_interrupted.load(Ordering::Relaxed) || self.deadline.is_some_and(|deadline| Instant::now() >= deadline)
    }

    fn report(&self, best: Nanos, lower_bound: Nanos) {
        self.bar.set_message(format!(": {best} so far, and nothing beats {lower_bound}"));
    }
}
