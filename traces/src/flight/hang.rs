//! From who waits for whom to who is at fault.
//!
//! Every chain of waiting ends in a disagreement, in a rank that stopped issuing calls, in calls that
//! met and never ended, in a cycle, or in a rank of which nothing is known.

use std::cmp::Reverse;
use std::collections::{BTreeSet, HashMap, HashSet, VecDeque};

use debubble_sim::WorkerId;
use debubble_sim::internal::name_workers;

use super::describe::SHOWN;
use super::divergence::Divergence;
use super::dump::{Batching, History, State};
use super::finding::DumpFinding;
use super::job::{CallId, Job, Pairing};
use super::waits::{Absence, Front, Need, Waits};

/// The findings, and what keeps more from being found.
pub(super) fn find(job: &Job, divergence: &Divergence) -> (Vec<DumpFinding>, Vec<String>) {
    let waits = Waits::of(job);
    let mut open = Unexplained::new(&waits);
    let mut findings = Vec::new();
    let mut stopped = HashSet::new();
    let mut stalled = HashSet::new();
    for (number, front) in waits.fronts.iter().enumerate() {
        let idle = absent(front, |why| why == Absence::Idle);
        if front.calls.iter().any(|call| divergence.affected.contains(call)) {
            open.explain(number);
        } else if !idle.is_empty() {
            let new: Vec<WorkerId> = idle.into_iter().filter(|rank| stopped.insert(*rank)).collect();
            findings.extend((!new.is_empty()).then(|| never_issued(job, front, new)));
            open.explain(number);
        } else if is_stalled(front, &waits) {
            let calls: Vec<CallId> = front.calls.iter().copied().chain(front.met.iter().map(|met| met.0)).collect();
            findings.extend((!stalled.contains(&calls[0])).then(|| stall(job, &calls)));
            stalled.extend(calls);
            open.explain(number);
        }
    }
    open.set_aside_dead_ends();
    let mut unknowns = Vec::new();
    for start in 0..waits.fronts.len() {
        while let Some(mut cycle) = open.cycle_from(start) {
            let lowest = (0..cycle.len()).min_by_key(|step| cycle[*step].1.rank).unwrap_or(0);
            cycle.rotate_left(lowest + 1);
            let finding = deadlock(job, &waits, &cycle);
            if cycle.iter().any(|(_, need)| may_be_in_one_batch(job, need)) {
                unknowns.push(format!(
                    "whether {}: they do unless their sends and receives are batched, which only stack traces would \
                     show; set TORCH_INCLUDE_STACK_TRACE=1",
                    finding.headline
                ));
            } else {
                findings.push(finding);
            }
            open.explain(cycle[0].0);
        }
    }
    let unknown = waits.fronts.iter().find_map(|front| {
        let ranks = absent(front, |why| why == Absence::Unknown);
        let suspects = name_workers("rank", &ranks);
        (!ranks.is_empty())
            .then(|| format!("whether {suspects} ever came to {}: look there first", describe_blocked(job, front)))
    });
    unknowns.truncate(SHOWN);
    unknowns.extend(unknown);
    (findings, unknowns)
}

/// Whether the call that is needed may be in one batch with the call that seems to hold it up.
fn may_be_in_one_batch(job: &Job, need: &Need) -> bool {
    let Absence::Busy { front, part: Some(part) } = need.why else { return false };
    job.calls[front + 1..=part].iter().all(|call| call.batching == Batching::MayContinueBatch)
}

fn absent(front: &Front, is_wanted: impl Fn(Absence) -> bool) -> Vec<WorkerId> {
    let ranks = front.needs.iter().filter(|need| is_wanted(need.why)).map(|need| need.rank);
    ranks.collect::<BTreeSet<_>>().into_iter().collect()
}

