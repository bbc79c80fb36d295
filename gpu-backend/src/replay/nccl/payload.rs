//! What each transfer hands to NCCL.
//!
//! NCCL carries no tags, so the payload does. Before a call, a kernel writes the op's number into a
//! few words of its input, and afterwards another reads the output. So a receiver learns its sender
//! from the bytes that arrived, and from nothing else. The number is a float, and each member of a
//! collective has a word of its own, so that it survives a sum.

use std::collections::HashMap;
use std::ops::Range;

use debubble_sim::{Bytes, Collective, OpId, OpKind, OpRef, Program, StreamId, WorkerId};

use super::api::{FLOAT_BYTES, Request};
use crate::replay::work::{TensorBuffers, Work};

/// NCCL is fastest on buffers that start at a multiple of this many words.
const ALIGNMENT: u64 = 64;

/// NCCL copies 16 bytes at a time only if every shard starts at a multiple of 16 bytes, so nccl-tests rounds to that too.
const SHARD_ALIGNMENT: u64 = 16 / FLOAT_BYTES;

/// A word of the arena, and for a write its value.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[repr(C)]
pub(super) struct TagWord {
    pub word: u64,
    pub value: u64,
}

/// One send, receive, group or collective.
#[derive(Debug, Default)]
pub(super) struct NcclCall {
    pub requests: Vec<Request>,
    pub writes: Range<usize>,
    pub reads: Range<usize>,
}

/// The transfers of some workers, and the memory that they need.
#[derive(Debug, Default)]
pub(super) struct Payloads {
    pub calls: HashMap<OpId, NcclCall>,
    pub writes: Vec<TagWord>,
    pub reads: Vec<TagWord>,
    /// Which reads each receiving op has.
    pub readers: Vec<(OpId, Range<usize>)>,
    pub arena_words: u64,
}

pub(super) fn tag(op: OpId) -> u32 {
    ((op.0 + 1) as f32).to_bits()
}

/// The op that wrote a tag, if the word is one.
pub(super) fn untag(word: u32) -> Option<OpId> {
    let number = f32::from_bits(word);
    (number >= 1.0 && number.fract() == 0.0).then(|| OpId(number as u32 - 1))
}

/// Lays transfers out in an arena at the device address `base`.
pub(super) struct Packer<'a> {
    pub program: &'a Program,
    pub work: &'a dyn Work,
    pub unsized_bytes: Bytes,
    pub base: u64,
}

