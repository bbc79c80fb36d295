//! TeraPipe: pipelining within a sequence.
//!
//! A microbatch is cut into slices, each of which passes through the pipeline as a microbatch of its
//! own. A slice attends to the tokens before it, so slices go forward in order and backward in reverse,
//! and later ones cost more for their length.
//!
//! ```text
//! worker 0  F0 F1 F2             B2 B1 B0
//! worker 1     F0 F1 F2       B2 B1 B0
//! worker 2        F0 F1 F2 B2 B1 B0
//! ```

mod cuts;
mod ideal;

use debubble_sim::{Action, ActionKind, Nanos};

use crate::{ACTION_LIMIT, Pipeline, PipelineError, Slice, SliceCosts, Work};
use ideal::Ideal;

/// The most slices of one sequence that [`Slicing::fastest`] considers.
const MOST_SLICES: u32 = 256;

/// The most sequences in a microbatch that [`Slicing::fastest`] divides.
const BATCH_LIMIT: u32 = 4096;

/// How many of the most promising slicings are simulated.
const SHORTLIST: usize = 12;

/// How one microbatch is cut: its slices, in the order of their forwards.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Slicing(Vec<Slice>);

impl Slicing {
    /// `batch` sequences, cut together into pieces of these lengths.
    pub fn of_lengths(batch: u32, lengths: impl IntoIterator<Item = u32>) -> Self {
        let slice = |context: &mut u32, tokens: u32| {
            let slice = Slice { batch, tokens, context: *context };
            *context = context.saturating_add(tokens);
            Some(slice)
        };
        Self(lengths.into_iter().scan(0, slice).collect())
    }

    /// `batch` sequences of `tokens`, cut together into `count` pieces. Earlier pieces take any extra token.
    pub fn equal(batch: u32, tokens: u32, count: u32) -> Result<Self, PipelineError> {
        if !(1..=tokens).contains(&count) {
            return Err(PipelineError::Shape(format!("{tokens} tokens cannot be cut into {count} slices")));
        }
        check_size(1, count.into())?;
        Ok(Self::of_lengths(batch, (0..count).map(|piece| tokens / count + u32::from(piece < tokens % count))))
    }

    /// The fastest slicing found for a stage on each of `workers`.
    ///
    /// Dynamic programming proposes cuts by tokens and by sequences, and every count of equal slices up to 256
    /// joins them. They are ranked by their step time with ideal transfers, which no placement can beat, and
    /// `simulate` times the first few for as long as one can still win. It gives `None` for one that cannot run.
    pub fn fastest(
        costs: &SliceCosts<'_>,
        workers: u32,
        microbatches: u32,
        mut simulate: impl FnMut(&Self) -> Option<Nanos>,
    ) -> Result<Self, PipelineError> {
        check_size(workers, microbatches.into())?;
        if costs.batch() > BATCH_LIMIT {
            let message = format!("slices are chosen for at most {BATCH_LIMIT} sequences in a microbatch");
            return Err(PipelineError::Shape(message));
        }
        let ideal = Ideal::new(costs, workers, microbatches);
        let equal = |count| Self::equal(costs.batch(), costs.tokens(), count).ok();
        let mut candidates: indexmap::IndexSet<Self> = (1..=MOST_SLICES).filter_map(equal).collect();
        let equal_count = candidates.len();
        candidates.extend(cuts::propose(costs, ideal.slowest_stage(), workers, microbatches));

        let fits = |slicing: &Self| check_size(workers, u64::from(microbatches) * slicing.0.len() as u64).is_ok();
        let mut ranked: Vec<(Nanos, usize)> = (candidates.iter().enumerate())
            .filter(|(_, slicing)| fits(slicing))
            .map(|(index, slicing)| (ideal.step_time(&slicing.0), index))
            .collect();
        ranked.sort_unstable();

        // A placement that is far from ideal may upset the ranking, so the usual equal counts always get their turn.
        let is_usual = |index: usize| index < equal_count && (index < 8 || (index + 1).is_power_of_two());
        let mut best: Option<(Nanos, usize)> = None;
        for (place, (bound, index)) in ranked.into_iter().enumerate() {
            if best.is_none_or(|(time, _)| bound < time && (place < SHORTLIST || is_usual(index))) {
                let result = (simulate(&candidates[index]).unwrap_or(Nanos(u64::MAX)), index);
                best = Some(best.map_or(result, |best| best.min(result)));
            }
        }
        let (_, index) = best.ok_or_else(|| PipelineError::Shape("there are no tokens to slice".into()))?;
        Ok(candidates[index].clone())
    }

    /// The slices of one microbatch.
    pub fn slices(&self) -> &[Slice] {
        &self.0
    }

    /// The pipeline with a stage on each worker. Its microbatch `i` is slice `i` modulo the count of slices.
    pub fn pipeline(&self, workers: u32, microbatches: u32) -> Result<Pipeline, PipelineError> {
        let slices = u64::from(microbatches) * self.0.len() as u64;
        check_size(workers, slices)?;
        let row = |stage| {
            let work = move |kind, slice| Work::from(Action::new(kind, stage, slice as u32));
            let forwards = (0..slices).map(|slice| work(ActionKind::Forward, slice));
            let backwards = (0..slices).rev().map(|slice| work(ActionKind::Backward, slice));
            forwards.chain(backwards).collect()
        };
        Pipeline::new((0..workers).map(row).collect())
    }
}

/// Groups of sequences, one after another.
impl FromIterator<Slicing> for Slicing {
    fn from_iter<I: IntoIterator<Item = Self>>(groups: I) -> Self {
        Self(groups.into_iter().flat_map(|group| group.0).collect())
    }
}

/// Each action of a slice has costs of its own, which makes it dearer to hold than a microbatch's.
fn check_size(workers: u32, slices: u64) -> Result<(), PipelineError> {
    const LIMIT: u64 = ACTION_LIMIT / 25;
    if slices.saturating_mul(workers.into()) > LIMIT {
        return Err(PipelineError::Shape(format!("workers times slices in a step are over the limit of {LIMIT}")));
    }
    Ok(())
}
