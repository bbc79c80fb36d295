//! What one worker's ops compute and carry, on buffers that have no addresses yet.

mod actions;
mod transfers;

use std::collections::{BTreeMap, BTreeSet, HashMap};

use debubble_sim::internal::Payload;
use debubble_sim::{ActionKind, Collective, OpId, OpKind, OpRef, Program, StreamId, WorkerId};

use super::allocator::{Buffer, Pool};
use super::network::{self, PARAMETERS};
use super::pass::Kernel;
use super::setup::{TrainSetup, Untrainable};
use super::shape::TrainingShape;

/// Somewhere in a worker's memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Location {
    /// `None` is the memory that lasts from step to step.
    pub buffer: Option<usize>,
    pub offset: usize,
}

impl Location {
    fn resident(offset: usize) -> Self {
        Self { buffer: None, offset }
    }

    fn skip(self, floats: usize) -> Self {
        Self { offset: self.offset + floats, ..self }
    }
}

pub(super) struct UnplacedPass {
    /// `None` is after the step.
    pub op: Option<OpId>,
    pub kernel: Kernel,
    pub floats: usize,
    pub operands: Vec<Location>,
}

/// What a transfer reads and fills, as in [`TensorBuffers`](crate::replay::work::TensorBuffers).
#[derive(Clone, Copy, Debug)]
pub(super) struct TransferMemory<P> {
    pub input: Option<P>,
    pub output: Option<P>,
    pub floats: usize,
}

/// The part of a stage's parameters that a worker keeps: the `rank`th of `count`, padded to equal sizes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Shard {
    rank: usize,
    count: usize,
}

impl Shard {
    /// A multiple of 16 bytes, as NCCL wants.
    pub(super) fn floats(self) -> usize {
        PARAMETERS.div_ceil(self.count).next_multiple_of(4)
    }

    /// Which of the parameters it holds.
    pub(super) fn range(self) -> std::ops::Range<usize> {
        (self.rank * self.floats()).min(PARAMETERS)..((self.rank + 1) * self.floats()).min(PARAMETERS)
    }

    fn whole_floats(self) -> usize {
        self.floats() * self.count
    }
}

/// A stage that the worker holds.
#[derive(Default)]
pub(super) struct Stage {
    /// Set if its weights are gathered or its gradients scattered.
    shard: Option<Shard>,
    /// Where it starts among the worker's parameters, and likewise among their gradients and moments.
    pub offset: usize,
    gathered: Option<Location>,
    /// The whole gradients since the latest reduce-scatter.
    unscattered: Option<Location>,
    /// What each reduce-scatter has left, to be added up by the update.
    scattered: Vec<Location>,
    has_run: bool,
    is_updated: bool,
}

impl Stage {
    pub(super) fn part(&self) -> Shard {
        self.shard.unwrap_or(Shard { rank: 0, count: 1 })
    }
}

#[derive(Default)]
pub(super) struct UnplacedPlan {
    /// The memory that lasts, before the first step: parameters, gradients, two moments, zeros and data.
    pub resident: Vec<f32>,
    pub stages: BTreeMap<u32, Stage>,
    pub buffers: Vec<Buffer>,
    pub passes: Vec<UnplacedPass>,
    pub transfers: Vec<(OpId, TransferMemory<Location>)>,
}

/// What a microbatch has left on a stage.
#[derive(Clone, Copy)]
enum Kept {
    /// `hidden` is `z` and its sigmoid, unless they are to be recomputed.
    ForBackward {
        x: Location,
        hidden: Option<[Location; 2]>,
    },
    ForWeight {
        x: Location,
        dz: Location,
    },
}

struct Planner<'a> {
    shape: &'a TrainingShape,
    setup: &'a TrainSetup,
    replica: u32,
    plan: UnplacedPlan,
    /// How many floats of parameters the worker holds.
    held: usize,
    /// The call being planned. `None` is after the step.
    call: Option<OpId>,
    compute_stream: Option<StreamId>,
    /// The latest buffer of each tensor that has been made or received.
    tensors: HashMap<Payload, Location>,
    /// By stage and microbatch.
    kept: HashMap<(u32, u32), Kept>,
}

