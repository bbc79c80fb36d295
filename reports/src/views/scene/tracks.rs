//! Sorting a worker's ops into tracks, in each of which they follow one another.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap};

use debubble_sim::{Nanos, OpId, OpKind, OpRef, StreamId, WorkerId};

use super::Scene;
use crate::views::text::shortened;

/// What a track holds, from the top of a worker's row down.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, serde::Serialize)]
#[serde(rename_all = "snake_case")]
pub(in crate::views) enum Role {
    Compute,
    /// A worker's sends, drawn as a thin band along the foot of its compute. They may overlap.
    Sends,
    /// Collectives, or with streams unfolded any stream without compute.
    Transfers,
    Host,
}

#[derive(Clone, Copy)]
pub(in crate::views) struct Item {
    pub op: OpId,
    pub start: Nanos,
    pub end: Nanos,
}

pub(in crate::views) struct Track {
    pub role: Role,
    /// The stream's name, if it is one.
    pub name: String,
    /// In order of their starts.
    pub items: Vec<Item>,
}

impl Scene<'_> {
    /// Ops that run side by side get up to so many tracks in a picture, and then overlap.
    const SIDE_BY_SIDE: usize = 4;

    /// Streams past so many share their tracks in a picture.
    const STREAMS: usize = 16;

    /// The op's place in time, if it took any and is in the window.
    fn item(&self, op: OpId) -> Option<Item> {
        let span = self.timeline.span(op).filter(|span| span.end > span.start)?;
        self.is_visible(span.start, span.end).then_some(Item { op, start: span.start, end: span.end })
    }

    /// A worker's tracks by kind of op. The first is for compute, even if there is none.
    pub(in crate::views) fn folded(&self, worker: WorkerId) -> Vec<Track> {
        let mut roles = BTreeMap::from([(Role::Compute, Vec::new())]);
        for op in self.program.ops_of(worker) {
            let role = match op.kind() {
                OpKind::Compute => Role::Compute,
                OpKind::Send(_) => Role::Sends,
                OpKind::Collective(_) => Role::Transfers,
                OpKind::Host => Role::Host,
                _ => continue,
            };
            self.item(op.id()).into_iter().for_each(|item| roles.entry(role).or_default().push(item));
        }
        let most = |role| if role == Role::Sends { 1 } else { Self::SIDE_BY_SIDE };
        roles.into_iter().flat_map(|(role, items)| pack(role, "", items, most(role))).collect()
    }

    /// A worker's tracks by stream, for a picture. The first is the stream `compute`.
    pub(in crate::views) fn unfolded(&self, worker: WorkerId) -> Vec<Track> {
        let mut streams = self.streams(worker, |op| self.item(op.id()));
        let host = streams.pop_if(|last| last.role == Role::Host);
        if streams.len() > Self::STREAMS {
            let rest = streams.split_off(Self::STREAMS - 1);
            let name = format!("{} more", rest.len());
            streams.push(Track {
                role: Role::Transfers,
                name,
                items: rest.into_iter().flat_map(|t| t.items).collect(),
            });
        }
        streams.into_iter().chain(host).flat_map(|t| pack(t.role, &t.name, t.items, Self::SIDE_BY_SIDE)).collect()
    }

    /// A worker's tracks by stream, with no op left out or overlapping.
    pub(in crate::views) fn exact(&self, worker: WorkerId) -> Vec<Track> {
        let streams = self.streams(worker, |op| self.exact_item(op));
        streams.into_iter().flat_map(|track| pack(track.role, &track.name, track.items, usize::MAX)).collect()
    }

    /// Whether [`Self::exact`] has this op.
    pub(in crate::views) fn has_exact(&self, op: OpId) -> bool {
        let op = self.program.op(op);
        self.workers.binary_search(&op.worker()).is_ok() && self.exact_item(op).is_some()
    }

    /// A transfer that took no time gets two nanoseconds, so that its arrow has a length.
    fn exact_item(&self, op: OpRef<'_>) -> Option<Item> {
        let span = self.timeline.span(op.id())?;
        let end = span.end.max(span.start + Nanos(if op.kind().communicates() { 2 } else { 0 }));
        let is_shown = span.start <= self.time.end && end >= self.time.start;
        is_shown.then_some(Item { op: op.id(), start: span.start, end })
    }

    /// One unsorted track for each stream, and last the host's.
    fn streams(&self, worker: WorkerId, item: impl Fn(OpRef<'_>) -> Option<Item>) -> Vec<Track> {
        let track = |role, name: &str| Track { role, name: shortened(name, 60), items: Vec::new() };
        let mut streams = BTreeMap::from([(StreamId::COMPUTE, track(Role::Compute, "compute"))]);
        let mut host = track(Role::Host, "host");
        for op in self.program.ops_of(worker) {
            if matches!(op.kind(), OpKind::Record | OpKind::Wait | OpKind::Group) {
                continue;
            }
            let Some(item) = item(op) else { continue };
            if op.kind().is_on_host() {
                host.items.push(item);
                continue;
            }
            let name = || self.program.stream_name(op.stream());
            let stream = streams.entry(op.stream()).or_insert_with(|| track(Role::Transfers, name()));
            stream.items.push(item);
            if op.kind() == OpKind::Compute {
                stream.role = Role::Compute;
            }
        }
        streams.into_values().chain((!host.items.is_empty()).then_some(host)).collect()
    }
}

/// Deals items to at most `most` tracks, each to the first that is free, or else to the last.
fn pack(role: Role, name: &str, mut items: Vec<Item>, most: usize) -> Vec<Track> {
    items.sort_by_key(|item| item.start);
    let mut lanes = vec![Vec::new()];
    let mut free = BinaryHeap::from([Reverse(0)]);
    let mut taken: BinaryHeap<Reverse<(Nanos, usize)>> = BinaryHeap::new();
    for item in items {
        while let Some(&Reverse((end, lane))) = taken.peek()
            && end <= item.start
        {
            taken.pop();
            free.push(Reverse(lane));
        }
        if free.is_empty() && lanes.len() < most {
            free.push(Reverse(lanes.len()));
            lanes.push(Vec::new());
        }
        let lane = free.pop().map(|Reverse(lane)| lane);
        taken.extend(lane.map(|lane| Reverse((item.end, lane))));
        lanes[lane.unwrap_or(most - 1)].push(item);
    }
    lanes.into_iter().map(|items| Track { role, name: name.to_owned(), items }).collect()
}
