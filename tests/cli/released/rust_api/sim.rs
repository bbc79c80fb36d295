//! Every documented item of `debubble-sim` 0.1.0.

use super::*;

fn action() {
    implements!(Action: Auto + Clone + Copy + Debug + PartialEq + Eq + PartialOrd + Ord + Hash + Serialize + DeserializeOwned + Display);
    fn fields(Action { kind, stage, microbatch }: &Action) { let _: &ActionKind = kind; let _: &u32 = stage; let _: &u32 = microbatch; }
    fn new(kind: ActionKind, stage: u32, microbatch: u32) -> Action { Action::new(kind, stage, microbatch) }
}

fn action_kind() {
    implements!(ActionKind: Auto + Clone + Copy + Debug + PartialEq + Eq + PartialOrd + Ord + Hash + Serialize + DeserializeOwned);
    fn variants(value: &ActionKind) { match value {
        ActionKind::Forward | ActionKind::Backward | ActionKind::BackwardInput | ActionKind::BackwardWeight | ActionKind::Update => {}
        _ => {}
    } }
}

fn deadlock() {
    implements!(Deadlock: Auto + Clone + Debug + PartialEq + Eq);
    fn variants(value: &Deadlock) { match value {
        Deadlock::Cycle(a) => { let _: &Vec<Link> = a; }
        Deadlock::NoPartner { op, worker } => { let _: &OpId = op; let _: &WorkerId = worker; }
        _ => {}
    } }
    fn ops(this: &Deadlock) -> Vec<OpId> { Deadlock::ops(this) }
    fn culprits(this: &Deadlock, program: &Program) -> Vec<WorkerId> { Deadlock::culprits(this, program) }
}

fn finding() {
    implements!(Finding: Auto + Clone + Debug + PartialEq);
    fn variants(value: &Finding) { match value {
        Finding::Deadlock(a) => { let _: &Deadlock = a; }
        Finding::CollectiveMismatch(a, b) => { let _: &OpId = a; let _: &OpId = b; }
        Finding::SizeMismatch(a, b) => { let _: &OpId = a; let _: &OpId = b; }
        Finding::WrongMessage(a, b) => { let _: &OpId = a; let _: &OpId = b; }
        Finding::DataRace { buffer, first, second } => { let _: &BufferId = buffer; let _: &OpId = first; let _: &OpId = second; }
        Finding::Unreceived(a) => { let _: &OpId = a; }
        Finding::Incomplete { message, ops } => { let _: &String = message; let _: &Vec<OpId> = ops; }
        Finding::OutOfMemory { worker, peak, limit } => { let _: &WorkerId = worker; let _: &MemorySample = peak; let _: &Bytes = limit; }
        _ => {}
    } }
    fn kind(this: &Finding) -> &'static str { Finding::kind(this) }
    fn ops(this: &Finding) -> Vec<OpId> { Finding::ops(this) }
}

fn link() {
    implements!(Link: Auto + Clone + Copy + Debug + PartialEq + Eq);
    fn fields(Link { op, waits_for, reason, .. }: &Link) { let _: &OpId = op; let _: &OpId = waits_for; let _: &Reason = reason; }
}

fn verdict() {
    implements!(Verdict: Auto + Clone + Debug + Default + PartialEq);
    fn fields(Verdict { findings, warnings, .. }: &Verdict) { let _: &Vec<Finding> = findings; let _: &Vec<Warning> = warnings; }
    fn is_safe(this: &Verdict) -> bool { Verdict::is_safe(this) }
}

fn warning() {
    implements!(Warning: Auto + Clone + Debug + PartialEq + Eq + Serialize);
    fn fields(Warning { kind, message, .. }: &Warning) { let _: &&'static str = kind; let _: &String = message; }
}

fn call_check(timeline: &Timeline<'_>, memory_limit: Option<Bytes>) -> Verdict { debubble_sim::check(timeline, memory_limit) }

fn assumptions() {
    implements!(Assumptions: Auto + Clone + Copy + Debug + Default + PartialEq + Eq);
    fn fields(Assumptions { buffer, cold, queues, .. }: &Assumptions) { let _: &Option<Bytes> = buffer; let _: &bool = cold; let _: &Queues = queues; }
    const _: usize = Assumptions::BUFFERED_MESSAGES;
}

fn graph() {
    implements!(Graph<'static>: Auto + Clone + Debug);
    fn simulate<'s, 'a>(this: &'s Graph<'a>) -> Timeline<'s> { Graph::simulate(this) }
    fn new<'p>(program: &'p Program, assumptions: Assumptions) -> Graph<'p> { Graph::new(program, assumptions) }
    fn program<'p>(this: &Graph<'p>) -> &'p Program { Graph::program(this) }
    fn assumptions<'p>(this: &Graph<'p>) -> Assumptions { Graph::assumptions(this) }
    fn partner<'p>(this: &Graph<'p>, op: OpId) -> Option<OpId> { Graph::partner(this, op) }
    fn duration<'p>(this: &Graph<'p>, op: OpId) -> Nanos { Graph::duration(this, op) }
}

