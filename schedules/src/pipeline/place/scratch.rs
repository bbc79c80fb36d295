//! What the workers of a program use in turn: above all, the templates that the current one has made.

use debubble_sim::{Action, CommId, EventId, Template, WorkerId};

use super::emit::{Lane, Transfer};
use super::job::Job;
use crate::{Costs, Work};

pub(super) struct Scratch {
    pub events: Vec<EventId>,
    /// Each replica's communicator of all its workers.
    pub shared_comms: Vec<Option<CommId>>,
    /// By stage, and then by [kind of microbatch](Costs::kind_of).
    templates: Vec<Templates>,
    kinds: usize,
    /// By the stage of its forward: the latest pair, [rebased](Work::rebased).
    pairs: Vec<Option<(Work, Template)>>,
}

/// The latest peer, with its template and its stream.
type KnownTransfer = Option<(WorkerId, Template, Lane)>;

#[derive(Clone, Copy, Default)]
struct Templates {
    /// By kind of action.
    singles: [Option<Template>; 5],
    /// By end and direction.
    transfers: [KnownTransfer; 4],
}

impl Scratch {
    pub(super) fn new(job: Job<'_>) -> Self {
        let (stages, kinds) = (job.costs.stages.len(), job.costs.kind_count());
        Self {
            events: Vec::new(),
            shared_comms: vec![None; job.replicas as usize],
            templates: vec![Templates::default(); stages * kinds],
            kinds,
            pairs: vec![None; stages],
        }
    }

    /// Drops a stage's templates, which belong to the worker that has just been written.
    pub(super) fn forget(&mut self, stage: u32) {
        self.templates[stage as usize * self.kinds..][..self.kinds].fill(Templates::default());
        self.pairs[stage as usize] = None;
    }

    #[inline(always)]
    pub(super) fn compute(&mut self, costs: &Costs, work: Work) -> Option<Template> {
        match work {
            Work::Single(action) => *self.single(costs, action),
            Work::Pair(forward, _) => {
                let (known, template) = self.pairs[forward.stage as usize]?;
                (known == work.rebased().1).then_some(template)
            }
        }
    }

    pub(super) fn keep_compute(&mut self, costs: &Costs, work: Work, template: Template) {
        match work {
            Work::Single(action) => *self.single(costs, action) = Some(template),
            Work::Pair(..) if costs.varies_by_microbatch() => {}
            Work::Pair(forward, _) => self.pairs[forward.stage as usize] = Some((work.rebased().1, template)),
        }
    }

    #[inline]
    pub(super) fn transfer(&mut self, costs: &Costs, transfer: Transfer) -> &mut KnownTransfer {
        let (message, stage, end) = match transfer {
            Transfer::Send(message, _) => (message, message.producer(), 0),
            Transfer::Recv(message, _) => (message, message.consumer(), 2),
        };
        &mut self.of(costs, stage, message.microbatch).transfers[end + message.direction as usize]
    }

    #[inline]
    fn single(&mut self, costs: &Costs, action: Action) -> &mut Option<Template> {
        &mut self.of(costs, action.stage, action.microbatch).singles[action.kind as usize]
    }

    #[inline]
    fn of(&mut self, costs: &Costs, stage: u32, microbatch: u32) -> &mut Templates {
        &mut self.templates[stage as usize * self.kinds + costs.kind_of(microbatch)]
    }
}

impl Work {
    /// Its lowest microbatch, and the same work with that taken off its microbatches.
    #[inline]
    pub(super) fn rebased(self) -> (u32, Self) {
        let lowered = |action: Action, by: u32| Action { microbatch: action.microbatch - by, ..action };
        match self {
            Self::Single(action) => (action.microbatch, Self::Single(lowered(action, action.microbatch))),
            Self::Pair(forward, backward) => {
                let lowest = forward.microbatch.min(backward.microbatch);
                (lowest, Self::Pair(lowered(forward, lowest), lowered(backward, lowest)))
            }
        }
    }
}
