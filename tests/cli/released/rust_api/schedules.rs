//! Every documented item of `debubble-schedules` 0.1.0.

use super::*;

fn costs() {
    implements!(Costs: Auto + Clone + Debug + PartialEq);
    fn fields(Costs { stages, transfer, message, .. }: &Costs) { let _: &Vec<StageCosts> = stages; let _: &Nanos = transfer; let _: &Bytes = message; }
    fn new(stages: Vec<StageCosts>) -> Costs { Costs::new(stages) }
    fn with_recomputation(this: Costs) -> Costs { Costs::with_recomputation(this) }
}

fn stage_costs() {
    implements!(StageCosts: Auto + Clone + Copy + Debug + PartialEq + Eq);
    fn fields(StageCosts { forward, backward, backward_input, backward_weight, pair, update, activation, kept_for_weight, recomputed, resident, layers, .. }: &StageCosts) { let _: &Nanos = forward; let _: &Nanos = backward; let _: &Nanos = backward_input; let _: &Nanos = backward_weight; let _: &Option<Nanos> = pair; let _: &Nanos = update; let _: &Bytes = activation; let _: &Bytes = kept_for_weight; let _: &Bytes = recomputed; let _: &Memory = resident; let _: &u32 = layers; }
    fn new(forward: Nanos, backward_input: Nanos, backward_weight: Nanos) -> StageCosts { StageCosts::new(forward, backward_input, backward_weight) }
}

fn communicators() {
    implements!(Communicators: Auto + Clone + Copy + Debug + Default + PartialEq + Eq);
    fn variants(value: &Communicators) { match value {
        Communicators::Shared | Communicators::Pair | Communicators::Edge => {}
        _ => {}
    } }
    const _: &[Communicators] = Communicators::ALL;
    fn name(this: Communicators) -> &'static str { Communicators::name(this) }
}

fn csv_error() {
    implements!(CsvError: Auto + Clone + Debug + PartialEq + Eq + Error + Display + From<PipelineError>);
    fn variants(value: &CsvError) { match value {
        CsvError::Cells(a) => { let _: &Vec<String> = a; }
        CsvError::TooLarge { what, limit } => { let _: &&'static str = what; let _: &usize = limit; }
        CsvError::Pipeline(a) => { let _: &PipelineError = a; }
        CsvError::Empty | CsvError::Transposed => {}
        _ => {}
    } }
}

fn generator() {
    implements!(Generator: Auto + Clone + Copy + Debug + PartialEq + Eq);
    fn variants(value: &Generator) { match value {
        Generator::GPipe | Generator::OneFOneB | Generator::Interleaved | Generator::LoopedBfs | Generator::InterleavedZeroBubble | Generator::ZbH1 | Generator::ZbH2 | Generator::ZbV | Generator::VHalf | Generator::VMin | Generator::DualPipe | Generator::DualPipeV => {}
        _ => {}
    } }
    const _: &[Generator] = Generator::ALL;
    fn name(this: Generator) -> &'static str { Generator::name(this) }
    fn named(name: &str) -> Option<Generator> { Generator::named(name) }
    fn generate(this: Generator, shape: Shape) -> Result<Pipeline, PipelineError> { Generator::generate(this, shape) }
}

fn lowering() {
    implements!(Lowering: Auto + Clone + Copy + Debug + Default + PartialEq + Eq + From<Transfers>);
    fn fields(Lowering { transfers, communicators, shard, sum_copies, .. }: &Lowering) { let _: &Transfers = transfers; let _: &Option<Communicators> = communicators; let _: &bool = shard; let _: &bool = sum_copies; }
}

fn pipeline() {
    implements!(Pipeline: Auto + Clone + Debug + PartialEq + Eq);
    fn findings(this: &Pipeline, program: &Program) -> Vec<Finding> { Pipeline::findings(this, program) }
    fn fits_pytorch(this: &Pipeline) -> Result<(), PipelineError> { Pipeline::fits_pytorch(this) }
    fn to_csv(this: &Pipeline) -> Result<String, PipelineError> { Pipeline::to_csv(this) }
    fn placed_by_pytorch(this: &Pipeline) -> PlacedPipeline { Pipeline::placed_by_pytorch(this) }
    fn to_program(this: &Pipeline, costs: &Costs, lowering: impl Into<Lowering>) -> Result<Program, PipelineError> { Pipeline::to_program(this, costs, lowering) }
    fn place(this: &Pipeline, costs: &Costs, lowering: impl Into<Lowering>) -> Result<PlacedPipeline, PipelineError> { Pipeline::place(this, costs, lowering) }
    fn new(rows: Vec<Vec<Work>>) -> Result<Pipeline, PipelineError> { Pipeline::new(rows) }
    fn forward_only(this: &Pipeline) -> Pipeline { Pipeline::forward_only(this) }
    fn rows<'s>(this: &'s Pipeline) -> &'s [Vec<Work>] { Pipeline::rows(this) }
    fn stages(this: &Pipeline) -> u32 { Pipeline::stages(this) }
    fn microbatches(this: &Pipeline) -> u32 { Pipeline::microbatches(this) }
    fn is_inference(this: &Pipeline) -> bool { Pipeline::is_inference(this) }
}

