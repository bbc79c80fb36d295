//! The tables that the `transfer` kernel reads: each op's message, and the mailbox that it goes to.
//!
//! A mailbox is only an address, one for each channel and one for each communicator's collectives.
//! Which ops are matched in it is decided on the GPU, by the order in which they arrive.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::ops::Range;

use debubble_sim::{Bytes, Collective, CommId, OpId, OpKind, OpRef, Program, WorkerId};

use super::work::{TensorBuffers, Work};

/// The unit of copying, in bytes.
pub(super) const WORD: u64 = 16;

/// The threads of a block of `transfer`.
pub(super) const THREADS: u32 = 256;

/// Fewer words than this are not worth a block of their own.
const WORDS_PER_BLOCK: u64 = 4 * THREADS as u64;

/// What one op puts in a mailbox.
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
    tensor: TensorData,
}

/// A message's real data, if it has any. It moves beside the test payload, which has the program's size.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[repr(C)]
struct TensorData {
    operation: TensorOp,
    /// The rank that [`TensorOp::Take`] reads from.
    source: u64,
    floats: u64,
    input: u64,
    output: u64,
}

/// What a member does with the inputs of all.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[repr(u64)]
enum TensorOp {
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
pub(super) struct Batch {
    /// The mailbox's first cell.
    mailbox: u64,
    rank: u64,
    members: u64,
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

/// One member of a mailbox: a sender, a receiver or a rank of a collective.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Endpoint {
    address: Address,
    rank: u64,
    members: u64,
}

/// Every message of a program, in batches.
#[derive(Debug, Default)]
pub(super) struct Mailboxes {
    pub messages: Vec<Message>,
    batches: Vec<(Endpoint, Range<usize>)>,
    sends: HashSet<OpId>,
}

/// The batches with their addresses filled in, and the memory that they need.
pub(super) struct Layout {
    pub batches: Vec<Batch>,
    pub cells: u64,
    pub buffer_words: u64,
    pub source_words: u64,
}

impl Mailboxes {
    /// Adds a send, a receive, a group or a collective, and returns its batches.
    pub(super) fn add(&mut self, program: &Program, work: &dyn Work, call: OpRef<'_>) -> Range<usize> {
        let mut by_endpoint: BTreeMap<Endpoint, Vec<Message>> = BTreeMap::new();
        for op in std::iter::once(call).chain(call.members()) {
            if let OpKind::Send(_) = op.kind() {
                self.sends.insert(op.id());
            }
            if let Some(endpoint) = endpoint_of(program, op) {
                by_endpoint.entry(endpoint).or_default().push(message_of(program, op, work, endpoint));
            }
        }
        let first_batch = self.batches.len();
        for (endpoint, messages) in by_endpoint {
            self.batches.push((endpoint, self.messages.len()..self.messages.len() + messages.len()));
            self.messages.extend(messages);
        }
        first_batch..self.batches.len()
    }

    /// The most words that one message of a batch copies.
    pub(super) fn words_of(&self, batch: usize) -> u64 {
        self.messages[self.batches[batch].1.clone()].iter().map(|message| message.to - message.from).max().unwrap_or(0)
    }

    pub(super) fn is_send(&self, op: OpId) -> bool {
        self.sends.contains(&op)
    }

    /// The most that one op copies.
    pub(super) fn largest_part(&self) -> Bytes {
        Bytes((0..self.batches.len()).map(|batch| self.words_of(batch)).max().unwrap_or(0) * WORD)
    }

