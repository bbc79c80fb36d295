//! Compact maps from ops.

use std::collections::HashMap;
use std::hash::{BuildHasherDefault, Hasher};
use std::ops::{DerefMut, Range};

use crate::{OpId, limits};

/// An op's number plus one, or zero for none, so that fresh zeroed pages need no filling.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct MaybeOp(u32);

impl MaybeOp {
    pub(crate) const NONE: Self = Self(0);
    /// After every op.
    pub(super) const LAST: Self = Self(u32::MAX);

    #[inline]
    pub(crate) fn get(self) -> Option<OpId> {
        self.0.checked_sub(1).map(OpId)
    }

    /// The position in a vector whose first entry stands for none. Looking there takes no branch.
    #[inline]
    pub(crate) fn index(self) -> usize {
        self.0 as usize
    }
}

impl From<OpId> for MaybeOp {
    #[inline]
    fn from(op: OpId) -> Self {
        Self(op.0 + 1)
    }
}

/// At most one op for each op. It takes no memory until the first link is set.
#[derive(Clone, Debug, Default)]
pub(super) struct Links {
    targets: Vec<u32>,
    op_count: usize,
}

impl Links {
    pub(super) fn new(op_count: usize) -> Self {
        Self { targets: Vec::new(), op_count }
    }

    #[inline]
    pub(super) fn get(&self, op: OpId) -> Option<OpId> {
        MaybeOp(*self.targets.get(op.index())?).get()
    }

    #[inline]
    pub(super) fn set(&mut self, op: OpId, target: impl Into<MaybeOp>) {
        match (self.targets.get_mut(op.index()), target.into()) {
            (Some(entry), target) => *entry = target.0,
            (None, MaybeOp::NONE) => {}
            (None, target) => self.set_first(op, target),
        }
    }

    #[inline]
    pub(super) fn prefetch(&self, op: usize) {
        prefetch_index::prefetch_index(&self.targets, op);
    }

    #[cold]
    fn set_first(&mut self, op: OpId, target: MaybeOp) {
        self.targets = vec![0; self.op_count];
        self.targets[op.index()] = target.0;
    }
}

/// The two links that most ops have, side by side, and whether they are all that an op's end waits for.
#[derive(Clone, Debug)]
pub(super) struct MainLinks<T = Vec<[u32; 2]>>(T);

/// As a bare slice they alias nothing, so a loop that sets them need not load all else again.
pub(super) type MainLinksMut<'a> = MainLinks<&'a mut [[u32; 2]]>;

/// A bit of `previous`, which the limit on ops leaves free.
const GENERAL: u32 = 1 << 31;
const _: () = assert!(limits::OPS < GENERAL as usize);

/// The links of one op.
#[derive(Clone, Copy)]
pub(super) struct OpLinks<'a>(&'a [u32; 2]);

impl OpLinks<'_> {
    /// The op before it on its stream. For a member, its group.
    #[inline]
    pub(super) fn previous(self) -> MaybeOp {
        MaybeOp(self.0[0] & !GENERAL)
    }

    /// What a send or a receive meets, a wait's record, a sync's one target, or the first op of a
    /// collective's meeting.
    #[inline]
    pub(super) fn partner(self) -> MaybeOp {
        MaybeOp(self.0[1])
    }

    #[inline]
    pub(super) fn is_simple(self) -> bool {
        self.0[0] < GENERAL
    }
}

impl MainLinks {
    pub(super) fn new(op_count: usize) -> Self {
        Self(vec![[0; 2]; op_count])
    }
}

impl<T: DerefMut<Target = [[u32; 2]]>> MainLinks<T> {
    #[inline]
    pub(super) fn borrow_mut(&mut self) -> MainLinksMut<'_> {
        MainLinks(&mut self.0)
    }

    #[inline]
    pub(super) fn of(&self, op: OpId) -> OpLinks<'_> {
        OpLinks(&self.0[op.index()])
    }

    #[inline]
    pub(super) fn along(&self, ops: Range<u32>) -> impl Iterator<Item = OpLinks<'_>> {
        self.0[ops.start as usize..ops.end as usize].iter().map(OpLinks)
    }

    /// An op gets this once.
    #[inline]
    pub(super) fn set_previous(&mut self, op: OpId, previous: impl Into<MaybeOp>) {
        self.0[op.index()][0] |= previous.into().0;
    }

    #[inline]
    pub(super) fn set_partner(&mut self, op: OpId, partner: impl Into<MaybeOp>) {
        self.0[op.index()][1] = partner.into().0;
    }

    #[inline]
    pub(super) fn make_general(&mut self, op: OpId) {
        self.0[op.index()][0] |= GENERAL;
    }

    #[inline]
    pub(super) fn prefetch(&self, op: usize) {
        prefetch_index::prefetch_index(&*self.0, op);
    }
}

/// A value for some of the ops. Ops are mostly visited in order, so neighbours are kept side by side.
pub(super) type OpMap<T> = HashMap<OpId, T, BuildHasherDefault<InOrder>>;

/// The low bits of a hash choose the place, and the highest tell apart the keys there.
#[derive(Default)]
pub(super) struct InOrder(u64);

impl Hasher for InOrder {
    #[inline]
    fn write_u32(&mut self, op: u32) {
        const BLOCK: u32 = 256;
        let mixed = |number: u32| u64::from(number).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        self.0 = ((mixed(op / BLOCK) >> 32) + u64::from(op % BLOCK)) | (mixed(op) >> 56 << 56);
    }

    fn write(&mut self, _: &[u8]) {
        unreachable!("an op's id is a u32");
    }

    #[inline]
    fn finish(&self) -> u64 {
        self.0
    }
}
