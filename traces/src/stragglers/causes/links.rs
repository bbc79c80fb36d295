//! Transfers that take longer than the same transfers do between other ranks, or at other times.

use std::collections::{BTreeMap, BTreeSet};

use super::suspect::{CauseKind, Suspect};
use crate::profiler::nanos;
use crate::stragglers::job::Job;
use crate::stragglers::replay::{Change, Replay, Transfer};
use crate::stragglers::statistics::{group, leading, mean, medians, ratio};

/// A transfer is slow from this many times the usual.
const SLOW: f64 = 1.5;

/// Single transfers vary much, so a link is slow only if its transfers together take this many times the usual.
const SLOW_LINK: f64 = 1.4;

pub(super) fn slow(job: &Job, replay: &Replay) -> Option<Suspect> {
    let classed = || replay.transfers.iter().filter_map(|transfer| Some((transfer.class?, transfer)));
    let by_link = medians(classed().map(|(class, transfer)| ((class, transfer.link), transfer.time)));
    let typical = medians(by_link.iter().map(|((class, _), time)| (*class, *time)));
    let due = |transfer: &Transfer| {
        transfer
            .class
            .map(|class| typical[&class])
            .filter(|usual| transfer.time > SLOW * usual)
            .unwrap_or(transfer.time)
    };
    let totals = group(classed().map(|(_, transfer)| (transfer.link, (transfer.time, due(transfer)))));
    let total = |link: usize| totals[&link].iter().fold((0.0, 0.0), |(taken, due), one| (taken + one.0, due + one.1));
    let unusual = unusual_links(replay);
    let slow: BTreeMap<usize, (f64, f64)> =
        unusual.iter().map(|link| (*link, total(*link))).filter(|(_, (taken, due))| *taken > SLOW_LINK * due).collect();
    let links = leading(slow.iter().map(|(link, (taken, due))| (*link, taken - due)));
    let message = format!(
        "transfers between {} take longer than the same ones usually do",
        job.name_ranks(&replay.links[*links.first()?])
    );
    let ranks = leading(
        links.iter().flat_map(|link| replay.links[*link].iter().map(|rank| (*rank, slow[link].0 - slow[link].1))),
    );
    let evidence = links.iter().map(|link| {
        let (count, (taken, due)) = (totals[link].len() as f64, slow[link]);
        let ranks = job.name_ranks(&replay.links[*link]);
        format!(
            "a transfer between {ranks} takes {}, against {}, without waiting for its members",
            nanos(taken / count),
            nanos(due / count)
        )
    });
    let factor = |transfer: &Transfer| match slow.get(&transfer.link) {
        None => 1.0,
        Some((taken, due)) if transfer.class.is_none() => ratio(*due, *taken),
        Some(_) => ratio(due(transfer), transfer.time),
    };
    let change = Change { transfers: replay.transfers.iter().map(factor).collect(), ..Change::default() };
    let cure = "test those ranks' NICs, cables and switch with nccl-tests, or move them into one node";
    Some(Suspect::new(CauseKind::SlowLink, ranks, message, change, cure).with_evidence(evidence))
}

/// The links that stand out from the variation on the typical link of some class, or have no other to compare with.
fn unusual_links(replay: &Replay) -> BTreeSet<usize> {
    const DEVIATIONS: f64 = 4.0;
    let times =
        group(replay.transfers.iter().filter_map(|transfer| Some(((transfer.class?, transfer.link), transfer.time))));
    let links =
        times.iter().filter_map(|((class, link), times)| Some((*class, (mean(times.iter().copied())?, *link, times))));
    let mut unusual = BTreeSet::new();
    for mut links in group(links).into_values() {
        links.sort_by(|a, b| a.0.total_cmp(&b.0));
        let (usual, _, of_usual) = links[(links.len() - 1) / 2];
        let variance = mean(of_usual.iter().map(|time| (time - usual).powi(2))).unwrap_or(0.0);
        let error = |count: usize| (variance / count as f64 + variance / of_usual.len() as f64).sqrt();
        let stand_out =
            links.iter().filter(|(own, _, times)| links.len() == 1 || own - usual > DEVIATIONS * error(times.len()));
        unusual.extend(stand_out.map(|(_, link, _)| *link));
    }
    unusual
}
