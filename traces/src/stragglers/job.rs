//! The traces of a job side by side: their common steps, their passes, and the collectives that are the same one.
//!
//! A rank is known here by the place of its trace. Times are microseconds.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use debubble_schedules::Work;
use debubble_sim::{Action, ActionKind};

use super::statistics::group;
use crate::profiler::layout::{Layout, Place};
use crate::profiler::segments::{Communication, Segment};
use crate::profiler::trace::{Trace, TracedStep};
use crate::profiler::{Label, TraceError};

pub(super) struct Job {
    pub layout: Layout,
    pub steps: Vec<JobStep>,
    /// Step by step, then rank by rank, in the order in which they began.
    pub passes: Vec<Pass>,
}

pub(super) struct JobStep {
    /// The profiler's number for it, or its place.
    pub number: u64,
    /// For each rank, its place among the steps of that rank's trace.
    traced: Vec<usize>,
    /// For each rank, the pass of each segment.
    pub pass_of: Vec<Vec<usize>>,
    /// The members of each collective: a rank, and a place in its communication.
    pub collectives: Vec<Vec<(usize, usize)>>,
    pub inputs: Vec<Input>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Kind {
    Action(ActionKind),
    Pair,
    /// All of a step's compute that lies outside its passes.
    Other,
}

/// A forward, a backward or the optimizer, on one rank in one step.
pub(super) struct Pass {
    pub step: usize,
    pub rank: usize,
    pub kind: Kind,
    pub work: Option<Work>,
    /// For a pass that is no action, the worker.
    pub stage: u32,
    pub segments: Vec<usize>,
    pub busy: f64,
}

/// A pass that needs the result of a pass on another rank.
#[derive(Clone, Copy)]
pub(super) struct Input {
    pub producer: usize,
    pub consumer: usize,
    /// If not, stages without a trace lie between them.
    pub is_direct: bool,
}

impl Pass {
    /// Passes of one class do the same work, but for their data.
    pub fn class(&self) -> (u32, Kind) {
        (self.stage, self.kind)
    }

    pub fn action(&self) -> Option<Action> {
        self.work?.actions().next()
    }
}

impl Job {
    pub fn new(traces: Vec<Trace>) -> Result<Self, TraceError> {
        let layout = Layout::new(traces)?;
        let common = common_steps(&layout.traces);
        let mut job = Self { layout, steps: Vec::new(), passes: Vec::new() };
        for (step, (number, traced)) in common.into_iter().enumerate() {
            job.steps.push(JobStep {
                number,
                traced,
                pass_of: Vec::new(),
                collectives: Vec::new(),
                inputs: Vec::new(),
            });
            let first_pass = job.passes.len();
            job.steps[step].pass_of = job.ranks().map(|rank| job.add_passes(step, rank)).collect();
            job.steps[step].collectives = job.match_collectives(step);
            job.steps[step].inputs = job.inputs(first_pass);
        }
        if job.steps.is_empty() { Err(TraceError::NoCommonStep) } else { Ok(job) }
    }

    pub fn ranks(&self) -> std::ops::Range<usize> {
        0..self.layout.traces.len()
    }

    pub fn place(&self, rank: usize) -> Place {
        self.layout.places[rank]
    }

    pub fn traced(&self, step: usize, rank: usize) -> &TracedStep {
        &self.layout.traces[rank].steps[self.steps[step].traced[rank]]
    }

    pub fn communication(&self, step: usize, (rank, place): (usize, usize)) -> &Communication {
        &self.traced(step, rank).communication[place]
    }

    /// The passes that are forwards or backwards, each with its place.
    pub fn work(&self) -> impl Iterator<Item = (usize, &Pass)> + Clone {
        self.passes.iter().enumerate().filter(|(_, pass)| pass.work.is_some())
    }

    /// The segments of a pass that hold compute, each with its place.
    pub fn computing(&self, pass: usize) -> impl DoubleEndedIterator<Item = (usize, &Segment)> {
        let pass = &self.passes[pass];
        let segments = &self.traced(pass.step, pass.rank).segments;
        pass.segments.iter().map(|place| (*place, &segments[*place])).filter(|(_, segment)| segment.busy > 0.0)
    }

    /// When the producer's compute ended, and when the consumer's began, each by its own clock.
    pub fn times_of(&self, input: Input) -> Option<(f64, f64)> {
        let end = self.computing(input.producer).next_back()?.1.ran.end;
        Some((end, self.computing(input.consumer).next()?.1.ran.start))
    }

