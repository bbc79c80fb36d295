//! How many GPUs a test ran on, and on how many nodes, from `Rank` lines that people often cut down.
//!
//! A gap between ranks is such a cut, unless `NCCL_TESTS_SPLIT` made it. The rows tell the two apart: a shard is the
//! size over the GPUs, and an all-reduce's busbw / algbw is 2(n - 1)/n.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::RangeInclusive;

use debubble_sim::Collective;
use debubble_sim::internal::{LinkOp, limits};

use super::run::{Device, Run};

pub(super) struct Group {
    pub gpus: Option<u32>,
    pub nodes: Option<u32>,
    /// Whether `Rank` lines are there for only some of the GPUs.
    pub is_abridged: bool,
}

/// The devices of group 0, by rank.
fn members(devices: &[Device]) -> BTreeMap<u32, &Device> {
    devices.iter().filter(|device| device.group == 0).map(|device| (device.rank, device)).collect()
}

/// The group's size as the `Rank` lines alone suggest it, or 0.
pub(super) fn listed_size(devices: &[Device]) -> u32 {
    let ranks = devices.iter().map(|device| device.rank.saturating_add(1)).max().unwrap_or(0);
    let groups = devices.iter().map(|device| device.group.saturating_add(1)).max().unwrap_or(1);
    let is_whole = devices.iter().map(|device| device.rank).collect::<BTreeSet<_>>().len() == ranks as usize;
    let listed = members(devices).len() as u32;
    if is_whole { listed } else { listed.max(ranks / groups) }
}

pub(super) fn of(run: &Run, operation: LinkOp) -> Group {
    let members = members(&run.devices);
    let (listed, suggested) = (members.len() as u32, listed_size(&run.devices));
    let by_rows = |sizes: RangeInclusive<u32>| {
        let fitting = [suggested, listed].into_iter().find(|size| sizes.contains(size));
        fitting.or_else(|| sizes.filter(|size| *size > suggested).max_by_key(|size| size.trailing_zeros()))
    };
    let gpus = sizes_by_rows(run, operation).and_then(by_rows).unwrap_or(suggested);
    let nodes = match listed {
        0 => None,
        _ if listed == gpus => Some(members.values().map(|device| &device.host).collect::<BTreeSet<_>>().len() as u32),
        _ if run.devices.iter().any(|device| device.group > 0) => None,
        _ => node_size(&members, gpus).map(|size| gpus / size),
    };
    Group { gpus: (gpus > 0).then_some(gpus), nodes, is_abridged: 0 < listed && listed < gpus }
}

/// The sizes of group that the rows allow, if they say anything.
fn sizes_by_rows(run: &Run, operation: LinkOp) -> Option<RangeInclusive<u32>> {
    let row = run.largest_row()?;
    let (least, most) = if row.is_sharded() {
        let shards = row.size.checked_div(row.counted).filter(|shards| shards * row.counted == row.size)?;
        (shards as f64, shards as f64)
    } else if operation == LinkOp::Collective(Collective::AllReduce) && row.algbw > row.rounding {
        let size = |ratio: f64| if ratio < 2.0 { 2.0 / (2.0 - ratio) } else { f64::INFINITY };
        let ratio = |error: f64| (row.busbw + error) / (row.algbw - error);
        (size(ratio(-row.rounding)).ceil(), size(ratio(row.rounding)).floor())
    } else {
        return None;
    };
    (least >= 2.0 && most <= limits::WORKERS as f64).then_some(least as u32..=most as u32)
}

/// The GPUs in a node: a number that agrees with every listed host and device, the usual ones first.
fn node_size(members: &BTreeMap<u32, &Device>, gpus: u32) -> Option<u32> {
    // With one visible GPU for each process, every device is number 0.
    let places: BTreeSet<_> = members.values().map(|device| (&device.host, device.number)).collect();
    let are_numbered = places.len() == members.len();
    let agrees = |size: &u32| {
        let is_in_place = |device: &&Device| device.number.is_none_or(|number| number == device.rank % size);
        let neighbours = || members.values().zip(members.values().skip(1));
        gpus.is_multiple_of(*size)
            && (!are_numbered || members.values().all(is_in_place))
            && neighbours().all(|(one, next)| (one.host == next.host) == (one.rank / size == next.rank / size))
    };
    [8, 4].into_iter().chain((1..=gpus.min(128)).rev()).find(agrees)
}
