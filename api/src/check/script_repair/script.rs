//! A captured program as the calls of its script, and back.
//!
//! Some ops depend on where a call stands: a communicator is set up by whichever call uses it first, and an
//! asynchronous call waits for the stream as it is at that moment. They are taken out here, and made anew for the new order.

use std::collections::{HashMap, HashSet};

use debubble_sim::{Collective, CommId, EventId, Op, OpKind, OpRef, Program, ProgramBuilder, ProgramError};
use debubble_sim::{WorkerBuilder, WorkerId};
use debubble_traces::{Capture, CapturedCall};

/// One thing that a rank's host does.
#[derive(Clone)]
pub(super) enum Step<'p> {
    Call(Call<'p>),
    /// A wait, an event or a sync, as it was recorded.
    Op(OpRef<'p>),
    /// The script uses the tensors of the call with this event.
    FirstUse(EventId),
    /// The host waits for this stream.
    Sync(&'p str),
}

/// A call of the script, or several that an edit has put in one batch.
#[derive(Clone)]
pub(super) struct Call<'p> {
    pub ops: Vec<OpRef<'p>>,
    /// For each of them, the event that its waits name.
    pub events: Vec<EventId>,
    pub about: &'p CapturedCall,
    pub comm: CommId,
    pub position: Position,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Position {
    Recorded,
    Moved,
    Batched,
}

/// What a communicator of NCCL's needs before its first use, and where its messages go in a batch.
#[derive(Clone, Copy)]
struct Rules {
    setup: CommId,
    is_eager: bool,
    batches: CommId,
}

/// What all edits of one capture share.
pub(super) struct Script<'p> {
    pub program: &'p Program,
    pub capture: &'p Capture,
    rules: HashMap<CommId, Rules>,
}

/// Each rank's steps as a program.
pub(super) struct Built {
    pub program: Program,
    /// For each op, the place of its step in its rank's row.
    pub places: Vec<usize>,
}

impl<'p> Script<'p> {
    pub fn new(program: &'p Program, capture: &'p Capture) -> Self {
        let ids: HashMap<&str, CommId> = comms(program).map(|comm| (program.comm_name(comm), comm)).collect();
        let rules = capture.communicators.iter().filter_map(|(name, own)| {
            let id = |name: &String| ids.get(name.as_str()).copied();
            Some((id(name)?, Rules { setup: id(&own.setup)?, is_eager: own.is_eager, batches: id(&own.batches)? }))
        });
        Self { program, capture, rules: rules.collect() }
    }

    /// The communicator that a plain send or receive would take in a batch. Gloo's have none.
    pub fn batch_comm(&self, call: &Call<'_>) -> Option<CommId> {
        let is_message = matches!(call.ops[0].kind(), OpKind::Send(_) | OpKind::Recv(_));
        let rules = self.rules.get(&call.comm).filter(|_| is_message && call.position != Position::Batched)?;
        Some(rules.batches)
    }

    pub fn steps(&self, worker: WorkerId) -> Vec<Step<'p>> {
        let ops: Vec<OpRef<'p>> = self.program.calls_of(worker).collect();
        let setups: HashSet<CommId> = self.rules.values().map(|rules| rules.setup).collect();
        let calls = self.capture.calls.get(worker.index()).into_iter().flatten();
        let calls: HashMap<usize, &CapturedCall> = calls.map(|about| (about.op, about)).collect();
        let mut uses: HashMap<usize, Vec<Step<'p>>> = HashMap::new();
        let (mut steps, mut place) = (Vec::new(), 0);
        while let Some(&op) = ops.get(place) {
            steps.extend(uses.remove(&place).into_iter().flatten());
            let event = ops.get(place + 1).filter(|next| next.kind() == OpKind::Record).and_then(|next| next.event());
            match calls.get(&place).zip(event).filter(|_| op.kind().communicates()) {
                Some((about, event)) => {
                    let (ops, events, position) = (vec![op], vec![event], Position::Recorded);
                    steps.push(Step::Call(Call { ops, events, about, comm: op.comm(), position }));
                    if let Some(first_use) = about.first_use {
                        uses.entry(first_use).or_default().push(Step::FirstUse(event));
                    }
                    place += 2;
                }
                // A setup is a collective and a sync.
                None if op.kind().communicates() && setups.contains(&op.comm()) => place += 2,
                None => {
                    steps.push(Step::Op(op));
                    place += 1;
                }
            }
        }
        steps.extend(uses.remove(&ops.len()).into_iter().flatten());
        steps
    }

    pub fn build(&self, rows: &[Vec<Step<'p>>]) -> Result<Built, ProgramError> {
        let mut builder = ProgramBuilder::new(rows.len())?;
        for comm in comms(self.program) {
            builder.comm(self.program.comm_name(comm), self.program.comm_members(comm).iter().copied())?;
        }
        let mut places = Vec::new();
        for row in rows {
            let (mut worker, mut set_up) = (builder.next_worker(), HashSet::new());
            for (place, step) in row.iter().enumerate() {
                match step {
                    Step::Call(call) => self.issue(call, &mut set_up, &mut worker)?,
                    Step::Op(op) if op.kind() != OpKind::Group => _ = worker.push(op.to_op())?,
                    Step::Sync(stream) => _ = worker.push(Op::new(OpKind::SyncStream).on(*stream))?,
                    Step::Op(_) | Step::FirstUse(_) => {}
                }
                places.resize(worker.next_op().index(), place);
            }
        }
        Ok(Built { program: builder.finish()?, places })
    }

    /// As `communicator.py` of the recorder does.
    fn issue(
        &self,
        call: &Call<'p>,
        set_up: &mut HashSet<CommId>,
        worker: &mut WorkerBuilder<'_>,
    ) -> Result<(), ProgramError> {
        let first = call.ops[0];
        let needs_setup = |rules: &&Rules| !rules.is_eager || matches!(first.kind(), OpKind::Collective(_));
        if let Some(rules) = self.rules.get(&call.comm).filter(needs_setup)
            && set_up.insert(call.comm)
        {
            worker.push(Op::collective(Collective::AllReduce, 0).comm(rules.setup).on("setup"))?;
            worker.push(Op::new(OpKind::SyncStream).on("setup"))?;
        }
        let stream = match call.position {
            Position::Batched => format!("stream of {}", self.program.comm_name(call.comm)),
            _ => self.program.stream_name(first.stream()).to_owned(),
        };
        if call.position != Position::Recorded && stream != call.about.stream {
            worker.push(Op::record("issued").on(&call.about.stream))?;
            worker.push(Op::wait("issued").on(&stream))?;
        }
        let push = |worker: &mut WorkerBuilder<'_>| {
            call.parts().try_for_each(|op| worker.push(op.to_op().comm(call.comm).on(&stream)).map(drop))
        };
        if call.position == Position::Batched || first.kind() == OpKind::Group {
            let group = worker.template(Op::new(OpKind::Group).comm(call.comm).on(&stream))?;
            worker.group(group, push)?;
        } else {
            push(worker)?;
        }
        let record = |event: &EventId| Op::record(self.program.event_name(*event)).on(&stream);
        call.events.iter().try_for_each(|event| worker.push(record(event)).map(drop))
    }
}

impl<'p> Call<'p> {
    pub fn name(&self) -> &'p str {
        if self.position == Position::Batched { "batch_isend_irecv" } else { &self.about.name }
    }

    /// Its sends, receives and collectives.
    pub fn parts(&self) -> impl Iterator<Item = OpRef<'p>> {
        self.ops.iter().flat_map(|op| op.members().chain((op.kind() != OpKind::Group).then_some(*op)))
    }
}

impl<'p> Step<'p> {
    pub fn call(&self) -> Option<&Call<'p>> {
        if let Self::Call(call) = self { Some(call) } else { None }
    }
}

fn comms(program: &Program) -> impl Iterator<Item = CommId> {
    (0..program.comm_count() as u32).map(CommId)
}
