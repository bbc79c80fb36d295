//! A slow, obvious checker of timelines. It reads the rules straight off the program by searching, and
//! uses nothing of the graph or the engine.

use debubble_sim::{Assumptions, Nanos, OpKind, OpRef, Program, Queues, Span, WorkerId};

/// `None` is never.
type Time = Option<Nanos>;

const ZERO: Time = Some(Nanos::ZERO);

fn latest(times: impl IntoIterator<Item = Time>) -> Time {
    times.into_iter().try_fold(Nanos::ZERO, |latest, time| Some(latest.max(time?)))
}

/// How close to the rules a timeline must be.
#[derive(Clone, Copy)]
pub enum Standard {
    /// Nothing early, and nothing needlessly late.
    Exact,
    /// Nothing earlier than this much. Stamps of one instant differ a little on a real GPU.
    NeverEarly(Nanos),
}

pub struct Oracle<'a> {
    program: &'a Program,
    assumptions: Assumptions,
    spans: &'a [Option<Span>],
    returned: Vec<Time>,
}

impl<'a> Oracle<'a> {
    pub fn new(program: &'a Program, assumptions: Assumptions, spans: &'a [Option<Span>]) -> Self {
        let oracle = Self { program, assumptions, spans, returned: Vec::new() };
        Self { returned: oracle.returns(), ..oracle }
    }

    /// Holds every op's times against what the others' times allow.
    pub fn verify(&self, standard: Standard) -> Result<(), String> {
        for op in self.program.ops() {
            let allowed = self.ready(op).zip(self.allowed_end(op));
            let found = self.spans[op.id().index()].map(|span| (span.ready, span.end));
            let is_fine = match (standard, found, allowed) {
                (Standard::NeverEarly(slack), Some(found), Some(allowed)) => {
                    found.0 + slack >= allowed.0 && found.1 + slack >= allowed.1
                }
                _ => found == allowed,
            };
            if !is_fine {
                return Err(format!("{op:?} is ready and ends at {found:?}, and the rules give {allowed:?}"));
            }
        }
        Ok(())
    }

    fn end(&self, op: OpRef<'a>) -> Time {
        self.spans[op.id().index()].map(|span| span.end)
    }