    fn add_passes(&mut self, step: usize, rank: usize) -> Vec<usize> {
        let (trace, worker) = (&self.layout.traces[rank], self.place(rank).worker);
        let mut numbers = HashMap::new();
        let mut pass_of = Vec::new();
        for (place, segment) in trace.steps[self.steps[step].traced[rank]].segments.iter().enumerate() {
            let label = segment.range.map(|range| trace.ranges[range].label);
            // Several optimizers are one update.
            let number = *numbers
                .entry((label.map(Label::work), segment.range.filter(|_| label != Some(Label::Optimizer))))
                .or_insert_with(|| {
                    let work = label.and_then(Label::work);
                    let (kind, stage) = match (work, label) {
                        (Some(Work::Single(action)), _) => (Kind::Action(action.kind), action.stage),
                        (Some(Work::Pair(forward, _)), _) => (Kind::Pair, forward.stage),
                        (None, Some(_)) => (Kind::Action(ActionKind::Update), worker),
                        (None, None) => (Kind::Other, worker),
                    };
                    self.passes.push(Pass { step, rank, kind, work, stage, segments: Vec::new(), busy: 0.0 });
                    self.passes.len() - 1
                });
            self.passes[number].segments.push(place);
            self.passes[number].busy += segment.busy;
            pass_of.push(number);
        }
        pass_of
    }

    /// By their sequence numbers, or else by their order within their group and operation. Without a group, the ranks
    /// of one worker are taken for it. Where the counts differ, each collective stands alone.
    fn match_collectives(&self, step: usize) -> Vec<Vec<(usize, usize)>> {
        let all = self
            .ranks()
            .flat_map(|rank| (0..self.traced(step, rank).communication.len()).map(move |place| (rank, place)));
        let keyed = all.filter(|member| !self.communication(step, *member).is_message).map(|member| {
            let call = &self.communication(step, member).call;
            let group = call.group.as_ref().map(|group| (&group.name, group.ranks.first()));
            ((group.ok_or(self.place(member.0).worker), &call.operation), member)
        });
        let matched = |members: Vec<(usize, usize)>| -> Vec<Vec<(usize, usize)>> {
            let by_rank: Vec<&[(usize, usize)]> = members.chunk_by(|a, b| a.0 == b.0).collect();
            let sequence = |member: &(usize, usize)| self.communication(step, *member).call.sequence;
            let is_numbered = |own: &&[(usize, usize)]| {
                own.is_sorted_by(|a, b| sequence(a) < sequence(b)) && sequence(&own[0]).is_some()
            };
            if by_rank.iter().all(is_numbered) {
                group(members.iter().map(|member| (sequence(member), *member))).into_values().collect()
            } else if by_rank.iter().all(|own| own.len() == by_rank[0].len()) {
                (0..by_rank[0].len()).map(|place| by_rank.iter().map(|own| own[place]).collect()).collect()
            } else {
                members.iter().map(|member| vec![*member]).collect()
            }
        };
        group(keyed).into_values().flat_map(matched).collect()
    }

    /// A microbatch goes forward through the stages and then back. Each pass needs the traced one before it on that way.
    fn inputs(&self, first_pass: usize) -> Vec<Input> {
        let passes = (first_pass..self.passes.len()).filter(|pass| self.passes[*pass].busy > 0.0);
        let actions = passes.flat_map(|pass| {
            self.passes[pass].work.into_iter().flat_map(Work::actions).map(move |action| (action, pass))
        });
        let on_the_way =
            actions.filter(|(action, _)| action.kind != ActionKind::BackwardWeight).map(|(action, pass)| {
                let is_back = action.kind != ActionKind::Forward;
                let position = (is_back, if is_back { u32::MAX - action.stage } else { action.stage });
                ((self.place(self.passes[pass].rank).replica, action.microbatch), (position, action.stage, pass))
            });
        let mut inputs = Vec::new();
        for mut way in group(on_the_way).into_values() {
            way.sort_unstable();
            for pair in way.windows(2) {
                let [(before, from, producer), (after, to, consumer)] = [pair[0], pair[1]];
                let is_turn = before.0 != after.0;
                let is_direct =
                    if is_turn { from == to && to + 1 >= self.layout.workers } else { from.abs_diff(to) == 1 };
                if before != after && (!is_direct || self.passes[producer].rank != self.passes[consumer].rank) {
                    inputs.push(Input { producer, consumer, is_direct });
                }
            }
        }
        inputs
    }
}

/// Each step's number, and its place in every trace. Steps are the same if their markers say so, or else by order.
fn common_steps(traces: &[Trace]) -> Vec<(u64, Vec<usize>)> {
    let whole: Vec<Vec<usize>> = traces.iter().map(Trace::whole_steps).collect();
    let marked = |(trace, steps): (&Trace, &Vec<usize>)| -> Option<BTreeMap<u64, usize>> {
        steps.iter().map(|step| Some((trace.steps[*step].marker?.0, *step))).collect()
    };
    if let Some(marked) = traces.iter().zip(&whole).map(marked).collect::<Option<Vec<_>>>() {
        let numbers: BTreeSet<u64> = marked.iter().flat_map(|steps| steps.keys().copied()).collect();
        let on_all =
            |number| Some((number, marked.iter().map(|steps| steps.get(&number).copied()).collect::<Option<_>>()?));
        return numbers.into_iter().filter_map(on_all).collect();
    }
    let count = whole.iter().map(Vec::len).min().unwrap_or(0);
    (0..count).map(|step| (step as u64, whole.iter().map(|steps| steps[step]).collect())).collect()
}
