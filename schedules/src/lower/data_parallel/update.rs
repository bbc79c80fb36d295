//! The end of a step: summing the gradients of weights that several workers hold, and the optimizer.

use std::collections::BTreeSet;

use debubble_sim::internal::Payload;
use debubble_sim::{Action, ActionKind, Collective, Nanos, Op, ProgramError, WorkerId};

use super::plan::{StagePlan, WorkerPlan};
use crate::lower::streams::Streams;

/// The replicas' own reductions must have been awaited.
pub(super) fn run(out: &mut Streams<'_>, plan: &WorkerPlan<'_>, replica: u32) -> Result<(), ProgramError> {
    if plan.job.pipeline.is_inference() {
        return Ok(());
    }
    if plan.job.lowering.sum_copies {
        plan.stages.iter().try_for_each(|stage| sum_copies(out, plan, replica, stage))?;
    }
    if let Some((bytes, time)) = plan.job.costs.replica_groups().tied_embeddings {
        let ends = [0, plan.job.pipeline.stages() - 1].map(|stage| plan.job.pipeline.worker_of(stage, 0));
        let op = Op::collective(Collective::AllReduce, bytes.0).time(time).data("gradients of the tied embeddings");
        all_reduce_among(out, plan, replica, "embeddings", ends.into_iter().flatten(), op)?;
    }
    for stage in plan.stages.iter().filter(|stage| stage.update > Nanos::ZERO) {
        let op = Op::compute(stage.update).action(Action::new(ActionKind::Update, stage.stage, 0));
        out.worker.push(if plan.job.lowering.labels_layers_as_stages { op.name("update") } else { op })?;
        out.count_compute_op();
    }
    Ok(())
}

/// All-reduces a stage's gradients among the workers that hold it, as DualPipe's two do.
fn sum_copies(
    out: &mut Streams<'_>,
    plan: &WorkerPlan<'_>,
    replica: u32,
    stage: &StagePlan<'_>,
) -> Result<(), ProgramError> {
    let (pipeline, number) = (plan.job.pipeline, stage.stage);
    let workers = (0..pipeline.microbatches()).filter_map(|microbatch| pipeline.worker_of(number, microbatch));
    let op =
        Op::collective(Collective::AllReduce, stage.resident.gradients.0).data(format!("gradients of stage {number}"));
    all_reduce_among(out, plan, replica, "copies", workers, op.carries(Payload::gradients(number..=number)))
}

/// Issues `op` among some workers of the pipeline, if they are several and this one is among them.
fn all_reduce_among(
    out: &mut Streams<'_>,
    plan: &WorkerPlan<'_>,
    replica: u32,
    what: &str,
    workers: impl Iterator<Item = WorkerId>,
    op: Op,
) -> Result<(), ProgramError> {
    let members: BTreeSet<WorkerId> = workers.map(|worker| plan.job.program_worker(worker, replica)).collect();
    if members.len() > 1 && members.contains(&out.worker.id()) {
        let names: Vec<String> = members.iter().map(WorkerId::to_string).collect();
        let comm = out.worker.comm(&format!("{what} on {}", names.join(" and ")), members)?;
        out.worker.push(op.comm(comm))?;
        out.count_compute_op();
    }
    Ok(())
}