    /// The op, or the group that it is a member of.
    fn call_of(&self, op: OpRef<'a>) -> OpRef<'a> {
        self.program.calls_of(op.worker()).take_while(|call| call.id() <= op.id()).last().unwrap()
    }

    fn calls_before(&self, op: OpRef<'a>) -> Vec<OpRef<'a>> {
        self.program.calls_of(op.worker()).take_while(|call| call.id() < op.id()).collect()
    }

    /// When the host gets to a call.
    fn reached(&self, call: OpRef<'a>, returned: &[Time]) -> Time {
        latest(self.calls_before(call).iter().map(|earlier| returned[earlier.id().index()]))
    }

    /// When each call returns to its host, by going over all calls again and again until nothing changes.
    fn returns(&self) -> Vec<Time> {
        let calls: Vec<_> = self.program.workers().flat_map(|worker| self.program.calls_of(worker)).collect();
        let mut peers = vec![Vec::new(); self.program.op_count()];
        for call in &calls {
            peers[call.id().index()] = self.new_peers(*call);
        }
        let mut returned = vec![None; self.program.op_count()];
        loop {
            let before = returned.clone();
            for call in &calls {
                let near = &peers[call.id().index()];
                let far = near.iter().flatten().flat_map(|peer| &peers[peer.id().index()]);
                let others = near.iter().chain(far).map(|peer| self.reached((*peer)?, &returned));
                let time = if call.kind().is_on_host() {
                    self.end(*call)
                } else {
                    latest(others.chain([self.reached(*call, &returned)]))
                };
                returned[call.id().index()] = time;
            }
            if returned == before {
                return returned;
            }
        }
    }

    /// For each cold channel that this call is the first to use, the first call at its other end.
    fn new_peers(&self, call: OpRef<'a>) -> Vec<Option<OpRef<'a>>> {
        let is_first_use = |op: &OpRef<'a>| {
            self.assumptions.cold && matches!(op.kind(), OpKind::Send(_) | OpKind::Recv(_)) && self.position(*op) == 0
        };
        let first_uses = std::iter::once(call).chain(call.members()).filter(is_first_use);
        first_uses.map(|op| self.other_end(op).first().map(|first| self.call_of(*first))).collect()
    }

    fn ready(&self, op: OpRef<'a>) -> Time {
        let call = self.call_of(op);
        if call.kind().is_on_host() {
            return self.reached(call, &self.returned);
        }
        let mut times = vec![self.returned[call.id().index()]];
        let on_streams: Vec<_> =
            self.calls_before(call).into_iter().filter(|earlier| !earlier.kind().is_on_host()).collect();
        for earlier in &on_streams {
            let shares_comm =
                call.kind().communicates() && earlier.kind().communicates() && earlier.comm() == call.comm();
            if earlier.stream() == call.stream() || shares_comm || self.assumptions.queues == Queues::Serial {
                times.push(self.end(*earlier));
            }
        }
        if self.assumptions.queues == Queues::One {
            times.extend(on_streams.last().map(|earlier| self.ready(*earlier)));
        }
        if call.kind() == OpKind::Wait {
            times.push(self.event(call));
        }
        latest(times)
    }

    fn event(&self, op: OpRef<'a>) -> Time {
        let record = self
            .calls_before(op)
            .into_iter()
            .rfind(|earlier| earlier.kind() == OpKind::Record && earlier.event() == op.event());
        record.map_or(ZERO, |record| self.end(record))
    }

    fn allowed_end(&self, op: OpRef<'a>) -> Time {
        let ready = self.ready(op);
        let on_streams = self.calls_before(op).into_iter().filter(|earlier| !earlier.kind().is_on_host());
        match op.kind() {
            OpKind::Send(_) => self.end_of_send(op),
            OpKind::Recv(_) => {
                let send = *self.other_end(op).get(self.position(op))?;
                latest([ready, self.end_of_send(send), self.previous_end(op)])
            }
            OpKind::Collective(_) => {
                let members = self.program.comm_members(op.comm()).iter();
                let meeting: Vec<_> = members
                    .map(|member| self.like(op, *member).get(self.position(op)).copied())
                    .collect::<Option<_>>()?;
                Some(
                    latest(meeting.iter().map(|member| self.ready(*member)))?
                        + meeting.iter().map(|member| member.time()).max()?,
                )
            }
            OpKind::Group => latest(op.members().map(|member| self.end(member)).chain([ready])),
            OpKind::SyncEvent => latest([ready, self.event(op)]),
            OpKind::SyncStream => latest(
                on_streams
                    .filter(|earlier| earlier.stream() == op.stream())
                    .map(|earlier| self.end(earlier))
                    .chain([ready]),
            ),
            OpKind::SyncDevice => latest(on_streams.map(|earlier| self.end(earlier)).chain([ready])),
            _ => Some(ready? + op.time()),
        }
    }

    fn end_of_send(&self, send: OpRef<'a>) -> Time {
        let (sends, recvs, k) = (self.like(send, send.worker()), self.other_end(send), self.position(send));
        let fits = |undelivered: &[OpRef<'a>]| {
            let bytes: u64 = undelivered.iter().map(|send| send.bytes().0).sum();
            self.assumptions.buffer.is_some_and(|buffer| undelivered.len() <= 8 && bytes <= buffer.0)
        };
        let mut chances = vec![recvs.get(k).and_then(|recv| latest([self.ready(*recv), self.previous_end(*recv)]))];
        for delivered in (0..=k).filter(|delivered| fits(&sends[*delivered..=k])) {
            chances.push(latest((0..delivered).map(|index| self.end(*recvs.get(index)?))));
        }
        Some(latest([self.ready(send), self.previous_end(send), chances.into_iter().flatten().min()])? + send.time())
    }

    fn previous_end(&self, op: OpRef<'a>) -> Time {
        latest(self.like(op, op.worker())[..self.position(op)].iter().map(|earlier| self.end(*earlier)))
    }

    /// A worker's ops on the same end of the same channel as `op`, or its collectives on the same communicator.
    fn like(&self, op: OpRef<'a>, worker: WorkerId) -> Vec<OpRef<'a>> {
        let is_collective = |op: &OpRef<'_>| matches!(op.kind(), OpKind::Collective(_));
        let is_alike = |other: &OpRef<'a>| other.kind() == op.kind() || is_collective(other) && is_collective(&op);
        self.program.ops_of(worker).filter(|other| other.comm() == op.comm() && is_alike(other)).collect()
    }

    fn position(&self, op: OpRef<'a>) -> usize {
        self.like(op, op.worker()).iter().position(|other| other.id() == op.id()).unwrap()
    }

    fn other_end(&self, op: OpRef<'a>) -> Vec<OpRef<'a>> {
        let (peer, kind) = match op.kind() {
            OpKind::Send(peer) => (peer, OpKind::Recv(op.worker())),
            OpKind::Recv(peer) => (peer, OpKind::Send(op.worker())),
            _ => unreachable!(),
        };
        self.program.ops_of(peer).filter(|other| other.comm() == op.comm() && other.kind() == kind).collect()
    }
}
