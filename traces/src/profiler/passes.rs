//! Finding a trace's steps, and the ranges of host time in which each forward and backward was launched.
//!
//! Annotations say so. Without them, a backward is a run of kernels that autograd launched, up to a pipeline's message,
//! and the forwards are as many of the other runs, the largest.

use std::collections::HashSet;

use debubble_schedules::Work;
use debubble_schedules::internal::Step;
use debubble_sim::{Action, ActionKind};

use super::events::{Events, Interval, covers};
use super::kernels::{Kernel, launched_in};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Label {
    Step(Step),
    Optimizer,
}

/// Where a trace's passes come from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Source {
    /// Annotations that name their stage.
    Staged,
    /// Annotations that do not. Every action says stage 0 until the trace is placed, as it does in those below.
    Unstaged,
    /// Autograd's ranges.
    Autograd,
    /// Step markers alone. A whole step counts as one forward.
    Markers,
}

/// The host time of one step.
#[derive(Clone, Copy, Debug)]
pub(super) struct Window {
    pub host: Interval,
    /// The number and the range of its `ProfilerStep`.
    pub marker: Option<(u64, Interval)>,
}

pub(super) struct Passes {
    pub source: Source,
    /// In the order of their starts. None lies inside another.
    pub ranges: Vec<(Label, Interval)>,
    pub windows: Vec<Window>,
}

/// The passes that annotations give, if there are any.
pub(super) fn annotated(events: &Events) -> Option<Passes> {
    let computes = |steps: &[(Step, Interval)]| steps.iter().any(|(step, _)| matches!(step, Step::Compute(_)));
    let choices = [(Source::Staged, &events.staged), (Source::Unstaged, &events.unstaged)];
    let (source, steps) = choices.into_iter().find(|(_, steps)| computes(steps))?;
    let labelled = steps.iter().map(|(step, host)| (Label::Step(*step), *host));
    let ranges = outermost(labelled.chain(events.optimizer.iter().map(|host| (Label::Optimizer, *host))).collect());
    Some(Passes { source, windows: by_repetition(&ranges, &events.markers), ranges })
}

fn outermost(mut ranges: Vec<(Label, Interval)>) -> Vec<(Label, Interval)> {
    ranges.sort_by(|(_, a), (_, b)| a.start.total_cmp(&b.start).then(b.end.total_cmp(&a.end)));
    // By its middle, since rounding can make one range seem to start before the last has ended.
    ranges.dedup_by(|(_, next), (_, kept)| (next.start + next.end) / 2.0 < kept.end);
    ranges
}

/// A step begins where an action or a message comes again, or at a marker just before that.
fn by_repetition(ranges: &[(Label, Interval)], markers: &[(u64, Interval)]) -> Vec<Window> {
    let (mut windows, mut seen) = (Vec::<Window>::new(), HashSet::new());
    let mut last_start = f64::NEG_INFINITY;
    for (label, host) in ranges {
        let Label::Step(step @ (Step::Compute(_) | Step::Send(_) | Step::Recv(_))) = *label else { continue };
        if !seen.insert(step) || windows.is_empty() {
            seen = HashSet::from([step]);
            let begun = &markers[..markers.partition_point(|(_, marker)| marker.start <= host.start)];
            let marker = begun.last().copied().filter(|(_, marker)| marker.start > last_start);
            let start = marker.map_or(host.start, |(_, marker)| marker.start);
            windows.last_mut().into_iter().for_each(|last| last.host.end = start);
            windows.push(Window { host: Interval { start, end: f64::INFINITY }, marker });
        }
        last_start = host.start;
    }
    // A marker after the last action begins a step that was not traced to its end.
    let next_marker = markers.iter().find(|(_, marker)| marker.start > last_start);
    if let Some((last, (_, marker))) = windows.last_mut().zip(next_marker) {
        last.host.end = marker.start;
    }
    windows
}