/// A guessed partner in a batch that waits for something else may well belong to an earlier message.
fn is_stalled(front: &Front, waits: &Waits) -> bool {
    let is_sure = |(call, pairing): &(CallId, Pairing)| {
        *pairing == Pairing::Known || waits.fronts[waits.numbers[call]].needs.is_empty()
    };
    front.needs.is_empty() && front.met.iter().all(is_sure)
}

fn describe_blocked(job: &Job, front: &Front) -> String {
    let ranks = job.ranks_of(front.calls.iter().copied());
    format!("{} on {}", job.describe(front.calls[0]), name_workers("rank", &ranks))
}

fn never_issued(job: &Job, front: &Front, culprits: Vec<WorkerId>) -> DumpFinding {
    let (who, first) = (name_workers("rank", &culprits), culprits[0]);
    let headline = format!("{who} never issued the partner of {}", describe_blocked(job, front));
    let mut finding = job.finding("deadlock", headline, culprits, &front.calls[..1]);
    let is_only_active = job.rank(first).is_some_and(|rank| rank.history == History::OnlyActive);
    finding.steps.push(match job.rank(first).and_then(|rank| rank.calls.clone().last()) {
        _ if is_only_active => format!("all calls of rank {first} have ended, so its only-active dump leaves them out"),
        Some(last) => format!("all calls of rank {first} have ended; the last was {}", job.describe(last)),
        None => format!("rank {first} has made no call at all"),
    });
    finding.notes.push(format!("{who} crashed, took another branch, or got stuck outside communication"));
    finding
}

fn stall(job: &Job, calls: &[CallId]) -> DumpFinding {
    let ranks = job.ranks_of(calls.iter().copied());
    let unstarted = job.ranks_of(calls.iter().copied().filter(|call| job.calls[*call].state == State::Issued));
    let everyone = name_workers("rank", &ranks);
    let headline = format!("{} met all its partners, and never ended on {everyone}", job.describe(calls[0]));
    let lags = !unstarted.is_empty() && unstarted != ranks;
    let step = lags.then(|| format!("it never started on {}", name_workers("rank", &unstarted)));
    let mut finding = job.finding("stalled", headline, if lags { unstarted } else { ranks }, calls);
    finding.steps.extend(step);
    finding
        .notes
        .push("look at the network, the GPUs and whether a process died, unless the job was still running".into());
    finding
}

fn deadlock(job: &Job, waits: &Waits, cycle: &[(usize, Need)]) -> DumpFinding {
    // Of each front, the call of the rank that the step before it waits for.
    let blocked_at = |need: &Need| match need.why {
        Absence::Busy { front, part } => (front, part),
        Absence::Idle | Absence::Unknown => unreachable!("only a busy rank waits in turn"),
    };
    let mut calls: Vec<CallId> = cycle.iter().map(|(_, need)| blocked_at(need).0).collect();
    calls.rotate_right(1);
    let ranks = job.ranks_of(calls.iter().copied());
    let verb = if ranks.len() == 1 { "waits for itself" } else { "wait for each other" };
    let headline = format!("{} {verb}", name_workers("rank", &ranks));
    let odd = absent_minority(waits, cycle);
    let mut finding = job.finding("deadlock", headline, odd.clone().unwrap_or(ranks), &calls);

    let mut is_assumed = false;
    for (step, (call, (_, need))) in calls.iter().zip(cycle).enumerate() {
        let (front, part) = blocked_at(need);
        is_assumed |= part.is_some_and(|part| job.calls[part].group != job.calls[front].group);
        let (rank, peer, ahead) = (job.rank_of(*call), need.rank, job.describe(front));
        let reason = match part {
            Some(_) if job.collective_of(*call).is_some() => format!("rank {peer}, which has it behind {ahead}"),
            Some(part) => format!("{}, which is behind {ahead} on rank {peer}", job.describe(part)),
            None => format!("rank {peer}, which has not issued its part and stands at {ahead}"),
        };
        finding
            .steps
            .extend((step < SHOWN).then(|| format!("rank {rank}: {} waits for {reason}", job.describe(*call))));
    }
    finding.steps.extend((cycle.len() > SHOWN).then(|| format!("... {} more like these ...", cycle.len() - SHOWN)));
    finding.notes.extend(
        odd.map(|odd| format!("most likely at fault: {}, unlike the rest of the group", name_workers("rank", &odd))),
    );
    if is_assumed {
        finding
            .notes
            .push("dumps show no streams: a call is taken to wait behind unfinished calls of other groups".into());
    }
    finding
}

