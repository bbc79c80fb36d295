//! Reading one op of a program.

use std::fmt;

use super::{Extra, Key, Op, OpKind, Program, SHARED, Slot, Spec, UNNUMBERED};
use crate::payload::Payload;
use crate::{Action, BufferId, Bytes, CommId, EventId, Memory, Nanos, OpId, StreamId, WorkerId};

/// One op of a [`Program`]. It prints as its author would name it.
#[derive(Clone, Copy)]
pub struct OpRef<'a> {
    program: &'a Program,
    spec: &'a Spec,
    id: OpId,
    slot: Slot,
}

/// An op's name or `data`: a text, and perhaps a number that ends it.
#[derive(Clone, Copy, Debug)]
pub struct Label<'a> {
    text: &'a str,
    number: Option<u32>,
}

impl fmt::Display for Label<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.text)?;
        self.number.map_or(Ok(()), |number| write!(f, "{number}"))
    }
}

impl PartialEq for Label<'_> {
    #[inline]
    fn eq(&self, other: &Self) -> bool {
        if std::ptr::eq(self.text, other.text) {
            self.number == other.number
        } else {
            self.to_string() == other.to_string()
        }
    }
}

impl<'a> OpRef<'a> {
    /// `specs` are the program's. A loop that holds them itself need not find them again for each op.
    #[inline]
    pub(super) fn new(program: &'a Program, specs: &'a [Spec], id: OpId, slot: Slot) -> Self {
        Self { program, spec: &specs[slot.spec as usize], id, slot }
    }

    /// Its number in the program.
    #[inline]
    pub fn id(self) -> OpId {
        self.id
    }

    /// What it does.
    #[inline]
    pub fn kind(self) -> OpKind {
        self.spec.kind
    }

    /// Who issues it.
    #[inline]
    pub fn worker(self) -> WorkerId {
        if self.spec.worker == SHARED { self.program.worker_of(self.id) } else { self.spec.worker }
    }

    /// The stream that it runs on, or that a `sync` waits for. Other host ops have no use for it.
    #[inline]
    pub fn stream(self) -> StreamId {
        self.spec.stream
    }

    /// Its communicator, if it [communicates](OpKind::communicates).
    #[inline]
    pub fn comm(self) -> CommId {
        self.spec.comm
    }

    /// The root of a broadcast or a reduce.
    pub fn root(self) -> Option<WorkerId> {
        self.extra()?.root
    }

    /// Its own time. A receive has none: it takes as long as the send that it meets.
    #[inline]
    pub fn time(self) -> Nanos {
        self.spec.time
    }

    /// Whether its author set its time, as opposed to a link table or nobody.
    #[inline]
    #[doc(hidden)]
    pub fn time_is_given(self) -> bool {
        self.spec.time_is_given
    }

    /// How much it moves.
    #[inline]
    pub fn bytes(self) -> Bytes {
        self.spec.bytes
    }

    /// The event that it records or waits for.
    #[inline]
    pub fn event(self) -> Option<EventId> {
        self.kind().has_event().then_some(EventId(self.slot.number))
    }

