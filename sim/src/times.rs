//! A time for every node of a graph.

use foldhash::HashMap;

use crate::graph::{MaybeOp, Node, Phase};
use crate::{Nanos, OpId};

/// What is known of a node's time: the time plus one, so that fresh zeroed pages need no filling.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Stamp(u64);

impl Stamp {
    /// It has not been given a time.
    pub(crate) const UNSEEN: Self = Self(0);
    pub(crate) const ZERO: Self = Self(1);
    /// It never comes, and nor does anything after it.
    pub(crate) const NEVER: Self = Self(u64::MAX);

    #[inline]
    pub(crate) fn after(self, delay: Nanos) -> Self {
        Self(self.0.saturating_add(delay.0))
    }

    #[inline]
    pub(crate) fn time(self) -> Option<Nanos> {
        (self != Self::UNSEEN && self != Self::NEVER).then(|| Nanos(self.0 - 1))
    }
}

impl From<Nanos> for Stamp {
    #[inline]
    fn from(time: Nanos) -> Self {
        Self::ZERO.after(time)
    }
}

#[derive(Clone, Debug)]
pub(crate) struct Times {
    /// By [`MaybeOp`]: where there is no op, it has ended at time zero.
    ends: Vec<u64>,
    /// Empty where each op gets its turn just as the last of some ends comes, so that those tell it.
    readies: Vec<u64>,
    connecting: HashMap<Node, Stamp>,
}

impl Times {
    /// Room for every node.
    pub(crate) fn new(op_count: usize) -> Self {
        Self { readies: vec![0; op_count], ..Self::without_readies(op_count) }
    }

    pub(crate) fn without_readies(op_count: usize) -> Self {
        let mut ends = vec![0; op_count + 1];
        ends[MaybeOp::NONE.index()] = Stamp::ZERO.0;
        Self { ends, readies: Vec::new(), connecting: HashMap::default() }
    }

    #[inline]
    pub(crate) fn has_room_for(&self, node: Node) -> bool {
        node.phase != Phase::Ready || !self.readies.is_empty()
    }

    #[inline]
    pub(crate) fn end(&self, op: impl Into<MaybeOp>) -> Stamp {
        Stamp(self.ends[op.into().index()])
    }

    #[inline]
    pub(crate) fn get(&self, node: Node) -> Stamp {
        match node.phase {
            Phase::End => self.end(node.op),
            Phase::Ready => Stamp(self.readies[node.op.index()]),
            Phase::Connected | Phase::PeersCalled => self.connecting(node),
        }
    }

    #[inline]
    pub(crate) fn set(&mut self, node: Node, stamp: Stamp) {
        match node.phase {
            Phase::End => self.ends[MaybeOp::from(node.op).index()] = stamp.0,
            Phase::Ready => self.readies[node.op.index()] = stamp.0,
            Phase::Connected | Phase::PeersCalled => _ = self.connecting.insert(node, stamp),
        }
    }

    #[cold]
    fn connecting(&self, node: Node) -> Stamp {
        self.connecting.get(&node).copied().unwrap_or(Stamp::UNSEEN)
    }

    #[inline]
    pub(crate) fn ends(&mut self) -> Ends<'_> {
        Ends(&mut self.ends)
    }

    /// The latest end that came, and whether all did.
    pub(crate) fn last_end(&self) -> (Nanos, bool) {
        let ends = || self.ends.iter().map(|end| Stamp(*end).time());
        (ends().flatten().max().unwrap_or_default(), ends().all(|end| end.is_some()))
    }
}

/// The ends alone. As a bare slice they alias nothing, so a loop that sets them need not load all else again.
pub(crate) struct Ends<'a>(&'a mut [u64]);

impl Ends<'_> {
    #[inline]
    pub(crate) fn get(&self, op: impl Into<MaybeOp>) -> Stamp {
        Stamp(self.0[op.into().index()])
    }

    #[inline]
    pub(crate) fn set(&mut self, op: OpId, stamp: Stamp) {
        self.0[MaybeOp::from(op).index()] = stamp.0;
    }

    #[inline]
    pub(crate) fn reborrow(&mut self) -> Ends<'_> {
        Ends(self.0)
    }

    #[inline]
    pub(crate) fn prefetch(&self, op: usize) {
        prefetch_index::prefetch_index(&*self.0, op);
    }
}
