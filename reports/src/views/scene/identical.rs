//! Workers that do the same at the same times share one row, and the names of rows.

use std::collections::{BTreeMap, HashMap};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::mem::discriminant;

use debubble_sim::internal::name_workers;
use debubble_sim::{OpId, OpKind, OpRef, WorkerId};

use super::{Palette, Scene};

/// A longer list of workers is cut short in a row's name.
const NAME_LIMIT: usize = 24;

/// Groups of two or more identical workers.
#[derive(Default)]
pub(in crate::views) struct Identical {
    /// Each group in rising order, under its first worker.
    pub groups: BTreeMap<WorkerId, Vec<WorkerId>>,
    /// For each of the others, the first of its group.
    pub first: BTreeMap<WorkerId, WorkerId>,
}

/// The name of a row, such as `workers 4-7`, and perhaps its place in the job, such as `stage 1, 4 replicas`.
#[derive(serde::Serialize)]
pub(in crate::views) struct RowName {
    pub name: String,
    pub place: String,
}

impl Scene<'_> {
    /// Groups the workers. One that is at fault, or has an op of a finding, keeps its own row.
    pub(in crate::views) fn find_identical(&mut self) {
        let mut by_hash: HashMap<u64, Vec<WorkerId>> = HashMap::new();
        let mut identical = Identical::default();
        for &worker in self.workers.iter().filter(|worker| !self.needs_own_row(**worker)) {
            let earlier = by_hash.entry(self.hash(worker)).or_default();
            match earlier.iter().find(|first| self.are_identical(**first, worker)) {
                Some(&first) => {
                    identical.groups.entry(first).or_insert_with(|| vec![first]).push(worker);
                    identical.first.insert(worker, first);
                }
                None => earlier.push(worker),
            }
        }
        self.identical = identical;
    }

    /// Keeps only the first worker of each group.
    pub(in crate::views) fn keep_one_of_each_group(&mut self) {
        self.workers.retain(|worker| !self.identical.first.contains_key(worker));
    }

    fn needs_own_row(&self, worker: WorkerId) -> bool {
        let is_own = |op: &OpId| self.program.op(*op).worker() == worker;
        let mut findings = self.findings.iter().filter(|finding| finding.kind != "out_of_memory");
        findings.any(|finding| finding.culprits.contains(&worker) || finding.ops.iter().any(is_own))
            || self.stall.as_ref().is_some_and(|stall| stall.involves(worker))
    }

    fn hash(&self, worker: WorkerId) -> u64 {
        let mut hasher = DefaultHasher::new();
        for op in self.program.ops_of(worker).filter(|op| op.kind() == OpKind::Compute) {
            (op.actions().next(), self.timeline.span(op.id()).map(|span| span.end)).hash(&mut hasher);
        }
        hasher.finish()
    }

    fn are_identical(&self, one: WorkerId, other: WorkerId) -> bool {
        let times = |op: OpRef<'_>| self.timeline.span(op.id());
        let is_same = |(one, other): (OpRef<'_>, OpRef<'_>)| {
            // An unnamed transfer is shown under its peer's number. A pipeline's is shown under its stage.
            let has_same_name = one.name() == other.name()
                && (one.name().is_some() || one.carries().is_some() || one.kind() == other.kind());
            discriminant(&one.kind()) == discriminant(&other.kind())
                && has_same_name
                && one.actions().eq(other.actions())
                && (one.bytes(), one.allocates(), one.frees()) == (other.bytes(), other.allocates(), other.frees())
                && times(one) == times(other)
        };
        let (ones, others) = (self.program.ops_of(one), self.program.ops_of(other));
        self.program.resident(one) == self.program.resident(other)
            && ones.len() == others.len()
            && ones.zip(others).all(is_same)
    }

    /// The op that is drawn for this one: itself, or the same op on the first worker of its group.
    pub(in crate::views) fn drawn_op(&self, op: OpId) -> OpId {
        let worker = self.program.op(op).worker();
        let first_op = |worker| self.program.ops_of(worker).next().map_or(0, |op| op.id().0);
        match self.identical.first.get(&worker).filter(|_| self.workers.binary_search(&worker).is_err()) {
            Some(first) => OpId(op.0 - first_op(worker) + first_op(*first)),
            None => op,
        }
    }

    /// The name of the row that shows `worker` and its group.
    pub(in crate::views) fn group_name(&self, worker: WorkerId) -> RowName {
        self.row_name(self.identical.groups.get(&worker).map_or(std::slice::from_ref(&worker), Vec::as_slice))
    }

    pub(in crate::views) fn row_name(&self, workers: &[WorkerId]) -> RowName {
        let name = Some(name_workers("worker", workers)).filter(|name| name.len() <= NAME_LIMIT);
        let name = name
            .unwrap_or_else(|| format!("workers {}, {}, …, {}", workers[0], workers[1], workers[workers.len() - 1]));
        let replicas = match self.replica_numbers.get(workers[0].index()) {
            _ if workers.len() > 1 => format!("{} replicas", workers.len()),
            Some(number) => format!("replica {number}"),
            None => return RowName { name, place: String::new() },
        };
        let stages: Vec<WorkerId> =
            Palette::new(self.program, workers[0]).stages().iter().copied().map(WorkerId).collect();
        let place = match stages[..] {
            [] => replicas,
            [first, .., last] if stages.len() > 2 => format!("{} stages, {first} to {last}, {replicas}", stages.len()),
            _ => format!("{}, {replicas}", name_workers("stage", &stages)),
        };
        RowName { name, place: if self.is_pipeline { place } else { String::new() } }
    }
}

/// For each worker, how many before it start with the same action. It is empty if there are no such replicas.
/// The second value says whether any two workers start with different actions, as those of a pipeline do.
pub(super) fn replica_numbers(program: &debubble_sim::Program) -> (Vec<u32>, bool) {
    let mut counts = HashMap::new();
    let mut number = |worker| {
        let count = counts.entry(program.ops_of(worker).flat_map(OpRef::actions).next()?).or_insert(0);
        *count += 1;
        Some(*count - 1)
    };
    let numbers: Option<Vec<u32>> = program.workers().map(&mut number).collect();
    (numbers.filter(|numbers| numbers.iter().any(|number| *number > 0)).unwrap_or_default(), counts.len() > 1)
}
