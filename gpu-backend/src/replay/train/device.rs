//! The plans on the GPU.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

use cudarc::driver::{CudaFunction, CudaSlice, CudaStream, DevicePtr, DeviceRepr, LaunchConfig, PushKernelArg};
use debubble_sim::{OpId, Program, WorkerId};

use super::network::{Network, ROWS, TENSOR, WIDTH};
use super::optimizer::Optimizer;
use super::pass::{Constants, Pass};
use super::plan::WorkerPlan;
use super::setup::TrainSetup;
use super::shape::TrainingShape;
use crate::cuda::{Gpu, GpuError};
use crate::replay::error::ReplayError;
use crate::replay::readings::{Readings, Trained};
use crate::replay::work::{IssueOthers, TensorBuffers, Work};

// SAFETY: it is plain integers, laid out as in the kernel.
unsafe impl DeviceRepr for Pass {}
// SAFETY: likewise, with floats.
unsafe impl DeviceRepr for Constants {}

/// The compiled kernel, and a stream for what happens between steps.
#[derive(Default)]
pub(in crate::replay) struct TrainingCache(Option<(CudaFunction, Arc<CudaStream>)>);

impl TrainingCache {
    pub fn load(
        &mut self,
        gpu: &Gpu,
        setup: &TrainSetup,
        program: &Program,
        workers: &[WorkerId],
    ) -> Result<Box<dyn Work>, ReplayError> {
        let shape = TrainingShape::of(program)?;
        let (kernel, stream) = self.kernel(gpu)?;
        let mut training = Training {
            kernel,
            stream,
            network: shape.network,
            optimizer: setup.optimizer,
            steps_done: AtomicU32::new(0),
            workers: Vec::new(),
            owners: HashMap::new(),
        };
        for worker in workers {
            training.add(WorkerPlan::new(program, &shape, setup, *worker)?)?;
        }
        Ok(Box::new(training))
    }

    fn kernel(&mut self, gpu: &Gpu) -> Result<(CudaFunction, Arc<CudaStream>), GpuError> {
        if let Some(known) = &self.0 {
            return Ok(known.clone());
        }
        let kernel = gpu.compile(&source())?.load_function("run_passes")?;
        Ok(self.0.insert((kernel, gpu.context.default_stream())).clone())
    }
}

pub(super) fn source() -> String {
    format!("#define WIDTH {WIDTH}\n#define ROWS {ROWS}\n{}", include_str!("kernels.cu"))
}

struct Training {
    kernel: CudaFunction,
    stream: Arc<CudaStream>,
    network: Network,
    optimizer: Optimizer,
    steps_done: AtomicU32,
    workers: Vec<Worker>,
    /// For each op that computes or carries, its worker's place in `workers`.
    owners: HashMap<OpId, usize>,
}

struct Worker {
    plan: WorkerPlan,
    memory: CudaSlice<f32>,
    address: u64,
    passes: CudaSlice<Pass>,
}

impl Training {
    fn add(&mut self, plan: WorkerPlan) -> Result<(), GpuError> {
        let ops = plan.passes_of.keys().flatten().chain(plan.transfers.keys());
        self.owners.extend(ops.map(|op| (*op, self.workers.len())));
        // CUDA allocates nothing of size zero, which is what an idle worker has.
        let mut image = plan.resident.clone();
        image.resize(plan.floats.max(1), 0.0);
        let table = [&plan.passes[..], &[Pass::default()]].concat();
        let (memory, passes) = (self.stream.clone_htod(&image)?, self.stream.clone_htod(&table)?);
        let address = memory.device_ptr(&self.stream).0;
        let worker = Worker { plan, memory, address, passes };
        // A first launch is slow, and can wait for the GPU.
        self.launch(&worker, 0..0, &self.stream)?;
        self.stream.synchronize()?;
        self.workers.push(worker);
        Ok(())
    }

    fn owner(&self, op: OpId) -> Option<&Worker> {
        self.owners.get(&op).map(|index| &self.workers[*index])
    }

    fn run_passes(&self, worker: &Worker, op: Option<OpId>, stream: &CudaStream) -> Result<(), GpuError> {
        worker.plan.passes_of.get(&op).map_or(Ok(()), |passes| self.launch(worker, passes.clone(), stream))
    }

    fn launch(&self, worker: &Worker, passes: std::ops::Range<usize>, stream: &CudaStream) -> Result<(), GpuError> {
        let constants = Constants::new(self.network, self.optimizer, self.steps_done.load(Relaxed) + 1);
        let (first, count) = (passes.start as u32, passes.len() as u32);
        let one_block = LaunchConfig { grid_dim: (1, 1, 1), block_dim: (TENSOR as u32, 1, 1), shared_mem_bytes: 0 };
        let mut launch = stream.launch_builder(&self.kernel);
        launch.arg(&worker.address).arg(&worker.passes).arg(&first).arg(&count).arg(&constants);
        // SAFETY: the arguments are as the kernel declares, and the plan that made the passes sized the memory.
        unsafe { launch.launch(one_block) }?;
        Ok(())
    }
}

impl Work for Training {
    fn runs(&self, op: OpId) -> bool {
        self.owner(op).is_some_and(|worker| worker.plan.passes_of.contains_key(&Some(op)))
    }

    fn compute(&self, op: OpId, stream: &CudaStream, _meanwhile: IssueOthers<'_>) -> Result<(), GpuError> {
        self.owner(op).map_or(Ok(()), |worker| self.run_passes(worker, Some(op), stream))
    }

    fn tensor_buffers(&self, op: OpId) -> Option<TensorBuffers> {
        let worker = self.owner(op)?;
        let buffers = worker.plan.transfers.get(&op)?;
        let address = |offset: Option<usize>| offset.map_or(0, |at| worker.address + (at * size_of::<f32>()) as u64);
        Some(TensorBuffers {
            input: address(buffers.input),
            output: address(buffers.output),
            floats: buffers.floats as u64,
        })
    }

    fn end_run(&self) -> Result<Readings, GpuError> {
        let mut workers = Vec::new();
        for worker in &self.workers {
            self.run_passes(worker, None, &self.stream)?;
            let memory = self.stream.clone_dtoh(&worker.memory)?;
            self.stream.synchronize()?;
            workers.push(worker.plan.read(&memory));
        }
        let steps = self.steps_done.fetch_add(1, Relaxed) + 1;
        Ok(Readings { trained: Some(Trained { steps, workers }), ..Readings::default() })
    }
}
