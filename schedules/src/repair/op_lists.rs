//! A program as lists of ops that can be rearranged.

use std::ops::Range;

use debubble_sim::{CommId, Op, OpId, OpKind, OpRef, Program, ProgramBuilder, ProgramError, WorkerBuilder, WorkerId};

/// An op of the original program. A group is no item: neighbours with the same `group` form it.
#[derive(Clone, Copy, Debug)]
pub(super) struct Item {
    pub op: OpId,
    pub group: Option<Group>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Group {
    Original(OpId),
    /// Made by the change of this number.
    New(usize),
}

/// Takes the transfer at `from` to the item at `to`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Move {
    pub worker: WorkerId,
    pub from: usize,
    pub to: usize,
    pub kind: MoveKind,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum MoveKind {
    /// Into one group with it.
    Join,
    /// Before it and its group.
    Earlier,
    /// After it and its group, along with the records that follow the transfer.
    Later,
    /// Just before it, on the same channel, so that other partners meet.
    Rematch,
}

#[derive(Clone)]
pub(super) struct OpLists<'p> {
    pub original: &'p Program,
    pub rows: Vec<Vec<Item>>,
    /// Each moved op, and where it went.
    pub changes: Vec<(OpId, MoveKind, OpId)>,
}

/// The lists as a program.
pub(super) struct Built {
    pub program: Program,
    /// For each op, the place of its item in its row. A group has that of its first member.
    pub places: Vec<usize>,
}

impl<'p> OpLists<'p> {
    pub fn new(original: &'p Program) -> Self {
        let items = |call: OpRef<'p>| {
            let alone = (call.members().len() == 0).then_some(Item { op: call.id(), group: None });
            let group = Some(Group::Original(call.id()));
            alone.into_iter().chain(call.members().map(move |member| Item { op: member.id(), group }))
        };
        let rows = original.workers().map(|worker| original.calls_of(worker).flat_map(items).collect()).collect();
        Self { original, rows, changes: Vec::new() }
    }

    pub fn row(&self, worker: WorkerId) -> &[Item] {
        &self.rows[worker.index()]
    }

    pub fn op(&self, worker: WorkerId, place: usize) -> OpRef<'p> {
        self.original.op(self.row(worker)[place].op)
    }

    /// The items that are issued in one call with the one at `place`.
    pub fn call_at(&self, worker: WorkerId, place: usize) -> Range<usize> {
        let row = self.row(worker);
        let is_in_same_group = |item: &&Item| item.group.is_some() && item.group == row[place].group;
        let before = row[..place].iter().rev().take_while(is_in_same_group).count();
        place - before..place + 1 + row[place + 1..].iter().take_while(is_in_same_group).count()
    }

    /// The transfer at `place`, and the records on its stream that directly follow it.
    pub fn with_records(&self, worker: WorkerId, place: usize) -> Range<usize> {
        let stream = self.op(worker, place).stream();
        let next = self.row(worker)[place + 1..].iter().map(|item| self.original.op(item.op));
        place..place + 1 + next.take_while(|op| op.kind() == OpKind::Record && op.stream() == stream).count()
    }

    pub fn apply(&mut self, Move { worker, from, to, kind }: Move) {
        let (call, moved) = (self.call_at(worker, to), self.with_records(worker, from));
        let row = &mut self.rows[worker.index()];
        let beside = if kind == MoveKind::Earlier && from == to { to + 1 } else { to };
        self.changes.push((row[from].op, kind, row[beside].op));
        match kind {
            MoveKind::Join => {
                row[from].group = Some(*row[to].group.get_or_insert(Group::New(self.changes.len())));
                row[call.end..=from].rotate_right(1);
            }
            MoveKind::Earlier => {
                row[from].group = None;
                row[call.start..=from].rotate_right(1);
            }
            MoveKind::Later => row[from..call.end].rotate_left(moved.len()),
            MoveKind::Rematch => {
                row[from].group = row[to].group;
                row[to..=from].rotate_right(1);
            }
        }
    }

    pub fn build(&self) -> Result<Built, ProgramError> {
        let original = self.original;
        let mut builder = ProgramBuilder::new(original.worker_count())?;
        for comm in (0..original.comm_count() as u32).map(CommId) {
            builder.comm(original.comm_name(comm), original.comm_members(comm).iter().copied())?;
        }
        let mut places = Vec::with_capacity(original.op_count());
        for row in &self.rows {
            let mut worker = builder.next_worker();
            worker.hold(original.resident(worker.id()));
            let mut place = 0;
            for call in row.chunk_by(|one, next| one.group.is_some() && one.group == next.group) {
                self.issue(call, &mut worker)?;
                places.extend(call[0].group.map(|_| place).into_iter().chain(place..place + call.len()));
                place += call.len();
            }
        }
        Ok(Built { program: builder.finish()?, places })
    }

    fn issue(&self, call: &[Item], worker: &mut WorkerBuilder<'_>) -> Result<(), ProgramError> {
        let push = |worker: &mut WorkerBuilder<'_>| {
            call.iter().try_for_each(|item| worker.push(self.original.op(item.op).to_op()).map(drop))
        };
        let first = self.original.op(call[0].op);
        let group = match call[0].group {
            None => return push(worker),
            Some(Group::Original(group)) => self.original.op(group).to_op(),
            Some(Group::New(_)) => {
                Op::new(OpKind::Group).comm(first.comm()).on(self.original.stream_name(first.stream()))
            }
        };
        let template = worker.template(group)?;
        worker.group(template, push).map(drop)
    }
}
