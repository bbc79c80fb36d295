//! The answer of `search`.

use std::io;

use debubble_schedules::internal::Layout;
use debubble_schedules::{SearchResult, StageOrder};
use debubble_sim::{Nanos, Warning};
use serde::{Serialize, Serializer};

use super::load::WrittenSchedule;
use super::spec::Objective;
use crate::command::{Outcome, Report};
use crate::shapes::split_is_assumed;
use crate::simulate::{Line, SimulateReport};
use crate::text::Text;

/// The best schedule that was found, and how good it is.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct SearchReport {
    /// Its simulation.
    #[serde(flatten)]
    pub winner: SimulateReport,
    /// What was minimised.
    pub objective: Objective,
    /// No schedule can beat this.
    #[serde(rename = "lower_bound_ns")]
    pub lower_bound: Nanos,
    /// Whether the winner reaches that bound.
    #[serde(rename = "optimal")]
    pub is_optimal: bool,
    /// The best built-in, if any fits.
    pub best_built_in: Option<BuiltInTime>,
    /// The user's own schedule, if one was given.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub given: Option<GivenTime>,
    /// Whether the winner splits B into I and W, with times that were neither measured nor given.
    pub split_is_assumed: bool,
    /// In that case, the best schedule that keeps B whole, if any fits.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub best_whole_backward: Option<WholeBackward>,
    /// Stages on each worker.
    pub chunks: u32,
    /// How the stages are placed on the workers.
    #[serde(serialize_with = "serialize_order")]
    pub stage_order: StageOrder,
    /// The layers of each stage, as the option `layout` takes them.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub layout: Option<String>,
    /// The same, as a Megatron layout string.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub megatron_layout: Option<String>,
    /// What makes Megatron run it, under one of Megatron's placements.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub megatron_flags: Option<String>,
    /// The CSVs that were written.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub files: Vec<WrittenSchedule>,
    /// The winner's value of the objective.
    #[serde(skip)]
    time: Nanos,
    /// The stages that the costs were given for, and those of the winner.
    #[serde(skip)]
    stages: (u32, u32),
}

/// A built-in schedule, with its value of the objective.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct BuiltInTime {
    /// Which.
    pub name: &'static str,
    /// Its step time or its span.
    #[serde(rename = "time_ns")]
    pub time: Nanos,
}

/// The user's own compute order, under the search's options.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct GivenTime {
    /// Its file.
    pub file: String,
    /// Its step time or its span. `None` if it cannot run under those options.
    #[serde(rename = "time_ns")]
    pub time: Option<Nanos>,
}

/// The best schedule that does not split B. A search with `whole_backward` gives all of it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct WholeBackward {
    /// Its step time or its span.
    #[serde(rename = "time_ns")]
    pub time: Nanos,
    /// The built-in that it is, if it is one.
    pub name: Option<&'static str>,
    /// Stages on each worker.
    pub chunks: u32,
    /// The layers of each stage, if they are known.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub layout: Option<String>,
}

impl WholeBackward {
    pub(super) fn new(found: &SearchResult, layout: Option<&Layout>) -> Self {
        Self {
            time: found.time,
            name: found.best_built_in.filter(|(_, time)| *time == found.time).map(|(generator, _)| generator.name()),
            chunks: found.pipeline.stages() / found.pipeline.rows().len() as u32,
            layout: layout.map(Layout::to_string),
        }
    }
}

fn serialize_order<S: Serializer>(order: &StageOrder, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_str(order.name())
}

impl SearchReport {
    pub(super) fn new(
        winner: SimulateReport,
        found: &SearchResult,
        objective: Objective,
        given_stages: u32,
        layout: Option<&Layout>,
    ) -> Self {
        let time = winner.step.as_ref().map_or(found.time, |step| match objective {
            Objective::Step => step.step_time,
            Objective::Span => step.longest_span,
        });
        Self {
            split_is_assumed: found.pipeline.splits_backward() && split_is_assumed(&winner.costs),
            given: None,
            best_whole_backward: None,
            winner,
            objective,
            lower_bound: found.lower_bound,
            is_optimal: time <= found.lower_bound,
            best_built_in: found.best_built_in.map(|(generator, time)| BuiltInTime { name: generator.name(), time }),
            chunks: found.pipeline.stages() / found.pipeline.rows().len() as u32,
            stage_order: found.stage_order,
            layout: layout.map(Layout::to_string),
            megatron_layout: layout.map(Layout::to_megatron),
            megatron_flags: None,
            time,
            stages: (given_stages, found.pipeline.stages()),
            files: Vec::new(),
        }
    }

