//! Calls that meet and disagree, and calls that ended with nothing to meet.

use std::collections::{BTreeMap, HashSet};

use debubble_sim::WorkerId;
use debubble_sim::internal::name_workers;

use super::DumpFault;
use super::dump::{Body, Payload};
use super::job::{CallId, Channel, End, Job, Pairing, Partner};
use super::words::SHOWN;

/// The first disagreement of each group and each channel. What follows there is its consequence.
#[derive(Default)]
pub(super) struct Divergence {
    pub faults: Vec<DumpFault>,
    /// The calls of those groups and channels.
    pub affected: HashSet<CallId>,
}

pub(super) fn find(job: &Job) -> Divergence {
    let mut divergence = Divergence::default();
    let mut diverged = None;
    for ((group, sequence), calls) in &job.meetings {
        if diverged != Some(*group) {
            let fault = compare_meeting(job, *group, *sequence, calls);
            diverged = fault.is_some().then_some(*group);
            divergence.faults.extend(fault);
        }
        if diverged == Some(*group) {
            divergence.affected.extend(calls);
        }
    }
    for channel in &job.channels {
        if let Some(fault) = compare_channel(job, channel) {
            divergence.faults.push(fault);
            divergence.affected.extend(channel.sends.iter().chain(&channel.recvs).map(|end| end.0));
        }
    }
    divergence
}

fn payload_kind(one: &Payload, other: &Payload) -> &'static str {
    if one.bytes() == other.bytes() { "wrong_message" } else { "size_mismatch" }
}

fn compare_meeting(job: &Job, group: usize, sequence: u64, calls: &[CallId]) -> Option<DumpFault> {
    let content = |call: &CallId| match &job.calls[*call].body {
        Body::Collective { name, payload, .. } => (name.as_str(), payload.as_ref()),
        Body::Transfers(_) => unreachable!("only collectives meet"),
    };
    let name = content(&calls[0]).0;
    let kind = if calls.iter().any(|call| content(call).0 != name) {
        "collective_mismatch"
    } else {
        let mut payloads = calls.iter().filter_map(|call| content(call).1);
        let first = payloads.next()?;
        payload_kind(first, payloads.find(|other| *other != first)?)
    };

    let mut camps: BTreeMap<_, Vec<CallId>> = BTreeMap::new();
    calls.iter().for_each(|call| camps.entry(content(call)).or_default().push(*call));
    let mut camps: Vec<Vec<CallId>> = camps.into_values().collect();
    camps.sort_by_key(|camp| (camp.len(), camp[0]));
    let has_majority = camps[camps.len() - 1].len() > camps[camps.len() - 2].len();
    let culprits = job.ranks_of(camps[..camps.len() - usize::from(has_majority)].concat());
    let (who, which) =
        (name_workers("rank", &culprits), format!("collective #{sequence} of {}", job.tell_group(group)));
    let headline = match (has_majority, culprits.len()) {
        (true, 1) => format!("{who} departs from the others at {which}"),
        (true, _) => format!("{who} depart from the others at {which}"),
        (false, _) => format!("{who} disagree at {which}"),
    };
    let mut fault = job.fault(kind, headline, culprits, &camps.iter().map(|camp| camp[0]).collect::<Vec<_>>());
    fault.steps.extend(camps.iter().take(SHOWN).map(|camp| {
        let (name, payload) = content(&camp[0]);
        let size = payload.map(|payload| format!(" of {payload}")).unwrap_or_default();
        format!("{} issued {name}{size}", name_workers("rank", &job.ranks_of(camp.iter().copied())))
    }));
    Some(fault)
}

fn compare_channel(job: &Job, channel: &Channel) -> Option<DumpFault> {
    let payload = |(call, place): End| job.transfers(call)[place].payload.as_ref();
    channel.pairs().take(channel.sends.len()).find_map(|(send, partner)| {
        let Partner::Issued(recv) = partner else { return None };
        let stands_alone = |(call, _): End| !job.has_ended(call) && job.transfers(call).len() == 1;
        let is_sure = channel.pairing == Pairing::Known || stands_alone(send) && stands_alone(recv);
        let (sent, expected) = (payload(send)?, payload(recv)?);
        (is_sure && sent != expected).then(|| {
            let headline = format!("{} meets {}", job.tell_in_full(send.0), job.tell_in_full(recv.0));
            let calls = [send.0, recv.0];
            let mut fault = job.fault(payload_kind(sent, expected), headline, job.ranks_of(calls), &calls);
            fault.steps.push(format!("rank {} sends {sent}", channel.sender));
            fault.steps.push(format!("rank {} expects {expected}", channel.receiver));
            fault
        })
    })
}

/// The ends of a channel that have ended, though their partners were never issued.
fn ended_alone<'a>(job: &'a Job, channel: &'a Channel) -> impl Iterator<Item = End> + 'a {
    let alone = channel.pairs().filter(|(end, partner)| *partner == Partner::NotIssued && job.has_ended(end.0));
    alone.map(|(end, _)| end).filter(|_| channel.pairing != Pairing::OneSided)
}

/// A sign that the dumps were taken at different times: one ends before a call that another shows to be over.
pub(super) fn skew(job: &Job) -> Vec<String> {
    let by_receive = job.channels.iter().find_map(|channel| {
        let recv = ended_alone(job, channel).find(|(call, place)| !job.transfers(*call)[*place].is_send)?;
        Some((channel.sender, recv.0))
    });
    let by_collective = || {
        (0..job.groups.len()).find_map(|group| {
            let mut meetings = job.meetings.range((group, 0)..=(group, u64::MAX)).rev();
            let (sequence, call) =
                meetings.find_map(|(key, calls)| Some((key.1, *calls.iter().find(|call| job.has_ended(**call))?)))?;
            let is_behind = |rank: &&WorkerId| match job.latest.get(&(group, **rank)) {
                Some(latest) => *latest < sequence,
                None => job.rank(**rank).is_some_and(|rank| rank.is_whole),
            };
            Some((*job.groups[group].ranks.iter().find(is_behind)?, call))
        })
    };
    Vec::from_iter(by_receive.or_else(by_collective).map(|(rank, call)| {
        format!(
            "{} has ended, yet rank {rank} shows no part in it: was that dump taken earlier?",
            job.tell_in_full(call)
        )
    }))
}

/// Sends that ended in a buffer, in a job where nothing else is amiss.
pub(super) fn unreceived(job: &Job) -> Vec<DumpFault> {
    let unreceived = job.channels.iter().filter_map(|channel| {
        let (send, _) = ended_alone(job, channel).next()?;
        let headline =
            format!("{} was buffered, and rank {} never receives it", job.tell_in_full(send), channel.receiver);
        Some(job.fault("incomplete", headline, vec![channel.receiver], &[send]))
    });
    unreceived.collect()
}
