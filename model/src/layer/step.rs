//! The steps of a pass: kernels on the compute stream, and transfers on streams of their own.

use debubble_sim::internal::LinkOp;
use debubble_sim::{Collective, Nanos};

use crate::hardware::{Access, Operator};
use crate::job::Ranks;

/// What a GPU spends time on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Activity {
    Products,
    Attention,
    MemoryBound,
    Recomputation,
    /// Waiting for the host to launch kernels.
    Host,
    TensorParallel,
    ContextParallel,
    ExpertParallel,
    DataParallel,
}

impl Activity {
    pub const ALL: [Self; 9] = [
        Self::Products,
        Self::Attention,
        Self::MemoryBound,
        Self::Recomputation,
        Self::Host,
        Self::TensorParallel,
        Self::ContextParallel,
        Self::ExpertParallel,
        Self::DataParallel,
    ];
}

/// Work on the compute stream.
#[derive(Clone, Copy, Debug)]
pub struct Kernel {
    pub name: &'static str,
    pub activity: Activity,
    pub operator: Operator,
    /// How many times the operator's time it takes.
    pub repeats: f64,
    /// The calls that the host makes for it.
    pub launches: f64,
}

/// A collective, or one hop of a ring.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Transfer {
    pub activity: Activity,
    pub operation: LinkOp,
    pub ranks: Ranks,
    /// The whole buffer.
    pub bytes: u64,
    /// With node-aware dispatch, what one GPU sends to other nodes. `bytes` then moves inside the nodes.
    pub network_bytes: Option<u64>,
    /// The share of the microbatches that run it this way.
    pub share: f64,
}

#[derive(Clone, Debug)]
pub enum Step {
    Kernel(Kernel),
    /// A transfer, and the steps that run beside it. What follows waits for both.
    Transfer(Transfer, Vec<Step>),
    /// Work for the host, which the GPU need not wait for while it has kernels queued.
    Host(Nanos),
    /// The host reads a result, so the GPU's queue runs empty for this long.
    Sync(Nanos),
}

impl Kernel {
    pub(super) fn new(name: &'static str, operator: Operator) -> Self {
        let (activity, launches) = match operator {
            // A grouped product is one call, which loops over the experts far faster than Python would.
            Operator::Product(product, _) => (Activity::Products, 1.0 + (product.experts - 1) as f64 / 16.0),
            Operator::Attention(..) => (Activity::Attention, 3.0),
            _ => (Activity::MemoryBound, 1.0),
        };
        Self { name, activity, operator, repeats: 1.0, launches }
    }

    /// A kernel that reads and writes `bytes` in all.
    pub(super) fn memory(name: &'static str, access: Access, bytes: u64) -> Self {
        Self::new(name, Operator::Memory { access, bytes })
    }

    pub(super) fn elementwise(name: &'static str, bytes: u64) -> Self {
        Self::memory(name, Access::Elementwise, bytes)
    }

    pub(super) fn times(self, repeats: f64) -> Self {
        Self { repeats: self.repeats * repeats, ..self }
    }

    pub(super) fn launched(self, launches: f64) -> Self {
        Self { launches, ..self }
    }
}

impl Transfer {
    pub(super) fn new(activity: Activity, collective: Collective, ranks: Ranks, bytes: u64) -> Self {
        Self { activity, operation: LinkOp::Collective(collective), ranks, bytes, network_bytes: None, share: 1.0 }
    }

    /// The transfer that carries its gradient back.
    pub(super) fn reversed(self) -> Self {
        let operation = match self.operation {
            LinkOp::Collective(Collective::AllGather) => LinkOp::Collective(Collective::ReduceScatter),
            LinkOp::Collective(Collective::ReduceScatter) => LinkOp::Collective(Collective::AllGather),
            same => same,
        };
        Self { operation, ..self }
    }

    /// The steps that run it beside `steps`. One GPU has nothing to transfer.
    pub(super) fn beside(self, steps: Vec<Step>) -> Vec<Step> {
        if self.ranks.size > 1 { vec![Step::Transfer(self, steps)] } else { steps }
    }

    pub(super) fn blocking(self) -> Vec<Step> {
        self.beside(Vec::new())
    }
}

impl Step {
    /// The same step, counted as recomputation.
    pub(super) fn recomputed(&self) -> Self {
        match self {
            Self::Kernel(kernel) => Self::Kernel(Kernel { activity: Activity::Recomputation, ..*kernel }),
            Self::Transfer(transfer, beside) => {
                Self::Transfer(*transfer, beside.iter().map(Self::recomputed).collect())
            }
            other => other.clone(),
        }
    }

    /// Calls `visit` for this step and those beside it.
    pub fn walk(&self, visit: &mut impl FnMut(&Self)) {
        visit(self);
        if let Self::Transfer(_, beside) = self {
            beside.iter().for_each(|step| step.walk(visit));
        }
    }
}

/// Kernels as steps.
pub(super) fn run(kernels: impl IntoIterator<Item = Kernel>) -> Vec<Step> {
    kernels.into_iter().map(Step::Kernel).collect()
}
