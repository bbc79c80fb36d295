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
#[cfg(test)]
mod tests;

use debubble_sim::{Action, ActionKind, Nanos};
use indexmap::IndexSet;

use crate::costs::{Slice, SliceCosts, StageCosts};
use crate::pipeline::{ACTION_LIMIT, Pipeline, PipelineError, Work};
use ideal::Ideal;

/// The most slices of one sequence that [`TeraPipe::fastest`] considers.
const MOST_SLICES: u32 = 256;

/// The most sequences in a microbatch that [`TeraPipe::fastest`] divides.
const BATCH_LIMIT: u32 = 4096;

/// Once the simulations add up to so many slices on workers, only the usual equal slicings follow.
const SIMULATION_BUDGET: u64 = 100_000;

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

    /// The slices of one microbatch.
    pub fn slices(&self) -> &[Slice] {
        &self.0
    }
}

/// Groups of sequences, one after another.
impl FromIterator<Slicing> for Slicing {
    fn from_iter<I: IntoIterator<Item = Self>>(groups: I) -> Self {
        Self(groups.into_iter().flat_map(|group| group.0).collect())
    }
}

/// A pipeline with one stage on each worker, whose microbatches are all sliced alike.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct TeraPipe {
    workers: u32,
    microbatches: u32,
    /// Whether there is no backward.
    pub is_inference: bool,
}

impl TeraPipe {
    /// A training step of this shape.
    pub fn new(workers: u32, microbatches: u32) -> Result<Self, PipelineError> {
        if workers == 0 || microbatches == 0 {
            return Err(PipelineError::Shape("a pipeline needs at least one worker and one microbatch".into()));
        }
        check_size(workers, microbatches.into())?;
        Ok(Self { workers, microbatches, is_inference: false })
    }

    /// Its order. The pipeline's microbatch `i` is slice `i` modulo the count of slices.
    pub fn pipeline(self, slicing: &Slicing) -> Result<Pipeline, PipelineError> {
        let slices = self.slices_in_a_step(slicing);
        check_size(self.workers, slices)?;
        let row = |stage| {
            let work = move |kind, slice| Work::from(Action::new(kind, stage, slice as u32));
            let forwards = (0..slices).map(|slice| work(ActionKind::Forward, slice));
            let backwards = (0..slices).rev().map(|slice| work(ActionKind::Backward, slice));
            forwards.chain(backwards.filter(|_| !self.is_inference)).collect()
        };
        Pipeline::new((0..self.workers).map(row).collect())
    }

    /// The fastest slicing found. `costs` must have a stage for each worker.
    ///
    /// Dynamic programming proposes cuts by tokens and by sequences, and every count of equal slices up to 256
    /// joins them. They are ranked by their step time with ideal transfers, which no placement can beat, and
    /// `simulate` times them for as long as one can still win. It gives `None` for one that cannot run.
    pub fn fastest(
        self,
        costs: &SliceCosts<'_>,
        mut simulate: impl FnMut(&Slicing) -> Option<Nanos>,
    ) -> Result<Slicing, PipelineError> {
        if costs.batch() > BATCH_LIMIT {
            let message = format!("slices are chosen for at most {BATCH_LIMIT} sequences in a microbatch");
            return Err(PipelineError::Shape(message));
        }
        let ideal = Ideal::new(self, costs);
        let equal = |count| Slicing::equal(costs.batch(), costs.tokens(), count).ok();
        let mut candidates: IndexSet<Slicing> = (1..=MOST_SLICES).filter_map(equal).collect();
        let equal_count = candidates.len();
        candidates.extend(cuts::propose(self, costs, ideal.slowest_stage()));

        let mut ranked: Vec<(Nanos, usize)> = (candidates.iter().enumerate())
            .filter(|(_, slicing)| check_size(self.workers, self.slices_in_a_step(slicing)).is_ok())
            .map(|(index, slicing)| (ideal.step_time(slicing.slices()), index))
            .collect();
        ranked.sort_unstable();

        // A placement that is far from ideal upsets the ranking, so the usual equal counts always get their turn.
        let is_usual = |index: usize| index < equal_count && (index < 8 || (index + 1).is_power_of_two());
        let (mut best, mut spent) = ((Nanos(u64::MAX), 0), 0);
        for (bound, index) in ranked {
            if bound < best.0 && (spent < SIMULATION_BUDGET || is_usual(index)) {
                best = simulate(&candidates[index]).map_or(best, |time| best.min((time, index)));
                spent += u64::from(self.workers) * self.slices_in_a_step(&candidates[index]);
            }
        }
        candidates.swap_remove_index(best.1).ok_or_else(|| PipelineError::Shape("there are no tokens to slice".into()))
    }

    fn slices_in_a_step(self, slicing: &Slicing) -> u64 {
        u64::from(self.microbatches) * slicing.0.len() as u64
    }

    /// The time that a slice holds a stage.
    fn time_on(self, costs: StageCosts) -> Nanos {
        if self.is_inference { costs.forward } else { costs.forward + costs.backward }
    }
}

/// Each action of a slice has costs of its own, which makes it more expensive to hold than a microbatch's.
fn check_size(workers: u32, slices: u64) -> Result<(), PipelineError> {
    const LIMIT: u64 = ACTION_LIMIT / 25;
    if slices.saturating_mul(workers.into()) > LIMIT {
        return Err(PipelineError::Shape(format!("workers times slices in a step are over the limit of {LIMIT}")));
    }
    Ok(())
}
