//! What each rank's foremost unfinished call is waiting for.
//!
//! Dumps show no streams. An unfinished call is taken to hold up the rank's later calls, as it does
//! when the compute stream or the host waits for it, unless a later call is seen to have started.

use std::collections::HashMap;

use debubble_sim::WorkerId;
use indexmap::IndexMap;

use super::dump::State;
use super::job::{CallId, End, Job, Pairing, Partner};

/// Calls that nothing on their own ranks holds up: the members of one collective, or one transfer or batch.
pub(super) struct Front {
    pub calls: Vec<CallId>,
    pub needs: Vec<Need>,
    /// The unfinished calls at the other ends that are fronts too, and whether each surely is the partner.
    pub met: Vec<(CallId, Pairing)>,
}

/// A rank that has not come to a front.
#[derive(Clone, Copy)]
pub(super) struct Need {
    pub rank: WorkerId,
    pub why: Absence,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Absence {
    /// It stands at the call `front`, having issued its part behind that or not at all.
    Busy { front: CallId, part: Option<CallId> },
    /// All its calls have ended.
    Idle,
    /// Its dump is missing, or does not reach back far enough.
    Unknown,
}

pub(super) struct Waits {
    pub fronts: Vec<Front>,
    /// The place in `fronts` of each call that is one.
    pub numbers: HashMap<CallId, usize>,
}

struct Lookup<'a> {
    job: &'a Job,
    /// For each unfinished call, the front of its rank that it is behind, or itself.
    front_of: HashMap<CallId, CallId>,
    /// For each rank with unfinished calls, the front that its next call would be behind.
    blocked_at: HashMap<WorkerId, CallId>,
    partners: HashMap<End, (Partner, Pairing)>,
}

impl Waits {
    pub fn of(job: &Job) -> Self {
        let lookup = Lookup::new(job);
        let mut together: IndexMap<_, Vec<CallId>> = IndexMap::new();
        for call in (0..job.calls.len()).filter(|call| !job.has_ended(*call) && lookup.front_of[call] == *call) {
            together.entry(job.collective_of(call).ok_or(call)).or_default().push(call);
        }
        let mut fronts: Vec<Front> = together.into_values().map(|calls| lookup.front(calls)).collect();
        fronts.sort_by_cached_key(|front| front.calls.iter().map(|call| job.calls[*call].issued_ns).min());
        let numbered = fronts.iter().enumerate();
        let numbers =
            numbered.flat_map(|(number, front)| front.calls.iter().map(move |call| (*call, number))).collect();
        Self { fronts, numbers }
    }

    /// The fronts that a front waits for, each with the need that leads there.
    pub fn awaited(&self, front: usize) -> impl Iterator<Item = (usize, Need)> {
        self.fronts[front].needs.iter().filter_map(|need| match need.why {
            Absence::Busy { front, .. } => Some((self.numbers[&front], *need)),
            Absence::Idle | Absence::Unknown => None,
        })
    }
}

impl<'a> Lookup<'a> {
    fn new(job: &'a Job) -> Self {
        let mut front_of = HashMap::new();
        let mut blocked_at = HashMap::new();
        for rank in &job.ranks {
            let last_started = rank.calls.clone().rfind(|call| job.calls[*call].state != State::Issued);
            let mut on_rank = None;
            // A plain send or receive may have a communicator of its own for its pair of ranks.
            let mut on_communicator = HashMap::new();
            for call in rank.calls.clone().filter(|call| !job.has_ended(*call)) {
                let pair = if let [only] = job.transfers(call) { only.peer } else { None };
                let communicator = (job.calls[call].group, pair);
                let ahead = on_rank.or(on_communicator.get(&communicator).copied());
                let front = ahead.filter(|_| job.calls[call].state == State::Issued).unwrap_or(call);
                front_of.insert(call, front);
                on_communicator.insert(communicator, front);
                blocked_at.insert(rank.id, front);
                if Some(call) >= last_started {
                    on_rank = Some(front);
                }
            }
        }
        let pairs = job.channels.iter().flat_map(|channel| channel.pairs().map(|pair| (pair, channel.pairing)));
        let unfinished = pairs.filter(|((end, _), _)| !job.has_ended(end.0));
        let partners = unfinished.map(|((end, partner), pairing)| (end, (partner, pairing))).collect();
        Self { job, front_of, blocked_at, partners }
    }

    fn front(&self, calls: Vec<CallId>) -> Front {
        let (job, call) = (self.job, calls[0]);
        let mut front = Front { calls, needs: Vec::new(), met: Vec::new() };
        if let Some(collective @ (group, sequence)) = job.collective_of(call) {
            for rank in job.groups[group].ranks.iter().copied() {
                let status = || job.status_on(rank, call);
                let why = match (job.call_in(collective, rank), job.latest.get(&(group, rank))) {
                    (Some(part), _) => self.held_up(part),
                    (None, Some(latest)) if *latest > sequence => None,
                    (None, _) if status().is_some_and(|status| status.completed == Some(sequence)) => None,
                    (None, None)
                        if status().is_some_and(|status| status.is_idle() || status.enqueued < Some(sequence)) =>
                    {
                        Some(self.not_issued(rank))
                    }
                    (None, None) if self.may_have_lost(rank, call) => Some(Absence::Unknown),
                    (None, _) => Some(self.not_issued(rank)),
                };
                front.needs.extend(why.map(|why| Need { rank, why }));
            }
        }
        for (place, transfer) in job.transfers(call).iter().enumerate() {
            let Some(rank) = transfer.peer else {
                front.needs.push(Need { rank: job.rank_of(call), why: Absence::Unknown });
                continue;
            };
            let why = match self.partners[&(call, place)] {
                (Partner::Lost, _) => None,
                (Partner::NotIssued, _) => Some(self.not_issued(rank)),
                (Partner::Issued((part, _)), pairing) => {
                    front.met.extend((self.front_of.get(&part) == Some(&part)).then_some((part, pairing)));
                    self.held_up(part)
                }
            };
            front.needs.extend(why.map(|why| Need { rank, why }));
        }
        front
    }

    fn held_up(&self, part: CallId) -> Option<Absence> {
        let front = *self.front_of.get(&part)?;
        (front != part).then_some(Absence::Busy { front, part: Some(part) })
    }

    fn not_issued(&self, rank: WorkerId) -> Absence {
        match self.blocked_at.get(&rank) {
            Some(front) => Absence::Busy { front: *front, part: None },
            None if self.job.rank(rank).is_none_or(|rank| rank.is_blank()) => Absence::Unknown,
            None => Absence::Idle,
        }
    }

    /// Whether the dump of `rank` begins after `call` was issued.
    fn may_have_lost(&self, rank: WorkerId, call: CallId) -> bool {
        let issued = |call: CallId| self.job.calls[call].issued_ns;
        let rank = self.job.rank(rank).filter(|rank| !rank.is_whole() && !rank.calls.is_empty());
        rank.is_some_and(|rank| issued(rank.calls.start) > issued(call))
    }
}
