//! Explaining every gap in the traces, which gives the edges of the [`Replay`].
//!
//! A gap is first put down to the collectives and messages that ended in it, and to the input that the next pass needs.
//! The rest is the host's, if it had not yet launched the next kernel. Unchanged, the replay gives back the recorded times.

mod collectives;
mod messages;

use std::collections::{BTreeMap, HashMap};

use debubble_sim::ActionKind;
use indexmap::IndexSet;

use super::clocks::{Clocks, quickest_inputs};
use super::job::{Input, Job};
use super::replay::{Node, Part, Replay, Transfer};
use super::statistics::group;
use crate::profiler::segments::{Communication, host_idle};
use crate::profiler::trace::Interval;

/// Messages are one class. Collectives are classed by operation, members and elements, or else their worker.
type Class<'a> = Option<(&'a str, usize, Result<u64, u32>)>;

struct Builder<'a> {
    job: &'a Job,
    clocks: &'a Clocks,
    replay: Replay,
    links: IndexSet<Vec<usize>>,
    classes: IndexSet<Class<'a>>,
    quickest: BTreeMap<(usize, usize), f64>,
    /// For each rank, the traced ranks that it exchanges messages with.
    neighbours: BTreeMap<usize, Vec<usize>>,
    /// For each rank, whether all of its pipeline is traced.
    is_whole: Vec<bool>,
    /// The step being built, and what follows is about that step.
    step: usize,
    origin: f64,
    /// For each rank, the node of its first segment.
    first_nodes: Vec<usize>,
    /// The node that ends a collective on each of its members.
    collectives: HashMap<(usize, usize), usize>,
    /// For each rank, its messages and its collectives in the order of their ends.
    ends: Vec<[Vec<usize>; 2]>,
    /// For each ordered pair of ranks, the node of the last input and when it arrived.
    channels: HashMap<(usize, usize), (usize, f64)>,
}

/// What a segment or a transfer waits for, and when the last of that ended, by its rank's clock.
struct Ready {
    after: Vec<usize>,
    time: f64,
}

impl Ready {
    fn add(&mut self, node: usize, end: f64) {
        self.after.push(node);
        self.time = self.time.max(end);
    }
}

pub(super) fn explain(job: &Job, clocks: &Clocks) -> Replay {
    let mut builder = Builder::new(job, clocks);
    (0..job.steps.len()).for_each(|step| builder.add_step(step));
    builder.replay.links = builder.links.into_iter().collect();
    builder.replay
}

impl<'a> Builder<'a> {
    fn new(job: &'a Job, clocks: &'a Clocks) -> Self {
        let direct = job.steps[0].inputs.iter().filter(|input| input.is_direct);
        let pairs = direct.map(|input| (job.passes[input.producer].rank, job.passes[input.consumer].rank));
        let pairs: IndexSet<_> = pairs.flat_map(|(one, other)| [(one, other), (other, one)]).collect();
        let replicas = group(job.ranks().map(|rank| (job.place(rank).replica, rank)));
        Self {
            job,
            clocks,
            replay: Replay::default(),
            links: IndexSet::new(),
            classes: IndexSet::from([None]),
            quickest: quickest_inputs(job),
            neighbours: group(pairs),
            is_whole: job
                .ranks()
                .map(|rank| replicas[&job.place(rank).replica].len() as u32 >= job.layout.workers)
                .collect(),
            step: 0,
            origin: 0.0,
            first_nodes: Vec::new(),
            collectives: HashMap::new(),
            ends: Vec::new(),
            channels: HashMap::new(),
        }
    }

    fn add_step(&mut self, step: usize) {
        let job = self.job;
        (self.step, self.origin) = (step, self.clocks.origin(job, step));
        self.channels.clear();
        self.ends = job.ranks().map(|rank| by_end(&job.traced(step, rank).communication)).collect();
        // Segments and collectives wait for each other, so all get their numbers first.
        self.first_nodes = job.ranks().map(|rank| self.reserve(job.traced(step, rank).segments.len())).collect();
        let members = || job.steps[step].collectives.iter().flatten().copied();
        self.collectives = members().zip(self.reserve(members().count())..).collect();
        job.steps[step].collectives.iter().for_each(|members| self.add_collective(members));

        let inputs =
            group(job.steps[step].inputs.iter().filter_map(|input| Some((self.first_to_need(*input)?, *input))));
        for rank in job.ranks() {
            for place in 0..job.traced(step, rank).segments.len() {
                self.add_segment(rank, place, inputs.get(&(rank, place)).map_or(&[], Vec::as_slice));
            }
        }
    }

