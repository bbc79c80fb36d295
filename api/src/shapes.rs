//! The shapes that `compare` and `search` try.

use debubble_model::Table;
use debubble_schedules::{Costs, Pipeline, PyTorchCsv, StageCosts};
use debubble_sim::internal::{CostNote, Origin};
use debubble_sim::{Bytes, Finding, Warning};

use crate::costs::Pricing;
use crate::error::{Error, Result};
use crate::files::{Files, Input};
use crate::schedule::pipeline::PipelineJob;
use crate::schedule::{Schedule, ShapeSpec, is_built_in};
use crate::spec::{Value, list_items};

/// The most shapes in one comparison.
pub(crate) const SHAPE_LIMIT: usize = 1000;

/// Counts as they were written, without repeats: `2,4,8`, `4-8` or `8-64:8`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Counts(pub Vec<u32>);

impl Counts {
    pub(crate) fn are_valid(&self) -> Result<(), &'static str> {
        if self.0.is_empty() || self.0.contains(&0) { Err("give one count or more, each at least 1") } else { Ok(()) }
    }
}

impl Value for Counts {
    const NAME: &'static str = "N,...";

    fn parse(text: &str) -> Result<Self, String> {
        let mut counts = Vec::new();
        for item in list_items(text) {
            let (range, step) = item.split_once(':').unwrap_or((item, "1"));
            let ends = ["..=", "..", "-"].into_iter().find_map(|between| range.split_once(between));
            let (first, last) = ends.unwrap_or((range, range));
            let [Some(first), Some(last), Some(step)] =
                [first, last, step].map(|text| text.trim().parse::<u32>().ok().filter(|count| *count > 0))
            else {
                return Err(format!("`{item}` is neither a count from 1 nor a range such as 4-8 or 8-64:8"));
            };
            if first > last {
                return Err(format!("the range `{item}` is empty; put the smaller count first"));
            }
            for count in (first..=last).step_by(step as usize) {
                counts.extend((!counts.contains(&count)).then_some(count));
                if counts.len() > SHAPE_LIMIT {
                    return Err(format!("it is over the limit of {SHAPE_LIMIT} shapes"));
                }
            }
        }
        Ok(Self(counts))
    }
}

/// The shape that stands where no option gives one: that of a schedule file, or else that of an imported table.
#[derive(Default)]
pub(crate) struct DefaultShape {
    workers: Option<u32>,
    microbatches: Option<u32>,
    pub file: Option<GivenSchedule>,
}

/// The user's own schedule.
pub(crate) struct GivenSchedule {
    pub name: String,
    pub pipeline: Pipeline,
}

impl DefaultShape {
    pub(crate) fn read(file: Option<&Input>, pricing: &Pricing, files: &Files) -> Result<Self> {
        let Some(input) = file else {
            let table = pricing.options.tables.iter().map(|(_, table)| table).find(|table| !table.stages.is_empty());
            return Ok(table.map(Self::of_table).unwrap_or_default());
        };
        if is_built_in(input) {
            return Err(Error::at(
                input,
                "every built-in is tried anyway; name a PyTorch schedule CSV here, or nothing",
            ));
        }
        let csv = PyTorchCsv::parse(&files.read_text(input)?).map_err(|error| Error::at(input, error))?;
        let pipeline = csv.into_parts().0;
        Ok(Self {
            workers: Some(pipeline.rows().len() as u32),
            microbatches: Some(pipeline.microbatches()),
            file: Some(GivenSchedule { name: input.to_string(), pipeline }),
        })
    }

    /// Tables of release 0.1.0 name only the ranks that were traced, and list microbatches only where they differ.
    fn of_table(table: &Table) -> Self {
        let count = |name: &str| table.source.details.get(name)?.parse::<u32>().ok().filter(|count| *count > 0);
        let stages = table.stages.len() as u32;
        let ranks = count("ranks").filter(|ranks| stages.is_multiple_of(*ranks));
        let listed = table.stages.iter().map(|stage| stage.microbatches.len() as u32).max().filter(|count| *count > 0);
        let workers = count("workers").or(ranks).or(Some(stages));
        Self { workers, microbatches: count("microbatches").or(listed), file: None }
    }

