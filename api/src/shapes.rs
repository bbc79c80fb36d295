//! The shapes that `compare` and `search` try.

use debubble_schedules::{Costs, StageCosts};
use debubble_sim::{Bytes, Warning};

use crate::costs::Pricing;
use crate::error::{Error, Result};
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

/// The numbers of chunks to try.
pub(crate) struct ChunkChoice {
    /// The first is that of the shape on the command line.
    pub counts: Vec<u32>,
    /// The stages of that shape, which is the one that the costs are given for.
    pub own_stages: u32,
}

impl ChunkChoice {
    /// Without `given` counts, a `--layout` implies one.
    pub(crate) fn new(workers: u32, given: &[u32], pricing: &Pricing) -> Result<Self> {
        let counts = match (given, pricing.options.layout.as_ref().map(|layout| layout.layers().len() as u32)) {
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
        Ok(Self { own_stages: workers.saturating_mul(counts[0]), counts })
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
