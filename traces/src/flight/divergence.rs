//! Calls that meet and disagree, and calls that ended with nothing to meet.

use std::collections::{BTreeMap, HashSet};

use debubble_sim::WorkerId;
use debubble_sim::internal::name_workers;

use super::describe::SHOWN;
use super::dump::{Body, Payload};
use super::finding::DumpFinding;
use super::job::{CallId, Channel, End, Job, Pairing, Partner};

/// The first disagreement of each group and each channel. What follows there is its consequence.
#[derive(Default)]
pub(super) struct Divergence {
    pub findings: Vec<DumpFinding>,
    /// The calls of those groups and channels.
    pub affected: HashSet<CallId>,
}

pub(super) fn find(job: &Job) -> Divergence {
    let mut divergence = Divergence::default();
    let mut diverged = None;
    for ((group, sequence), calls) in &job.collectives {
        if diverged != Some(*group) {
            let finding =
                compare_collective(job, *group, *sequence, calls).or_else(|| compare_totals(job, *group, calls));
            diverged = finding.is_some().then_some(*group);
            divergence.findings.extend(finding);
        }
        if diverged == Some(*group) {
            divergence.affected.extend(calls);
        }
    }
    for channel in &job.channels {
        if let Some(finding) = compare_channel(job, channel) {
            divergence.findings.push(finding);
            divergence.affected.extend(channel.sends.iter().chain(&channel.recvs).map(|end| end.0));
        }
    }
    divergence
}

fn payload_kind(one: &Payload, other: &Payload) -> &'static str {
    if one.bytes() == other.bytes() { "wrong_message" } else { "size_mismatch" }
}

fn compare_collective(job: &Job, group: usize, sequence: u64, calls: &[CallId]) -> Option<DumpFinding> {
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

    let mut variants: BTreeMap<_, Vec<CallId>> = BTreeMap::new();
    calls.iter().for_each(|call| variants.entry(content(call)).or_default().push(*call));
    let mut variants: Vec<Vec<CallId>> = variants.into_values().collect();
    variants.sort_by_key(|variant| (variant.len(), variant[0]));
    let has_majority = variants[variants.len() - 1].len() > variants[variants.len() - 2].len();
    let culprits = job.ranks_of(variants[..variants.len() - usize::from(has_majority)].concat());
    let (who, which) =
        (name_workers("rank", &culprits), format!("collective #{sequence} of {}", job.describe_group(group)));
    let headline = match (has_majority, culprits.len()) {
        (true, 1) => format!("{who} departs from the others at {which}"),
        (true, _) => format!("{who} depart from the others at {which}"),
        (false, _) => format!("{who} disagree at {which}"),
    };
    let mut finding =
        job.finding(kind, headline, culprits, &variants.iter().map(|variant| variant[0]).collect::<Vec<_>>());
    finding.steps.extend(variants.iter().take(SHOWN).map(|variant| {
        let (name, payload) = content(&variant[0]);
        let size = payload.map(|payload| format!(" of {payload}")).unwrap_or_default();
        format!("{} issued {name}{size}", name_workers("rank", &job.ranks_of(variant.iter().copied())))
    }));
    Some(finding)
}

/// The members of an all-to-all may differ in size, but all that they send must be received.
fn compare_totals(job: &Job, group: usize, calls: &[CallId]) -> Option<DumpFinding> {
    if job.unlisted.contains(&group) || calls.len() != job.groups[group].ranks.len() {
        return None;
    }
    let exchanged = |call: &CallId| match &job.calls[*call].body {
        Body::Collective { exchanged, .. } => exchanged.as_deref(),
        Body::Transfers(_) => None,
    };
    let sizes: Vec<&(Payload, Payload)> = calls.iter().map(exchanged).collect::<Option<_>>()?;
    let sent: u128 = sizes.iter().map(|(input, _)| u128::from(input.bytes())).sum();
    let expected: u128 = sizes.iter().map(|(_, output)| u128::from(output.bytes())).sum();
    (sent != expected).then(|| {
        let headline =
            format!("the ranks of {} send {sent} bytes in all, and expect {expected}", job.describe(calls[0]));
        let mut finding = job.finding("size_mismatch", headline, job.ranks_of(calls.iter().copied()), calls);
        let step = |(call, (input, output)): (&CallId, &(Payload, Payload))| {
            format!("rank {} sends {input} and expects {output}", job.rank_of(*call))
        };
        finding.steps.extend(calls.iter().zip(sizes).take(SHOWN).map(step));
        finding.notes.push("their input and output splits disagree; the network is not at fault".into());
        finding
    })
}

fn compare_channel(job: &Job, channel: &Channel) -> Option<DumpFinding> {
    let payload = |(call, place): End| job.transfers(call)[place].payload.as_ref();
    channel.pairs().take(channel.sends.len()).find_map(|(send, partner)| {
        let Partner::Issued(recv) = partner else { return None };
        let stands_alone = |(call, _): End| !job.has_ended(call) && job.transfers(call).len() == 1;
        let is_sure = channel.pairing == Pairing::Known || stands_alone(send) && stands_alone(recv);
        let (sent, expected) = (payload(send)?, payload(recv)?);
        (is_sure && sent != expected).then(|| {
            let headline = format!("{} meets {}", job.describe_with_rank(send.0), job.describe_with_rank(recv.0));
            let calls = [send.0, recv.0];
            let mut finding = job.finding(payload_kind(sent, expected), headline, job.ranks_of(calls), &calls);
            finding.steps.push(format!("rank {} sends {sent}", channel.sender));
            finding.steps.push(format!("rank {} expects {expected}", channel.receiver));
            finding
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
            let mut collectives = job.collectives.range((group, 0)..=(group, u64::MAX)).rev();
            let (sequence, call) = collectives
                .find_map(|(key, calls)| Some((key.1, *calls.iter().find(|call| job.has_ended(**call))?)))?;
            let is_behind = |rank: &&WorkerId| match job.latest.get(&(group, **rank)) {
                Some(latest) => *latest < sequence,
                None => job.rank(**rank).is_some_and(|rank| rank.is_whole() || job.uses_gloo),
            };
            Some((*job.groups[group].ranks.iter().find(is_behind)?, call))
        })
    };
    Vec::from_iter(by_receive.or_else(by_collective).map(|(rank, call)| {
        let or_timed_out = if job.uses_gloo { ", or did it time out, which gloo records as an end" } else { "" };
        let call = job.describe_with_rank(call);
        format!("{call} has ended, yet rank {rank} shows no part in it: was that dump taken earlier{or_timed_out}?")
    }))
}

/// Sends that ended in a buffer, in a job where nothing else is amiss.
pub(super) fn unreceived(job: &Job) -> Vec<DumpFinding> {
    let unreceived = job.channels.iter().filter_map(|channel| {
        let (send, _) = ended_alone(job, channel).next()?;
        let headline =
            format!("{} was buffered, and rank {} never receives it", job.describe_with_rank(send), channel.receiver);
        Some(job.finding("incomplete", headline, vec![channel.receiver], &[send]))
    });
    unreceived.collect()
}
