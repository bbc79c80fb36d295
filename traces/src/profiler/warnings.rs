//! What traces lack, and what had to be guessed.

use debubble_schedules::Work;
use debubble_schedules::internal::Step;
use debubble_sim::{Nanos, Warning};
use indexmap::IndexMap;

use super::layout::Layout;
use super::passes::Source;
use super::trace::{Range, Trace};

/// For any use of the traces.
pub(crate) fn about_traces(layout: &Layout) -> Vec<Warning> {
    let traces = &layout.traces;
    [no_kernels(traces), no_backward(traces), unknown_annotation(traces), guessed_stages(layout)]
        .into_iter()
        .flatten()
        .collect()
}

pub(super) fn about_table(layout: &Layout) -> Vec<Warning> {
    let traces = &layout.traces;
    let own = [gaps(traces), pairs(traces), missing_ranks(traces), uneven_passes(layout)];
    about_traces(layout).into_iter().chain(own.into_iter().flatten()).collect()
}

fn no_kernels(traces: &[Trace]) -> Option<Warning> {
    let message = "the traces have no GPU kernels, so the times are the host's, waiting included; \
                   for a GPU job, profile with ProfilerActivity.CUDA too";
    traces.iter().any(|trace| !trace.has_kernels).then(|| Warning::new("no_kernels", message))
}

fn gaps(traces: &[Trace]) -> Option<Warning> {
    const LEAST_PERCENT: f64 = 90.0;
    let ranges = || traces.iter().flat_map(Trace::actions).map(|(_, range)| range);
    let total = |time: fn(&Range) -> Nanos| ranges().map(time).sum::<Nanos>().as_seconds();
    let percent = 100.0 * total(|range| range.busy) / total(|range| range.span);
    let message = format!(
        "kernels fill only {percent:.0}% of the actions' time on the GPU, as when the host cannot keep up; \
         the table leaves the gaps out"
    );
    (percent < LEAST_PERCENT).then(|| Warning::new("idle_within_actions", message))
}

fn pairs(traces: &[Trace]) -> Option<Warning> {
    let steps = traces.iter().flat_map(Trace::cells);
    let count = steps.filter(|(step, _)| matches!(step, Step::Compute(Work::Pair(..)))).count();
    let message = format!(
        "the times of {count} overlapped pairs are left out; \
         a pair will take the sum of its halves unless --forward-backward is given"
    );
    (count > 0).then(|| Warning::new("pairs_left_out", message))
}

fn unknown_annotation(traces: &[Trace]) -> Option<Warning> {
    let name = traces.iter().find_map(|trace| trace.unknown.as_ref())?;
    Some(Warning::new(
        "unknown_annotation",
        format!("`{name}` is no action or has no times, and annotations like it are left out"),
    ))
}

fn no_backward(traces: &[Trace]) -> Option<Warning> {
    let message = "the traces have no autograd ranges, so each step counts as one forward; \
                   for a training job, profile with ProfilerActivity.CPU too";
    traces.iter().any(|trace| trace.source == Source::Markers).then(|| Warning::new("no_backward", message))
}

fn missing_ranks(traces: &[Trace]) -> Option<Warning> {
    let (given, ranks) = (traces.len(), traces.iter().filter_map(|trace| trace.world_size).max()? as usize);
    let message = format!("the traces are of {given} of the job's {ranks} ranks; the table has only their stages");
    (given < ranks).then(|| Warning::new("missing_ranks", message))
}

fn guessed_stages(layout: &Layout) -> Option<Warning> {
    let message = "the traces name no stages or pipeline groups, so the stages are told by the order of passes and ranks; \
                   if the job has replicas, give the traces of one pipeline only";
    let is_doubtful = layout.is_guessed && layout.traces.iter().any(|trace| trace.has_subgroups);
    is_doubtful.then(|| Warning::new("stages_by_rank", message))
}

/// A table has one time for each stage and microbatch, and a real step waits for the slowest replica.
fn uneven_passes(layout: &Layout) -> Option<Warning> {
    const LARGEST_RATIO: f64 = 1.25;
    let mut extremes = IndexMap::with_hasher(foldhash::fast::RandomState::default());
    for (action, range) in layout.traces.iter().flat_map(Trace::actions) {
        let (count, sum, longest) = extremes.entry(action).or_insert((0.0, 0.0, 0.0));
        (*count, *sum, *longest) =
            (*count + 1.0, *sum + range.busy.as_seconds(), range.busy.as_seconds().max(*longest));
    }
    let longest: f64 = extremes.values().map(|(_, _, longest)| longest).sum();
    let mean: f64 = extremes.values().map(|(count, sum, _)| sum / count).sum();
    let message = "the same action takes very different times on different ranks or steps, which a table cannot hold; \
                   `debubble diagnose` replays each rank as it ran";
    (longest > LARGEST_RATIO * mean).then(|| Warning::new("uneven_times", message))
}
