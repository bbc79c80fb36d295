//! GPUs that wait for their hosts: now and then, or all the time.

use super::suspect::{CauseKind, Suspect};
use crate::profiler::nanos;
use crate::stragglers::job::Job;
use crate::stragglers::replay::{Change, Replay};
use crate::stragglers::statistics::{leading, median, medians, ratio, sums};

/// A stall is at least this share of a typical pass, and doubles the usual wait.
const LEAST_STALL: f64 = 0.05;

/// Every job loses some time to its hosts. It is a cause from this share of the step.
const LEAST_OVERHEAD: f64 = 0.1;

/// The stalls, and the usual waiting that is left without them.
pub(super) fn idle(job: &Job, replay: &Replay) -> [Option<Suspect>; 2] {
    let idle = replay.host_idle(job.passes.len());
    let usual = medians(job.passes.iter().zip(&idle).map(|(pass, idle)| (pass.kind, *idle)));
    let least = LEAST_STALL * median(job.work().map(|(_, pass)| pass.busy)).unwrap_or(0.0);
    let stall = |(pass, idle): (&crate::stragglers::job::Pass, &f64)| {
        Some(idle - usual[&pass.kind]).filter(|excess| *excess > least.max(usual[&pass.kind])).unwrap_or(0.0)
    };
    let stalled: Vec<f64> = job.passes.iter().zip(&idle).map(stall).collect();
    [stalls(job, &idle, &stalled), overhead(job, replay, &idle, &stalled)]
}

fn stalls(job: &Job, idle: &[f64], stalled: &[f64]) -> Option<Suspect> {
    let by_rank = || job.passes.iter().zip(stalled).map(|(pass, stall)| (pass.rank, *stall));
    let ranks = leading(by_rank());
    let in_a_step = nanos(sums(by_rank())[ranks.first()?] / job.steps.len() as f64);
    let message = match ranks.len() {
        1 => format!("the GPU of {} waits for its host, for {in_a_step} a step", job.name_ranks(&ranks)),
        _ => format!("the GPUs of {} wait for their hosts, for up to {in_a_step} a step", job.name_ranks(&ranks)),
    };
    let mut longest: Vec<usize> = (0..stalled.len()).filter(|pass| stalled[*pass] > 0.0).collect();
    longest.sort_by(|a, b| stalled[*b].total_cmp(&stalled[*a]));
    let evidence = longest
        .iter()
        .map(|pass| format!("nothing is launched for {} before or in {}", nanos(stalled[*pass]), job.name_pass(*pass)));
    let host_idle = idle.iter().zip(stalled).map(|(idle, stall)| ratio(idle - stall, *idle)).collect();
    let cure = "take the pause off the training thread: prefetch data, collect garbage on all ranks at once, log and save in the background";
    Some(
        Suspect::new(CauseKind::HostStall, ranks, message, Change { host_idle, ..Change::default() }, cure)
            .with_evidence(evidence),
    )
}

fn overhead(job: &Job, replay: &Replay, idle: &[f64], stalled: &[f64]) -> Option<Suspect> {
    let change = Change {
        host_idle: idle.iter().zip(stalled).map(|(idle, stall)| ratio(*stall, *idle)).collect(),
        ..Change::default()
    };
    if replay.mean_step(&change) > (1.0 - LEAST_OVERHEAD) * replay.mean_step(&Change::default()) {
        return None;
    }
    let usual =
        || job.passes.iter().zip(idle.iter().zip(stalled)).map(|(pass, (idle, stall))| (pass.rank, idle - stall));
    let shares = (job.steps.len() * job.ranks().len()) as f64;
    let (waiting, busy) =
        (usual().map(|(_, idle)| idle).sum::<f64>(), job.passes.iter().map(|pass| pass.busy).sum::<f64>());
    let message = "the GPUs wait for their hosts in every step".into();
    let evidence = [
        format!(
            "a GPU computes for {} a step, and has nothing launched for {}",
            nanos(busy / shares),
            nanos(waiting / shares)
        ),
        "the profiler itself slows the host, most of all with with_stack and record_shapes".into(),
    ];
    let cure = "launch less and earlier: larger microbatches, torch.compile or CUDA graphs, prefetched data, no .item() in the loop";
    Some(Suspect::new(CauseKind::HostOverhead, leading(usual()), message, change, cure).with_evidence(evidence))
}