impl UnplacedPlan {
    pub(super) fn new(
        program: &Program,
        shape: &TrainingShape,
        setup: &TrainSetup,
        worker: WorkerId,
    ) -> Result<Self, Untrainable> {
        let plan = Self::holding(held_stages(program, worker)?);
        let mut planner = Planner {
            shape,
            setup,
            replica: shape.replica(worker),
            held: plan.held(),
            plan,
            call: None,
            compute_stream: None,
            tensors: HashMap::new(),
            kept: HashMap::new(),
        };
        let last_to_train = program.ops_of(worker).rfind(|op| op.actions().len() > 0 || op.carries().is_some());
        for call in program.calls_of(worker).filter(|call| !program.is_later_part(call.id())) {
            planner.call = Some(call.id());
            planner.compute(call)?;
            std::iter::once(call).chain(call.members()).try_for_each(|op| planner.transfer(op))?;
            // One U may stand for the optimizer of the whole model.
            let updates = call.actions().any(|action| action.kind == ActionKind::Update);
            if updates && last_to_train.is_some_and(|last| last.id() == call.id()) {
                planner.update_the_rest();
            }
        }
        planner.call = None;
        planner.update_the_rest();
        Ok(planner.plan)
    }

    fn holding(mut stages: BTreeMap<u32, Stage>) -> Self {
        let mut resident = Vec::new();
        for (number, stage) in &mut stages {
            let part = stage.part();
            stage.offset = resident.len();
            resident.extend(network::first_parameters(*number).take(part.range().end).skip(part.range().start));
            resident.resize(stage.offset + part.floats(), 0.0);
        }
        let zeros = stages.values().map(|stage| stage.part().whole_floats()).max().unwrap_or(0);
        resident.resize(4 * resident.len() + zeros, 0.0);
        Self { resident, stages, ..Self::default() }
    }

    fn held(&self) -> usize {
        self.stages.values().map(|stage| stage.part().floats()).sum()
    }
}

/// The stages whose forwards the worker runs.
fn held_stages(program: &Program, worker: WorkerId) -> Result<BTreeMap<u32, Stage>, Untrainable> {
    let forwards = program.ops_of(worker).flat_map(OpRef::actions).filter(|action| action.kind == ActionKind::Forward);
    let numbers: BTreeSet<u32> = forwards.map(|action| action.stage).collect();
    let mut stages: BTreeMap<u32, Stage> = numbers.into_iter().map(|number| (number, Stage::default())).collect();
    for op in program.ops_of(worker) {
        let (
            OpKind::Collective(Collective::AllGather | Collective::ReduceScatter),
            Some(Payload::Weights { first_stage, .. } | Payload::Gradients { first_stage, .. }),
        ) = (op.kind(), op.carries())
        else {
            continue;
        };
        let members = program.comm_members(op.comm());
        let shard = Shard { rank: members.partition_point(|member| *member < worker), count: members.len() };
        if stages.get_mut(&first_stage).is_some_and(|stage| *stage.shard.get_or_insert(shard) != shard) {
            return Err(Untrainable::at(op, format_args!("shards stage {first_stage} otherwise than an earlier op")));
        }
    }
    Ok(stages)
}

impl Planner<'_> {
    fn stage(&mut self, op: OpRef<'_>, number: u32) -> Result<&mut Stage, Untrainable> {
        let fault = || Untrainable::at(op, format_args!("needs stage {number}, whose forwards run elsewhere"));
        self.plan.stages.get_mut(&number).ok_or_else(fault)
    }

    fn tensor(&self, op: OpRef<'_>, tensor: Payload) -> Result<Location, Untrainable> {
        self.tensors.get(&tensor).copied().ok_or_else(|| {
            Untrainable::at(op, format_args!("needs {tensor}, which no earlier op makes, and no receive `carries`"))
        })
    }

    /// The parameters, gradients and two moments of the stage at `offset`.
    fn state(&self, offset: usize) -> [Location; 4] {
        std::array::from_fn(|index| Location::resident(index * self.held + offset))
    }

    fn zeros(&self) -> Location {
        Location::resident(4 * self.held)
    }

    fn constant(&mut self, values: impl Iterator<Item = f32>) -> Location {
        let location = Location::resident(self.plan.resident.len());
        self.plan.resident.extend(values);
        location
    }

    fn buffer(&mut self, pool: Pool, floats: usize) -> Location {
        self.plan.buffers.push(Buffer { pool, floats, users: Vec::new(), outlives_step: false });
        Location { buffer: Some(self.plan.buffers.len() - 1), offset: 0 }
    }

    fn run(&mut self, kernel: Kernel, floats: usize, operands: &[Location]) {
        operands.iter().for_each(|location| self.touch(*location));
        self.plan.passes.push(UnplacedPass { op: self.call, kernel, floats, operands: operands.to_vec() });
    }

    fn touch(&mut self, location: Location) {
        let Some(buffer) = location.buffer.map(|buffer| &mut self.plan.buffers[buffer]) else { return };
        match self.call {
            Some(call) if buffer.users.last() != Some(&call) => buffer.users.push(call),
            Some(_) => {}
            None => buffer.outlives_step = true,
        }
    }
}
