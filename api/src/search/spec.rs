//! The options of `search`.

use debubble_sim::Nanos;

use crate::costs::CostSpec;
use crate::draw::DrawSpec;
use crate::files::Input;
use crate::schedule::{PipelineSpec, ShapeSpec};
use crate::spec::{choices, spec};
use crate::verdict::AssumptionSpec;

spec! {
    /// Find the fastest schedule within a memory limit.
    pub struct SearchSpec in "Search" {
        /// Your own PyTorch schedule CSV. It gives the shape, and the result is held against it
        schedule: Option<Input> as "SCHEDULE",
        /// The size of the pipeline. Without `chunks`, up to 4 are tried.
        shape: ShapeSpec,
        /// Keep the stages in this order on the workers. Defaults to trying both, where there are two chunks
        stage_order: Option<StagePlacement>,
        /// What to minimise. Defaults to step
        objective: Option<Objective>,
        /// Try only schedules that keep B whole, and never split it into I and W
        whole_backward: bool,
        /// Search for this long, or until Ctrl-C
        ///
        /// Without it, the search does a fixed amount of work, and so repeats exactly.
        time_limit | timeout: Option<Nanos>,
        /// The random seed. Defaults to 0
        seed: Option<u64>,
        /// The options of pipelines.
        pipeline: PipelineSpec,
        /// What the work costs.
        costs: CostSpec,
        /// What the winner must be safe under.
        assumptions: AssumptionSpec,
        /// The pictures to write. A name that ends in `.csv` gets the winner, as a PyTorch schedule.
        draw: DrawSpec,
    }
}

choices! {
    /// Which worker each stage is on.
    pub enum StagePlacement as "ORDER" {
        /// Stage k is on worker k mod p
        Looped = "looped",
        /// Two stages on each worker: out to the last worker, and back
        V = "v",
    }
}

choices! {
    /// What a search minimises.
    pub enum Objective as "FIGURE" {
        /// The step time
        Step = "step",
        /// The longest time from a worker's first action to its last
        Span = "span",
    }
}