fn queues() {
    implements!(Queues: Auto + Clone + Copy + Debug + Default + PartialEq + Eq);
    fn variants(value: &Queues) { match value {
        Queues::Independent | Queues::One | Queues::Serial => {}
        _ => {}
    } }
}

fn reason() {
    implements!(Reason: Auto + Clone + Copy + Debug + PartialEq + Eq);
    fn variants(value: &Reason) { match value {
        Reason::Connect(a) => { let _: &OpId = a; }
        Reason::Itself | Reason::Host | Reason::Stream | Reason::Communicator | Reason::Queue | Reason::Event | Reason::Drain | Reason::Group | Reason::Partner | Reason::Together | Reason::Channel | Reason::BufferSpace => {}
        _ => {}
    } }
}

fn buffer_id() {
    implements!(BufferId: Auto + Clone + Copy + Debug + Default + PartialEq + Eq + PartialOrd + Ord + Hash + Serialize + Display);
    fn fields(BufferId(a): &BufferId) { let _: &u32 = a; }
    fn index(this: BufferId) -> usize { BufferId::index(this) }
}

fn comm_id() {
    implements!(CommId: Auto + Clone + Copy + Debug + Default + PartialEq + Eq + PartialOrd + Ord + Hash + Serialize + Display);
    fn fields(CommId(a): &CommId) { let _: &u32 = a; }
    fn index(this: CommId) -> usize { CommId::index(this) }
    const _: CommId = CommId::WORLD;
}

fn event_id() {
    implements!(EventId: Auto + Clone + Copy + Debug + Default + PartialEq + Eq + PartialOrd + Ord + Hash + Serialize + Display);
    fn fields(EventId(a): &EventId) { let _: &u32 = a; }
    fn index(this: EventId) -> usize { EventId::index(this) }
}

fn op_id() {
    implements!(OpId: Auto + Clone + Copy + Debug + Default + PartialEq + Eq + PartialOrd + Ord + Hash + Serialize + Display);
    fn fields(OpId(a): &OpId) { let _: &u32 = a; }
    fn index(this: OpId) -> usize { OpId::index(this) }
}

fn stream_id() {
    implements!(StreamId: Auto + Clone + Copy + Debug + Default + PartialEq + Eq + PartialOrd + Ord + Hash + Serialize + Display);
    fn fields(StreamId(a): &StreamId) { let _: &u32 = a; }
    fn index(this: StreamId) -> usize { StreamId::index(this) }
    const _: StreamId = StreamId::COMPUTE;
}

fn worker_id() {
    implements!(WorkerId: Auto + Clone + Copy + Debug + Default + PartialEq + Eq + PartialOrd + Ord + Hash + Serialize + Display);
    fn fields(WorkerId(a): &WorkerId) { let _: &u32 = a; }
    fn index(this: WorkerId) -> usize { WorkerId::index(this) }
}

fn json_error() {
    implements!(JsonError: Auto + Clone + Debug + PartialEq + Eq + Error + Display);
    fn fields(JsonError { line, column, message, .. }: &JsonError) { let _: &usize = line; let _: &usize = column; let _: &String = message; }
}

fn memory() {
    implements!(Memory: Auto + Clone + Copy + Debug + Default + PartialEq + Eq + Hash + Add<Output = Memory> + Sub<Output = Memory>);
    fn fields(Memory { weights, gradients, optimizer, activations, receive_buffers }: &Memory) { let _: &Bytes = weights; let _: &Bytes = gradients; let _: &Bytes = optimizer; let _: &Bytes = activations; let _: &Bytes = receive_buffers; }
    fn activations(activations: Bytes) -> Memory { Memory::activations(activations) }
    fn total(this: &Memory) -> Bytes { Memory::total(this) }
}

fn memory_sample() {
    implements!(MemorySample: Auto + Clone + Copy + Debug + PartialEq + Eq);
    fn fields(MemorySample { time, held }: &MemorySample) { let _: &Nanos = time; let _: &Memory = held; }
}

