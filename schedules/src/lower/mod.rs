//! The passes that turn a pipeline and its costs into a program.
//!
//! A placement (`overlap`, `blocking`, `megatron`, `runtime`) says where each worker's transfers go, through
//! an [`Emitter`](emit::Emitter). The emitter hands every action to the `data_parallel` pass, so that
//! placements know nothing of replicas.

mod blocking;
mod build;
mod data_parallel;
mod emit;
mod global_order;
mod job;
mod megatron;
mod options;
mod overlap;
mod pytorch;
mod ring;
mod runtime;
mod streams;
mod templates;

use debubble_sim::Program;

use crate::costs::Costs;
use crate::pipeline::{Pipeline, PipelineError, PlacedPipeline, Step, Transfers};
use job::Job;
pub use options::{Buckets, DataParallel, Gather, Lowering, Reduce, Reshard, Sharding};

impl Pipeline {
    /// Adds the costs and the messages. With replicas, worker `w` of replica `r` becomes worker
    /// `w × replicas + r` of the program.
    ///
    /// An unsound pipeline still gives a program, in which the checker shows its fault.
    ///
    /// ```
    /// use debubble_schedules::{Costs, Generator, Shape, StageCosts, Transfers};
    /// use debubble_sim::{Assumptions, Graph, Nanos};
    ///
    /// let unit = Nanos::from_millis(1);
    /// let costs = Costs::new(vec![StageCosts::new(unit, unit, unit); 4]);
    /// let program = Generator::OneFOneB.generate(Shape::new(4, 8))?.to_program(&costs, Transfers::Batched)?;
    /// assert_eq!(Graph::new(&program, Assumptions::default()).simulate().step_time(), unit * 33);
    /// # Ok::<(), debubble_schedules::PipelineError>(())
    /// ```
    pub fn to_program(&self, costs: &Costs, lowering: impl Into<Lowering>) -> Result<Program, PipelineError> {
        let lowering = lowering.into();
        let job = Job::new(self, costs, lowering)?;
        match lowering.transfers {
            Transfers::Overlap => Ok(overlap::lower(job)?),
            Transfers::Blocking => Ok(blocking::lower(job)?),
            Transfers::Batched | Transfers::MegatronOverlap | Transfers::Megatron0_18 => megatron::lower(job),
            Transfers::PyTorch | Transfers::PyTorch2_16 | Transfers::Tuned => {
                self.place(costs, lowering)?.to_program(costs, lowering)
            }
        }
    }

    /// Writes out its transfers for PyTorch's runtime, if that can run the placement.
    pub fn place(&self, costs: &Costs, lowering: impl Into<Lowering>) -> Result<PlacedPipeline, PipelineError> {
        let lowering = lowering.into();
        match lowering.transfers {
            Transfers::Tuned => self.tuned(costs, lowering, Default::default(), &Default::default()),
            Transfers::PyTorch => Ok(self.placed_by_pytorch()),
            Transfers::PyTorch2_16 => Ok(self.placed_by_pytorch_2_16()),
            transfers => Err(PipelineError::NotForPyTorch(format!(
                "its runtime has no way to run the `{}` placement; use pytorch-2.11, pytorch-2.16 or tuned",
                transfers.name()
            ))),
        }
    }
}

impl PlacedPipeline {
    /// Adds the costs, and runs the steps as PyTorch's runtime does: that of 2.16 if the lowering
    /// says so or a step is one of its waits, and else that of 2.11.
    pub fn to_program(&self, costs: &Costs, lowering: impl Into<Lowering>) -> Result<Program, PipelineError> {
        let mut lowering = lowering.into();
        if lowering.transfers != Transfers::PyTorch2_16 {
            lowering.transfers = Transfers::PyTorch;
        }
        let costs = costs.in_pytorch();
        let mut job = Job::new(self.pipeline(), &costs, lowering)?;
        let is_wait = |step: &Step| matches!(step, Step::WaitSend(_) | Step::WaitReduceGrad(_));
        job.holds_receive_buffers =
            lowering.transfers == Transfers::PyTorch && !self.rows().iter().flatten().any(is_wait);
        Ok(runtime::lower(job, self.rows())?)
    }
}