    fn bound_line(&self) -> Line {
        let (bound, time) = (self.lower_bound, self.time);
        let subject = if self.objective == Objective::Span { format!("the span of {time}") } else { "this".into() };
        let how_good = if self.is_optimal {
            "optimal".into()
        } else {
            format!("within {} of optimal", percent(time - bound, time))
        };
        ("bound", format!("{bound}, so {subject} is {how_good}"))
    }

    fn built_in_line(&self) -> Line {
        let text = match self.best_built_in {
            None => "none fits".into(),
            Some(BuiltInTime { name, time }) if time == self.time => format!("this is {name}"),
            Some(BuiltInTime { name, time }) => {
                format!("the best, {name}, takes {time}; this saves {}", percent(time - self.time, time))
            }
        };
        ("built-ins", text)
    }

    fn given_line(&self) -> Option<Line> {
        let GivenTime { file, time } = self.given.as_ref()?;
        let text = match *time {
            None => format!("{file} cannot run with these options; `debubble check` says why"),
            Some(time) if time <= self.time => format!("{file} takes {time}, and this is no faster"),
            Some(time) => format!("{file} takes {time}; this saves {}", percent(time - self.time, time)),
        };
        Some(("yours", text))
    }

    fn split_lines(&self) -> Vec<Line> {
        if !self.split_is_assumed {
            return Vec::new();
        }
        let caution = "this splits B into I and W, whose times are assumed and not measured, so a real run may gain \
                       nothing from it; give --backward-input and --backward-weight";
        let whole = match &self.best_whole_backward {
            None => "nothing that keeps B whole fits".into(),
            Some(WholeBackward { time, name, chunks, .. }) => format!(
                "the best that keeps B whole, {} with -v {chunks}, takes {time}; --whole-backward gives it",
                name.unwrap_or("a searched order")
            ),
        };
        vec![("split B", caution.into()), ("whole B", whole)]
    }

    fn chunks_line(&self) -> Line {
        let place = match self.stage_order {
            StageOrder::V => ", in a V",
            StageOrder::Looped => ", in a loop",
            _ => "",
        };
        let rescaled = match self.stages {
            (given, found) if given != found && self.layout.is_none() => {
                format!("; the costs of {given} stages are spread over {found}")
            }
            _ => String::new(),
        };
        ("chunks", format!("{} on each worker{place}{rescaled}", self.chunks))
    }
}

/// Never 0.00%, which would read as nothing.
fn percent(part: Nanos, whole: Nanos) -> String {
    format!("{:.2}%", (100.0 * part.0 as f64 / whole.0 as f64).max(0.01))
}

impl Report for SearchReport {
    fn outcome(&self) -> Outcome {
        self.winner.outcome()
    }

    fn warnings(&self) -> &[Warning] {
        self.winner.warnings()
    }

    fn notes(&self) -> Vec<String> {
        self.files.iter().filter_map(|file| file.note.clone()).collect()
    }

    fn render(&self, out: &mut Text<'_>) -> io::Result<()> {
        let layouts = self.layout.as_ref().zip(self.megatron_layout.as_ref());
        let layout = layouts.map(|(list, megatron)| ("layout", format!("--layout {list} or --layout '{megatron}'")));
        let flags = self.megatron_flags.clone().map(|flags| ("Megatron", flags));
        let mut first = vec![self.bound_line(), self.built_in_line()];
        first.extend(self.given_line().into_iter().chain(self.split_lines()).chain([self.chunks_line()]));
        self.winner.render_with(first, layout.into_iter().chain(flags).collect(), out)?;
        self.files.iter().try_for_each(|file| file.render(out))
    }
}
