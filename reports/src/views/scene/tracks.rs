//! Sorting a worker's ops into tracks, in each of which they follow one another.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap};

use debubble_sim::{Nanos, OpId, OpKind, OpRef, StreamId, WorkerId};

use super::Scene;
use crate::views::text::shortened;

/// What a track holds, from the top of a worker's row down.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, serde::Serialize)]
#[serde(rename_all = "snake_case")]
pub(in crate::views) enum TrackKind {
    Compute,
    /// A worker's sends, drawn as a thin band along the bottom of its compute. They may overlap.
    Sends,
    /// Collectives, or when streams are shown any stream without compute.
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
    pub kind: TrackKind,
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
    pub(in crate::views) fn tracks_by_kind(&self, worker: WorkerId) -> Vec<Track> {
        let mut kinds = BTreeMap::from([(TrackKind::Compute, Vec::new())]);
        for op in self.program.ops_of(worker) {
            let kind = match op.kind() {
                OpKind::Compute => TrackKind::Compute,
                OpKind::Send(_) => TrackKind::Sends,
                OpKind::Collective(_) => TrackKind::Transfers,
                OpKind::Host => TrackKind::Host,
                _ => continue,
            };
            self.item(op.id()).into_iter().for_each(|item| kinds.entry(kind).or_default().push(item));
        }
        let most = |kind| if kind == TrackKind::Sends { 1 } else { Self::SIDE_BY_SIDE };
        kinds.into_iter().flat_map(|(kind, items)| pack(kind, "", items, most(kind))).collect()
    }

    /// A worker's tracks by stream, for a picture. The first is the stream `compute`.
    pub(in crate::views) fn tracks_by_stream(&self, worker: WorkerId) -> Vec<Track> {
        let mut streams = self.streams(worker, |op| self.item(op.id()));
        let host = streams.pop_if(|last| last.kind == TrackKind::Host);
        if streams.len() > Self::STREAMS {
            let rest = streams.split_off(Self::STREAMS - 1);
            let name = format!("{} more", rest.len());
            streams.push(Track {
                kind: TrackKind::Transfers,
                name,
                items: rest.into_iter().flat_map(|t| t.items).collect(),
            });
        }
        streams.into_iter().chain(host).flat_map(|t| pack(t.kind, &t.name, t.items, Self::SIDE_BY_SIDE)).collect()
    }

    /// A worker's tracks by stream, with no op left out or overlapping.
    pub(in crate::views) fn exact(&self, worker: WorkerId) -> Vec<Track> {
        let streams = self.streams(worker, |op| self.exact_item(op));
        streams.into_iter().flat_map(|track| pack(track.kind, &track.name, track.items, usize::MAX)).collect()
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
        let track = |kind, name: &str| Track { kind, name: shortened(name, 60), items: Vec::new() };
        let mut streams = BTreeMap::from([(StreamId::COMPUTE, track(TrackKind::Compute, "compute"))]);
        let mut host = track(TrackKind::Host, "host");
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
            let stream = streams.entry(op.stream()).or_insert_with(|| track(TrackKind::Transfers, name()));
            stream.items.push(item);
            if op.kind() == OpKind::Compute {
                stream.kind = TrackKind::Compute;
            }
        }
        streams.into_values().chain((!host.items.is_empty()).then_some(host)).collect()
    }
}

/// Distributes items over at most `most` tracks, each to the first that is free, or else to the last.
fn pack(kind: TrackKind, name: &str, mut items: Vec<Item>, most: usize) -> Vec<Track> {
    items.sort_by_key(|item| item.start);
    let mut tracks = vec![Vec::new()];
    let mut free = BinaryHeap::from([Reverse(0)]);
    let mut taken: BinaryHeap<Reverse<(Nanos, usize)>> = BinaryHeap::new();
    for item in items {
        while let Some(&Reverse((end, track))) = taken.peek()
            && end <= item.start
        {
            taken.pop();
            free.push(Reverse(track));
        }
        if free.is_empty() && tracks.len() < most {
            free.push(Reverse(tracks.len()));
            tracks.push(Vec::new());
        }
        let track = free.pop().map(|Reverse(track)| track);
        taken.extend(track.map(|track| Reverse((item.end, track))));
        tracks[track.unwrap_or(most - 1)].push(item);
    }
    tracks.into_iter().map(|items| Track { kind, name: name.to_owned(), items }).collect()
}
