//! A time for every moment of a graph.

use foldhash::HashMap;

use crate::graph::MaybeOp;
use crate::{Moment, Nanos, OpId, Phase};

/// The time of a moment that never comes. Saturating sums keep it.
pub(crate) const NEVER: u64 = u64::MAX;

/// The time of a moment that has not been given one.
pub(crate) const UNSEEN: u64 = NEVER - 1;

/// Times are kept less [`UNSEEN`], wrapping, so that fresh zeroed pages need no filling.
const TIME_ZERO: u64 = 0u64.wrapping_sub(UNSEEN);

#[derive(Clone, Debug)]
pub(crate) struct Times {
    /// By [`MaybeOp`]: where there is no op, it has ended at time zero.
    ends: Vec<u64>,
    /// Empty where each op gets its turn just as the last of some ends comes, so that those tell it.
    readies: Vec<u64>,
    connected: HashMap<OpId, u64>,
}

impl Times {
    /// Room for every moment.
    pub(crate) fn new(op_count: usize) -> Self {
        Self { readies: vec![0; op_count], ..Self::without_readies(op_count) }
    }

    pub(crate) fn without_readies(op_count: usize) -> Self {
        let mut ends = vec![0; op_count + 1];
        ends[MaybeOp::NONE.index()] = TIME_ZERO;
        Self { ends, readies: Vec::new(), connected: HashMap::default() }
    }

    #[inline]
    pub(crate) fn has_room_for(&self, moment: Moment) -> bool {
        moment.phase != Phase::Ready || !self.readies.is_empty()
    }

    #[inline]
    pub(crate) fn end(&self, op: MaybeOp) -> u64 {
        self.ends[op.index()].wrapping_add(UNSEEN)
    }

    #[inline]
    pub(crate) fn get(&self, moment: Moment) -> u64 {
        let kept = match moment.phase {
            Phase::End => self.ends.get(MaybeOp::from(moment.op).index()),
            Phase::Ready => self.readies.get(moment.op.index()),
            Phase::Connected => self.connected(moment.op),
        };
        kept.map_or(UNSEEN, |kept| kept.wrapping_add(UNSEEN))
    }

    #[inline]
    pub(crate) fn set(&mut self, moment: Moment, time: u64) {
        let kept = time.wrapping_sub(UNSEEN);
        match moment.phase {
            Phase::End => self.ends[MaybeOp::from(moment.op).index()] = kept,
            Phase::Ready => self.readies[moment.op.index()] = kept,
            Phase::Connected => _ = self.connected.insert(moment.op, kept),
        }
    }

    #[cold]
    fn connected(&self, op: OpId) -> Option<&u64> {
        self.connected.get(&op)
    }

    #[inline]
    pub(crate) fn prefetch(&self, op: usize) {
        prefetch_index::prefetch_index(&self.ends, op);
    }

    /// The latest end that came, and whether all did.
    pub(crate) fn last_end(&self) -> (Nanos, bool) {
        let (least, most) =
            self.ends.iter().fold((u64::MAX, 0), |(least, most), end| (least.min(*end), most.max(*end)));
        (Nanos(most - TIME_ZERO), least >= TIME_ZERO)
    }
}
