//! Where each worker stands when a step stalls.

use std::collections::{BTreeMap, BTreeSet};

use debubble_sim::internal::Node;
use debubble_sim::{OpId, OpKind, OpRef, WorkerId};

use crate::views::Panel;

/// The most ops shown for a worker: the first of its part in the cycle, and the last ones.
const COLUMNS: usize = 3;

/// An op that never ends.
#[derive(Clone, Copy)]
pub(in crate::views) struct Stuck {
    pub op: OpId,
    /// Its place among those of its worker, in issue order.
    pub column: usize,
    /// Whether it is at fault, and not merely behind what is.
    pub is_marked: bool,
    /// The marked op that it waits for, directly or through ops that are not shown.
    pub waits_for: Option<OpId>,
}

pub(in crate::views) struct Stall {
    pub workers: BTreeMap<WorkerId, Vec<Stuck>>,
    pub columns: usize,
}

impl Stall {
    pub(super) fn new(panel: &Panel<'_>, workers: &[WorkerId]) -> Self {
        let (timeline, program) = (panel.timeline, panel.timeline.program());
        let mut cycle: Vec<OpRef<'_>> = panel.cycle.iter().map(|op| program.op(*op)).collect();
        if cycle.iter().any(|op| is_telling(*op)) {
            cycle.retain(|op| is_telling(*op));
        }
        let mut marked: BTreeMap<WorkerId, BTreeSet<OpId>> = BTreeMap::new();
        for op in cycle.iter().filter(|op| workers.binary_search(&op.worker()).is_ok()) {
            marked.entry(op.worker()).or_default().insert(op.id());
        }
        for ops in marked.values_mut() {
            *ops = ops.first().into_iter().chain(ops.iter().rev().take(COLUMNS - 1)).copied().collect();
        }
        cycle.retain(|op| marked.get(&op.worker()).is_some_and(|ops| ops.contains(&op.id())));
        let links = cycle.iter().zip(cycle.iter().cycle().skip(1)).map(|(op, next)| (op.id(), next.id()));
        let links: BTreeMap<OpId, OpId> = links.filter(|(op, next)| op != next).collect();

        let stuck_on = |worker: &WorkerId| -> Vec<Stuck> {
            if let Some(ops) = marked.get(worker) {
                let stuck = |(column, op)| Stuck { op, column, is_marked: true, waits_for: links.get(&op).copied() };
                return ops.iter().copied().enumerate().map(stuck).collect();
            }
            let is_stuck = |op: &OpRef<'_>| is_telling(*op) && timeline.time(Node::end(op.id())).is_none();
            let first = program.ops_of(*worker).find(is_stuck);
            Vec::from_iter(first.map(|op| Stuck { op: op.id(), column: 0, is_marked: false, waits_for: None }))
        };
        let workers: BTreeMap<_, _> = workers.iter().map(|worker| (*worker, stuck_on(worker))).collect();
        Self { columns: workers.values().map(Vec::len).max().unwrap_or(0).max(1), workers }
    }

    pub fn ops(&self) -> impl Iterator<Item = &Stuck> {
        self.workers.values().flatten()
    }
}

/// Records, waits and groups are plumbing between the ops that a reader knows.
fn is_telling(op: OpRef<'_>) -> bool {
    !matches!(op.kind(), OpKind::Record | OpKind::Wait | OpKind::Group)
}
