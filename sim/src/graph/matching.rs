//! Which sends and receives meet: the k-th send the k-th receive of its channel.

use foldhash::HashMap;

use super::links::MainLinksMut;
use super::{Assumptions, Graph, MaybeOp};
use crate::{Bytes, CommId, OpId, OpKind, OpRef, Program, WorkerId};

/// What has been issued so far, by the workers in turn.
pub(super) struct Matching {
    /// The sending and then the receiving end of each channel.
    ends: Vec<End>,
    /// Each channel's place in `ends`, by communicator, sender and receiver.
    channels: HashMap<(CommId, WorkerId, WorkerId), u32>,
    /// Each template's place in `ends`, so that only its first op is hashed.
    by_spec: Vec<Option<u32>>,
}

/// One end of a channel.
struct End {
    worker: WorkerId,
    /// The call that holds the first op: that op, or its group.
    first_call: MaybeOp,
    last: MaybeOp,
    /// The first op that has met none yet. For now, the partner of each such op is the next.
    unmet: MaybeOp,
}

impl Matching {
    pub(super) fn new(program: &Program) -> Self {
        Self { ends: Vec::new(), channels: HashMap::default(), by_spec: vec![None; program.spec_count()] }
    }

    #[inline]
    pub(super) fn open_channels(&mut self) -> OpenChannels<'_> {
        OpenChannels { ends: &mut self.ends, by_spec: &self.by_spec }
    }

    /// The place of an op's end in `ends`. The other end's differs in the last bit.
    #[inline]
    fn end_of(&mut self, op: OpRef<'_>) -> usize {
        self.by_spec[op.spec_index()].unwrap_or_else(|| self.find_end(op)) as usize
    }

    #[cold]
    fn find_end(&mut self, op: OpRef<'_>) -> u32 {
        let (sender, receiver, side) = match op.kind() {
            OpKind::Send(peer) => (op.worker(), peer, 0),
            OpKind::Recv(peer) => (peer, op.worker(), 1),
            _ => unreachable!("only sends and receives have channels"),
        };
        let channel = *self.channels.entry((op.comm(), sender, receiver)).or_insert_with(|| {
            let none = MaybeOp::NONE;
            self.ends.extend([sender, receiver].map(|worker| End {
                worker,
                first_call: none,
                last: none,
                unmet: none,
            }));
            self.ends.len() as u32 - 2
        });
        *self.by_spec[op.spec_index()].insert(channel + side)
    }
}

/// A [`Matching`] for the loop that only follows channels which are open already.
pub(super) struct OpenChannels<'a> {
    ends: &'a mut [End],
    by_spec: &'a [Option<u32>],
}

impl OpenChannels<'_> {
    /// Matches a send or a receive outside a group, unless there is more to note about it.
    #[inline(always)]
    pub(super) fn post(&mut self, op: OpRef<'_>, program: &Program, links: MainLinksMut<'_>) -> Option<()> {
        let end = self.by_spec[op.spec_index()]? as usize;
        if self.ends[end ^ 1].unmet.get().is_some_and(|partner| !op.surely_agrees_with(program.op(partner))) {
            return None;
        }
        meet(self.ends, end, op.id(), links);
        Some(())
    }
}

/// Has an op meet the first that waits at the other end, and returns that. If there is none, it waits itself.
#[inline(always)]
fn meet(ends: &mut [End], own: usize, op: OpId, mut links: MainLinksMut<'_>) -> Option<OpId> {
    let last = std::mem::replace(&mut ends[own].last, op.into());
    let partner = ends[own ^ 1].unmet.get();
    match (partner, last.get()) {
        (Some(partner), _) => {
            ends[own ^ 1].unmet = links.of(partner).partner();
            links.set_partner(partner, op);
            links.set_partner(op, partner);
        }
        (None, Some(last)) if ends[own].unmet != MaybeOp::NONE => links.set_partner(last, op),
        (None, _) => ends[own].unmet = op.into(),
    }
    partner
}

impl Graph<'_> {
    /// Matches a send or a receive of `call`, which is that op or its group.
    pub(super) fn post(&mut self, op: OpRef<'_>, call: OpId, matching: &mut Matching) {
        let (id, end) = (op.id(), matching.end_of(op));
        let last = matching.ends[end].last;
        if last == MaybeOp::NONE {
            matching.ends[end].first_call = call.into();
            if self.assumptions.cold {
                self.connects.insert(call, Vec::new());
            }
        } else if last > call.into() {
            self.previous_on_comm.set(id, last);
        }
        if let Some(partner) = meet(&mut matching.ends, end, id, self.links.borrow_mut())
            && !op.surely_agrees_with(self.program.op(partner))
        {
            self.to_check.push(if let OpKind::Send(_) = op.kind() { id } else { partner });
        }
    }

    /// Settles what is known only once every worker has issued its ops.
    pub(super) fn finish_matching(&mut self, mut matching: Matching) {
        for (index, end) in matching.ends.iter().enumerate() {
            let mut unmet = end.unmet;
            while let Some(op) = unmet.get() {
                unmet = self.links.of(op).partner();
                self.links.set_partner(op, MaybeOp::NONE);
                self.links.make_general(op);
                self.to_check.extend((index % 2 == 0).then_some(op));
            }
            if let Some(peers) = end.first_call.get().and_then(|call| self.connects.get_mut(&call)) {
                let other = &matching.ends[index ^ 1];
                peers.push(other.first_call.get().ok_or(other.worker));
            }
        }
        if let Some(buffer) = self.assumptions.buffer {
            let mut sends = vec![Vec::new(); matching.channels.len()];
            for send in self.program.ops().filter(|op| matches!(op.kind(), OpKind::Send(_))) {
                sends[matching.end_of(send) / 2].push(send.id());
            }
            sends.iter().for_each(|sends| self.buffer_sends(sends, buffer));
        }
    }

    /// Finds, for each send of a channel, the latest message that must be delivered before it fits the buffer.
    fn buffer_sends(&mut self, sends: &[OpId], buffer: Bytes) {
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
                _ if fitting == 0 => MaybeOp::NONE,
                Some(blocking) => self.links.of(sends[blocking]).partner(),
                None => (*send).into(),
            };
            self.buffered.set(*send, room);
            self.links.make_general(*send);
        }
    }
}
