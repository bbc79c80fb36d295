//! The dumps of all ranks as one job, with the calls that meet paired up.
//!
//! Collectives carry their number within the group, so they pair up whatever the ring buffers have
//! lost. Sends and receives carry none for their channel, and must be counted from a known point.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::ops::Range;

use debubble_sim::{Assumptions, WorkerId};

use super::dump::{Body, Call, Dump, DumpError, Group, History, State, Transfer};
use super::format::Status;
use super::groups::{end_overtaken_collectives, join_groups, renumber_collectives};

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
    /// The groups whose ranks no dump lists. They are taken to be those that use them.
    pub unlisted: HashSet<usize>,
    pub uses_gloo: bool,
    /// Rank by rank, in issue order.
    pub calls: Vec<Call>,
    /// The collectives that meet, by group and number, in the order of their ranks.
    pub collectives: BTreeMap<(usize, u64), Vec<CallId>>,
    pub channels: Vec<Channel>,
    /// The number of each rank's last collective in each group.
    pub latest: HashMap<(usize, WorkerId), u64>,
    pub unknowns: Vec<String>,
}

pub(super) struct Rank {
    pub id: WorkerId,
    pub calls: Range<CallId>,
    pub history: History,
    pub status: BTreeMap<u64, Status>,
}

impl Rank {
    pub fn is_whole(&self) -> bool {
        self.history == History::Whole
    }

    /// Whether its dump shows no calls, though some may be unfinished.
    pub fn is_blank(&self) -> bool {
        self.calls.is_empty() && self.history == History::Latest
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
        let mut unknowns = Vec::new();
        let (groups, unlisted) = join_groups(&mut dumps, &mut unknowns);
        dumps.iter_mut().for_each(|dump| end_overtaken_collectives(&mut dump.calls));
        renumber_collectives(&mut dumps, &groups, &mut unknowns);
        unknowns.extend(dumps.iter().find_map(|dump| {
            let (record, rank) = (dump.unclear_record?, dump.rank);
            Some(format!("whether record {record} of rank {rank} hangs, or was a batch of one that has ended"))
        }));
        let members = groups.iter().flat_map(|group| &group.ranks).copied();
        let last = members.chain(dumps.iter().map(|dump| dump.rank)).max().unwrap_or_default();
        let mut job = Self {
            ranks: Vec::new(),
            missing: Vec::new(),
            groups,
            unlisted,
            uses_gloo: dumps.iter().any(|dump| dump.uses_gloo),
            calls: Vec::new(),
            collectives: BTreeMap::new(),
            channels: Vec::new(),
            latest: HashMap::new(),
            unknowns,
        };
        for dump in dumps {
            let calls = job.calls.len()..job.calls.len() + dump.calls.len();
            job.ranks.push(Rank { id: dump.rank, calls, history: dump.history, status: dump.status });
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
    pub fn collective_of(&self, call: CallId) -> Option<(usize, u64)> {
        match self.calls[call].body {
            Body::Collective { sequence, .. } => Some((self.calls[call].group, sequence)),
            Body::Transfers(_) => None,
        }
    }

    /// The call of `rank` in a collective.
    pub fn call_in(&self, collective: (usize, u64), rank: WorkerId) -> Option<CallId> {
        let calls = &self.collectives[&collective];
        calls.binary_search_by_key(&rank, |call| self.rank_of(*call)).ok().map(|place| calls[place])
    }

    /// The status that an only-active dump of `rank` gives for the group of `call`, which is another rank's.
    /// Ranks number their groups in the order of creation, so without an entry of its own it is taken to number alike.
    pub fn status_on(&self, rank: WorkerId, call: CallId) -> Option<Status> {
        let rank = self.rank(rank).filter(|rank| rank.history == History::OnlyActive)?;
        let own = self.calls[rank.calls.clone()].iter().find(|own| own.group == self.calls[call].group);
        let key = own.unwrap_or(&self.calls[call]).status_key?;
        Some(rank.status.get(&key).copied().unwrap_or(Status { enqueued: None, completed: None }))
    }

    fn pair_up(&mut self) {
        let mut channels: BTreeMap<_, (Vec<End>, Vec<End>)> = BTreeMap::new();
        let mut nameless = None;
        for (rank, id) in self.ranks.iter().flat_map(|rank| rank.calls.clone().map(|call| (rank.id, call))) {
            let group = self.calls[id].group;
            if let Some(collective) = self.collective_of(id) {
                self.collectives.entry(collective).or_default().push(id);
                self.latest.insert((group, rank), collective.1);
            }
            for (place, transfer) in self.transfers(id).iter().enumerate() {
                match (transfer.peer, transfer.is_send) {
                    (Some(peer), true) => channels.entry((group, rank, peer)).or_default().0.push((id, place)),
                    (Some(peer), false) => channels.entry((group, peer, rank)).or_default().1.push((id, place)),
                    (None, _) => nameless = nameless.or(Some(id)),
                }
            }
        }
        self.unknowns.extend(nameless.map(|call| format!("the peer of {}", self.describe_with_rank(call))));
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
        if sender.is_whole() && receiver.is_whole() {
            return (0, Pairing::Known);
        }
        let ended = |ends: &[End]| ends.iter().take_while(|end| self.has_ended(end.0)).count();
        let (sent, received) = (ended(&channel.sends), ended(&channel.recvs));
        let by_state = received as isize - sent as isize;
        if sender.id == receiver.id {
            return (channel.recvs.len() as isize - channel.sends.len() as isize, Pairing::Known);
        }

        // A collective of both ranks, such as ends a step, most likely finds the channel empty.
        let common = |call| Some((call, self.call_in(self.collective_of(call)?, receiver.id)?));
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
