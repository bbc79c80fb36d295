//! The dumps of all ranks as one job, with the calls that meet paired up.
//!
//! Collectives carry their number within the group, so they pair up whatever the ring buffers have
//! lost. Sends and receives carry none for their channel, and must be counted from a known point.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::ops::Range;

use debubble_sim::{Assumptions, WorkerId};
use indexmap::IndexMap;

use super::dump::{Body, Call, Dump, DumpError, Group, State, Transfer};

/// The largest message that NCCL is known to buffer.
const LARGEST_BUFFERED: u64 = 64 << 20;

/// A place in [`Job::calls`].
pub(super) type CallId = usize;

/// A send or a receive: its call, and its place in the batch.
pub(super) type End = (CallId, usize);

pub(super) struct Job {
    /// Those that left a dump, in rising order.
    pub ranks: Vec<Rank>,
    pub missing: Vec<WorkerId>,
    pub groups: Vec<Group>,
    /// Rank by rank, in issue order.
    pub calls: Vec<Call>,
    /// The collectives that meet, by group and number, in the order of their ranks.
    pub meetings: BTreeMap<(usize, u64), Vec<CallId>>,
    pub channels: Vec<Channel>,
    /// The number of each rank's last collective in each group.
    pub latest: HashMap<(usize, WorkerId), u64>,
    pub doubts: Vec<String>,
}

pub(super) struct Rank {
    pub id: WorkerId,
    pub calls: Range<CallId>,
    pub is_whole: bool,
}

impl Rank {
    /// Whether it made calls and its dump shows none.
    pub fn is_blank(&self) -> bool {
        self.calls.is_empty() && !self.is_whole
    }
}

pub(super) struct Channel {
    pub sender: WorkerId,
    pub receiver: WorkerId,
    pub sends: Vec<End>,
    pub recvs: Vec<End>,
    /// The place in `recvs` of the receive that the first send meets. Below zero, that one is lost.
    offset: isize,
    pub pairing: Pairing,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Pairing {
    /// Both ends are there from the start, or a common collective and the states agree.
    Known,
    Guessed,
    /// One end has no dump.
    OneSided,
}

/// What a send or a receive meets.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Partner {
    Lost,
    Issued(End),
    NotIssued,
}

impl Channel {
    /// Every send, and then every receive, with what it meets.
    pub fn pairs(&self) -> impl Iterator<Item = (End, Partner)> {
        fn side<'a>(own: &'a [End], other: &'a [End], offset: isize) -> impl Iterator<Item = (End, Partner)> + 'a {
            own.iter().enumerate().map(move |(place, end)| match place.checked_add_signed(offset) {
                Some(place) => (*end, other.get(place).map_or(Partner::NotIssued, |other| Partner::Issued(*other))),
                None => (*end, Partner::Lost),
            })
        }
        side(&self.sends, &self.recvs, self.offset).chain(side(&self.recvs, &self.sends, -self.offset))
    }
}

impl Job {
    pub fn new(mut dumps: Vec<Dump>) -> Result<Self, DumpError> {
        dumps.sort_by_key(|dump| dump.rank);
        if let Some(pair) = dumps.windows(2).find(|pair| pair[0].rank == pair[1].rank) {
            return Err(DumpError(format!("there are two dumps of rank {}", pair[0].rank)));
        }
        let mut doubts = Vec::new();
        let groups = join_groups(&mut dumps, &mut doubts);
        let members = groups.iter().flat_map(|group| &group.ranks).copied();
        let last = members.chain(dumps.iter().map(|dump| dump.rank)).max().unwrap_or_default();
        let mut job = Self {
            ranks: Vec::new(),
            missing: Vec::new(),
            groups,
            calls: Vec::new(),
            meetings: BTreeMap::new(),
            channels: Vec::new(),
            latest: HashMap::new(),
            doubts,
        };
        for mut dump in dumps {
            end_overtaken_collectives(&mut dump.calls);
            let calls = job.calls.len()..job.calls.len() + dump.calls.len();
            job.ranks.push(Rank { id: dump.rank, calls, is_whole: dump.is_whole });
            job.calls.extend(dump.calls);
        }
        job.missing = (0..=last.0).map(WorkerId).filter(|rank| job.rank(*rank).is_none()).collect();
        job.pair_up();
        Ok(job)
    }