    pub(crate) fn workers(&self) -> u32 {
        self.workers.unwrap_or(ShapeSpec::default().workers())
    }

    pub(crate) fn microbatches(&self) -> u32 {
        self.microbatches.unwrap_or(ShapeSpec::default().microbatches())
    }
}

impl GivenSchedule {
    pub(crate) fn chunks(&self) -> u32 {
        self.pipeline.stages().div_ceil(self.pipeline.rows().len() as u32)
    }

    /// Its compute order, with its transfers placed as those of its rivals are.
    pub(crate) fn lower(&self, pipelines: &PipelineJob<'_>, own_stages: u32) -> Result<Schedule> {
        let resolved = pipelines.pricing.model.resolve(own_stages, self.pipeline.stages())?;
        let schedule = pipelines.lower(self.name.clone(), self.pipeline.clone(), resolved)?;
        match self.pipeline.findings(&schedule.program).first().filter(|_| !pipelines.forward_only) {
            Some(finding) => Err(unsafe_because(finding)),
            None => schedule.priced(pipelines.pricing),
        }
    }
}

/// The reason for leaving a schedule out.
pub(crate) fn unsafe_because(finding: &Finding) -> Error {
    Error::input(format_args!("it is unsafe ({}); `debubble check` says why", finding.kind()))
}

/// Whether the times of I and W rest on a rule of thumb.
pub(crate) fn split_is_assumed(costs: &[CostNote]) -> bool {
    let is_half = |note: &&CostNote| ["backward-input", "backward-weight"].contains(&note.cost.as_str());
    costs.iter().filter(is_half).any(|note| note.origin == Origin::Assumed)
}

/// The numbers of chunks to try.
pub(crate) struct ChunkChoice {
    /// The first is that of the shape on the command line.
    pub counts: Vec<u32>,
    /// The stages that the costs are given for: those of the user's file, or else of that shape.
    pub own_stages: u32,
}

impl ChunkChoice {
    /// Without `given` counts, a `--layout` implies one.
    pub(crate) fn new(workers: u32, given: &[u32], file: Option<&GivenSchedule>, pricing: &Pricing) -> Result<Self> {
        let mut counts = match (given, pricing.options.layout.as_ref().map(|layout| layout.layers().len() as u32)) {
            ([], None) if pricing.model.layers().is_some() => vec![1, 2, 3, 4],
            // A third of a stage is rounded, which would decide between equals.
            ([], None) => vec![1, 2, 4],
            ([], Some(stages)) if stages.is_multiple_of(workers) => vec![stages / workers],
            ([], Some(stages)) => {
                return Err(Error::input(format_args!(
                    "--layout has {stages} stages, which {workers} workers cannot share equally"
                )));
            }
            _ => given.to_vec(),
        };
        if let Some(own) =
            file.map(GivenSchedule::chunks).filter(|_| given.is_empty() && pricing.options.layout.is_none())
        {
            counts.retain(|count| *count != own);
            counts.insert(0, own);
        }
        let own_stages = pricing.cost_stages.or(file.map(|file| file.pipeline.stages()));
        Ok(Self { own_stages: own_stages.unwrap_or(workers.saturating_mul(counts[0])), counts })
    }
}

/// A warning if rounding to whole bytes has changed the model's activations, as it does for sizes
/// such as `--activation 2`.
pub(crate) fn rounding(own: &Costs, rescaled: &Costs) -> Option<Warning> {
    let differs = |size: fn(&StageCosts) -> Bytes| {
        let [own, rescaled] = [own, rescaled].map(|costs| costs.stages.iter().map(size).sum::<Bytes>().0);
        own.abs_diff(rescaled) > own / 100
    };
    let message = "the activations are too small to divide over other numbers of stages; give real sizes, or -v";
    (differs(|stage| stage.activation) || differs(|stage| stage.kept_for_weight))
        .then(|| Warning::new("rounded_sizes", message))
}
