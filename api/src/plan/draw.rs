//! The files of a plan: a chart, a page, a trace, and the searched order.

use std::path::PathBuf;

use debubble_planner::{Plan, Stopped};
use debubble_reports::Picture;
use debubble_reports::internal::{Alternative, TimeAndMemory};
use debubble_sim::Warning;

use super::answer::Watch;
use super::job::PlanJob;
use super::layout::{PlanLayout, settings, sizes};
use super::report::PlanReport;
use crate::draw::{DrawSpec, Drawing};
use crate::error::Result;
use crate::files::Files;
use crate::monitor::Monitor;
use crate::predict::{PredictReport, PredictSpec};

pub(super) struct Outputs {
    charts: Vec<PathBuf>,
    schedules: Vec<PathBuf>,
    /// Those of the best plan's timeline.
    pictures: Drawing,
}

impl Outputs {
    pub(super) fn reserve(spec: &DrawSpec, files: &Files) -> Result<Self> {
        let (charts, rest) = spec.without("svg");
        let (schedules, rest) = rest.without("csv");
        charts.iter().chain(&schedules).try_for_each(|path| files.reserve(path))?;
        Ok(Self { charts, schedules, pictures: rest.resolve(files)? })
    }

    pub(super) fn write(
        &self,
        job: &PlanJob,
        report: &mut PlanReport,
        monitor: &dyn Monitor,
        files: &Files,
    ) -> Result<()> {
        if report.plans.is_empty() {
            return Ok(());
        }
        self.write_order(job, report, files)?;
        if self.charts.is_empty() && self.pictures.is_empty() {
            return Ok(());
        }
        let alternatives = alternatives(job, report, monitor)?;
        let dots =
            alternatives.iter().filter_map(|one| Some((one.name.clone(), one.peak_memory?, one.step_time.0 as f64)));
        let chart = TimeAndMemory::new(&report.title, dots, Some(job.memory_limit));
        self.charts.iter().try_for_each(|path| files.write(path, |out| chart.write_svg(out)))?;
        if self.pictures.is_empty() {
            return Ok(());
        }
        let best = job.prepare(&report.plans[0].options)?;
        let draw = |predicted: &PredictReport, mut picture: Picture<'_>| {
            picture.title.clone_from(&report.title);
            picture.overview = predicted.overview(&best);
            picture.overview.alternatives = alternatives;
            picture
                .overview
                .notes
                .push("The figures, the tables and the timeline are those of the fastest plan.".into());
            self.pictures.draw(picture, files)
        };
        let (memory_limit, train_tokens) = (Some(job.memory_limit), Some(job.train_tokens.to_string()));
        PredictSpec { memory_limit, train_tokens, ..PredictSpec::default() }
            .predict(&job.loaded, &best, monitor, draw)
            .map(drop)
    }

    fn write_order(&self, job: &PlanJob, report: &mut PlanReport, files: &Files) -> Result<()> {
        let Some(first) = self.schedules.first() else { return Ok(()) };
        let Some(order) = &mut report.searched_order else {
            let message =
                format!("no searched schedule beats the best plan's own, so {} was not written", first.display());
            report.warnings.push(Warning::new("no_better_schedule", message));
            return Ok(());
        };
        let csv = order.to_csv(&job.prepare(&report.plans[0].options)?)?;
        order.output = Some(first.display().to_string());
        self.schedules.iter().try_for_each(|path| files.write(path, |out| out.write_all(csv.as_bytes())))
    }
}

/// The plans, a launch file's own layout, the fastest layout of every other set of parallel sizes that fits, and the
/// fastest ones with less and less memory.
fn alternatives(job: &PlanJob, report: &PlanReport, monitor: &dyn Monitor) -> Result<Vec<Alternative>> {
    let best = &report.plans[0];
    let (others, smaller) = match job.gpu_counts[..] {
        [gpus] => job.with_planner(gpus, |planner| {
            let watch = Watch { monitor, gpus };
            let smaller = planner.with_less_memory(best.step_time_ns, best.peak_memory_bytes, &watch)?;
            Ok::<_, Stopped>((planner.search(usize::MAX, &watch)?.plans, smaller))
        })?,
        _ => Default::default(),
    };
    let is_new = |plan: &&Plan| others.iter().all(|other| other.options != plan.options);
    let describe = |plan: &Plan| job.describe(&plan.options);
    let smaller: Vec<PlanLayout> = smaller.iter().filter(is_new).map(describe).collect::<Result<_>>()?;
    let others: Vec<PlanLayout> = others.iter().skip(report.plans.len()).map(describe).collect::<Result<_>>()?;
    let name = |plan: &PlanLayout| match job.gpu_counts.len() {
        1 => sizes(&plan.job),
        _ => format!("{} GPUs: {}", plan.job.gpus, sizes(&plan.job)),
    };
    let smaller = smaller.iter().map(|plan| (format!("{}, in {}", name(plan), plan.peak_memory_bytes), plan));
    let named = report.plans.iter().chain(&others).map(|plan| (name(plan), plan)).chain(smaller);
    let current = report.current.iter().map(|plan| (format!("yours: {}", sizes(&plan.job)), plan));
    let mut all: Vec<Alternative> = named.chain(current).map(|(name, plan)| alternative(name, plan)).collect();
    all.sort_by_key(|one| (!one.fits, one.step_time));
    Ok(all)
}

fn alternative(name: String, plan: &PlanLayout) -> Alternative {
    let layers = debubble_schedules::internal::Layout::new(plan.layers.clone());
    let layout = [
        ("parallel sizes", sizes(&plan.job)),
        ("settings", settings(&plan.job, plan.schedule)),
        ("layers", layers.to_string()),
        ("MFU", format!("{:.1}%", 100.0 * plan.speed.mfu)),
    ];
    let commands = [
        ("launch", plan.command.clone()),
        ("torchtitan 0.4", (!plan.assignments.is_empty()).then(|| plan.assignments.join("\n"))),
        (
            "predict",
            shlex::try_join(plan.args.iter().map(String::as_str)).ok().map(|args| format!("debubble predict {args}")),
        ),
    ];
    Alternative {
        name,
        step_time: plan.step_time_ns,
        peak_memory: Some(plan.peak_memory_bytes),
        fits: plan.headroom_bytes >= 0,
        layout: layout.into_iter().map(|(label, text)| (label.into(), text)).collect(),
        commands: commands.into_iter().filter_map(|(label, text)| Some((label.into(), text?))).collect(),
        ..Alternative::default()
    }
}
