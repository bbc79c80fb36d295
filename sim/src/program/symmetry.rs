//! Ranks that do the same are simulated once.
//!
//! A job's ranks are the replicas of each pipeline worker, in a row. All replicas issue the same ops, and
//! meet only in collectives, which start when the last member arrives. So leaving out a replica that keeps
//! the same times as another changes nothing. A *folded* program has workers for only some replicas, and
//! knows which ranks they stand for. In any other program a worker is a rank.

use std::ops::Range;
use std::sync::Arc;

use super::Program;
use crate::WorkerId;

/// The replicas that stand for all.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Symmetry {
    replicas: u32,
    /// In rising order.
    simulated: Vec<u32>,
    /// The places in `simulated` of those that also stand for the replicas that are left out.
    ordinary: Range<u32>,
}

impl Symmetry {
    /// Replicas come in blocks of `block` neighbours, and all blocks are alike but those that hold one of
    /// the `special` replicas. `None` if no replica can be left out.
    pub(crate) fn new(replicas: u32, block: u32, special: impl Iterator<Item = u32>) -> Option<Self> {
        let mut blocks: Vec<u32> = special.map(|replica| replica / block).collect();
        blocks.sort_unstable();
        blocks.dedup();
        let ordinary = (0..).zip(&blocks).take_while(|(index, special)| index == *special).count() as u32;
        blocks.insert(ordinary as usize, ordinary);
        (replicas.is_multiple_of(block) && blocks.len() < (replicas / block) as usize).then(|| Self {
            replicas,
            simulated: blocks.iter().flat_map(|first| first * block..(first + 1) * block).collect(),
            ordinary: ordinary * block..(ordinary + 1) * block,
        })
    }

    /// How many replicas are simulated.
    pub fn simulated(&self) -> u32 {
        self.simulated.len() as u32
    }

    /// The rank that a worker of the folded program is.
    pub(crate) fn rank_of(&self, worker: WorkerId) -> WorkerId {
        WorkerId(worker.0 / self.simulated() * self.replicas + self.simulated[(worker.0 % self.simulated()) as usize])
    }

    /// The ranks of a collective among `members`, if those are replicas of one pipeline worker.
    pub(crate) fn replica_group(&self, members: &[WorkerId]) -> Option<Range<u32>> {
        let [first, last] = [members.first()?, members.last()?].map(|member| member.0 / self.simulated());
        (first == last).then(|| first * self.replicas..(first + 1) * self.replicas)
    }
}

#[doc(hidden)]
impl Program {
    /// Says which ranks its workers stand for. Its workers must be the simulated replicas of each pipeline worker.
    pub fn set_symmetry(&mut self, symmetry: Option<Arc<Symmetry>>) {
        self.symmetry = symmetry;
    }

    /// `None` unless it is folded.
    pub fn symmetry(&self) -> Option<&Arc<Symmetry>> {
        self.symmetry.as_ref()
    }

    /// How many ranks the job has.
    pub fn rank_count(&self) -> usize {
        let of_all =
            |symmetry: &Arc<Symmetry>| self.worker_count() / symmetry.simulated.len() * symmetry.replicas as usize;
        self.symmetry().map_or(self.worker_count(), of_all)
    }

    /// Each rank in order, with the worker that stands for it.
    pub fn ranks(&self) -> impl Iterator<Item = (WorkerId, WorkerId)> {
        (0..self.rank_count() as u32).map(WorkerId).map(|rank| (rank, self.worker_for_rank(rank)))
    }

    /// The first rank that a worker stands for.
    pub fn rank_of(&self, worker: WorkerId) -> WorkerId {
        self.symmetry().map_or(worker, |symmetry| symmetry.rank_of(worker))
    }

    /// The worker that stands for a rank.
    pub fn worker_for_rank(&self, rank: WorkerId) -> WorkerId {
        let Some(symmetry) = self.symmetry() else { return rank };
        let (replica, ordinary) = (rank.0 % symmetry.replicas, &symmetry.ordinary);
        let place = symmetry.simulated.binary_search(&replica);
        let place = place.map_or(ordinary.start + replica % ordinary.len() as u32, |place| place as u32);
        WorkerId(rank.0 / symmetry.replicas * symmetry.simulated() + place)
    }

    /// How many ranks a worker stands for.
    pub fn ranks_per_worker(&self, worker: WorkerId) -> u64 {
        match self.symmetry() {
            Some(symmetry) if symmetry.ordinary.contains(&(worker.0 % symmetry.simulated())) => {
                1 + u64::from(symmetry.replicas - symmetry.simulated()) / symmetry.ordinary.len() as u64
            }
            _ => 1,
        }
    }
}
