//! Which ops of different workers meet: the k-th send the k-th receive of its channel, and the
//! k-th collectives of a communicator each other.

use foldhash::fast::RandomState;
use indexmap::IndexMap;

use super::{Assumptions, Graph};
use crate::{Bytes, CommId, Nanos, OpId, OpKind, OpRef, WorkerId};

/// One end of a channel.
#[derive(Default)]
struct End {
    ops: Vec<OpId>,
    /// The call that holds the first op: that op, or its group.
    first_call: Option<OpId>,
}

#[derive(Default)]
struct Channel {
    sends: End,
    recvs: End,
}

/// The channels, by communicator, sender and receiver.
struct Channels {
    all: IndexMap<(CommId, WorkerId, WorkerId), Channel, RandomState>,
    /// The index in `all` for each template, so that only its first op is hashed.
    by_spec: Vec<Option<u32>>,
}

impl Channels {
    #[inline]
    fn end_of(&mut self, op: OpRef<'_>) -> &mut End {
        let index = *self.by_spec[op.spec_index()].get_or_insert_with(|| {
            let entry = self.all.entry(match op.kind() {
                OpKind::Send(peer) => (op.comm(), op.worker(), peer),
                OpKind::Recv(peer) => (op.comm(), peer, op.worker()),
                _ => unreachable!("only sends and receives have channels"),
            });
            let index = entry.index();
            entry.or_default();
            index as u32
        });
        let channel = &mut self.all[index as usize];
        if matches!(op.kind(), OpKind::Send(_)) { &mut channel.sends } else { &mut channel.recvs }
    }
}

/// The collectives that meet.
#[derive(Clone, Debug)]
pub(super) struct Meeting {
    /// In worker order.
    pub ops: Vec<OpId>,
    /// The first member that never comes.
    pub absent: Option<WorkerId>,
    /// The longest time that any member gives, or else the longest that any has.
    pub duration: Nanos,
}

/// The meetings of one communicator.
#[derive(Clone, Default)]
struct Meetings {
    all: Vec<Vec<OpId>>,
    /// The worker that joined last, and the meeting that it joins next.
    cursor: Option<(WorkerId, usize)>,
}

impl Meetings {
    fn join(&mut self, op: OpRef<'_>) {
        let next = self.cursor.filter(|(worker, _)| *worker == op.worker()).map_or(0, |(_, next)| next);
        if next == self.all.len() {
            self.all.push(Vec::new());
        }
        self.all[next].push(op.id());
        self.cursor = Some((op.worker(), next + 1));
    }
}

impl Graph<'_> {
    #[inline(never)]
    pub(super) fn match_workers(&mut self) {
        let program = self.program;
        let mut channels = Channels { all: IndexMap::default(), by_spec: vec![None; program.spec_count()] };
        let mut meetings = vec![Meetings::default(); program.comm_count()];
        let mut group = OpId(0)..=OpId(0);
        for op in program.ops().filter(|op| op.kind().communicates()) {
            let id = op.id();
            match op.kind() {
                OpKind::Group => group = id..=OpId(id.0 + op.members().len() as u32),
                OpKind::Collective(_) => meetings[op.comm().index()].join(op),
                _ => self.post(op, if group.contains(&id) { *group.start() } else { id }, &mut channels),
            }
        }
        for ((_, sender, receiver), channel) in channels.all {
            self.pair_up(&channel);
            if let Some(buffer) = self.assumptions.buffer {
                self.buffer_sends(&channel, buffer);
            }
            if self.assumptions.cold {
                self.connect(&channel.sends, channel.recvs.first_call.ok_or(receiver));
                self.connect(&channel.recvs, channel.sends.first_call.ok_or(sender));
            }
        }
        for meeting in meetings.into_iter().flat_map(|meetings| meetings.all) {
            self.convene(meeting);
        }
    }

    #[inline]
    fn post(&mut self, op: OpRef<'_>, call: OpId, channels: &mut Channels) {
        let end = channels.end_of(op);
        end.first_call.get_or_insert(call);
        if let Some(previous) = end.ops.last().filter(|previous| **previous > call) {
            self.previous_on_comm.set(op.id(), *previous);
        }
        end.ops.push(op.id());
    }

    fn pair_up(&mut self, channel: &Channel) {
        for (send, recv) in channel.sends.ops.iter().zip(&channel.recvs.ops) {
            self.partner.set(*send, *recv);
            self.partner.set(*recv, *send);
        }
        channel.recvs.ops.iter().skip(channel.sends.ops.len()).for_each(|unmet| self.mark_special(*unmet));
    }

    /// Finds, for each send, the latest message that must be delivered before it fits the buffer.
    fn buffer_sends(&mut self, channel: &Channel, buffer: Bytes) {
        let sends = &channel.sends.ops;
        for (index, send) in sends.iter().enumerate() {
            let mut held = Bytes(0);
            let latest =
                sends[..=index].iter().rev().take(self.assumptions.slots.unwrap_or(Assumptions::BUFFERED_MESSAGES));
            let fitting = latest
                .take_while(|send| {
                    held += self.program.op(**send).bytes();
                    held <= buffer
                })
                .count();
            let room = match index.checked_sub(fitting) {
                _ if fitting == 0 => None,
                Some(blocking) => channel.recvs.ops.get(blocking).copied(),
                None => Some(*send),
            };
            room.into_iter().for_each(|room| self.buffered.set(*send, room));
        }
    }

    fn connect(&mut self, end: &End, other: Result<OpId, WorkerId>) {
        if let Some(call) = end.first_call {
            self.connects.entry(call).or_default().push(other);
        }
    }

    fn convene(&mut self, ops: Vec<OpId>) {
        let (program, first) = (self.program, ops[0]);
        ops.iter().for_each(|op| self.partner.set(*op, first));
        let members = || ops.iter().map(|op| program.op(*op));
        let mut present = members().map(OpRef::worker);
        let expected = program.comm_members(program.op(first).comm());
        let absent = expected.iter().copied().find(|member| present.next() != Some(*member));
        let (_, duration) = members().map(|op| (op.time_is_given(), op.time())).max().unwrap_or_default();
        self.meetings.insert(first, Meeting { ops, absent, duration });
    }
}