impl Packer<'_> {
    /// A stream runs one call at a time, so all its calls use one stretch of the arena.
    pub fn pack(&self, workers: &[WorkerId]) -> Payloads {
        let mut payloads = Payloads::default();
        for worker in workers {
            let mut by_stream: Vec<(StreamId, OpRef<'_>)> = Vec::new();
            let calls = self.program.calls_of(*worker).filter(|op| op.kind().communicates());
            by_stream.extend(calls.map(|op| (op.stream(), op)));
            by_stream.sort_by_key(|(stream, _)| *stream);
            for calls in by_stream.chunk_by(|one, other| one.0 == other.0) {
                let start = payloads.arena_words;
                for (_, call) in calls {
                    let (first_write, first_read, mut next) = (payloads.writes.len(), payloads.reads.len(), start);
                    let ops = std::iter::once(*call).chain(call.members());
                    let requests = ops.filter_map(|op| self.request(op, &mut next, &mut payloads)).collect();
                    let (writes, reads) = (first_write..payloads.writes.len(), first_read..payloads.reads.len());
                    payloads.calls.insert(call.id(), NcclCall { requests, writes, reads });
                    payloads.arena_words = payloads.arena_words.max(next);
                }
            }
        }
        payloads
    }

    /// Takes the op's buffers from `next` on.
    fn request(&self, op: OpRef<'_>, next: &mut u64, payloads: &mut Payloads) -> Option<Request> {
        let members = self.program.comm_members(op.comm());
        let rank_of = |worker: WorkerId| members.binary_search(&worker).expect("a program's peers are members");
        let root = op.root().map_or(0, rank_of);
        let request = |input, output, bytes: u64| match op.kind() {
            OpKind::Send(peer) => Some(Request::Send { peer: rank_of(peer), input, bytes }),
            OpKind::Recv(peer) => Some(Request::Recv { peer: rank_of(peer), output, bytes }),
            OpKind::Collective(kind) => {
                Some(Request::Collective { kind, root, input, output, floats: bytes / FLOAT_BYTES })
            }
            _ => None,
        };
        if let Some(TensorBuffers { input, output, floats }) = self.work.tensor_buffers(op.id()) {
            return request(input, output, floats * FLOAT_BYTES);
        }
        let bytes = if op.bytes().0 == 0 { self.unsized_bytes } else { op.bytes() }.0.max(FLOAT_BYTES);
        let (own, ends) = (tag(op.id()), vec![0, bytes / FLOAT_BYTES - 1]);
        let positions = match op.kind() {
            OpKind::Send(_) => {
                TagPositions { bytes, writes: ends.iter().map(|word| (*word, own)).collect(), reads: Vec::new() }
            }
            OpKind::Recv(_) => TagPositions { bytes, writes: Vec::new(), reads: ends },
            OpKind::Collective(kind) => TagPositions::of_collective(
                kind,
                bytes,
                own,
                [rank_of(op.worker()), root, members.len()].map(|it| it as u64),
            ),
            _ => return None,
        };
        let mut take = |is_needed: bool| {
            let words = if is_needed { positions.bytes.div_ceil(FLOAT_BYTES).next_multiple_of(ALIGNMENT) } else { 0 };
            std::mem::replace(next, next.saturating_add(words))
        };
        let (input, output) =
            (take(!matches!(op.kind(), OpKind::Recv(_))), take(!matches!(op.kind(), OpKind::Send(_))));
        let reads = positions.reads.iter().map(|word| TagWord { word: output + word, value: 0 });
        payloads
            .writes
            .extend(positions.writes.iter().map(|(word, tag)| TagWord { word: input + word, value: (*tag).into() }));
        // Clearing what will be read keeps an earlier message's tag from passing for this one's.
        payloads.writes.extend(reads.clone());
        if !positions.reads.is_empty() {
            payloads.readers.push((op.id(), payloads.reads.len()..payloads.reads.len() + positions.reads.len()));
        }
        payloads.reads.extend(reads);
        request(self.base + input * FLOAT_BYTES, self.base + output * FLOAT_BYTES, positions.bytes)
    }
}

/// The size of one op's buffers, and the words that it writes in its input and reads in its output.
struct TagPositions {
    bytes: u64,
    writes: Vec<(u64, u32)>,
    reads: Vec<u64>,
}

impl TagPositions {
    /// Member `r` marks word `r` of a shard, so a shard has at least a word for each.
    fn of_collective(kind: Collective, bytes: u64, own: u32, [rank, root, size]: [u64; 3]) -> Self {
        let shard = bytes.div_ceil(FLOAT_BYTES * size).max(size).next_multiple_of(SHARD_ALIGNMENT);
        let scatters = matches!(kind, Collective::ReduceScatter | Collective::AllToAll);
        let gathers = matches!(kind, Collective::AllGather | Collective::AllToAll);
        let sums = matches!(kind, Collective::AllReduce | Collective::ReduceScatter | Collective::Reduce);
        let marked = if sums { 0..size } else { rank..rank + 1 };
        let in_shard = |index: u64| {
            marked.clone().map(move |member| (index * shard + member, if member == rank { own } else { 0 }))
        };
        let senders = match kind {
            Collective::Broadcast => root..root + 1,
            Collective::Reduce if rank != root => 0..0,
            _ => 0..size,
        };
        Self {
            bytes: shard * size * FLOAT_BYTES,
            writes: (0..if scatters { size } else { 1 }).flat_map(in_shard).collect(),
            reads: senders.map(|member| if gathers { member * shard + member } else { member }).collect(),
        }
    }
}

#[cfg(test)]
mod tests {
    use debubble_sim::ProgramFile;

    use super::*;
    use crate::replay::work::Timed;

