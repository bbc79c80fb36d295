//! The child process of a replay by copies.

use debubble_sim::{Program, WorkerId};
use serde::{Deserialize, Serialize};

use super::device::Device;
use super::hosts::{self, Settings};
use crate::child::Parent;
use crate::cuda::{Gpu, QUEUES};
use crate::replay::calibrate::{self, Calibration};
use crate::replay::compute::{Compute, WorkLoader};
use crate::replay::error::ReplayError;
use crate::replay::issue_queue::Issue;
use crate::replay::observe::Observation;
use crate::replay::plan::Plan;
use crate::replay::queues;
use crate::replay::serialized::SerializedProgram;
use crate::replay::work::{Timed, Work};

/// With real layers a link's speed is measured beforehand, so it must be the same for every program.
/// Two blocks copy about as fast as a network between nodes.
const LAYER_COPY_BLOCKS: u64 = 2;

/// The reply to each is a `Result<_, ReplayError>`.
#[derive(Serialize, Deserialize)]
pub(crate) enum Request {
    Calibrate { program: SerializedProgram, compute: Compute },
    Run { program: SerializedProgram, compute: Compute, runs: u32 },
}

/// Its first reply, before any request, is the GPU's name.
pub(crate) fn serve(parent: &Parent<Request>) {
    let executor = Executor::open();
    parent.send(&executor.as_ref().map(|executor| &executor.loader.gpu.name));
    let Ok(mut executor) = executor else { return };
    for request in &parent.requests {
        match request {
            Request::Calibrate { program, compute } => {
                parent.send(&program.parse().and_then(|program| executor.calibrate(&program, &compute)));
            }
            Request::Run { program, compute, runs } => {
                parent.send(&program.parse().and_then(|program| executor.run(&program, &compute, runs)));
            }
        }
    }
}

struct Executor {
    loader: WorkLoader,
    device: Device,
}

impl Executor {
    fn open() -> Result<Self, ReplayError> {
        let gpu = Gpu::open()?;
        Ok(Self { device: Device::new(&gpu)?, loader: WorkLoader::new(gpu) })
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

    /// Puts some streams on shared queues so that the others have a queue each, if that can be done.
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
        let work = self.loader.load(compute, program, &workers)?;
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
            seen.push(hosts::run(&mut self.device, &plan, &*work, settings)?);
        }
        Ok(seen)
    }

    fn calibrate(&mut self, program: &Program, compute: &Compute) -> Result<Calibration, ReplayError> {
        let mut plan = Plan::new(program, &Timed)?;
        let settings = self.settings(&mut plan, compute)?;
        let mut run = |probe: &Program| hosts::run(&mut self.device, &Plan::new(probe, &Timed)?, &Timed, settings);
        let calibration = calibrate::with_copies(&mut run, plan.workers.len(), plan.mailboxes.largest_part())?;
        Ok(Calibration { holds_ops_back: settings.issue == Issue::WhenRunnable, ..calibration })
    }

    fn run(&mut self, program: &Program, compute: &Compute, runs: u32) -> Result<Vec<Observation>, ReplayError> {
        let mut loaded = self.load(program, compute)?;
        let settings = self.settings(&mut loaded.1, compute)?;
        let seen = self.repeat(loaded, settings, runs)?;
        if settings.issue == Issue::WhenRunnable || seen.iter().all(|run| run.stuck.is_empty()) {
            return Ok(seen);
        }
        // Streams that share a queue can stall a safe schedule, and the driver chooses which streams
        // share. So a stall counts only if it happens again with no op waiting in any queue.
        let loaded = self.load(program, compute)?;
        self.repeat(loaded, Settings { issue: Issue::WhenRunnable, ..settings }, runs)
    }
}
