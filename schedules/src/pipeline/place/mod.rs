//! Placing transfers: the passes that turn a pipeline into a program.

mod blocking;
mod emit;
mod job;
mod megatron;
mod overlap;
mod pytorch;
mod replicas;
mod runtime;
mod scratch;
mod sweep;

use debubble_sim::Program;

use super::{Pipeline, PipelineError, PlacedPipeline, Work};
use crate::Costs;
use job::Job;
pub(crate) use pytorch::replica_steps;

/// Where a pipeline's sends and receives go.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Transfers {
    /// The ideal: each result leaves as soon as it is made, and never holds up compute.
    #[default]
    Overlap,
    /// On the compute stream, in one global order.
    Blocking,
    /// Megatron's and `Schedule1F1B`'s fused send-and-receive groups, each awaited at once.
    Batched,
    /// Megatron's default for interleaved schedules: unbatched, and awaited one action later.
    MegatronOverlap,
    /// Where PyTorch 2.11's lowering puts them.
    PyTorch,
    /// Where simulation finds them cheapest for the costs and the communicators.
    Tuned,
}

impl Transfers {
    /// Every placement.
    pub const ALL: &[Self] =
        &[Self::Overlap, Self::Blocking, Self::Batched, Self::MegatronOverlap, Self::PyTorch, Self::Tuned];

    /// Its name on the command line.
    pub fn name(self) -> &'static str {
        match self {
            Self::Overlap => "overlap",
            Self::Blocking => "blocking",
            Self::Batched => "batched",
            Self::MegatronOverlap => "megatron-overlap",
            Self::PyTorch => "pytorch-2.11",
            Self::Tuned => "tuned",
        }
    }

    /// The placement of this name, in any letter case.
    pub fn named(name: &str) -> Option<Self> {
        Self::ALL.iter().copied().find(|transfers| transfers.name().eq_ignore_ascii_case(name))
    }

    /// Whether PyTorch's runtime can run it, so that [`Pipeline::place`] can write it out.
    #[doc(hidden)]
    pub fn suits_pytorch(self) -> bool {
        matches!(self, Self::PyTorch | Self::Tuned)
    }

    /// The only communicators that it can use, if it leaves no choice.
    #[doc(hidden)]
    pub fn fixed_communicators(self) -> Option<Communicators> {
        match self {
            Self::Overlap => Some(Communicators::Edge),
            Self::Batched => Some(Communicators::Shared),
            _ => None,
        }
    }
}

/// Which messages share a communicator, and so wait for each other.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Communicators {
    /// One for all.
    #[default]
    Shared,
    /// One for each pair of workers.
    Pair,
    /// One for each directed pair.
    Edge,
}

impl Communicators {
    /// Every choice.
    pub const ALL: &[Self] = &[Self::Shared, Self::Pair, Self::Edge];

    /// Its name on the command line.
    pub fn name(self) -> &'static str {
        match self {
            Self::Shared => "shared",
            Self::Pair => "pair",
            Self::Edge => "edge",
        }
    }
}

/// The choices in turning a pipeline into a program. A bare [`Transfers`] converts into one.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Lowering {
    /// Where sends and receives go. A [`PlacedPipeline`] has its own.
    pub transfers: Transfers,
    /// `None` leaves them to the placement.
    pub communicators: Option<Communicators>,
    /// Whether replicas each hold a shard of the weights, and not a copy.
    pub shard: bool,
    /// Whether the gradients of a stage that lives on several workers, as in DualPipe, are summed before the update.
    pub sum_copies: bool,
}

impl From<Transfers> for Lowering {
    fn from(transfers: Transfers) -> Self {
        Self { transfers, ..Self::default() }
    }
}

impl Lowering {
    /// The communicators that a pipeline of so many workers gets.
    #[doc(hidden)]
    pub fn communicators_for(self, workers: usize) -> Communicators {
        let usual = match self.transfers {
            Transfers::MegatronOverlap if workers == 2 => Communicators::Edge,
            Transfers::MegatronOverlap => Communicators::Pair,
            _ => Communicators::Shared,
        };
        self.transfers.fixed_communicators().or(self.communicators).unwrap_or(usual)
    }
}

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
            Transfers::Batched | Transfers::MegatronOverlap => megatron::lower(job, lowering.transfers),
            Transfers::PyTorch | Transfers::Tuned => self.place(costs, lowering)?.to_program(costs, lowering),
        }
    }

    /// Writes out its transfers for PyTorch's runtime, if that can run the placement.
    pub fn place(&self, costs: &Costs, lowering: impl Into<Lowering>) -> Result<PlacedPipeline, PipelineError> {
        let lowering = lowering.into();
        match lowering.transfers {
            Transfers::Tuned => self.tuned(costs, lowering),
            Transfers::PyTorch => Ok(self.placed_by_pytorch()),
            transfers => Err(PipelineError::NotForPyTorch(format!(
                "its runtime has no way to run the `{}` placement; use pytorch-2.11 or tuned",
                transfers.name()
            ))),
        }
    }
}

impl PlacedPipeline {
    /// Adds the costs, and runs the steps as PyTorch's runtime does.
    pub fn to_program(&self, costs: &Costs, lowering: impl Into<Lowering>) -> Result<Program, PipelineError> {
        let lowering = Lowering { transfers: Transfers::PyTorch, ..lowering.into() };
        Ok(runtime::lower(Job::new(&self.pipeline, costs, lowering)?, &self.rows)?)
    }
}

/// The stages that a row works on, in rising order.
pub(super) fn stages_of(row: &[Work]) -> Vec<u32> {
    let mut stages = Vec::new();
    // Rows dwell on a few stages, so this spares the sort nearly all its work.
    const SLOTS: usize = 61;
    let mut recent = [u32::MAX; SLOTS];
    for work in row {
        for action in work.actions() {
            if std::mem::replace(&mut recent[action.stage as usize % SLOTS], action.stage) != action.stage {
                stages.push(action.stage);
            }
        }
    }
    stages.sort_unstable();
    stages.dedup();
    stages
}
