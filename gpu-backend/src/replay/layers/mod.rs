//! Real transformer layers as the work of compute ops.
//!
//! A worker has one layer, on random data, and runs it as many times as the stage has layers. One
//! layer's memory is larger than the GPU's cache, so that takes as long as distinct layers would.

mod clock;
mod partition;

use std::collections::HashMap;
use std::sync::{Arc, Mutex, PoisonError};
use std::thread;

use cudarc::driver::CudaStream;
use debubble_model::{ModelPart, ModelShape, PointKey};
use debubble_sim::{Action, ActionKind, Nanos, OpId, OpKind, OpRef, Program, StreamId, WorkerId};
use serde::{Deserialize, Serialize};

use super::error::{ReplayError, check_limit};
use super::readings::Readings;
use super::work::{IssueOthers, Work};
use crate::cuda::{Gpu, GpuError};
use crate::profile::{ComputeStream, Part, build_part};
use clock::ClockSampler;
use partition::Partitions;

/// The layers that a pipeline's stages hold.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct LayerSetup {
    /// The sizes of a layer.
    pub model: ModelShape,
    /// The size of a microbatch.
    pub key: PointKey,
    /// How many layers each stage has.
    pub layout: Vec<u32>,
    /// Whether a backward runs the forward again first.
    pub recompute: bool,
}

impl LayerSetup {
    /// Stages of `layout` layers, for microbatches of `batch` sequences of `tokens`.
    pub fn new(model: ModelShape, batch: u32, tokens: u32, layout: Vec<u32>) -> Self {
        Self { model, key: PointKey::new(ModelPart::Layer, batch, tokens), layout, recompute: false }
    }

