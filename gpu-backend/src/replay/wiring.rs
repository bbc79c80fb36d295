//! The tables that the `meet` kernel reads: each op's message, and the mailbox that it goes to.
//!
//! A mailbox is only an address, one for each channel and one for each communicator's collectives.
//! Which ops meet in it is settled on the GPU, by the order in which they arrive.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::ops::Range;

use debubble_sim::{Bytes, Collective, CommId, OpId, OpKind, OpRef, Program, WorkerId};

use super::work::{Cargo, Work};

/// The unit of copying, in bytes.
pub(super) const WORD: u64 = 16;

/// The threads of a block of `meet`.
pub(super) const THREADS: u32 = 256;

/// Fewer words than this are not worth a block of their own.
const WORDS_PER_BLOCK: u64 = 4 * THREADS as u64;

/// What one op brings to a meeting.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[repr(C)]
pub(super) struct Message {
    op: u64,
    /// A hash of the kind of collective and its root.
    kind: u64,
    bytes: u64,
    /// A hash of `data`, or 0, which matches anything.
    tag: u64,
    time: u64,
    /// The words of the mailbox's buffer that this op writes.
    from: u64,
    to: u64,
    freight: Freight,
}

/// A message's real data, if it has any. It moves beside the test payload, which has the program's size.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[repr(C)]
struct Freight {
    duty: Duty,
    /// The rank that [`Duty::Take`] reads from.
    source: u64,
    floats: u64,
    input: u64,
    output: u64,
}

/// What a party does with the inputs of all.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[repr(u64)]
enum Duty {
    #[default]
    Nothing,
    Take,
    Gather,
    SumShard,
    SumAll,
    SumForEveryone,
}

/// The messages of one call that go to one mailbox.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[repr(C)]
pub(super) struct Lane {
    /// The mailbox's first cell.
    mailbox: u64,
    rank: u64,
    parties: u64,
    /// The first word of the mailbox's buffer.
    buffer: u64,
    first_message: u64,
    messages: u64,
    pub blocks: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
enum Address {
    Channel { comm: CommId, sender: WorkerId, receiver: WorkerId },
    Collectives(CommId),
}

/// One party's place at a mailbox.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Seat {
    address: Address,
    rank: u64,
    parties: u64,
}

/// Every message of a program, in lanes.
#[derive(Debug, Default)]
pub(super) struct Wiring {
    pub messages: Vec<Message>,
    lanes: Vec<(Seat, Range<usize>)>,
    sends: HashSet<OpId>,
}

/// The lanes with their addresses filled in, and the memory that they need.
pub(super) struct Layout {
    pub lanes: Vec<Lane>,
    pub cells: u64,
    pub buffer_words: u64,
    pub source_words: u64,
}

impl Wiring {
    /// Adds a send, a receive, a group or a collective, and returns its lanes.
    pub(super) fn add(&mut self, program: &Program, work: &dyn Work, call: OpRef<'_>) -> Range<usize> {
        let mut by_seat: BTreeMap<Seat, Vec<Message>> = BTreeMap::new();
        for op in std::iter::once(call).chain(call.members()) {
            if let OpKind::Send(_) = op.kind() {
                self.sends.insert(op.id());
            }
            if let Some(seat) = seat_of(program, op) {
                by_seat.entry(seat).or_default().push(message_of(program, op, work, seat));
            }
        }
        let first_lane = self.lanes.len();
        for (seat, messages) in by_seat {
            self.lanes.push((seat, self.messages.len()..self.messages.len() + messages.len()));
            self.messages.extend(messages);
        }
        first_lane..self.lanes.len()
    }

    /// The most words that one message of a lane copies.
    pub(super) fn words_of(&self, lane: usize) -> u64 {
        self.messages[self.lanes[lane].1.clone()].iter().map(|message| message.to - message.from).max().unwrap_or(0)
    }

    pub(super) fn is_send(&self, op: OpId) -> bool {
        self.sends.contains(&op)
    }

    /// The most that one op copies.
    pub(super) fn largest_part(&self) -> Bytes {
        Bytes((0..self.lanes.len()).map(|lane| self.words_of(lane)).max().unwrap_or(0) * WORD)
    }