fn pipeline_error() {
    implements!(PipelineError: Auto + Clone + Debug + PartialEq + Eq + Error + Display + From<ProgramError>);
    fn variants(value: &PipelineError) { match value {
        PipelineError::Shape(a) => { let _: &String = a; }
        PipelineError::Placement { transfers, reason } => { let _: &Transfers = transfers; let _: &String = reason; }
        PipelineError::NotForPyTorch(a) => { let _: &String = a; }
        PipelineError::TooLarge { stages, microbatches } => { let _: &u64 = stages; let _: &u64 = microbatches; }
        PipelineError::TooManyReplicas(a) => { let _: &u32 = a; }
        PipelineError::CostCount { costs, stages } => { let _: &usize = costs; let _: &u32 = stages; }
        PipelineError::Program(a) => { let _: &ProgramError = a; }
        _ => {}
    } }
    implements!(CsvError: From<PipelineError>);
    implements!(SearchError: From<PipelineError>);
}

fn placed_pipeline() {
    implements!(PlacedPipeline: Auto + Clone + Debug + PartialEq + Eq);
    fn findings(this: &PlacedPipeline, program: &Program) -> Vec<Finding> { PlacedPipeline::findings(this, program) }
    fn warnings(this: &PlacedPipeline) -> Vec<Warning> { PlacedPipeline::warnings(this) }
    fn to_csv(this: &PlacedPipeline) -> Result<String, PipelineError> { PlacedPipeline::to_csv(this) }
    fn to_program(this: &PlacedPipeline, costs: &Costs, lowering: impl Into<Lowering>) -> Result<Program, PipelineError> { PlacedPipeline::to_program(this, costs, lowering) }
    fn pipeline<'s>(this: &'s PlacedPipeline) -> &'s Pipeline { PlacedPipeline::pipeline(this) }
}

fn py_torch_csv() {
    implements!(PyTorchCsv: Auto + Clone + Debug);
    fn parse(text: &str) -> Result<PyTorchCsv, CsvError> { PyTorchCsv::parse(text) }
    fn pipeline<'s>(this: &'s PyTorchCsv) -> &'s Pipeline { PyTorchCsv::pipeline(this) }
    fn placed<'s>(this: &'s PyTorchCsv) -> Option<&'s PlacedPipeline> { PyTorchCsv::placed(this) }
    fn compute_only(this: PyTorchCsv) -> PyTorchCsv { PyTorchCsv::compute_only(this) }
    fn forward_only(this: PyTorchCsv) -> PyTorchCsv { PyTorchCsv::forward_only(this) }
}

fn py_torch_version() {
    implements!(PyTorchVersion: Auto + Clone + Copy + Debug + PartialEq + Eq);
    fn variants(value: &PyTorchVersion) { match value {
        PyTorchVersion::V2_11 | PyTorchVersion::V2_16 => {}
        _ => {}
    } }
}

