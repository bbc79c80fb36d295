//! Looking at the tree's nodes in the order of their bounds.

use std::cmp::Reverse;
use std::collections::{BTreeSet, BinaryHeap};

use debubble_model::job::{JobOptions, Recompute, Sharding};
use debubble_sim::{Bytes, Nanos};
use rayon::prelude::*;

use crate::planner::{Plan, Planner};
use crate::tree::{Level, Node};

/// The nodes that are looked at side by side. It is fixed, so that the result is the same on any number of cores.
const BATCH: usize = 32;

/// How many of the fastest plans have their split of the layers improved. It is fixed, so that asking for more plans
/// does not change the first ones.
const IMPROVED: usize = 3;

/// Follows a search. `()` does not.
pub trait PlanMonitor {
    fn should_stop(&self) -> bool {
        false
    }

    /// Hears what has been found, and the time that nothing else can beat.
    fn report(&self, _found: &Found, _bound: Nanos) {}
}

impl PlanMonitor for () {}

/// The monitor asked to stop.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Stopped;

/// The result of a search.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Found {
    /// Fastest first. Any two differ in a parallel size.
    pub plans: Vec<Plan>,
    /// The layouts, and sets of layouts, that were given a bound.
    pub considered: u64,
    /// The layouts that were simulated.
    pub simulated: u64,
}

/// What two plans must not share: the parallel sizes, and if those are all given, the other large choices too.
type Family = ([Option<u32>; 4], Option<(Option<u32>, Option<&'static str>, Option<&'static str>)>);

/// The least bound comes first. Of equals, a node that may hide more comes before a timed one, then the one with less
/// memory, and then the one that was made first.
#[derive(Default)]
struct Queue {
    order: BinaryHeap<Reverse<(Nanos, Option<Bytes>, usize)>>,
    nodes: Vec<Option<Node>>,
}

impl Queue {
    fn push(&mut self, node: Node) {
        let peak = if let Level::Timed(peak) = node.level { Some(peak) } else { None };
        self.order.push(Reverse((node.bound, peak, self.nodes.len())));
        self.nodes.push(Some(node));
    }

    fn pop_if(&mut self, is_wanted: impl Fn(&Node) -> bool) -> Option<Node> {
        let Reverse((.., index)) = *self.order.peek()?;
        self.nodes[index].take_if(|node| is_wanted(node)).inspect(|_| _ = self.order.pop())
    }
}

impl Planner<'_> {
    /// The `top` fastest layouts that fit and really differ.
    pub fn search(&self, top: usize, monitor: &dyn PlanMonitor) -> Result<Found, Stopped> {
        let mut found = self.search_tree(top.max(IMPROVED), Nanos(u64::MAX), monitor)?;
        found.plans.par_iter_mut().take(IMPROVED).for_each(|plan| _ = self.improve_split(plan));
        found.plans.sort_by_key(|plan| plan.step_time);
        found.plans.truncate(top);
        Ok(found)
    }

    fn improve_split(&self, plan: &mut Plan) -> Option<()> {
        let job = self.prepare(&plan.options).ok().filter(|_| self.given.layout.is_none())?;
        let (job, step_time) =
            job.improved(plan.step_time, self.memory_limit).filter(|(job, _)| (self.can_launch)(job))?;
        plan.options.layout = Some(job.layout().to_string());
        (plan.step_time, plan.peak_memory) = (step_time, job.peak_memory());
        Some(())
    }

    /// What less memory costs: the fastest layout that takes a tenth less than `peak`, then a tenth less than that one,
    /// and so on, up to twice the `best` time.
    pub fn with_less_memory(&self, best: Nanos, peak: Bytes, monitor: &dyn PlanMonitor) -> Result<Vec<Plan>, Stopped> {
        let mut plans: Vec<Plan> = Vec::new();
        loop {
            let peak = plans.last().map_or(peak, |plan| plan.peak_memory);
            let tighter = Self { memory_limit: peak * 9 / 10, ..self.clone() };
            let Some(plan) = tighter.search_tree(1, best * 2, monitor)?.plans.pop() else { return Ok(plans) };
            plans.push(plan);
        }
    }

    /// The `top` fastest among the splits of layers that the tree has. None takes longer than `slowest`.
    pub(crate) fn search_tree(&self, top: usize, slowest: Nanos, monitor: &dyn PlanMonitor) -> Result<Found, Stopped> {
        let (mut found, mut queue, mut taken) = (Found::default(), Queue::default(), BTreeSet::new());
        queue.push(self.root());
        while let Some(node) = queue.pop_if(|node| found.plans.len() < top && node.bound <= slowest) {
            if let Level::Timed(peak_memory) = node.level {
                if taken.insert(self.family(&node.options)) {
                    found.plans.push(Plan { options: *node.options, step_time: node.bound, peak_memory });
                }
                continue;
            }
            if monitor.should_stop() {
                return Err(Stopped);
            }
            monitor.report(&found, node.bound);
            let others = std::iter::from_fn(|| queue.pop_if(|node| !matches!(node.level, Level::Timed(_))));
            let is_open = |node: &Node| !(node.has_family() && taken.contains(&self.family(&node.options)));
            let batch: Vec<Node> = [node].into_iter().chain(others).filter(is_open).take(BATCH).collect();
            for child in batch.par_iter().flat_map_iter(|node| self.children(node)).collect::<Vec<_>>() {
                *if matches!(child.level, Level::Timed(_)) { &mut found.simulated } else { &mut found.considered } += 1;
                queue.push(child);
            }
        }
        Ok(found)
    }

    /// Whether any layout fits, however slow.
    pub fn has_any(&self, monitor: &dyn PlanMonitor) -> Result<bool, Stopped> {
        let mut stack = vec![self.root()];
        while let Some(node) = stack.pop() {
            match node.level {
                _ if monitor.should_stop() => return Err(Stopped),
                Level::Timed(_) => return Ok(true),
                _ => stack.extend(self.children(&node).into_iter().rev()),
            }
        }
        Ok(false)
    }

    fn family(&self, options: &JobOptions) -> Family {
        let sizes = |one: &JobOptions| {
            let experts = if self.predictor.model().has_experts() { one.expert_parallel } else { Some(1) };
            [one.tensor_parallel, one.context_parallel, one.pipeline_parallel, experts]
        };
        let rest =
            (options.microbatch_size, options.recompute.map(Recompute::name), options.sharding.map(Sharding::name));
        (sizes(options), sizes(&self.given).iter().all(Option::is_some).then_some(rest))
    }
}

impl Node {
    fn has_family(&self) -> bool {
        matches!(self.level, Level::Pipeline | Level::Layout)
    }
}