    /// The sends and receives of a group. Other ops have none.
    #[inline]
    pub fn members(self) -> impl DoubleEndedIterator<Item = OpRef<'a>> + ExactSizeIterator {
        let count = if self.kind() == OpKind::Group { self.slot.number } else { 0 };
        (self.id.0 + 1..self.id.0 + 1 + count).map(move |id| self.program.op(OpId(id)))
    }

    /// The name that its author gave it.
    pub fn name(self) -> Option<Label<'a>> {
        self.label(self.spec.name)
    }

    /// What its author meant to move.
    #[inline]
    pub fn data(self) -> Option<Label<'a>> {
        self.label(self.spec.data)
    }

    /// The training work that it stands for: none, one action, or an overlapped pair.
    pub fn actions(self) -> impl ExactSizeIterator<Item = Action> + 'a {
        let shift = self.repetition().unwrap_or(0);
        let actions = self.extra().map_or(&[][..], |extra| &extra.actions);
        actions.iter().map(move |action| Action { microbatch: action.microbatch.saturating_add(shift), ..*action })
    }

    /// The tensor that it moves in training.
    #[doc(hidden)]
    pub fn carries(self) -> Option<Payload> {
        Some(self.extra()?.carries?.shifted(self.repetition().unwrap_or(0)))
    }

    /// The memory taken at its start.
    pub fn allocates(self) -> Memory {
        self.memory().map(|(taken, _)| *taken).unwrap_or_default()
    }

    /// The memory given back at its end.
    pub fn frees(self) -> Memory {
        self.memory().map(|(_, freed)| *freed).unwrap_or_default()
    }

    /// The buffers that it reads.
    pub fn reads(self) -> &'a [BufferId] {
        self.extra().map_or(&[], |extra| &extra.reads)
    }

    /// The buffers that it writes.
    pub fn writes(self) -> &'a [BufferId] {
        self.extra().map_or(&[], |extra| &extra.writes)
    }

    /// Its description, for building a changed program with the same communicators.
    #[doc(hidden)]
    pub fn to_op(self) -> Op {
        let buffers = |ids: &[BufferId]| ids.iter().map(|id| self.program.buffer_name(*id).to_owned()).collect();
        Op {
            kind: self.kind(),
            stream: Some(self.program.stream_name(self.stream()).to_owned()),
            comm: self.comm(),
            root: self.root(),
            time: (self.time_is_given() || self.time() > Nanos::ZERO).then_some(self.time()),
            bytes: self.bytes(),
            name: self.name().map(|name| name.to_string()),
            data: self.data().map(|data| data.to_string()),
            event: self.event().map(|event| self.program.event_name(event).to_owned()),
            actions: self.actions().collect(),
            carries: self.carries(),
            allocates: self.allocates(),
            frees: self.frees(),
            reads: buffers(self.reads()),
            writes: buffers(self.writes()),
        }
    }

    #[inline]
    pub(crate) fn memory(self) -> Option<&'a (Memory, Memory)> {
        self.spec.memory.map(|key| &self.program.memories[key.index()])
    }

    /// A quick test that two ops have the same `bytes` and `data`. They may have even if it fails.
    #[inline]
    pub(crate) fn surely_agrees_with(self, other: Self) -> bool {
        self.bytes() == other.bytes() && self.spec.data == other.spec.data && self.slot.number == other.slot.number
    }

    /// The part of that test which all ops of a template share.
    pub(crate) fn content(self) -> (Bytes, Option<usize>) {
        (self.bytes(), self.spec.data.map(Key::index))
    }

    /// The same for all ops made from one template.
    #[inline]
    pub(crate) fn spec_index(self) -> usize {
        self.slot.spec as usize
    }

    #[inline]
    fn extra(self) -> Option<&'a Extra> {
        self.spec.extra.map(|key| &self.program.extras[key.index()])
    }

    #[inline]
    fn repetition(self) -> Option<u32> {
        let is_repetition = self.slot.number != UNNUMBERED && !self.kind().has_event() && self.kind() != OpKind::Group;
        is_repetition.then_some(self.slot.number)
    }

    #[inline]
    fn label(self, text: Option<Key>) -> Option<Label<'a>> {
        text.map(|text| Label { text: &self.program.texts[text.index()], number: self.repetition() })
    }
}

impl fmt::Display for OpRef<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(name) = self.name() {
            return write!(f, "{name}");
        }
        match self.actions().collect::<Vec<_>>()[..] {
            [action] => return write!(f, "{action}"),
            [forward, backward] => return write!(f, "({forward};{backward})OVERLAP_F_B"),
            _ => {}
        }
        f.write_str(self.kind().name())?;
        if let Some(data) = self.data() {
            write!(f, " {data}")?;
        }
        if let Some(event) = self.event() {
            write!(f, " {}", self.program.event_name(event))?;
        }
        match self.kind() {
            OpKind::Send(peer) => write!(f, " to {peer}"),
            OpKind::Recv(peer) => write!(f, " from {peer}"),
            OpKind::SyncStream => write!(f, " {}", self.program.stream_name(self.stream())),
            OpKind::Group => {
                const SHOWN: usize = 4;
                let shown: Vec<String> = self.members().take(SHOWN).map(|member| member.to_string()).collect();
                let more = if self.members().len() > SHOWN { ", ..." } else { "" };
                write!(f, " {{{}{more}}}", shown.join(", "))
            }
            _ => Ok(()),
        }
    }
}

impl fmt::Debug for OpRef<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "op {} on worker {}: {self}", self.id, self.worker())
    }
}
