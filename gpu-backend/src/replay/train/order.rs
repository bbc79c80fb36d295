//! Which of a worker's ops are sure to have ended before another starts, by that worker's ops alone.

use std::collections::HashMap;

use debubble_sim::{CommId, EventId, OpKind, OpRef, StreamId};

/// The end of the `count`th op of a stream.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Point {
    pub stream: StreamId,
    count: u32,
}

/// A vector clock: for each stream, how many of its ops have ended.
#[derive(Clone, Debug, Default)]
pub(super) struct Clock(Vec<u32>);

impl Clock {
    pub(super) fn has_passed(&self, point: Point) -> bool {
        self.0.get(point.stream.index()).is_some_and(|count| *count >= point.count)
    }

    fn join(&mut self, other: Option<&Self>) {
        for (stream, count) in other.iter().flat_map(|other| other.0.iter().enumerate()) {
            let own = self.count(stream);
            *own = (*own).max(*count);
        }
    }

    fn count(&mut self, stream: usize) -> &mut u32 {
        self.0.resize(self.0.len().max(stream + 1), 0);
        &mut self.0[stream]
    }
}

#[derive(Default)]
pub(super) struct Order {
    host: Clock,
    streams: HashMap<StreamId, Clock>,
    events: HashMap<EventId, Clock>,
    comms: HashMap<CommId, Clock>,
}

impl Order {
    /// Takes the worker's next call. For one on a stream, gives what has ended by its start, and its own end.
    pub(super) fn issue(&mut self, call: OpRef<'_>) -> Option<(Clock, Point)> {
        let record = call.event().and_then(|event| self.events.get(&event));
        match call.kind() {
            OpKind::SyncEvent => self.host.join(record),
            OpKind::SyncStream => self.host.join(self.streams.get(&call.stream())),
            OpKind::SyncDevice => self.streams.values().for_each(|clock| self.host.join(Some(clock))),
            _ => {}
        }
        if call.kind().is_on_host() {
            return None;
        }
        let clock = self.streams.entry(call.stream()).or_default();
        clock.join(Some(&self.host));
        clock.join(record.filter(|_| call.kind() == OpKind::Wait));
        clock.join(self.comms.get(&call.comm()).filter(|_| call.kind().communicates()));
        let start = clock.clone();
        let count = clock.count(call.stream().index());
        *count += 1;
        let end = Point { stream: call.stream(), count: *count };
        if call.kind().communicates() {
            self.comms.insert(call.comm(), clock.clone());
        }
        if let Some(event) = call.event().filter(|_| call.kind() == OpKind::Record) {
            self.events.insert(event, clock.clone());
        }
        Some((start, end))
    }
}