    /// What a collective leaves in the output of `rank`, by its definition.
    fn outcome(kind: Collective, inputs: &[Vec<f32>], rank: usize, root: usize) -> Vec<f32> {
        let (whole, shard) = (inputs[0].len(), inputs[0].len() / inputs.len());
        let sum: Vec<f32> = (0..whole).map(|word| inputs.iter().map(|input| input[word]).sum()).collect();
        match kind {
            Collective::AllReduce | Collective::Reduce => sum,
            Collective::ReduceScatter => sum[rank * shard..][..shard].to_vec(),
            Collective::AllGather => inputs.iter().flat_map(|input| input[..shard].to_vec()).collect(),
            Collective::AllToAll => inputs.iter().flat_map(|input| input[rank * shard..][..shard].to_vec()).collect(),
            _ => inputs[root].clone(),
        }
    }

    #[test]
    fn every_collective_delivers_the_tags_of_those_it_hears_from() {
        for (kind, bytes) in Collective::ALL.iter().flat_map(|kind| [(*kind, 4), (*kind, 1000)]) {
            let positions = [0, 1, 2]
                .map(|rank| TagPositions::of_collective(kind, bytes, tag(OpId(10 + rank as u32)), [rank, 1, 3]));
            let inputs = positions.each_ref().map(|positions| {
                let mut input = vec![0.5; (positions.bytes / FLOAT_BYTES) as usize];
                positions.writes.iter().for_each(|(word, tag)| input[*word as usize] = f32::from_bits(*tag));
                input
            });
            for (rank, positions) in positions.iter().enumerate() {
                let output = outcome(kind, &inputs, rank, 1);
                let senders: Vec<u32> =
                    positions.reads.iter().map(|word| untag(output[*word as usize].to_bits()).unwrap().0).collect();
                let expected: &[u32] = match kind {
                    Collective::Broadcast => &[11],
                    Collective::Reduce if rank != 1 => &[],
                    _ => &[10, 11, 12],
                };
                assert_eq!(senders, expected, "{kind:?} on rank {rank}");
            }
        }
    }

    #[test]
    fn a_streams_calls_share_memory_and_a_groups_members_and_other_streams_do_not() {
        let text = r#"{"version": 1, "comms": {"c": [0, 2]}, "workers": [[
            {"op": "group", "comm": "c", "ops": [{"op": "send", "peer": 2, "bytes": 1}, {"op": "recv", "peer": 2}]},
            {"op": "recv", "peer": 1, "bytes": 8, "stream": "other"}, {"op": "send", "peer": 2, "bytes": 9}], [], []]}"#;
        let program = ProgramFile::parse(text).unwrap().program;
        let packer = Packer { program: &program, work: &Timed, unsized_bytes: Bytes(512), base: 1000 };
        let payloads = packer.pack(&[WorkerId(0)]);
        let requests = |op| payloads.calls[&OpId(op)].requests.clone();
        let group =
            [Request::Send { peer: 1, input: 1000, bytes: 4 }, Request::Recv { peer: 1, output: 1256, bytes: 512 }];
        assert_eq!(requests(0), group);
        assert_eq!(requests(3), [Request::Recv { peer: 1, output: 1768, bytes: 8 }]);
        assert_eq!(requests(4), [Request::Send { peer: 2, input: 1000, bytes: 9 }]);
        assert_eq!(payloads.arena_words, 256);
    }

    #[test]
    fn a_shard_is_a_multiple_of_16_bytes() {
        let bytes = |bytes, ranks| TagPositions::of_collective(Collective::AllGather, bytes, 0, [0, 0, ranks]).bytes;
        assert_eq!([bytes(1000, 3), bytes(4, 2), bytes(4, 5), bytes(1024, 8)], [3 * 336, 2 * 16, 5 * 32, 1024]);
    }

    #[test]
    fn only_whole_positive_numbers_are_tags() {
        assert_eq!(untag(tag(OpId(1_999_999))), Some(OpId(1_999_999)));
        assert_eq!([0.0, 1.5, -1.0, f32::NAN, f32::INFINITY].map(|word| untag(word.to_bits())), [None; 5]);
    }
}