    pub fn rank(&self, id: WorkerId) -> Option<&Rank> {
        self.ranks.binary_search_by_key(&id, |rank| rank.id).ok().map(|place| &self.ranks[place])
    }

    pub fn rank_of(&self, call: CallId) -> WorkerId {
        self.ranks[self.ranks.partition_point(|rank| rank.calls.end <= call)].id
    }

    /// In rising order, each once.
    pub fn ranks_of(&self, calls: impl IntoIterator<Item = CallId>) -> Vec<WorkerId> {
        calls.into_iter().map(|call| self.rank_of(call)).collect::<BTreeSet<_>>().into_iter().collect()
    }

    pub fn has_ended(&self, call: CallId) -> bool {
        self.calls[call].state == State::Ended
    }

    pub fn transfers(&self, call: CallId) -> &[Transfer] {
        match &self.calls[call].body {
            Body::Transfers(transfers) => transfers,
            Body::Collective { .. } => &[],
        }
    }

    /// The group and the number of a collective.
    pub fn meeting_of(&self, call: CallId) -> Option<(usize, u64)> {
        match self.calls[call].body {
            Body::Collective { sequence, .. } => Some((self.calls[call].group, sequence)),
            Body::Transfers(_) => None,
        }
    }

    /// The call of `rank` in a meeting.
    pub fn call_in(&self, meeting: (usize, u64), rank: WorkerId) -> Option<CallId> {
        let calls = &self.meetings[&meeting];
        calls.binary_search_by_key(&rank, |call| self.rank_of(*call)).ok().map(|place| calls[place])
    }

    fn pair_up(&mut self) {
        let mut channels: BTreeMap<_, (Vec<End>, Vec<End>)> = BTreeMap::new();
        let mut nameless = None;
        for (rank, id) in self.ranks.iter().flat_map(|rank| rank.calls.clone().map(|call| (rank.id, call))) {
            let group = self.calls[id].group;
            if let Some(meeting) = self.meeting_of(id) {
                self.meetings.entry(meeting).or_default().push(id);
                self.latest.insert((group, rank), meeting.1);
            }
            for (place, transfer) in self.transfers(id).iter().enumerate() {
                match (transfer.peer, transfer.is_send) {
                    (Some(peer), true) => channels.entry((group, rank, peer)).or_default().0.push((id, place)),
                    (Some(peer), false) => channels.entry((group, peer, rank)).or_default().1.push((id, place)),
                    (None, _) => nameless = nameless.or(Some(id)),
                }
            }
        }
        self.doubts.extend(nameless.map(|call| format!("the peer of {}", self.tell_in_full(call))));
        for ((_, sender, receiver), (sends, recvs)) in channels {
            let mut channel = Channel { sender, receiver, sends, recvs, offset: 0, pairing: Pairing::Known };
            (channel.offset, channel.pairing) = self.align(&channel);
            self.channels.push(channel);
        }
    }

