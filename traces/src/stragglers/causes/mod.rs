//! Possible causes of a slow step. Each comes with the change to the recorded times that would remove it.

mod host;
mod links;
mod microbatches;
mod stages;
mod suspect;
mod workers;

use super::job::Job;
use super::replay::Replay;
pub use suspect::CauseKind;
pub(super) use suspect::Suspect;

/// `layers` is the model's, if known.
pub(super) fn suspects(job: &Job, replay: &Replay, layers: Option<u32>) -> Vec<Suspect> {
    let slow = workers::slow_workers(job);
    // Stages and microbatches are compared as they would be on healthy GPUs.
    let on_healthy: Vec<f64> = match &slow {
        Some(slow) => job.passes.iter().zip(&slow.change.busy).map(|(pass, factor)| pass.busy * factor).collect(),
        None => job.passes.iter().map(|pass| pass.busy).collect(),
    };
    let [stalls, overhead] = host::idle(job, replay);
    let uneven = [stages::uneven(job, replay, &on_healthy, layers), microbatches::uneven_or_single(job, &on_healthy)];
    [slow, stalls, overhead, links::slow(job, replay)].into_iter().chain(uneven).flatten().collect()
}
