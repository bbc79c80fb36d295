//! The shapes that `compare` and `search` try.

use std::str::FromStr;

use debubble_schedules::{Costs, StageCosts, Transfers};
use debubble_sim::{Bytes, Warning};

use crate::costs::{CostArgs, Resolved, list_items};
use crate::error::{Error, Result};
use crate::judge::JudgeArgs;
use crate::schedule::pipeline::PipelineArgs;

/// The most shapes in one comparison.
pub const SHAPE_LIMIT: usize = 1000;

/// Counts as they were written, without repeats: `2,4,8`, `4-8` or `8-64:8`.
#[derive(Clone, Debug)]
pub struct Counts(pub Vec<u32>);

impl FromStr for Counts {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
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

/// The numbers of chunks to try.
pub struct ChunkChoice {
    /// The first is that of the shape on the command line.
    pub counts: Vec<u32>,
    /// The stages of that shape, which is the one that the costs are given for.
    pub own_stages: u32,
}

impl ChunkChoice {
    /// Without `given` counts, a `--layout` implies one.
    pub fn new(workers: u32, given: &[u32], costs: &CostArgs) -> Result<Self> {
        let counts = match (given, costs.layout.as_ref().map(|layout| layout.layers().len() as u32)) {
            ([], None) if costs.cost_model()?.layers().is_some() => vec![1, 2, 3, 4],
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
        Ok(Self { own_stages: workers.saturating_mul(counts[0]), counts })
    }
}

/// The options for so many chunks, whose `--transfers` are `transfers`.
pub fn with_chunks(options: &PipelineArgs, transfers: Transfers, chunks: u32) -> PipelineArgs {
    PipelineArgs { transfers: Some(transfers.with_chunks(chunks).name().into()), ..options.clone() }
}

/// A warning if rounding to whole bytes has changed the model's activations, as it does for sizes
/// such as `--activation 2`.
pub fn rounding(own: &Costs, rescaled: &Costs) -> Option<Warning> {
    let differs = |size: fn(&StageCosts) -> Bytes| {
        let [own, rescaled] = [own, rescaled].map(|costs| costs.stages.iter().map(size).sum::<Bytes>().0);
        own.abs_diff(rescaled) > own / 100
    };
    let message = "the activations are too small to divide over other numbers of stages; give real sizes, or -v";
    (differs(|stage| stage.activation) || differs(|stage| stage.kept_for_weight))
        .then(|| Warning::new("rounded_sizes", message))
}

/// Refuses a memory limit that cannot be checked, before any long work.
pub fn require_activations(judge: &JudgeArgs, resolved: &Resolved) -> Result<()> {
    if judge.memory_limit.is_some() && !resolved.knows_activations {
        return Err(Error::input("--memory-limit needs the size of activations; give --activation or --model"));
    }
    Ok(())
}
