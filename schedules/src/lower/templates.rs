//! The templates that the current worker has made.
//!
//! Ops that differ only in their microbatch share a template, which is what keeps a program of
//! millions of ops small and quick to build.

use debubble_sim::{Action, Template, WorkerId};

use super::streams::Stream;
use crate::costs::Costs;
use crate::pipeline::{Message, Work};

/// One message, as one end sees it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Transfer {
    Send(Message, WorkerId),
    Recv(Message, WorkerId),
}

pub(super) struct TemplateCache {
    /// By stage, and then by [kind of microbatch](Costs::kind_of).
    templates: Vec<Templates>,
    kinds: usize,
    /// By the stage of its forward: the latest pair, [rebased](Work::rebased).
    pairs: Vec<Option<(Work, Template)>>,
}

/// The latest peer, with its template and its stream.
type KnownTransfer = Option<(WorkerId, Template, Stream)>;

#[derive(Clone, Copy, Default)]
struct Templates {
    /// By kind of action.
    singles: [Option<Template>; 5],
    /// By end and direction.
    transfers: [KnownTransfer; 4],
}

impl TemplateCache {
    pub(super) fn new(costs: &Costs) -> Self {
        let (stages, kinds) = (costs.stages.len(), costs.kind_count());
        Self { templates: vec![Templates::default(); stages * kinds], kinds, pairs: vec![None; stages] }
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