    /// The passes through one layer that an action consists of, in order.
    fn passes(&self, action: Action) -> Result<Vec<Pass>, ReplayError> {
        let invalid = |reason: &str| ReplayError::Invalid(format!("{action} {reason}"));
        let layers = *self.layout.get(action.stage as usize).ok_or_else(|| invalid("is past the last stage"))?;
        let again = self.recompute.then_some(Pass::Forward);
        let of_layer = match action.kind {
            ActionKind::Forward => vec![Pass::Forward],
            ActionKind::Backward => again.into_iter().chain([Pass::Input, Pass::Weight]).collect(),
            ActionKind::BackwardInput => again.into_iter().chain([Pass::Input]).collect(),
            ActionKind::BackwardWeight => vec![Pass::Weight],
            ActionKind::Update => vec![Pass::Update],
            _ => return Err(invalid("is not an action of a transformer layer")),
        };
        Ok(of_layer.repeat(layers as usize))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Pass {
    Forward,
    Input,
    Weight,
    Update,
}

/// One worker's layer, on its own stream.
struct WorkerLayer {
    part: Box<dyn Part>,
    compute: ComputeStream,
}

// SAFETY: cuBLAS and cuDNN handles may move between threads as long as one uses them at a time,
// which the mutex around every layer ensures. Each call binds its context first.
unsafe impl Send for WorkerLayer {}

impl WorkerLayer {
    fn new(gpu: &Gpu, stream: Arc<CudaStream>, sm_count: Option<u32>, setup: &LayerSetup) -> Result<Self, GpuError> {
        let compute = ComputeStream::new(gpu, stream, sm_count)?;
        let worker_layer = Self { part: build_part(&compute, &setup.model, setup.key)?, compute };
        // A first call loads kernels, which during a run would wait for those that spin.
        worker_layer.queue(&[Pass::Forward, Pass::Input, Pass::Weight, Pass::Update])?;
        worker_layer.compute.stream.synchronize()?;
        Ok(worker_layer)
    }

    fn queue(&self, passes: &[Pass]) -> Result<(), GpuError> {
        passes.iter().try_for_each(|pass| match pass {
            Pass::Forward => self.part.forward(&self.compute),
            Pass::Input => self.part.backward_input(&self.compute),
            Pass::Weight => self.part.backward_weight(&self.compute),
            Pass::Update => self.part.update(&self.compute),
        })
    }
}

/// The partitions and the layers on them, which take seconds to make and serve any program.
#[derive(Default)]
pub(super) struct LayerCache {
    partitions: Option<Partitions>,
    sampler: Option<Arc<ClockSampler>>,
    layers: Vec<Arc<Mutex<WorkerLayer>>>,
    /// The sizes of those layers.
    built_for: Option<(ModelShape, PointKey)>,
}

impl LayerCache {
    pub fn load(
        &mut self,
        gpu: &Gpu,
        setup: &LayerSetup,
        program: &Program,
        workers: &[WorkerId],
    ) -> Result<Box<dyn Work>, ReplayError> {
        let tasks = tasks_of(setup, program, workers)?;
        let is_alone = workers.len() == 1;
        if self.partitions.as_ref().is_none_or(|made| made.is_whole() != is_alone) {
            *self = Self::default();
        }
        let partitions = match &mut self.partitions {
            Some(partitions) => partitions,
            none => none.insert(if is_alone { Partitions::whole(gpu)? } else { Partitions::split(gpu)? }),
        };
        check_limit("workers that run layers", workers.len() as u64, partitions.compute.len() as u64)?;
        let wanted = Some((setup.model.clone(), setup.key));
        if self.built_for != wanted {
            (self.built_for, self.layers) = (wanted, Vec::new());
        }
        let missing = partitions.compute.iter().take(workers.len()).skip(self.layers.len());
        self.layers.extend(build_layers(gpu, missing, partitions.sm_count, setup)?);
        let sampler = match &self.sampler {
            Some(sampler) => sampler.clone(),
            None => self.sampler.insert(Arc::new(ClockSampler::new(gpu, partitions.sampler.clone())?)).clone(),
        };

        let mut streams: HashMap<_, _> = HashMap::new();
        for (op, task) in &tasks {
            streams.insert(
                (workers[task.worker_layer], program.op(*op).stream()),
                partitions.compute[task.worker_layer].clone(),
            );
        }
        let mut spare = partitions.transfers.iter();
        for op in workers.iter().flat_map(|worker| program.calls_of(*worker)).filter(|op| !op.kind().is_on_host()) {
            if let std::collections::hash_map::Entry::Vacant(place) = streams.entry((op.worker(), op.stream())) {
                let limit = partitions.transfers.len() as u64;
                let too_many =
                    ReplayError::TooLarge { what: "or more streams for transfers".into(), found: limit + 1, limit };
                place.insert(spare.next().ok_or(too_many)?.clone());
            }
        }
        Ok(Box::new(Layers { tasks, streams, layers: self.layers.clone(), sampler }))
    }
}

/// Each takes a second or so of compiling, so they are made side by side.
fn build_layers<'a>(
    gpu: &Gpu,
    streams: impl Iterator<Item = &'a Arc<CudaStream>>,
    sm_count: Option<u32>,
    setup: &LayerSetup,
) -> Result<Vec<Arc<Mutex<WorkerLayer>>>, GpuError> {
    thread::scope(|scope| {
        let builders: Vec<_> =
            streams.map(|stream| scope.spawn(move || WorkerLayer::new(gpu, stream.clone(), sm_count, setup))).collect();
        let built = builders.into_iter().map(|builder| builder.join().expect("building a layer does not panic"));
        built.map(|worker_layer| Ok(Arc::new(Mutex::new(worker_layer?)))).collect()
    })
}

/// What one compute op runs, and where.
#[derive(Debug, PartialEq, Eq)]
struct Task {
    /// An index into the cache's layers.
    worker_layer: usize,
    passes: Vec<Pass>,
}

fn tasks_of(setup: &LayerSetup, program: &Program, workers: &[WorkerId]) -> Result<HashMap<OpId, Task>, ReplayError> {
    let mut tasks = HashMap::new();
    for (worker_layer, worker) in workers.iter().enumerate() {
        let mut stream = None;
        for op in program.ops_of(*worker).filter(|op| op.kind() == OpKind::Compute) {
            let invalid = |reason| Err(ReplayError::Invalid(format!("{op} on worker {worker} {reason}")));
            if op.actions().len() == 0 {
                return invalid("has no `actions`, which say what layers to run");
            }
            if *stream.get_or_insert(op.stream()) != op.stream() {
                return invalid("is on a second stream, and a worker runs its layers on one");
            }
            let passes: Vec<Vec<Pass>> = op.actions().map(|action| setup.passes(action)).collect::<Result<_, _>>()?;
            tasks.insert(op.id(), Task { worker_layer, passes: passes.concat() });
        }
    }
    Ok(tasks)
}

struct Layers {
    tasks: HashMap<OpId, Task>,
    streams: HashMap<(WorkerId, StreamId), Arc<CudaStream>>,
    layers: Vec<Arc<Mutex<WorkerLayer>>>,
    sampler: Arc<ClockSampler>,
}

impl Work for Layers {
    fn stream(&self, worker: WorkerId, stream: StreamId) -> Option<Arc<CudaStream>> {
        self.streams.get(&(worker, stream)).cloned()
    }

