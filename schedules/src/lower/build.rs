//! The loop of every placement: it has each replica of each worker written.

use debubble_sim::{Program, ProgramBuilder, ProgramError};

use super::data_parallel::{Replica, SharedOps, WorkerPlan};
use super::emit::{Emitter, Reused, TransferStream};
use super::job::Job;
use super::streams::Streams;
use crate::pipeline::{Step, fits_limit, replica_steps};

/// A compute op, and a send and a receive with two records and two waits each. Room that is never
/// filled takes no memory.
const OPS_PER_WORK: usize = 11;

/// Where a worker's `UNSHARD`, `RESHARD` and `REDUCE_GRAD` come from.
#[derive(Clone, Copy)]
pub(super) enum ReplicaSteps<'a> {
    /// They are added where PyTorch puts them.
    Implied,
    /// They stand in these rows, and the placement takes them.
    Written(&'a [Vec<Step>]),
}

/// Calls `write` for each replica of each worker.
pub(super) fn build(
    job: Job<'_>,
    transfer_stream: TransferStream,
    write: impl FnMut(&mut Emitter<'_>) -> Result<(), ProgramError>,
) -> Result<Program, ProgramError> {
    build_with(job, transfer_stream, ReplicaSteps::Implied, write)
}

pub(super) fn build_with(
    job: Job<'_>,
    transfer_stream: TransferStream,
    steps: ReplicaSteps<'_>,
    mut write: impl FnMut(&mut Emitter<'_>) -> Result<(), ProgramError>,
) -> Result<Program, ProgramError> {
    let mut builder = ProgramBuilder::new(job.pipeline.rows().len() * job.replicas as usize)?;
    let work: usize = job.pipeline.rows().iter().map(Vec::len).sum();
    builder.reserve(work * job.replicas as usize * OPS_PER_WORK);
    let (mut reused, mut events) = (Reused::new(job), Vec::new());
    let mut layer_passes: u64 = 0;
    for (id, row) in job.pipeline.workers() {
        let implied = match steps {
            ReplicaSteps::Implied if job.costs.replicas() > 1 => replica_steps(row),
            _ => Vec::new(),
        };
        let plan = match steps {
            ReplicaSteps::Implied => WorkerPlan::new(job, id, &implied),
            ReplicaSteps::Written(rows) => WorkerPlan::new(job, id, &rows[id.index()]),
        };
        layer_passes = layer_passes.saturating_add(plan.layer_passes);
        if !fits_limit(layer_passes, job.replicas.into()) {
            return Err(ProgramError::TooManyOps);
        }
        let mut shared = SharedOps::default();
        for index in 0..job.replicas {
            let streams = Streams::new(builder.next_worker(), &mut events);
            let replica = Replica::new(&plan, index, &mut shared);
            let mut out = Emitter::new(streams, replica, &implied, transfer_stream, &mut reused);
            out.start()?;
            write(&mut out)?;
            out.finish()?;
            plan.stages.iter().for_each(|plan| reused.templates.forget(plan.stage));
        }
    }
    let mut program = builder.finish()?;
    program.set_symmetry(job.costs.symmetry().filter(|symmetry| symmetry.simulated() == job.replicas).cloned());
    Ok(program)
}