fn places() {
    implements!(Places: Auto + Clone + Debug + Default);
    fn with_capacity(ops: usize) -> Places { Places::with_capacity(ops) }
    fn set(this: &mut Places, op: OpId, bytes: Range<usize>) { Places::set(this, op, bytes) }
    fn get(this: &Places, op: OpId) -> Option<Range<usize>> { Places::get(this, op) }
}

fn collective() {
    implements!(Collective: Auto + Clone + Copy + Debug + PartialEq + Eq + PartialOrd + Ord + Hash);
    fn variants(value: &Collective) { match value {
        Collective::AllReduce | Collective::AllGather | Collective::ReduceScatter | Collective::AllToAll | Collective::Broadcast | Collective::Reduce => {}
        _ => {}
    } }
    const _: &[Collective] = Collective::ALL;
    fn name(this: Collective) -> &'static str { Collective::name(this) }
    fn has_root(this: Collective) -> bool { Collective::has_root(this) }
}

fn label() {
    implements!(Label<'static>: Auto + Clone + Copy + Debug + Display + PartialEq);
}

fn op() {
    implements!(Op: Auto + Clone + Debug + PartialEq + Eq + Hash);
    fn new(kind: OpKind) -> Op { Op::new(kind) }
    fn compute(time: Nanos) -> Op { Op::compute(time) }
    fn host(time: Nanos) -> Op { Op::host(time) }
    fn send(peer: WorkerId, bytes: u64) -> Op { Op::send(peer, bytes) }
    fn recv(peer: WorkerId, bytes: u64) -> Op { Op::recv(peer, bytes) }
    fn collective(collective: Collective, bytes: u64) -> Op { Op::collective(collective, bytes) }
    fn record(event: impl Into<String>) -> Op { Op::record(event) }
    fn wait(event: impl Into<String>) -> Op { Op::wait(event) }
    fn on(this: Op, stream: impl Into<String>) -> Op { Op::on(this, stream) }
    fn comm(this: Op, comm: CommId) -> Op { Op::comm(this, comm) }
    fn root(this: Op, root: WorkerId) -> Op { Op::root(this, root) }
    fn time(this: Op, time: Nanos) -> Op { Op::time(this, time) }
    fn bytes(this: Op, bytes: Bytes) -> Op { Op::bytes(this, bytes) }
    fn name(this: Op, name: impl Into<String>) -> Op { Op::name(this, name) }
    fn data(this: Op, data: impl Into<String>) -> Op { Op::data(this, data) }
    fn event(this: Op, event: impl Into<String>) -> Op { Op::event(this, event) }
    fn action(this: Op, action: Action) -> Op { Op::action(this, action) }
    fn allocates(this: Op, memory: Memory) -> Op { Op::allocates(this, memory) }
    fn frees(this: Op, memory: Memory) -> Op { Op::frees(this, memory) }
    fn reads(this: Op, buffer: impl Into<String>) -> Op { Op::reads(this, buffer) }
    fn writes(this: Op, buffer: impl Into<String>) -> Op { Op::writes(this, buffer) }
}

fn op_kind() {
    implements!(OpKind: Auto + Clone + Copy + Debug + PartialEq + Eq + Hash);
    fn variants(value: &OpKind) { match value {
        OpKind::Send(a) => { let _: &WorkerId = a; }
        OpKind::Recv(a) => { let _: &WorkerId = a; }
        OpKind::Collective(a) => { let _: &Collective = a; }
        OpKind::Compute | OpKind::Group | OpKind::Record | OpKind::Wait | OpKind::SyncStream | OpKind::SyncEvent | OpKind::SyncDevice | OpKind::Host => {}
        _ => {}
    } }
    fn name(this: OpKind) -> &'static str { OpKind::name(this) }
    fn is_on_host(this: OpKind) -> bool { OpKind::is_on_host(this) }
    fn communicates(this: OpKind) -> bool { OpKind::communicates(this) }
}

fn op_ref() {
    implements!(OpRef<'static>: Auto + Clone + Copy + Display + Debug);
    fn id<'a>(this: OpRef<'a>) -> OpId { OpRef::id(this) }
    fn kind<'a>(this: OpRef<'a>) -> OpKind { OpRef::kind(this) }
    fn worker<'a>(this: OpRef<'a>) -> WorkerId { OpRef::worker(this) }
    fn stream<'a>(this: OpRef<'a>) -> StreamId { OpRef::stream(this) }
    fn comm<'a>(this: OpRef<'a>) -> CommId { OpRef::comm(this) }
    fn root<'a>(this: OpRef<'a>) -> Option<WorkerId> { OpRef::root(this) }
    fn time<'a>(this: OpRef<'a>) -> Nanos { OpRef::time(this) }
    fn bytes<'a>(this: OpRef<'a>) -> Bytes { OpRef::bytes(this) }
    fn event<'a>(this: OpRef<'a>) -> Option<EventId> { OpRef::event(this) }
    fn members<'a>(this: OpRef<'a>) -> impl DoubleEndedIterator<Item = OpRef<'a>> + ExactSizeIterator { OpRef::members(this) }
    fn name<'a>(this: OpRef<'a>) -> Option<Label<'a>> { OpRef::name(this) }
    fn data<'a>(this: OpRef<'a>) -> Option<Label<'a>> { OpRef::data(this) }
    fn actions<'a>(this: OpRef<'a>) -> impl ExactSizeIterator<Item = Action> + 'a { OpRef::actions(this) }
    fn allocates<'a>(this: OpRef<'a>) -> Memory { OpRef::allocates(this) }
    fn frees<'a>(this: OpRef<'a>) -> Memory { OpRef::frees(this) }
    fn reads<'a>(this: OpRef<'a>) -> &'a [BufferId] { OpRef::reads(this) }
    fn writes<'a>(this: OpRef<'a>) -> &'a [BufferId] { OpRef::writes(this) }
}