fn shape() {
    implements!(Shape: Auto + Clone + Copy + Debug + PartialEq + Eq);
    fn fields(Shape { workers, microbatches, chunks, lead, group_size, .. }: &Shape) { let _: &u32 = workers; let _: &u32 = microbatches; let _: &Option<u32> = chunks; let _: &Option<u32> = lead; let _: &Option<u32> = group_size; }
    fn new(workers: u32, microbatches: u32) -> Shape { Shape::new(workers, microbatches) }
}

fn transfers() {
    implements!(Transfers: Auto + Clone + Copy + Debug + Default + PartialEq + Eq);
    fn variants(value: &Transfers) { match value {
        Transfers::Overlap | Transfers::Blocking | Transfers::Batched | Transfers::MegatronOverlap | Transfers::PyTorch | Transfers::Tuned => {}
        _ => {}
    } }
    const _: &[Transfers] = Transfers::ALL;
    fn name(this: Transfers) -> &'static str { Transfers::name(this) }
    fn named(name: &str) -> Option<Transfers> { Transfers::named(name) }
    implements!(Lowering: From<Transfers>);
}

fn work() {
    implements!(Work: Auto + Display + FromStr<Err: Error + Auto> + Clone + Copy + Debug + PartialEq + Eq + Hash + From<Action>);
    fn variants(value: &Work) { match value {
        Work::Single(a) => { let _: &Action = a; }
        Work::Pair(a, b) => { let _: &Action = a; let _: &Action = b; }
    } }
    fn actions(this: Work) -> impl Iterator<Item = Action> + Clone { Work::actions(this) }
}

fn objective() {
    implements!(Objective: Auto + Clone + Copy + Debug + Default + PartialEq + Eq);
    fn variants(value: &Objective) { match value {
        Objective::Step | Objective::Span => {}
        _ => {}
    } }
}

fn search() {
    implements!(Search: Auto + Clone + Copy + Debug);
    fn fields(Search { workers, microbatches, lowering, assumptions, memory_limit, objective, seed, work, .. }: &Search) { let _: &u32 = workers; let _: &u32 = microbatches; let _: &Lowering = lowering; let _: &Assumptions = assumptions; let _: &Option<Bytes> = memory_limit; let _: &Objective = objective; let _: &u64 = seed; let _: &Option<u64> = work; }
    fn new(workers: u32, microbatches: u32) -> Search { Search::new(workers, microbatches) }
    fn run(this: &Search, costs: &[Costs], monitor: &dyn SearchMonitor) -> Result<SearchResult, SearchError> { Search::run(this, costs, monitor) }
}

fn search_error() {
    implements!(SearchError: Auto + Clone + Debug + PartialEq + Eq + Error + Display + From<PipelineError>);
    fn variants(value: &SearchError) { match value {
        SearchError::NothingFits { least } => { let _: &Bytes = least; }
        SearchError::TooLarge(a) => { let _: &String = a; }
        SearchError::Pipeline(a) => { let _: &PipelineError = a; }
        SearchError::NothingSafe => {}
        _ => {}
    } }
}

fn implement_searchmonitor() {
    struct Own;
    impl SearchMonitor for Own {  }
    let _: &dyn SearchMonitor = &Own;
    fn should_stop<T: SearchMonitor>(this: &T) -> bool { SearchMonitor::should_stop(this) }
    fn report<T: SearchMonitor>(this: &T, arg1: Nanos, arg2: Nanos) { SearchMonitor::report(this, arg1, arg2) }
}

fn search_result() {
    implements!(SearchResult: Auto + Clone + Debug);
    fn fields(SearchResult { pipeline, costs, stage_order, time, lower_bound, best_built_in, .. }: &SearchResult) { let _: &Pipeline = pipeline; let _: &usize = costs; let _: &StageOrder = stage_order; let _: &Nanos = time; let _: &Nanos = lower_bound; let _: &Option<(Generator, Nanos)> = best_built_in; }
}

fn stage_order() {
    implements!(StageOrder: Auto + Clone + Copy + Debug + PartialEq + Eq);
    fn variants(value: &StageOrder) { match value {
        StageOrder::Straight | StageOrder::Looped | StageOrder::V => {}
        _ => {}
    } }
    fn name(this: StageOrder) -> &'static str { StageOrder::name(this) }
}
