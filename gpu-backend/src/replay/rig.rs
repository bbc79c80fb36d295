//! Replay by device copies, with all workers on one GPU.

use debubble_sim::{Program, WorkerId};

use super::backlog::Issue;
use super::device::Device;
use super::plan::Plan;
use super::queues::{self, QUEUES};
use super::work::{Timed, Work, Workshop};
use super::{Calibration, Compute, Observation, ReplayError, Runner, calibrate, host};
use crate::cuda::Gpu;

/// With real layers a link's speed is measured beforehand, so it must be the same for every program.
/// Two blocks copy about as fast as a network between nodes.
const LAYER_COPY_BLOCKS: u64 = 2;

/// How a program is run. Its calibration is run in the same way.
#[derive(Clone, Copy, Debug)]
pub(super) struct Settings {
    pub issue: Issue,
    /// The most blocks that copy one message.
    pub copy_blocks: u64,
}

/// One GPU, on which sends, receives and collectives are kernels that meet in its memory.
pub struct Rig {
    workshop: Workshop,
    device: Device,
}

impl Rig {
    /// Refuses a program that is too large for any GPU. It needs none.
    pub fn admits(program: &Program) -> Result<(), ReplayError> {
        Plan::new(program, &Timed).map(drop)
    }

    /// Opens the first visible GPU.
    ///
    /// This sets `CUDA_DEVICE_MAX_CONNECTIONS`, so call it before the process starts CUDA or any
    /// other thread.
    pub fn open() -> Result<Self, ReplayError> {
        // SAFETY: the caller is asked to come before there is another thread.
        unsafe { std::env::set_var("CUDA_DEVICE_MAX_CONNECTIONS", QUEUES.to_string()) };
        let gpu = Gpu::open()?;
        Ok(Self { device: Device::new(&gpu)?, workshop: Workshop::new(gpu) })
    }

    fn settings(&mut self, plan: &mut Plan, compute: &Compute) -> Result<Settings, ReplayError> {
        let copy_blocks = plan.copy_blocks(self.device.resident_blocks())?;
        Ok(match compute {
            // A layer is dozens of launches, which would soon fill a queue and block the host.
            Compute::Layers(_) => Settings { issue: Issue::WhenRunnable, copy_blocks: LAYER_COPY_BLOCKS },
            _ if plan.stream_count() > QUEUES && !self.spill(plan)? => {
                Settings { issue: Issue::WhenRunnable, copy_blocks }
            }
            _ => Settings { issue: Issue::Ahead, copy_blocks },
        })
    }

    /// Moves streams out of the way until the others have a queue each, if that can be done.
    fn spill(&mut self, plan: &mut Plan) -> Result<bool, ReplayError> {
        match queues::to_spill(plan) {
            Some(streams) if self.device.find_spills(streams.len())? => {
                streams.into_iter().for_each(|(worker, stream)| plan.workers[worker].spilled.push(stream));
                Ok(true)
            }
            _ => Ok(false),
        }
    }

    fn load(&mut self, program: &Program, compute: &Compute) -> Result<(Box<dyn Work>, Plan), ReplayError> {
        let workers: Vec<WorkerId> = program.workers().collect();
        let work = self.workshop.load(compute, program, &workers)?;
        let plan = Plan::new(program, &*work)?;
        Ok((work, plan))
    }

    fn repeat(
        &mut self,
        (work, plan): (Box<dyn Work>, Plan),
        settings: Settings,
        runs: u32,
    ) -> Result<Vec<Observation>, ReplayError> {
        let mut seen: Vec<Observation> = Vec::new();
        while seen.len() < runs as usize && seen.last().is_none_or(|run| run.stuck.is_empty()) {
            seen.push(host::run(&mut self.device, &plan, &*work, settings)?);
        }
        Ok(seen)
    }
}

impl Runner for Rig {
    fn gpu_name(&self) -> &str {
        &self.workshop.gpu.name
    }

    fn calibrate(&mut self, program: &Program, compute: &Compute) -> Result<Calibration, ReplayError> {
        let mut plan = Plan::new(program, &Timed)?;
        let settings = self.settings(&mut plan, compute)?;
        calibrate::measure(&mut self.device, settings, plan.workers.len(), plan.wiring.largest_part())
    }

    fn run(&mut self, program: &Program, compute: &Compute, runs: u32) -> Result<Vec<Observation>, ReplayError> {
        let mut loaded = self.load(program, compute)?;
        let settings = self.settings(&mut loaded.1, compute)?;
        let seen = self.repeat(loaded, settings, runs)?;
        if settings.issue == Issue::WhenRunnable || seen.iter().all(|run| run.stuck.is_empty()) {
            return Ok(seen);
        }
        // Streams that share a queue can stall by no fault of the schedule, and which do is the
        // driver's choice. So a stall counts only if it recurs with nothing waiting in any queue.
        let loaded = self.load(program, compute)?;
        self.repeat(loaded, Settings { issue: Issue::WhenRunnable, ..settings }, runs)
    }
}