    pub(super) fn lay_out(&self, copy_blocks: u64) -> Layout {
        let mut needs: BTreeMap<Address, (u64, u64)> = BTreeMap::new();
        for (seat, messages) in &self.lanes {
            let (_, words) = needs.entry(seat.address).or_insert((seat.parties, 0));
            *words = self.messages[messages.clone()].iter().map(|message| message.to).fold(*words, u64::max);
        }
        let mut layout = Layout { lanes: Vec::new(), cells: 0, buffer_words: 0, source_words: 0 };
        let mut places = HashMap::new();
        for (address, (parties, words)) in needs {
            places.insert(address, (layout.cells, layout.buffer_words));
            layout.cells += 1 + parties;
            layout.buffer_words = layout.buffer_words.saturating_add(words);
            layout.source_words = layout.source_words.max(words);
        }
        for (index, (seat, messages)) in self.lanes.iter().enumerate() {
            let (mailbox, buffer) = places[&seat.address];
            layout.lanes.push(Lane {
                mailbox,
                rank: seat.rank,
                parties: seat.parties,
                buffer,
                first_message: messages.start as u64,
                messages: messages.len() as u64,
                blocks: self.words_of(index).div_ceil(WORDS_PER_BLOCK).clamp(1, copy_blocks),
            });
        }
        layout
    }
}

fn seat_of(program: &Program, op: OpRef<'_>) -> Option<Seat> {
    let channel = |sender, receiver, rank| Seat {
        address: Address::Channel { comm: op.comm(), sender, receiver },
        rank,
        parties: 2,
    };
    match op.kind() {
        OpKind::Send(peer) => Some(channel(op.worker(), peer, 0)),
        OpKind::Recv(peer) => Some(channel(peer, op.worker(), 1)),
        OpKind::Collective(_) => {
            let members = program.comm_members(op.comm());
            let rank = members.binary_search(&op.worker()).ok()? as u64;
            Some(Seat { address: Address::Collectives(op.comm()), rank, parties: members.len() as u64 })
        }
        _ => None,
    }
}

/// A sender writes the whole buffer, and each member of a collective its shard.
fn message_of(program: &Program, op: OpRef<'_>, work: &dyn Work, seat: Seat) -> Message {
    let words = op.bytes().0.div_ceil(WORD);
    let (kind, from, to) = match op.kind() {
        OpKind::Collective(collective) => {
            (hash((collective, op.root())), words * seat.rank / seat.parties, words * (seat.rank + 1) / seat.parties)
        }
        OpKind::Send(_) => (0, 0, words),
        _ => (0, 0, 0),
    };
    let tag = op.data().map_or(0, |data| hash(data.to_string()) | 1);
    let freight = work.cargo(op.id()).map(|cargo| freight_of(program, op, cargo)).unwrap_or_default();
    Message { op: op.id().0.into(), kind, bytes: op.bytes().0, tag, time: work.least_time(op).0, from, to, freight }
}

fn freight_of(program: &Program, op: OpRef<'_>, Cargo { input, output, floats }: Cargo) -> Freight {
    let is_root = op.root() == Some(op.worker());
    let duty = match op.kind() {
        OpKind::Recv(_) => Duty::Take,
        OpKind::Collective(Collective::Broadcast) if !is_root => Duty::Take,
        OpKind::Collective(Collective::AllGather) => Duty::Gather,
        OpKind::Collective(Collective::ReduceScatter) => Duty::SumShard,
        OpKind::Collective(Collective::Reduce) if is_root => Duty::SumAll,
        OpKind::Collective(Collective::AllReduce) => Duty::SumForEveryone,
        _ => Duty::Nothing,
    };
    // A sender is rank 0 of its channel.
    let source = op.root().map_or(0, |root| program.comm_members(op.comm()).partition_point(|member| *member < root));
    Freight { duty, source: source as u64, floats, input, output }
}

fn hash(value: impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    hasher.finish()
}

#[cfg(test)]
mod tests {
    use super::super::plan::tests::plan;

    #[test]
    fn both_ends_of_a_channel_get_one_mailbox_that_fits_the_largest_message() {
        let wiring = plan(
            r#"[[{"op": "group", "ops": [{"op": "send", "peer": 1, "bytes": 17}, {"op": "recv", "peer": 1, "bytes": 16},
                                         {"op": "send", "peer": 1, "bytes": 160}]}],
                [{"op": "recv", "peer": 0, "bytes": 17}]]"#,
        )
        .wiring;
        let layout = wiring.lay_out(8);
        let [sends, reply, recv] = layout.lanes[..] else { panic!("{:?}", layout.lanes) };
        assert_eq!((sends.messages, sends.rank, recv.rank), (2, 0, 1));
        assert_eq!(sends.mailbox, recv.mailbox);
        assert_ne!(sends.mailbox, reply.mailbox);
        assert_eq!((layout.buffer_words, layout.cells), (10, 6));
    }

    #[test]
    fn the_shards_of_a_collective_cover_its_buffer_once() {
        let member = r#"[{"op": "all_reduce", "bytes": 160}]"#;
        let wiring = plan(&format!("[{member}, {member}, {member}]")).wiring;
        let shards: Vec<_> = wiring.messages.iter().map(|message| (message.from, message.to)).collect();
        assert_eq!(shards, [(0, 3), (3, 6), (6, 10)]);
    }
}