    pub(super) fn lay_out(&self, copy_blocks: u64) -> Layout {
        let mut needs: BTreeMap<Address, (u64, u64)> = BTreeMap::new();
        for (endpoint, messages) in &self.batches {
            let (_, words) = needs.entry(endpoint.address).or_insert((endpoint.members, 0));
            *words = self.messages[messages.clone()].iter().map(|message| message.to).fold(*words, u64::max);
        }
        let mut layout = Layout { batches: Vec::new(), cells: 0, buffer_words: 0, source_words: 0 };
        let mut places = HashMap::new();
        for (address, (members, words)) in needs {
            places.insert(address, (layout.cells, layout.buffer_words));
            layout.cells += 1 + members;
            layout.buffer_words = layout.buffer_words.saturating_add(words);
            layout.source_words = layout.source_words.max(words);
        }
        for (index, (endpoint, messages)) in self.batches.iter().enumerate() {
            let (mailbox, buffer) = places[&endpoint.address];
            layout.batches.push(Batch {
                mailbox,
                rank: endpoint.rank,
                members: endpoint.members,
                buffer,
                first_message: messages.start as u64,
                messages: messages.len() as u64,
                blocks: self.words_of(index).div_ceil(WORDS_PER_BLOCK).clamp(1, copy_blocks),
            });
        }
        layout
    }
}

fn endpoint_of(program: &Program, op: OpRef<'_>) -> Option<Endpoint> {
    let channel = |sender, receiver, rank| Endpoint {
        address: Address::Channel { comm: op.comm(), sender, receiver },
        rank,
        members: 2,
    };
    match op.kind() {
        OpKind::Send(peer) => Some(channel(op.worker(), peer, 0)),
        OpKind::Recv(peer) => Some(channel(peer, op.worker(), 1)),
        OpKind::Collective(_) => {
            let members = program.comm_members(op.comm());
            let rank = members.binary_search(&op.worker()).ok()? as u64;
            Some(Endpoint { address: Address::Collectives(op.comm()), rank, members: members.len() as u64 })
        }
        _ => None,
    }
}

/// A sender writes the whole buffer, and each member of a collective its shard.
fn message_of(program: &Program, op: OpRef<'_>, work: &dyn Work, endpoint: Endpoint) -> Message {
    let words = op.bytes().0.div_ceil(WORD);
    let (kind, from, to) = match op.kind() {
        OpKind::Collective(collective) => (
            hash((collective, op.root())),
            words * endpoint.rank / endpoint.members,
            words * (endpoint.rank + 1) / endpoint.members,
        ),
        OpKind::Send(_) => (0, 0, words),
        _ => (0, 0, 0),
    };
    let tag = op.data().map_or(0, |data| hash(data.to_string()) | 1);
    let tensor = work
        .tensor_buffers(op.id())
        .map(|tensor_buffers| tensor_data_of(program, op, tensor_buffers))
        .unwrap_or_default();
    Message { op: op.id().0.into(), kind, bytes: op.bytes().0, tag, time: work.least_time(op).0, from, to, tensor }
}

fn tensor_data_of(
    program: &Program,
    op: OpRef<'_>,
    TensorBuffers { input, output, floats }: TensorBuffers,
) -> TensorData {
    let is_root = op.root() == Some(op.worker());
    let operation = match op.kind() {
        OpKind::Recv(_) => TensorOp::Take,
        OpKind::Collective(Collective::Broadcast) if !is_root => TensorOp::Take,
        OpKind::Collective(Collective::AllGather) => TensorOp::Gather,
        OpKind::Collective(Collective::ReduceScatter) => TensorOp::SumShard,
        OpKind::Collective(Collective::Reduce) if is_root => TensorOp::SumAll,
        OpKind::Collective(Collective::AllReduce) => TensorOp::SumForEveryone,
        _ => TensorOp::Nothing,
    };
    // A sender is rank 0 of its channel.
    let source = op.root().map_or(0, |root| program.comm_members(op.comm()).partition_point(|member| *member < root));
    TensorData { operation, source: source as u64, floats, input, output }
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
        let mailboxes = plan(
            r#"[[{"op": "group", "ops": [{"op": "send", "peer": 1, "bytes": 17}, {"op": "recv", "peer": 1, "bytes": 16},
                                         {"op": "send", "peer": 1, "bytes": 160}]}],
                [{"op": "recv", "peer": 0, "bytes": 17}]]"#,
        )
        .mailboxes;
        let layout = mailboxes.lay_out(8);
        let [sends, reply, recv] = layout.batches[..] else { panic!("{:?}", layout.batches) };
        assert_eq!((sends.messages, sends.rank, recv.rank), (2, 0, 1));
        assert_eq!(sends.mailbox, recv.mailbox);
        assert_ne!(sends.mailbox, reply.mailbox);
        assert_eq!((layout.buffer_words, layout.cells), (10, 6));
    }

    #[test]
    fn the_shards_of_a_collective_cover_its_buffer_once() {
        let member = r#"[{"op": "all_reduce", "bytes": 160}]"#;
        let mailboxes = plan(&format!("[{member}, {member}, {member}]")).mailboxes;
        let shards: Vec<_> = mailboxes.messages.iter().map(|message| (message.from, message.to)).collect();
        assert_eq!(shards, [(0, 3), (3, 6), (6, 10)]);
    }
}