/// The few ranks that stay away from a collective of the cycle to which most have come.
fn absent_minority(waits: &Waits, cycle: &[(usize, Need)]) -> Option<Vec<WorkerId>> {
    let fronts = cycle.iter().map(|(front, _)| &waits.fronts[*front]);
    let mut lopsided: Vec<&Front> = fronts.filter(|front| front.needs.len() < front.calls.len()).collect();
    let rarity = |front: &Front| (front.needs.len(), Reverse(front.calls.len()));
    lopsided.sort_by_key(|front| rarity(front));
    let rarest =
        lopsided.first().filter(|first| lopsided.get(1).is_none_or(|second| rarity(second) != rarity(first)))?;
    Some(absent(rarest, |why| why != Absence::Unknown))
}

/// The fronts for whose wait no cause has been named yet.
struct Unexplained<'a> {
    waits: &'a Waits,
    is_open: Vec<bool>,
    /// For each front, those that wait for it.
    waiters: Vec<Vec<usize>>,
}

impl<'a> Unexplained<'a> {
    fn new(waits: &'a Waits) -> Self {
        let mut waiters = vec![Vec::new(); waits.fronts.len()];
        for front in 0..waits.fronts.len() {
            waits.awaited(front).for_each(|(awaited, _)| waiters[awaited].push(front));
        }
        Self { waits, is_open: vec![true; waits.fronts.len()], waiters }
    }

    /// Closes a front and all that wait for it.
    fn explain(&mut self, front: usize) {
        let mut stack = vec![front];
        while let Some(front) = stack.pop() {
            if std::mem::take(&mut self.is_open[front]) {
                stack.extend(&self.waiters[front]);
            }
        }
    }

    /// Closes the fronts that lead to no cycle, so that each open one waits for an open one.
    fn set_aside_dead_ends(&mut self) {
        let mut exits: Vec<usize> = (0..self.is_open.len()).map(|front| self.waits.awaited(front).count()).collect();
        let mut stack: Vec<usize> = (0..exits.len()).filter(|front| exits[*front] == 0).collect();
        while let Some(front) = stack.pop() {
            self.is_open[front] = false;
            for waiter in &self.waiters[front] {
                exits[*waiter] -= 1;
                stack.extend((exits[*waiter] == 0).then_some(*waiter));
            }
        }
    }

    /// Follows an open front until it comes round, and gives a shortest cycle through that point.
    fn cycle_from(&self, mut start: usize) -> Option<Vec<(usize, Need)>> {
        let awaited = |front: usize| self.waits.awaited(front).filter(|(next, _)| self.is_open[*next]);
        let mut seen = HashSet::new();
        while self.is_open[start] && seen.insert(start) {
            start = awaited(start).next()?.0;
        }
        let mut came_from: HashMap<usize, (usize, Need)> = HashMap::new();
        let mut queue = VecDeque::from_iter(self.is_open[start].then_some(start));
        while !came_from.contains_key(&start) {
            let front = queue.pop_front()?;
            for (next, need) in awaited(front) {
                came_from.entry(next).or_insert_with(|| {
                    queue.push_back(next);
                    (front, need)
                });
            }
        }
        let before = |(front, _): &(usize, Need)| (*front != start).then(|| came_from[front]);
        let mut cycle: Vec<_> = std::iter::successors(Some(came_from[&start]), before).collect();
        cycle.reverse();
        Some(cycle)
    }
}