    fn least_time(&self, _op: OpRef<'_>) -> Nanos {
        Nanos::ZERO
    }

    fn runs(&self, op: OpId) -> bool {
        self.tasks.contains_key(&op)
    }

    fn compute(&self, op: OpId, _stream: &CudaStream, issue_others: IssueOthers<'_>) -> Result<(), GpuError> {
        let task = &self.tasks[&op];
        for pass in &task.passes {
            self.layers[task.worker_layer].lock().unwrap_or_else(PoisonError::into_inner).queue(&[*pass])?;
            issue_others()?;
        }
        if task.worker_layer == 0 { self.sampler.sample() } else { Ok(()) }
    }

    fn begin_run(&self) -> Result<(), GpuError> {
        self.sampler.reset()
    }

    fn end_run(&self) -> Result<Readings, GpuError> {
        Ok(Readings { sm_clock: self.sampler.read()?, ..Readings::default() })
    }
}

#[cfg(test)]
mod tests {
    use debubble_sim::ProgramFile;

    use super::*;

    fn tasks(ops: &str, recompute: bool) -> Result<HashMap<OpId, Task>, ReplayError> {
        let program = ProgramFile::parse(&format!(r#"{{"version": 1, "workers": [[{ops}]]}}"#)).unwrap().program;
        let setup =
            LayerSetup { recompute, ..LayerSetup::new(ModelShape::preset("gpt3-1b").unwrap(), 1, 8, vec![1, 2]) };
        tasks_of(&setup, &program, &[WorkerId(0)])
    }

    #[test]
    fn a_pair_runs_both_stages_layers_and_a_recomputing_backward_its_forward_too() {
        use Pass::*;
        let pair = r#"{"op": "compute", "actions": [{"kind": "F", "stage": 0}, {"kind": "B", "stage": 1}]}"#;
        assert_eq!(tasks(pair, false).unwrap()[&OpId(0)].passes, [Forward, Input, Weight, Input, Weight]);
        assert_eq!(
            tasks(pair, true).unwrap()[&OpId(0)].passes,
            [Forward, Forward, Input, Weight, Forward, Input, Weight]
        );
    }

    #[test]
    fn an_op_that_names_no_layers_is_refused() {
        let refusal = |ops| tasks(ops, false).unwrap_err().to_string();
        assert!(refusal(r#"{"op": "compute"}"#).contains("has no `actions`"));
        assert!(refusal(r#"{"op": "compute", "actions": [{"kind": "F", "stage": 2}]}"#).contains("2F0 is past"));
    }
}
