//! Reasons to doubt a table that was made from traces.

use debubble_schedules::Work;
use debubble_schedules::internal::Step;
use debubble_sim::{Nanos, Warning};

use super::Trace;
use super::read::Range;

pub(super) fn about(traces: &[Trace]) -> Vec<Warning> {
    [no_kernels, gaps, pairs, unknown_annotation, ranks].iter().filter_map(|doubt| doubt(traces)).collect()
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
    let steps = traces.iter().flat_map(Trace::steps);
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

fn ranks(traces: &[Trace]) -> Option<Warning> {
    let (given, ranks) = (traces.len(), traces.iter().filter_map(|trace| trace.world_size).max()? as usize);
    if given < ranks {
        let message = format!("the traces are of {given} of the job's {ranks} ranks; the table has only their stages");
        return Some(Warning::new("missing_ranks", message));
    }
    let message = "the annotations name no stage, so each rank is taken for one; \
                   if the job has replicas, give the traces of one pipeline only";
    let is_guess = traces.iter().any(|trace| !trace.names_stages && trace.has_subgroups);
    is_guess.then(|| Warning::new("stages_by_rank", message))
}
