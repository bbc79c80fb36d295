//! Which moves keep what a program computes.
//!
//! Only transfers move. What is sent stays behind the work, waits and syncs that may have made it,
//! and what is received stays ahead of whatever may use it. Ops that touch one buffer keep their
//! order, as do a receive and a send of the same `data`. Messages of one channel pass each other
//! only where their `data` shows which belong together.

use debubble_sim::{EventId, OpKind, OpRef, WorkerId};

use super::op_lists::{Group, Item, Move, MoveKind, OpLists};

fn is_message(op: OpRef<'_>) -> bool {
    matches!(op.kind(), OpKind::Send(_) | OpKind::Recv(_))
}

fn is_collective(op: OpRef<'_>) -> bool {
    matches!(op.kind(), OpKind::Collective(_))
}

/// Whether their order decides whom they meet.
pub(super) fn share_channel(one: OpRef<'_>, other: OpRef<'_>) -> bool {
    one.comm() == other.comm()
        && (is_message(one) && one.kind() == other.kind() || is_collective(one) && is_collective(other))
}

fn share_buffer(one: OpRef<'_>, other: OpRef<'_>) -> bool {
    let clobbers = |writer: OpRef<'_>, user: OpRef<'_>| {
        writer.writes().iter().any(|buffer| user.reads().contains(buffer) || user.writes().contains(buffer))
    };
    clobbers(one, other) || clobbers(other, one)
}

/// Whether the later transfer may pass on what the earlier brings.
fn may_forward(earlier: OpRef<'_>, later: OpRef<'_>) -> bool {
    let brings = matches!(earlier.kind(), OpKind::Recv(_) | OpKind::Collective(_));
    let takes = matches!(later.kind(), OpKind::Send(_) | OpKind::Collective(_));
    let is_same = match (earlier.data(), later.data()) {
        (Some(brought), Some(taken)) => brought == taken,
        _ => is_collective(earlier) || is_collective(later),
    };
    brings && takes && is_same
}

/// Whether an earlier op that is no transfer may have made what `transfer` sends.
fn may_feed(earlier: OpRef<'_>, transfer: OpRef<'_>) -> bool {
    let is_work = matches!(earlier.kind(), OpKind::Compute | OpKind::Wait);
    let sends = !matches!(transfer.kind(), OpKind::Recv(_));
    sends && (earlier.kind().is_on_host() || is_work && earlier.stream() == transfer.stream())
}

impl OpLists<'_> {
    pub fn allows(&self, step: Move) -> bool {
        let Move { worker, from, to, kind } = step;
        let (mover, target, call) = (self.op(worker, from), self.op(worker, to), self.call_at(worker, to));
        let row = self.row(worker);
        let can_join = is_message(mover)
            && is_message(target)
            && (mover.comm(), mover.stream()) == (target.comm(), target.stream())
            && !self.lists_buffers(row[to]);
        let stays_in_group = kind == MoveKind::Rematch && call.contains(&from);
        if !is_message(mover) && !is_collective(mover) || self.lists_buffers(row[from]) && !stays_in_group {
            return false;
        }
        let passes = |place: usize| {
            let other = self.op(worker, place);
            let keeps_partners = match kind {
                MoveKind::Join if call.contains(&place) => true,
                MoveKind::Rematch => mover.data().is_some() && other.data().is_some(),
                _ => false,
            };
            self.can_swap(row[place], row[from]) && (keeps_partners || !share_channel(mover, other))
        };
        match kind {
            MoveKind::Join => can_join && call.end <= from && (call.start..from).all(passes),
            MoveKind::Earlier => (to < from || to == from && call.end > from + 1) && (call.start..from).all(passes),
            MoveKind::Rematch => {
                to < from && (stays_in_group || can_join || row[to].group.is_none()) && (to..from).all(passes)
            }
            MoveKind::Later => row[from].group.is_none() && self.can_move_later(worker, from, call.end),
        }
    }

    /// Whether its group reads or writes, so that what each member touches is unknown.
    fn lists_buffers(&self, item: Item) -> bool {
        self.group_op(item).is_some_and(|group| !group.reads().is_empty() || !group.writes().is_empty())
    }

    fn group_op(&self, item: Item) -> Option<OpRef<'_>> {
        match item.group? {
            Group::Original(group) => Some(self.original.op(group)),
            Group::New(_) => None,
        }
    }

    fn can_swap(&self, earlier: Item, later: Item) -> bool {
        let (first, second) = (self.original.op(earlier.op), self.original.op(later.op));
        let through_group = |item: Item, other| self.group_op(item).is_some_and(|group| share_buffer(group, other));
        let takes_input = second.kind().communicates() && (may_forward(first, second) || may_feed(first, second));
        !(takes_input || share_buffer(first, second) || through_group(earlier, second) || through_group(later, first))
    }

    /// Whether the transfer at `from` and its records can go to just before `end`.
    fn can_move_later(&self, worker: WorkerId, from: usize, end: usize) -> bool {
        let (row, mover, moved) = (self.row(worker), self.op(worker, from), self.with_records(worker, from));
        let own: Vec<EventId> = moved.clone().filter_map(|place| self.op(worker, place).event()).collect();
        // The events that have so far been recorded after the transfer, and no longer would be.
        let mut uncovered = Vec::new();
        for place in moved.end..end {
            let other = self.op(worker, place);
            let on_stream = other.stream() == mover.stream();
            let awaits = match other.kind() {
                OpKind::SyncDevice => true,
                OpKind::Compute | OpKind::SyncStream => on_stream,
                _ => other.event().is_some_and(|event| own.contains(&event)),
            };
            let clashes = !self.can_swap(row[from], row[place])
                || moved.clone().any(|own| share_buffer(self.op(worker, own), other));
            if awaits || clashes || share_channel(mover, other) {
                return false;
            }
            uncovered.extend(other.event().filter(|_| on_stream && other.kind() == OpKind::Record));
        }
        // Whoever waits for one of those must already have waited for the transfer's own record.
        let mut waits =
            (moved.end..row.len()).map(|place| self.op(worker, place)).filter(|op| op.kind() != OpKind::Record);
        let is_covered = uncovered.is_empty()
            || waits
                .find_map(|op| op.event().filter(|event| own.contains(event) || uncovered.contains(event)))
                .is_none_or(|event| own.contains(&event));
        moved.end < end && is_covered
    }
}