    fn reserve(&mut self, count: usize) -> usize {
        let first = self.replay.nodes.len();
        (0..count).for_each(|_| _ = self.push(Vec::new(), 0.0, Part::Delay));
        first
    }

    fn push(&mut self, after: Vec<usize>, fixed: f64, part: Part) -> usize {
        self.replay.nodes.push(Node { step: self.step, after, fixed: fixed.max(0.0), part });
        self.replay.nodes.len() - 1
    }

    fn transfer(&mut self, time: f64, mut ranks: Vec<usize>, class: Option<Class<'a>>) -> Part {
        ranks.sort_unstable();
        let (link, class) = (self.links.insert_full(ranks).0, class.map(|class| self.classes.insert_full(class).0));
        self.replay.transfers.push(Transfer { time: time.max(0.0), link, class, ends_step: false });
        Part::Transfer(self.replay.transfers.len() - 1)
    }

    /// After one of a rank's segments, or with none, from the start of the step.
    fn after(&self, rank: usize, segment: Option<usize>) -> Ready {
        let mut ready = Ready { after: Vec::new(), time: self.clocks.convert(self.origin, 0, rank) };
        let segments = &self.job.traced(self.step, rank).segments;
        segment.into_iter().for_each(|place| ready.add(self.first_nodes[rank] + place, segments[place].ran.end));
        ready
    }

    fn add_segment(&mut self, rank: usize, place: usize, inputs: &[Input]) {
        let traced = self.job.traced(self.step, rank);
        let segment = &traced.segments[place];
        let mut ready = self.after(rank, place.checked_sub(1));
        for wait in &segment.waits {
            let awaited = &traced.communication[*wait];
            let node =
                if awaited.is_message { self.message(rank, awaited, &ready) } else { self.collectives[&(rank, *wait)] };
            ready.add(node, awaited.ran.end);
        }
        inputs.iter().for_each(|input| self.add_input(*input, segment, &mut ready));

        let (start, gap) = (segment.ran.start, (segment.ran.start - ready.time).max(0.0));
        let mut idle_before = host_idle(ready.time, segment.launched, start);
        let mut fixed = gap - idle_before;
        if inputs.iter().any(|input| !input.is_direct)
            || !self.is_whole[rank] && self.may_wait_for_untraced(rank, place, inputs)
        {
            ready.after = vec![self.push(ready.after, 0.0, Part::Untraced(gap))];
            (idle_before, fixed) = (0.0, 0.0);
        }
        fixed += (segment.ran.end - start - segment.busy - segment.host_idle).max(0.0);
        let pass = self.job.steps[self.step].pass_of[rank][place];
        let part = Part::Compute { pass, busy: segment.busy, idle_before, idle_inside: segment.host_idle };
        self.replay.nodes[self.first_nodes[rank] + place] =
            Node { step: self.step, after: ready.after, fixed: fixed.max(0.0), part };
    }

    /// Whether a segment begins a forward whose stage before has no trace.
    fn may_wait_for_untraced(&self, rank: usize, place: usize, inputs: &[Input]) -> bool {
        let pass = &self.job.passes[self.job.steps[self.step].pass_of[rank][place]];
        let is_later_forward =
            pass.action().is_some_and(|action| action.kind == ActionKind::Forward && action.stage > 0);
        inputs.is_empty() && is_later_forward && pass.segments[0] == place
    }
}

/// When a peer must have come for this transfer to have waited for it. Clocks are never quite right, so a long wait
/// is not taken for the transfer's own time just because the peer seems to come a moment after its end.
fn latest_arrival(ran: Interval) -> f64 {
    const CLOCK_ERROR: f64 = 0.1;
    ran.end + CLOCK_ERROR * (ran.end - ran.start)
}

fn by_end(all: &[Communication]) -> [Vec<usize>; 2] {
    let mut places: Vec<usize> = (0..all.len()).collect();
    places.sort_by(|a, b| all[*a].ran.end.total_cmp(&all[*b].ran.end));
    <(Vec<usize>, Vec<usize>)>::into(places.into_iter().partition(|place| all[*place].is_message))
}
