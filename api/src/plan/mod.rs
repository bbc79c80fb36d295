//! `plan`: the best parallel layouts for a model and a cluster.

mod answer;
mod arguments;
mod draw;
mod job;
mod layout;
mod order;
mod report;
mod text;

use debubble_sim::Bytes;

pub use layout::PlanLayout;
pub use order::SearchedOrder;
pub use report::{FlagChange, PlanReport, Remedies, ScalingPoint};

use crate::command::Command;
use crate::draw::DrawSpec;
use crate::error::Result;
use crate::files::Files;
use crate::job::JobSpec;
use crate::monitor::Monitor;
use crate::predict::is_token_count;
use crate::shapes::Counts;
use crate::spec::{at_least_one, spec};
use job::PlanJob;

spec! {
    /// Find the best parallel layouts for a model and a cluster.
    pub struct PlanSpec in "Plan" {
        /// All GPUs of the job. A list, such as 128,256,512, shows how it scales. Defaults to one node
        gpus: Option<Counts> where Counts::are_valid,
        /// How many plans to give. Defaults to 3
        top: Option<u32> where at_least_one,
        /// The most that a GPU may hold. Defaults to its memory, less room for CUDA, NCCL and the allocator
        memory_limit: Option<Bytes>,
        /// The tokens of the whole run, such as 15T or 300B, for its days and GPU-hours. Defaults to 1T
        train_tokens: Option<String> as "COUNT" where is_token_count,
        /// The job. Each option of its layout that is absent is searched.
        job: JobSpec,
        /// The pictures to write. A name that ends in `.csv` gets the searched order, as a PyTorch schedule.
        draw: DrawSpec,
    }
}

impl Command for PlanSpec {
    type Report = PlanReport;

    fn execute(&self, monitor: &dyn Monitor) -> Result<PlanReport> {
        let files = Files::default();
        let outputs = draw::Outputs::reserve(&self.draw, &files)?;
        let job = PlanJob::new(self, &files)?;
        let mut report = job.run(monitor)?;
        outputs.write(&job, &mut report, monitor, &files)?;
        files.commit().map(|()| report)
    }
}