/// The passes of a trace with no annotations.
pub(super) fn inferred(events: &Events, kernels: &[Kernel]) -> Option<Passes> {
    let source = if events.autograd.is_empty() { Source::Markers } else { Source::Autograd };
    if source == Source::Markers && events.markers.is_empty() {
        return None;
    }
    let (mut ranges, mut windows) = (Vec::new(), by_markers_or_optimizer(events));
    windows.retain(|window| {
        let found = passes_in(launched_in(kernels, window.host), events, source);
        ranges.extend(&found);
        !found.is_empty()
    });
    ranges.extend(events.optimizer.iter().map(|host| (Label::Optimizer, *host)));
    (!windows.is_empty()).then(|| Passes { source, ranges: outermost(ranges), windows })
}

fn by_markers_or_optimizer(events: &Events) -> Vec<Window> {
    if !events.markers.is_empty() {
        return events.markers.iter().map(|marker| Window { host: marker.1, marker: Some(*marker) }).collect();
    }
    // A step may run several optimizers, with no backward between them.
    let backwards_before = |time: f64| events.autograd.partition_point(|range| range.start < time);
    let same_step = |a: &Interval, b: &Interval| backwards_before(a.start) == backwards_before(b.start);
    let ends = events.optimizer.chunk_by(same_step).map(|step| step[step.len() - 1].end);
    let bounds: Vec<f64> = [f64::NEG_INFINITY].into_iter().chain(ends).chain([f64::INFINITY]).collect();
    bounds.windows(2).map(|pair| Window { host: Interval { start: pair[0], end: pair[1] }, marker: None }).collect()
}

/// Kernels that were launched one after another, all by autograd or none.
struct Run {
    is_backward: bool,
    host: Interval,
    busy: f64,
}

fn passes_in(kernels: &[Kernel], events: &Events, source: Source) -> Vec<(Label, Interval)> {
    let mut runs = runs(kernels, events, source);
    let backwards = runs.iter().filter(|run| run.is_backward).count();
    if source == Source::Autograd {
        runs.truncate(runs.iter().rposition(|run| run.is_backward).map_or(0, |last| last + 1));
    }
    let mut forwards: Vec<usize> = (0..runs.len()).filter(|run| !runs[*run].is_backward).collect();
    forwards.sort_by(|a, b| runs[*b].busy.total_cmp(&runs[*a].busy));
    let forwards: HashSet<usize> = forwards.into_iter().take(backwards.max(1)).collect();
    let mut counts = [0, 0];
    let passes = runs.iter().enumerate().filter(|(number, run)| run.is_backward || forwards.contains(number));
    let label = |(_, run): (usize, &Run)| {
        let kind = if run.is_backward { ActionKind::Backward } else { ActionKind::Forward };
        let count = &mut counts[usize::from(run.is_backward)];
        *count += 1;
        (Label::Step(Step::Compute(Action::new(kind, 0, *count - 1).into())), run.host)
    };
    passes.map(label).collect()
}

fn runs(kernels: &[Kernel], events: &Events, source: Source) -> Vec<Run> {
    let (mut runs, mut is_cut) = (Vec::<Run>::new(), false);
    for kernel in kernels {
        let is_optimizer = covers(&events.optimizer, kernel.launched);
        if kernel.call.is_some() || is_optimizer {
            is_cut |= source == Source::Autograd && (kernel.is_message || is_optimizer);
            continue;
        }
        let is_backward = covers(&events.autograd, kernel.launched);
        let (end, busy) = (kernel.launched.next_up(), kernel.ran.end - kernel.ran.start);
        match runs.last_mut().filter(|run| run.is_backward == is_backward && !is_cut) {
            Some(run) => (run.host.end, run.busy) = (end, run.busy + busy),
            None => runs.push(Run { is_backward, host: Interval { start: kernel.launched, end }, busy }),
        }
        is_cut = false;
    }
    runs
}

impl Label {
    pub fn work(self) -> Option<Work> {
        match self {
            Self::Step(step) => step.work(),
            Self::Optimizer => None,
        }
    }

    pub fn computes(self) -> bool {
        self == Self::Optimizer || self.work().is_some()
    }
}