fn program() {
    implements!(Program: Auto + Clone + Debug + Default);
    fn write_json(this: &Program, out: &mut dyn io::Write) -> io::Result<()> { Program::write_json(this, out) }
    fn worker_count(this: &Program) -> usize { Program::worker_count(this) }
    fn workers(this: &Program) -> impl DoubleEndedIterator<Item = WorkerId> + ExactSizeIterator + use<> { Program::workers(this) }
    fn op_count(this: &Program) -> usize { Program::op_count(this) }
    fn op<'s>(this: &'s Program, id: OpId) -> OpRef<'s> { Program::op(this, id) }
    fn ops<'s>(this: &'s Program) -> impl DoubleEndedIterator<Item = OpRef<'s>> + ExactSizeIterator { Program::ops(this) }
    fn ops_of<'s>(this: &'s Program, worker: WorkerId) -> impl DoubleEndedIterator<Item = OpRef<'s>> + ExactSizeIterator { Program::ops_of(this, worker) }
    fn calls_of<'s>(this: &'s Program, worker: WorkerId) -> impl Iterator<Item = OpRef<'s>> { Program::calls_of(this, worker) }
    fn resident(this: &Program, worker: WorkerId) -> Memory { Program::resident(this, worker) }
    fn comm_name<'s>(this: &'s Program, comm: CommId) -> &'s str { Program::comm_name(this, comm) }
    fn comm_members<'s>(this: &'s Program, comm: CommId) -> &'s [WorkerId] { Program::comm_members(this, comm) }
    fn stream_name<'s>(this: &'s Program, stream: StreamId) -> &'s str { Program::stream_name(this, stream) }
    fn event_name<'s>(this: &'s Program, event: EventId) -> &'s str { Program::event_name(this, event) }
    fn buffer_name<'s>(this: &'s Program, buffer: BufferId) -> &'s str { Program::buffer_name(this, buffer) }
}

fn program_builder() {
    implements!(ProgramBuilder: Auto + Debug);
    fn new(worker_count: usize) -> Result<ProgramBuilder, ProgramError> { ProgramBuilder::new(worker_count) }
    fn comm(this: &mut ProgramBuilder, name: &str, members: impl IntoIterator<Item = WorkerId>) -> Result<CommId, ProgramError> { ProgramBuilder::comm(this, name, members) }
    fn next_worker<'s>(this: &'s mut ProgramBuilder) -> WorkerBuilder<'s> { ProgramBuilder::next_worker(this) }
    fn finish(this: ProgramBuilder) -> Result<Program, ProgramError> { ProgramBuilder::finish(this) }
}

