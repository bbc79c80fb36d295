//! The op at which each worker is stuck when a step never ends.

use std::collections::{BTreeMap, BTreeSet};

use debubble_sim::internal::Node;
use debubble_sim::{Deadlock, Finding, OpId, OpKind, OpRef, WorkerId};

use crate::views::Panel;

/// The most ops shown for a worker: the first of its part in the cycle, and the last ones.
const COLUMNS: usize = 3;

/// An op that never ends.
#[derive(Clone, Copy)]
pub(in crate::views) struct Stuck {
    pub op: OpId,
    /// Its place among those of its worker, in issue order.
    pub column: usize,
    /// Whether it is at fault, and not only blocked by what is.
    pub is_marked: bool,
    /// The marked op that it waits for, directly or through other ops of the same two workers.
    pub waits_for: Option<OpId>,
}

/// A box for what a stuck op waits for, where that has no box: it is never issued, or its worker is not shown.
pub(in crate::views) struct Placeholder {
    pub worker: WorkerId,
    pub column: usize,
    pub text: String,
    pub is_marked: bool,
    pub awaited_by: OpId,
}

pub(in crate::views) struct Stall {
    pub workers: BTreeMap<WorkerId, Vec<Stuck>>,
    pub placeholders: Vec<Placeholder>,
}

impl Stall {
    pub(super) fn new(panel: &Panel<'_>, workers: &[WorkerId]) -> Self {
        let (timeline, program) = (panel.timeline, panel.timeline.program());
        let is_stuck = |op: &OpRef<'_>| is_drawn(*op) && timeline.time(Node::end(op.id())).is_none();
        let first_stuck = |worker| program.ops_of(worker).find(is_stuck).map(|op| unmarked(op.id()));
        let workers = workers.iter().map(|worker| (*worker, Vec::from_iter(first_stuck(*worker)))).collect();
        let mut stall = Self { workers, placeholders: Vec::new() };

        let deadlock = panel.findings.iter().find(|finding| matches!(finding, Finding::Deadlock(_)));
        if let Some(Finding::Deadlock(Deadlock::NoPartner { op, worker })) = deadlock {
            stall.add_missing_partner(program.op(*op), *worker);
        } else {
            let cycle = deadlock.map_or_else(|| panel.cycle.clone(), Finding::ops);
            stall.add_cycle(cycle.into_iter().map(|op| program.op(op)).collect());
        }
        stall
    }

    /// The fault lies with the worker that leaves its op out, and not with the one that waits for it.
    fn add_missing_partner(&mut self, op: OpRef<'_>, absent: WorkerId) {
        if let Some(stuck) = self.workers.get_mut(&op.worker())
            && stuck.iter().all(|stuck| stuck.op != op.id())
        {
            *stuck = vec![unmarked(op.id())];
        }
        let missing = match op.kind() {
            OpKind::Send(_) => "recv",
            OpKind::Recv(_) => "send",
            kind => kind.name(),
        };
        if self.workers.contains_key(&absent) {
            self.add_placeholder(absent, format!("never issues {missing}"), true, op.id());
        } else {
            self.add_hidden(op, absent);
        }
    }

    fn add_cycle(&mut self, mut cycle: Vec<OpRef<'_>>) {
        if cycle.iter().any(|op| is_drawn(*op)) {
            cycle.retain(|op| is_drawn(*op));
        }
        let mut marked: BTreeMap<WorkerId, BTreeSet<OpId>> = BTreeMap::new();
        for op in &cycle {
            marked.entry(op.worker()).or_default().insert(op.id());
        }
        for ops in marked.values_mut() {
            *ops = ops.first().into_iter().chain(ops.iter().rev().take(COLUMNS - 1)).copied().collect();
        }
        cycle.retain(|op| marked[&op.worker()].contains(&op.id()));
        let links = || cycle.iter().zip(cycle.iter().cycle().skip(1)).filter(|(op, next)| op.id() != next.id());
        let (shown, hidden): (Vec<_>, Vec<_>) =
            links().partition(|(_, next)| self.workers.contains_key(&next.worker()));
        let shown: BTreeMap<OpId, OpId> = shown.into_iter().map(|(op, next)| (op.id(), next.id())).collect();

        for (worker, ops) in &marked {
            let stuck = |(column, op)| Stuck { op, column, is_marked: true, waits_for: shown.get(&op).copied() };
            self.workers.entry(*worker).and_modify(|own| *own = ops.iter().copied().enumerate().map(stuck).collect());
        }
        hidden.into_iter().for_each(|(op, next)| self.add_hidden(*op, next.worker()));
    }

    fn add_hidden(&mut self, op: OpRef<'_>, hidden: WorkerId) {
        if self.workers.contains_key(&op.worker()) {
            self.add_placeholder(op.worker(), format!("worker {hidden} (not shown)"), false, op.id());
        }
    }

    fn add_placeholder(&mut self, worker: WorkerId, text: String, is_marked: bool, awaited_by: OpId) {
        let column = self.workers[&worker].len() + self.placeholders_of(worker).count();
        self.placeholders.push(Placeholder { worker, column, text, is_marked, awaited_by });
    }

    pub fn placeholders_of(&self, worker: WorkerId) -> impl Iterator<Item = &Placeholder> {
        self.placeholders.iter().filter(move |placeholder| placeholder.worker == worker)
    }

    /// Whether the worker has a part in the deadlock itself.
    pub fn involves(&self, worker: WorkerId) -> bool {
        let is_awaiting = |stuck: &Stuck| self.placeholders.iter().any(|own| own.awaited_by == stuck.op);
        self.workers[&worker].iter().any(|stuck| stuck.is_marked || is_awaiting(stuck))
            || self.placeholders_of(worker).next().is_some()
    }

    pub fn columns(&self) -> usize {
        let last = self.ops().map(|stuck| stuck.column).chain(self.placeholders.iter().map(|own| own.column)).max();
        last.unwrap_or(0) + 1
    }

    pub fn ops(&self) -> impl Iterator<Item = &Stuck> {
        self.workers.values().flatten()
    }
}

fn unmarked(op: OpId) -> Stuck {
    Stuck { op, column: 0, is_marked: false, waits_for: None }
}

/// Records, waits and groups only connect the ops that a reader knows.
fn is_drawn(op: OpRef<'_>) -> bool {
    !matches!(op.kind(), OpKind::Record | OpKind::Wait | OpKind::Group)
}
