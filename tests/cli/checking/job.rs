//! A made-up training job of 128 ranks, run until it hangs, and the dumps that it would leave.

use std::collections::{HashMap, HashSet};

use serde_json::{Value, json};

use crate::common::Folder;

pub const TENSOR: usize = 8;
pub const DATA: usize = 4;
pub const PIPELINE: usize = 4;
pub const RANKS: usize = TENSOR * DATA * PIPELINE;

const STEPS: usize = 3;
const MICROBATCHES: usize = 5;

#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Group {
    pub kind: &'static str,
    pub ranks: Vec<usize>,
}

#[derive(Clone)]
pub struct Call {
    pub group: Group,
    /// A collective, or each `send` and `recv` of a batch with its peer.
    pub parts: Vec<(&'static str, Option<usize>)>,
    pub elements: u64,
    /// It never ends, as on a broken link.
    pub is_broken: bool,
}

impl Group {
    fn of(kind: &'static str, rank: usize, stride: usize, size: usize) -> Self {
        let first = rank - rank / stride % size * stride;
        Self { kind, ranks: (0..size).map(|place| first + place * stride).collect() }
    }

    fn name(&self) -> String {
        format!("{}{}", self.kind, self.ranks[0])
    }
}

/// Megatron's 1F1B with batched transfers, tensor-parallel layers and a sharded optimizer.
fn calls_of(rank: usize) -> Vec<Call> {
    let stride = TENSOR * DATA;
    let stage = rank / stride;
    let (previous, next) = (rank.checked_sub(stride), Some(rank + stride).filter(|next| *next < RANKS));
    let call = |group, parts| Call { group, parts, elements: 1 << 26, is_broken: false };
    let collective = |name, group| vec![call(group, vec![(name, None)])];
    let layer = || collective("all_reduce", Group::of("tp", rank, 1, TENSOR));
    let batch = |verbs: &[&'static str], peer: Option<usize>| {
        let parts = verbs.iter().map(|verb| (*verb, peer)).collect();
        Vec::from_iter(peer.map(|_| call(Group::of("pp", rank, stride, PIPELINE), parts)))
    };
    let warm_up = PIPELINE - stage - 1;
    let mut step = Vec::new();
    for _ in 0..warm_up {
        step.extend([batch(&["recv"], previous), layer(), batch(&["send"], next)]);
    }
    step.push(batch(&["recv"], previous));
    for left in (0..MICROBATCHES - warm_up).rev() {
        let back = if left == 0 { &["send"][..] } else { &["send", "recv"] };
        step.extend([layer(), batch(&["send", "recv"], next), layer(), batch(back, previous)]);
    }
    for _ in 0..warm_up {
        step.extend([batch(&["recv"], next), layer(), batch(&["send"], previous)]);
    }
    step.push(collective("_reduce_scatter_base", Group::of("dp", rank, TENSOR, DATA)));
    step.push(collective("all_reduce", Group::of("world", rank, 1, RANKS)));
    step.push(collective("_all_gather_base", Group::of("dp", rank, TENSOR, DATA)));
    vec![step.concat(); STEPS].concat()
}

pub struct Job {
    /// What each rank would issue.
    pub calls: Vec<Vec<Call>>,
    /// How many calls a host issues beyond the first unfinished one.
    pub lead: usize,
    /// How many entries a ring buffer keeps.
    pub ring: usize,
    pub without_dump: Vec<usize>,
}

/// A collective's group and number, or a channel and a message's number.
type Meeting = (String, Option<(usize, usize)>, usize);

impl Job {
    pub fn new(lead: usize, ring: usize) -> Self {
        Self { calls: (0..RANKS).map(calls_of).collect(), lead, ring, without_dump: Vec::new() }
    }

    /// The place of the last call of `rank` in a kind of group, but for `later` others.
    pub fn find(&self, rank: usize, kind: &str, later: usize) -> usize {
        (0..self.calls[rank].len())
            .rev()
            .filter(|place| self.calls[rank][*place].group.kind == kind)
            .nth(later)
            .unwrap()
    }

    fn meetings(&self, rank: usize) -> Vec<Vec<Meeting>> {
        let mut counts = HashMap::new();
        let mut meeting = |call: &Call, (verb, peer): (&str, Option<usize>)| {
            let channel = peer.map(|peer| if verb == "send" { (rank, peer) } else { (peer, rank) });
            let count = counts.entry((call.group.name(), channel)).or_insert(0);
            *count += 1;
            (call.group.name(), channel, *count)
        };
        self.calls[rank].iter().map(|call| call.parts.iter().map(|part| meeting(call, *part)).collect()).collect()
    }