fn program_error() {
    implements!(ProgramError: Auto + Clone + Debug + PartialEq + Eq + Error + Display);
    fn variants(value: &ProgramError) { match value {
        ProgramError::TooManyWorkers(a) => { let _: &usize = a; }
        ProgramError::NoSuchWorker { worker, count } => { let _: &WorkerId = worker; let _: &usize = count; }
        ProgramError::NotAMember { worker, comm } => { let _: &WorkerId = worker; let _: &String = comm; }
        ProgramError::RepeatedMember { worker, comm } => { let _: &WorkerId = worker; let _: &String = comm; }
        ProgramError::RedefinedComm(a) => { let _: &String = a; }
        ProgramError::MissingField { op, field } => { let _: &&'static str = op; let _: &&'static str = field; }
        ProgramError::NotATransfer(a) => { let _: &&'static str = a; }
        ProgramError::NoWorkers | ProgramError::TooManyOps | ProgramError::TooLong | ProgramError::StrayMember => {}
        _ => {}
    } }
}

fn program_file() {
    implements!(ProgramFile: Auto + Clone + Debug);
    fn fields(ProgramFile { program, places, .. }: &ProgramFile) { let _: &Program = program; let _: &Places = places; }
    fn parse(text: &str) -> Result<ProgramFile, JsonError> { ProgramFile::parse(text) }
}

fn template() {
    implements!(Template: Auto + Clone + Copy + Debug + PartialEq + Eq);
}

fn worker_builder() {
    implements!(WorkerBuilder<'static>: Send + Sync + Unpin + RefUnwindSafe + Debug);
    fn id<'a>(this: &WorkerBuilder<'a>) -> WorkerId { WorkerBuilder::id(this) }
    fn comm<'a>(this: &mut WorkerBuilder<'a>, name: &str, members: impl IntoIterator<Item = WorkerId>) -> Result<CommId, ProgramError> { WorkerBuilder::comm(this, name, members) }
    fn event<'a>(this: &mut WorkerBuilder<'a>, name: impl Into<String>) -> EventId { WorkerBuilder::event(this, name) }
    fn hold<'a>(this: &mut WorkerBuilder<'a>, memory: Memory) { WorkerBuilder::hold(this, memory) }
    fn push<'a>(this: &mut WorkerBuilder<'a>, op: Op) -> Result<OpId, ProgramError> { WorkerBuilder::push(this, op) }
    fn template<'a>(this: &mut WorkerBuilder<'a>, op: Op) -> Result<Template, ProgramError> { WorkerBuilder::template(this, op) }
    fn repeat<'a>(this: &mut WorkerBuilder<'a>, template: Template, number: u32) -> OpId { WorkerBuilder::repeat(this, template, number) }
    fn group<'a, E: From<ProgramError>>(this: &mut WorkerBuilder<'a>, group: Template, members: impl FnOnce(&mut WorkerBuilder<'a>) -> Result<(), E>) -> Result<OpId, E> { WorkerBuilder::group(this, group, members) }
}

fn summary() {
    implements!(Summary: Auto + Clone + Debug + PartialEq);
    fn fields(Summary { step_time, longest_span, bubble, workers, .. }: &Summary) { let _: &Nanos = step_time; let _: &Nanos = longest_span; let _: &f64 = bubble; let _: &Vec<WorkerSummary> = workers; }
}

fn worker_summary() {
    implements!(WorkerSummary: Auto + Clone + Copy + Debug + PartialEq + Eq);
    fn fields(WorkerSummary { busy, span, peak_memory, .. }: &WorkerSummary) { let _: &Nanos = busy; let _: &Nanos = span; let _: &Memory = peak_memory; }
}

fn span() {
    implements!(Span: Auto + Clone + Copy + Debug + PartialEq + Eq + Serialize + DeserializeOwned);
    fn fields(Span { ready, start, end }: &Span) { let _: &Nanos = ready; let _: &Nanos = start; let _: &Nanos = end; }
}

fn timeline() {
    implements!(Timeline<'static>: Auto + Clone + Debug);
    fn memory<'a>(this: &Timeline<'a>, worker: WorkerId) -> impl Iterator<Item = MemorySample> { Timeline::memory(this, worker) }
    fn peak_memory<'a>(this: &Timeline<'a>, worker: WorkerId) -> MemorySample { Timeline::peak_memory(this, worker) }
    fn summary<'a>(this: &Timeline<'a>) -> Summary { Timeline::summary(this) }
    fn from_spans<'g>(graph: &'g Graph<'g>, spans: impl IntoIterator<Item = Option<Span>>) -> Timeline<'g> { Timeline::from_spans(graph, spans) }
    fn graph<'g>(this: &Timeline<'g>) -> &'g Graph<'g> { Timeline::graph(this) }
    fn program<'g>(this: &Timeline<'g>) -> &'g Program { Timeline::program(this) }
    fn span<'g>(this: &Timeline<'g>, op: OpId) -> Option<Span> { Timeline::span(this, op) }
    fn step_time<'g>(this: &Timeline<'g>) -> Nanos { Timeline::step_time(this) }
    fn is_complete<'g>(this: &Timeline<'g>) -> bool { Timeline::is_complete(this) }
    fn critical_path<'a>(this: &Timeline<'a>) -> Vec<OpId> { Timeline::critical_path(this) }
    fn idle<'a>(this: &Timeline<'a>) -> Idle { Timeline::idle(this) }
    fn step_time_without<'a>(this: &Timeline<'a>, cause: IdleCause, idle: &Idle) -> Nanos { Timeline::step_time_without(this, cause, idle) }
}

