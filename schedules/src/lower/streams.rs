//! One worker's streams, and the events that order them.

use debubble_sim::{EventId, Op, OpKind, Template, WorkerBuilder};

/// A stream of the worker.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Stream(usize);

/// The compute stream.
pub(super) const COMPUTE: Stream = Stream(0);

struct StreamState {
    name: String,
    record: Option<Template>,
    wait: Option<Template>,
    /// How many ops the compute stream had when this stream last waited for it.
    caught_up: u32,
}

/// Writes one worker's ops.
pub(super) struct Streams<'a> {
    pub worker: WorkerBuilder<'a>,
    streams: Vec<StreamState>,
    /// The program's events. Every worker uses the same names.
    events: &'a mut Vec<EventId>,
    used_events: usize,
    spare_events: Vec<EventId>,
    compute_ops: u32,
}

impl<'a> Streams<'a> {
    pub(super) fn new(worker: WorkerBuilder<'a>, events: &'a mut Vec<EventId>) -> Self {
        let mut streams =
            Self { worker, streams: Vec::new(), events, used_events: 0, spare_events: Vec::new(), compute_ops: 0 };
        streams.open("compute".into());
        streams
    }

    pub(super) fn open(&mut self, name: String) -> Stream {
        self.streams.push(StreamState { name, record: None, wait: None, caught_up: 0 });
        Stream(self.streams.len() - 1)
    }

    pub(super) fn name(&self, stream: Stream) -> &str {
        &self.streams[stream.0].name
    }

    /// Issues a template that runs on `stream`.
    #[inline(always)]
    pub(super) fn issue(&mut self, stream: Stream, template: Template, number: u32) {
        self.worker.repeat(template, number);
        self.compute_ops += u32::from(stream == COMPUTE);
    }

    /// Notes an op that was given to the compute stream through [`Self::worker`].
    pub(super) fn count_compute_op(&mut self) {
        self.compute_ops += 1;
    }

    /// Records an event after all that `stream` has been given, for one later [`Self::wait`].
    #[inline(always)]
    pub(super) fn record(&mut self, stream: Stream) -> EventId {
        let event = self.spare_events.pop().unwrap_or_else(|| self.new_event());
        let template = self.streams[stream.0].record.unwrap_or_else(|| self.event_template(stream, OpKind::Record));
        self.worker.repeat(template, event.0);
        event
    }

    /// Holds `stream` until the event, which is then free for reuse.
    #[inline(always)]
    pub(super) fn wait(&mut self, stream: Stream, event: EventId) {
        let template = self.streams[stream.0].wait.unwrap_or_else(|| self.event_template(stream, OpKind::Wait));
        self.issue(stream, template, event.0);
        self.spare_events.push(event);
    }

    /// Frees an event that nothing will wait for.
    pub(super) fn discard(&mut self, event: EventId) {
        self.spare_events.push(event);
    }

    /// Holds `stream` until all that the compute stream has been given so far has ended.
    #[inline(always)]
    pub(super) fn follow_compute(&mut self, stream: Stream) {
        if stream != COMPUTE && self.streams[stream.0].caught_up != self.compute_ops {
            let event = self.record(COMPUTE);
            self.wait(stream, event);
            self.streams[stream.0].caught_up = self.compute_ops;
        }
    }

    #[cold]
    fn new_event(&mut self) -> EventId {
        if self.used_events == self.events.len() {
            self.events.push(self.worker.event(format!("e{}", self.used_events)));
        }
        self.used_events += 1;
        self.events[self.used_events - 1]
    }

    #[cold]
    fn event_template(&mut self, stream: Stream, kind: OpKind) -> Template {
        let state = &mut self.streams[stream.0];
        let template = self.worker.template(Op::new(kind).on(&state.name)).expect("it names no other worker");
        *(if kind == OpKind::Record { &mut state.record } else { &mut state.wait }).insert(template)
    }
}