    /// For each call that each rank ends, the round in which it does. Ranks run one call at a time.
    fn run(&self) -> Vec<Vec<usize>> {
        let meetings: Vec<_> = (0..RANKS).map(|rank| self.meetings(rank)).collect();
        let mut ended: Vec<Vec<usize>> = vec![Vec::new(); RANKS];
        let mut arrived: HashMap<&Meeting, HashSet<usize>> = HashMap::new();
        let mut contents: HashMap<&Meeting, HashSet<_>> = HashMap::new();
        for round in 1.. {
            let current = |rank: usize| {
                Some((rank, self.calls[rank].get(ended[rank].len())?, &meetings[rank][ended[rank].len()]))
            };
            let standing: Vec<_> = (0..RANKS).filter_map(current).collect();
            for (rank, call, meetings) in &standing {
                for meeting in *meetings {
                    arrived.entry(meeting).or_default().insert(*rank);
                    let kind = meeting.1.is_none().then_some(call.parts[0].0);
                    contents.entry(meeting).or_default().insert((kind, call.elements, call.is_broken));
                }
            }
            let is_over = |call: &Call, meeting: &Meeting| {
                let parties = if meeting.1.is_some() { 2 } else { call.group.ranks.len() };
                arrived[meeting].len() == parties && contents[meeting].len() == 1
            };
            let ending =
                standing.iter().filter(|(_, call, meetings)| meetings.iter().all(|meeting| is_over(call, meeting)));
            if ending.map(|(rank, ..)| ended[*rank].push(round)).count() == 0 {
                break;
            }
        }
        ended
    }

    fn dump(&self, rank: usize, ended: &[usize]) -> Value {
        let mut entries = Vec::new();
        let mut groups = serde_json::Map::new();
        let mut counters: HashMap<String, [usize; 3]> = HashMap::new();
        for (place, call) in self.calls[rank].iter().enumerate().take(ended.len() + 1 + self.lead) {
            let Group { kind, ranks } = &call.group;
            let name = call.group.name();
            groups.entry(&name).or_insert_with(|| json!({"name": name, "desc": kind, "ranks": format!("{ranks:?}")}));
            let [collectives, batches, ops] = counters.entry(name.clone()).or_default();
            let is_batch = call.parts[0].1.is_some();
            *(if is_batch { &mut *batches } else { &mut *collectives }) += 1;
            let state = if place < ended.len() { "completed" } else { "scheduled" };
            let issued = place.checked_sub(self.lead + 1).map_or(0, |earlier| ended[earlier]);
            let mut record = |title: String, state, op_id| {
                entries.push(json!({
                    "record_id": entries.len(), "process_group": [name, kind], "profiling_name": format!("nccl:{title}"),
                    "collective_seq_id": collectives, "p2p_seq_id": batches, "op_id": op_id, "state": state,
                    "time_created_ns": 1000 * issued + place, "input_sizes": [[call.elements]], "input_dtypes": ["BFloat16"],
                    "output_sizes": [[call.elements]], "output_dtypes": ["BFloat16"],
                }));
            };
            let local = |rank| ranks.iter().position(|member| *member == rank).unwrap();
            for (verb, peer) in &call.parts {
                *ops += 1;
                match (*verb, *peer) {
                    ("send", Some(peer)) => record(format!("send {}->{}", local(rank), local(peer)), "scheduled", *ops),
                    (_, Some(peer)) => record(format!("recv {}<-{}", local(rank), local(peer)), "scheduled", *ops),
                    (_, None) => record((*verb).into(), state, *ops),
                }
            }
            if is_batch {
                record("coalesced".into(), state, *ops);
            }
        }
        json!({"version": "2.10", "pg_config": groups, "entries": entries[entries.len().saturating_sub(self.ring)..]})
    }

    pub fn dumps(&self) -> Folder {
        let folder = Folder::new();
        for (rank, ended) in self.run().iter().enumerate().filter(|(rank, _)| !self.without_dump.contains(rank)) {
            folder.write(&format!("trace_{rank}.json"), self.dump(rank, ended).to_string());
        }
        folder
    }
}