fn bytes() {
    implements!(Bytes: Auto + Clone + Copy + Debug + Default + PartialEq + Eq + PartialOrd + Ord + Hash + Serialize + DeserializeOwned + FromStr<Err = UnitError> + Display + Add<Output = Bytes> + AddAssign + Sub<Output = Bytes> + Mul<u64, Output = Bytes> + Div<u64, Output = Bytes> + Sum);
    fn fields(Bytes(a): &Bytes) { let _: &u64 = a; }
}

fn nanos() {
    implements!(Nanos: Auto + Clone + Copy + Debug + Default + PartialEq + Eq + PartialOrd + Ord + Hash + Serialize + DeserializeOwned + FromStr<Err = UnitError> + Display + Add<Output = Nanos> + AddAssign + Sub<Output = Nanos> + Mul<u64, Output = Nanos> + Div<u64, Output = Nanos> + Sum);
    fn fields(Nanos(a): &Nanos) { let _: &u64 = a; }
    const _: Nanos = Nanos::ZERO;
    const fn from_micros(micros: u64) -> Nanos { Nanos::from_micros(micros) }
    const fn from_millis(millis: u64) -> Nanos { Nanos::from_millis(millis) }
    fn from_seconds(seconds: f64) -> Nanos { Nanos::from_seconds(seconds) }
    fn as_seconds(this: Nanos) -> f64 { Nanos::as_seconds(this) }
}

fn unit_error() {
    implements!(UnitError: Auto + Clone + Debug + PartialEq + Eq + Error + Display);
}

fn idle() {
    implements!(Idle: Auto + Clone + Debug);
    fn gaps<'s>(this: &'s Idle, worker: WorkerId) -> impl Iterator<Item = &'s IdleGap> { Idle::gaps(this, worker) }
    fn of(this: &Idle, worker: WorkerId) -> IdleTime { Idle::of(this, worker) }
    fn total(this: &Idle) -> IdleTime { Idle::total(this) }
    fn critical_path<'s>(this: &'s Idle) -> &'s [OpId] { Idle::critical_path(this) }
}

fn idle_cause() {
    implements!(IdleCause: Auto + Clone + Copy + Debug + PartialEq + Eq + PartialOrd + Ord + Hash);
    fn variants(value: &IdleCause) { match value {
        IdleCause::FillAndDrain | IdleCause::SlowerStage | IdleCause::Dependency | IdleCause::Transfer | IdleCause::Queueing | IdleCause::Host | IdleCause::Overhead => {}
        _ => {}
    } }
    const _: &[IdleCause] = IdleCause::ALL;
    fn name(this: IdleCause) -> &'static str { IdleCause::name(this) }
    implements!(IdleTime: Index<IdleCause, Output = Nanos>);
    implements!(IdleTime: IndexMut<IdleCause>);
}

fn idle_gap() {
    implements!(IdleGap: Auto + Clone + Copy + Debug + PartialEq + Eq);
    fn fields(IdleGap { start, end, next, causes, .. }: &IdleGap) { let _: &Nanos = start; let _: &Nanos = end; let _: &Option<OpId> = next; let _: &IdleTime = causes; }
}

fn idle_time() {
    implements!(IdleTime: Auto + Clone + Copy + Debug + Default + PartialEq + Eq + Index<IdleCause, Output = Nanos> + IndexMut<IdleCause> + Sum);
    fn total(this: &IdleTime) -> Nanos { IdleTime::total(this) }
    fn parts(this: &IdleTime) -> impl DoubleEndedIterator<Item = (IdleCause, Nanos)> + use<> { IdleTime::parts(this) }
    fn largest(this: &IdleTime) -> Option<IdleCause> { IdleTime::largest(this) }
}
