//! The answer of `plan`.

use std::io;

use debubble_model::layer::TypicalError;
use debubble_sim::internal::CostNote;
use debubble_sim::{Bytes, Nanos, Warning};
use serde::Serialize;

use super::layout::PlanLayout;
use super::order::SearchedOrder;
use crate::command::{Outcome, Report};
use crate::error::{Error, ErrorKind, option_name};
use crate::job::{CalibrationReport, LoadedJob};
use crate::text::Text;

/// The best layouts of a job.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct PlanReport {
    /// The layouts, and sets of layouts, that were given a lower bound.
    pub considered: u64,
    /// The layouts that had to be simulated.
    pub simulated: u64,
    /// Fastest first. With several counts of GPUs, the best of each.
    pub plans: Vec<PlanLayout>,
    /// A launch file's own layout.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub current: Option<PlanLayout>,
    /// The flags and variables in which the best plan differs from that.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub changes: Option<Vec<FlagChange>>,
    /// With several counts of GPUs, each in the order given.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub scaling: Vec<ScalingPoint>,
    /// A schedule that beats the best plan's built-in one, if one was found.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub searched_order: Option<SearchedOrder>,
    /// If nothing fits, what would.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub remedies: Option<Remedies>,
    /// The highest peak that fits a GPU.
    pub memory_limit_bytes: Bytes,
    /// The tokens of the whole run, for days and GPU-hours.
    pub train_tokens: f64,
    /// How far predictions were off for published runs of this kind. A GPU whose times are assumed has none.
    pub typical_error: Option<TypicalError>,
    /// What the user's own runs changed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub calibration: Option<CalibrationReport>,
    /// Where the best plan's costs came from.
    pub costs: Vec<CostNote>,
    /// What the user should know, though it is no fault.
    pub warnings: Vec<Warning>,
    #[serde(skip)]
    pub(super) title: String,
}

/// A flag or a variable to add, remove or change. A switch has an empty value.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct FlagChange {
    /// Its name.
    pub flag: String,
    /// Its value now, unless it is to be added.
    pub from: Option<String>,
    /// Its new value, unless it is to be removed.
    pub to: Option<String>,
}

/// The best plan on one count of GPUs. Its figures are absent if nothing fits.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct ScalingPoint {
    /// The count.
    pub gpus: u32,
    /// The time of a step.
    pub step_time_ns: Option<Nanos>,
    /// The time of the whole run.
    pub days: Option<f64>,
    /// The same for all GPUs.
    pub gpu_hours: Option<f64>,
}

/// Changes of which each alone makes some layout fit.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Remedies {
    /// The fewest GPUs that were found to be enough.
    pub gpus: Option<u32>,
    /// Options that were given, and could be left open.
    pub options: Vec<&'static str>,
}

impl PlanReport {
    pub(super) fn new(title: String, memory_limit_bytes: Bytes, train_tokens: f64, loaded: &LoadedJob) -> Self {
        Self {
            considered: 0,
            simulated: 0,
            plans: Vec::new(),
            current: None,
            changes: None,
            scaling: Vec::new(),
            searched_order: None,
            remedies: None,
            memory_limit_bytes,
            train_tokens,
            typical_error: None,
            calibration: loaded.calibration.clone(),
            costs: Vec::new(),
            warnings: loaded.warnings.clone(),
            title,
        }
    }
}

impl ScalingPoint {
    pub(super) fn new(gpus: u32, best: Option<&PlanLayout>) -> Self {
        let (days, gpu_hours) = best.map(|best| (best.speed.days, best.speed.gpu_hours)).unzip();
        Self { gpus, step_time_ns: best.map(|best| best.step_time_ns), days, gpu_hours }
    }
}

/// Both sets of flags are debubble's own, so they differ only where the jobs do.
pub(super) fn flag_changes(from: &PlanLayout, to: &PlanLayout) -> Vec<FlagChange> {
    let [from, to] = [from, to].map(|layout| {
        let variables = layout.environment.iter().map(|(name, value)| (name.to_string(), value.to_string()));
        let mut flags: Vec<(String, String)> = variables.collect();
        for word in layout.launch.iter().flat_map(|flags| flags.split(' ')) {
            match flags.last_mut().filter(|_| !word.starts_with("--")) {
                Some((_, value)) => value.extend([if value.is_empty() { "" } else { " " }, word]),
                None => flags.push((word.into(), String::new())),
            }
        }
        flags
    });
    let value = |flags: &[(String, String)], name: &str| {
        flags.iter().find(|(own, _)| own == name).map(|(_, value)| value.clone())
    };
    let names = to.iter().chain(from.iter().filter(|(name, _)| value(&to, name).is_none())).map(|(name, _)| name);
    let changes = names.map(|name| FlagChange { flag: name.clone(), from: value(&from, name), to: value(&to, name) });
    changes.filter(|change| change.from != change.to).collect()
}

impl Report for PlanReport {
    fn outcome(&self) -> Outcome {
        if self.plans.is_empty() { Outcome::Unsafe } else { Outcome::Safe }
    }

    fn warnings(&self) -> &[Warning] {
        &self.warnings
    }

    fn refusal(&self) -> Option<Error> {
        let Remedies { gpus, options } = self.remedies.as_ref()?;
        let gpus = gpus.map(|gpus| format!("with --gpus {gpus}"));
        let ways: Vec<String> =
            gpus.into_iter().chain(options.iter().map(|name| format!("without {}", option_name(name)))).collect();
        let advice = match ways.is_empty() {
            true => {
                "neither more GPUs nor leaving out one option would do, so try fewer --tokens or fewer options".into()
            }
            false => format!("one would {}", ways.join(", or ")),
        };
        Some(Error::new(
            ErrorKind::Unsafe,
            format!("no layout fits in {} on each GPU; {advice}", self.memory_limit_bytes),
        ))
    }

    fn render(&self, out: &mut Text<'_>) -> io::Result<()> {
        super::text::render(self, out)
    }
}
