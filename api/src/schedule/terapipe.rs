//! `terapipe`: a pipeline of slices.

use debubble_schedules::internal::{SliceCosts, Slicing, TeraPipe};
use debubble_sim::{Assumptions, Warning};

use super::loaded::{Schedule, Source};
use super::slices::Slices;
use super::spec::ScheduleSpec;
use crate::costs::Pricing;
use crate::error::{Error, Result};

const DEFAULT_TOKENS: u32 = 2048;

pub(super) fn built_in(spec: &ScheduleSpec, pricing: &Pricing, assumptions: Assumptions) -> Result<Schedule> {
    if spec.shape.chunks.is_some_and(|chunks| chunks != 1) {
        return Err(Error::input("terapipe has one chunk for each worker; leave out -v"));
    }
    let (workers, microbatches) = (spec.shape.workers(), spec.shape.microbatches());
    let mut shape = TeraPipe::new(workers, microbatches).map_err(Error::input)?;
    shape.is_inference = spec.pipeline.forward_only;
    let default_tokens = pricing.model.tokens().is_none().then_some(DEFAULT_TOKENS);
    let pricing = pricing.with(|options| options.tokens = options.tokens.or(default_tokens))?;
    let (job, costs) = (spec.pipeline_job(&pricing, assumptions)?, pricing.model.slices(workers)?);

    let lower = |slicing: &Slicing| {
        let title = format!("terapipe, {workers} workers, {microbatches} × {} slices", slicing.slices().len());
        job.lower(title, shape.pipeline(slicing).map_err(Error::input)?, costs.resolve_slices(slicing.slices())?)
    };
    let step_time = |slicing: &Slicing| {
        let schedule = lower(slicing).ok()?.priced(&pricing).ok()?;
        schedule.step_time_of(&schedule.program, assumptions)
    };
    let slicing = match spec.slices.clone().unwrap_or_default() {
        Slices::Equal(count) => Slicing::equal(costs.batch(), costs.tokens(), count).map_err(Error::input)?,
        Slices::Listed(groups) => listed(groups, &costs)?,
        Slices::Auto => shape.fastest(&costs, step_time).map_err(Error::input)?,
    };
    let mut schedule = lower(&slicing)?;
    if costs.token_step() == 1 {
        let message = "with no layer table, a slice's cost is its share of the tokens, however \
                       small; give --costs or --model";
        schedule.warnings.push(Warning::new("proportional_slices", message));
    }
    if let Source::Pipeline(loaded) = &mut schedule.source {
        loaded.slices = Some(slicing.slices().to_vec());
    }
    Ok(schedule)
}

fn listed(groups: Vec<(Option<u32>, Vec<u32>)>, costs: &SliceCosts<'_>) -> Result<Slicing> {
    let (batch, tokens) = (costs.batch(), costs.tokens());
    if groups.iter().any(|(size, lengths)| *size == Some(0) || lengths.contains(&0)) {
        return Err(Error::in_field("slices", "a slice cannot be empty"));
    }
    let mut sums = groups.iter().map(|(_, lengths)| lengths.iter().copied().map(u64::from).sum::<u64>());
    if let Some(sum) = sums.find(|sum| *sum != u64::from(tokens)) {
        return Err(Error::input(format_args!("--slices adds up to {sum} tokens, and a sequence has {tokens}")));
    }
    let sequences: u64 = groups.iter().map(|(size, _)| u64::from(size.unwrap_or(batch))).sum();
    if sequences != u64::from(batch) {
        return Err(Error::input(format_args!("--slices has {sequences} sequences, and a microbatch has {batch}")));
    }
    Ok(groups.into_iter().map(|(size, lengths)| Slicing::of_lengths(size.unwrap_or(batch), lengths)).collect())
}