    fn align(&self, channel: &Channel) -> (isize, Pairing) {
        let (Some(sender), Some(receiver)) = (self.rank(channel.sender), self.rank(channel.receiver)) else {
            return (0, Pairing::OneSided);
        };
        if sender.is_whole && receiver.is_whole {
            return (0, Pairing::Known);
        }
        let ended = |ends: &[End]| ends.iter().take_while(|end| self.has_ended(end.0)).count();
        let (sent, received) = (ended(&channel.sends), ended(&channel.recvs));
        let by_state = received as isize - sent as isize;
        if sender.id == receiver.id {
            return (channel.recvs.len() as isize - channel.sends.len() as isize, Pairing::Known);
        }

        // A collective of both ranks, such as ends a step, most likely finds the channel empty.
        let common = |call| Some((call, self.call_in(self.meeting_of(call)?, receiver.id)?));
        let anchor = sender.calls.clone().rev().filter(|call| self.has_ended(*call)).find_map(common);
        let Some((on_sender, on_receiver)) = anchor else { return (by_state, Pairing::Guessed) };
        let before = |ends: &[End], call| ends.partition_point(|end| end.0 < call) as isize;
        let by_anchor = before(&channel.recvs, on_receiver) - before(&channel.sends, on_sender);

        // One end is ahead only by members of an unfinished batch, or by buffered sends.
        let last_sent = sent.checked_sub(1).map(|last| channel.sends[last]);
        let is_small = |(call, place): End| {
            self.transfers(call)[place].payload.as_ref().is_none_or(|payload| payload.bytes() <= LARGEST_BUFFERED)
        };
        let buffered = if last_sent.is_some_and(is_small) { Assumptions::BUFFERED_MESSAGES } else { 0 };
        let sends_ahead = (self.hidden_by_batch(&channel.recvs[received..]) + buffered) as isize;
        let recvs_ahead = self.hidden_by_batch(&channel.sends[sent..]) as isize;
        match by_state - by_anchor {
            0 => (by_anchor, Pairing::Known),
            drift if (-sends_ahead..=recvs_ahead).contains(&drift) => (by_anchor, Pairing::Guessed),
            _ => (by_state, Pairing::Guessed),
        }
    }

    /// How many of these unfinished ends may be over, and only show the state of their batch.
    fn hidden_by_batch(&self, ends: &[End]) -> usize {
        ends.iter().take_while(|end| end.0 == ends[0].0 && self.transfers(end.0).len() > 1).count()
    }
}

/// A group's collectives end in order, even those whose entries are never updated.
fn end_overtaken_collectives(calls: &mut [Call]) {
    let mut overtaken = HashSet::new();
    for call in calls.iter_mut().rev().filter(|call| matches!(call.body, Body::Collective { .. })) {
        if call.state == State::Ended {
            overtaken.insert(call.group);
        } else if overtaken.contains(&call.group) {
            call.state = State::Ended;
        }
    }
}

/// Numbers the groups of all dumps together, and renumbers their calls to match.
fn join_groups(dumps: &mut [Dump], doubts: &mut Vec<String>) -> Vec<Group> {
    let mut groups: IndexMap<(String, Vec<WorkerId>), String> = IndexMap::new();
    let mut described = HashMap::new();
    for group in dumps.iter().flat_map(|dump| &dump.groups).filter(|group| !group.ranks.is_empty()) {
        let (number, known) = groups.insert_full((group.name.clone(), group.ranks.clone()), group.description.clone());
        if known.is_none() {
            described.extend(group.ranks.iter().map(|rank| ((group.name.clone(), *rank), number)));
        }
    }
    // The ranks that use each group which no dump describes.
    let mut users: BTreeMap<usize, Vec<WorkerId>> = BTreeMap::new();
    for dump in dumps.iter_mut() {
        let mut numbers = vec![None; dump.groups.len()];
        for call in &mut dump.calls {
            let Group { name, description, ranks } = &dump.groups[call.group];
            call.group = *numbers[call.group].get_or_insert_with(|| {
                let known = groups.get_index_of(&(name.clone(), ranks.clone())).filter(|_| !ranks.is_empty());
                known.or_else(|| described.get(&(name.clone(), dump.rank)).copied()).unwrap_or_else(|| {
                    let number = groups.insert_full((name.clone(), Vec::new()), description.clone()).0;
                    users.entry(number).or_default().push(dump.rank);
                    number
                })
            });
        }
    }
    let mut groups: Vec<Group> =
        groups.into_iter().map(|((name, ranks), description)| Group { name, description, ranks }).collect();
    if let Some(first) = users.keys().next() {
        doubts.push(format!("who belongs to group `{}`: no dump lists its ranks", groups[*first].name));
    }
    for (number, ranks) in users {
        let is_default = groups[number].description == "default_pg";
        groups[number].ranks = if is_default { dumps.iter().map(|dump| dump.rank).collect() } else { ranks };
    }
    groups
}
