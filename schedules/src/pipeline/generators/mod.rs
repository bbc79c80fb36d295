//! The built-in schedules. A generator returns lists of work, and knows nothing of time or devices.

mod dualpipe;
mod gpipe;
mod interleaved;
mod looped_bfs;
mod one_f_one_b;
mod row;
mod v_shape;
mod zb_v;
mod zero_bubble;

use std::ops::Range;

use debubble_sim::ProgramError;
use debubble_sim::internal::limits;

use super::{Pipeline, PipelineError, Work, check_size, check_stage_count};
use interleaved::Groups;
use row::Row;
use v_shape::Packing;

/// The size of a pipeline, and the settings that some schedules take.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Shape {
    /// p.
    pub workers: u32,
    /// m.
    pub microbatches: u32,
    /// v, so that there are p × v stages. `None` leaves it to the schedule.
    pub chunks: Option<u32>,
    /// For 1F1B: the forwards that worker 0 runs before its first backward. `None` is p.
    pub lead: Option<u32>,
    /// For the interleaved schedules: Megatron's number of microbatches that go through a chunk
    /// together. `None` gives PyTorch's groups.
    pub group_size: Option<u32>,
}

impl Shape {
    /// So many workers and microbatches, with everything else left to the schedule.
    pub fn new(workers: u32, microbatches: u32) -> Self {
        Self { workers, microbatches, chunks: None, lead: None, group_size: None }
    }

    /// Refuses so many copies of this shape, of which some are `simulated`, if they are too large, before anything is
    /// allocated for them. Chunks that are left open count as one.
    #[doc(hidden)]
    pub fn check_limits(&self, replicas: u32, simulated: u32) -> Result<(), PipelineError> {
        let stages = u64::from(self.workers) * u64::from(self.chunks.unwrap_or(1));
        check_size(stages, self.microbatches.into())?;
        let workers = (self.workers as usize).saturating_mul(replicas as usize);
        if workers > limits::WORKERS {
            return Err(ProgramError::TooManyWorkers(workers).into());
        }
        check_size(stages * u64::from(simulated), self.microbatches.into())
            .map_err(|_| PipelineError::TooManyReplicas(replicas))?;
        check_stage_count(stages * u64::from(simulated))
    }
}

/// A built-in pipeline schedule.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Generator {
    /// All forwards, then all backwards.
    GPipe,
    /// One forward, one backward.
    OneFOneB,
    /// 1F1B over several chunks for each worker.
    Interleaved,
    /// GPipe over several chunks for each worker.
    LoopedBfs,
    /// Interleaved 1F1B with split backwards.
    InterleavedZeroBubble,
    /// 1F1B with split backwards, in the same memory.
    ZbH1,
    /// 1F1B with split backwards, in twice the memory.
    ZbH2,
    /// Two chunks in a V with split backwards, in the memory of 1F1B.
    ZbV,
    /// A V in about half the memory of 1F1B.
    VHalf,
    /// A V in about a third of the memory of 1F1B.
    VMin,
    /// Microbatches from both ends, with overlapped pairs.
    DualPipe,
    /// Two chunks in a V, with overlapped pairs.
    DualPipeV,
}

impl Generator {
    /// Every built-in.
    pub const ALL: &[Self] = &[
        Self::GPipe,
        Self::OneFOneB,
        Self::Interleaved,
        Self::LoopedBfs,
        Self::InterleavedZeroBubble,
        Self::ZbH1,
        Self::ZbH2,
        Self::ZbV,
        Self::VHalf,
        Self::VMin,
        Self::DualPipe,
        Self::DualPipeV,
    ];

    /// Its name on the command line.
    pub fn name(self) -> &'static str {
        match self {
            Self::GPipe => "gpipe",
            Self::OneFOneB => "1f1b",
            Self::Interleaved => "interleaved",
            Self::LoopedBfs => "looped-bfs",
            Self::InterleavedZeroBubble => "interleaved-zb",
            Self::ZbH1 => "zb-h1",
            Self::ZbH2 => "zb-h2",
            Self::ZbV => "zb-v",
            Self::VHalf => "v-half",
            Self::VMin => "v-min",
            Self::DualPipe => "dualpipe",
            Self::DualPipeV => "dualpipe-v",
        }
    }

    /// What PyTorch calls it, if it has it. Its class has `Schedule` in front.
    #[doc(hidden)]
    pub fn pytorch_name(self) -> Option<&'static str> {
        match self {
            Self::GPipe => Some("GPipe"),
            Self::OneFOneB => Some("1F1B"),
            Self::Interleaved => Some("Interleaved1F1B"),
            Self::LoopedBfs => Some("LoopedBFS"),
            Self::InterleavedZeroBubble => Some("InterleavedZeroBubble"),
            Self::ZbV => Some("ZBVZeroBubble"),
            Self::DualPipeV => Some("DualPipeV"),
            _ => None,
        }
    }

    /// The built-in of this name or PyTorch's, in any letter case and with any hyphens or underscores.
    pub fn named(name: &str) -> Option<Self> {
        let plain = |name: &str| name.replace(['-', '_'], "").to_ascii_lowercase();
        let name = plain(name);
        let class = name.strip_prefix("schedule").unwrap_or(&name);
        Self::ALL.iter().copied().find(|generator| {
            plain(generator.name()) == name || generator.pytorch_name().is_some_and(|known| plain(known) == class)
        })
    }

    /// Its only number of chunks, or `None` if it takes any. Those that take any have 2 by default.
    #[doc(hidden)]
    pub fn fixed_chunks(self) -> Option<u32> {
        match self {
            Self::Interleaved | Self::LoopedBfs | Self::InterleavedZeroBubble => None,
            Self::GPipe | Self::OneFOneB | Self::ZbH1 | Self::ZbH2 | Self::DualPipe => Some(1),
            Self::ZbV | Self::VHalf | Self::VMin | Self::DualPipeV => Some(2),
        }
    }

    /// Its order for a shape.
    ///
    /// ```
    /// use debubble_schedules::{Generator, Shape};
    ///
    /// let pipeline = Generator::OneFOneB.generate(Shape::new(2, 2))?;
    /// assert_eq!(pipeline.to_csv()?, "0F0,0F1,0B0,0B1\n1F0,1B0,1F1,1B1\n");
    /// # Ok::<(), debubble_schedules::PipelineError>(())
    /// ```
    pub fn generate(self, shape: Shape) -> Result<Pipeline, PipelineError> {
        let size = self.size(shape)?;
        let rows = |row: &dyn Fn(u32) -> Vec<Work>| (0..size.workers).map(row).collect();
        let groups =
            || shape.group_size.map_or_else(|| Ok(Groups::pytorch(size)), |group| Groups::megatron(size, group));
        Pipeline::new(match self {
            Self::GPipe => rows(&|worker| gpipe::row(size, worker)),
            Self::OneFOneB => rows(&|worker| one_f_one_b::row(size, shape.lead.unwrap_or(size.workers), worker)),
            Self::Interleaved => groups().map(|groups| rows(&|worker| interleaved::row(&groups, worker)))?,
            Self::LoopedBfs => rows(&|worker| looped_bfs::row(size, worker)),
            Self::InterleavedZeroBubble => {
                groups().map(|groups| rows(&|worker| interleaved::zero_bubble_row(&groups, worker)))?
            }
            Self::ZbH1 => rows(&|worker| zero_bubble::row(size, 1, worker)),
            Self::ZbH2 => rows(&|worker| zero_bubble::row(size, 2, worker)),
            Self::ZbV => rows(&|worker| zb_v::row(size, worker)),
            Self::VHalf => v_shape::rows(size, Packing::Half),
            Self::VMin => v_shape::rows(size, Packing::Min),
            Self::DualPipe => rows(&|worker| dualpipe::mirrored_row(size, worker)),
            Self::DualPipeV => rows(&|worker| dualpipe::v_row(size, worker)),
        })
    }

    fn size(self, shape: Shape) -> Result<Size, PipelineError> {
        let Shape { workers, microbatches, .. } = shape;
        let (name, refuse) = (self.name(), |reason| Err(PipelineError::Shape(reason)));
        let chunks = shape.chunks.or(self.fixed_chunks()).unwrap_or(2);
        if workers == 0 || microbatches == 0 || chunks == 0 || shape.lead == Some(0) {
            return refuse("a pipeline needs at least one worker, chunk and microbatch".into());
        }
        Shape { chunks: Some(chunks), ..shape }.check_limits(1, 1)?;
        if let Some(fixed) = self.fixed_chunks().filter(|fixed| *fixed != chunks) {
            return refuse(format!(
                "{name} works only with -v {fixed}; interleaved, interleaved-zb and looped-bfs take any number of chunks"
            ));
        }
        if self == Self::DualPipe && workers % 2 == 1 {
            let nearby = if workers == 1 { "2".into() } else { format!("{} or {}", workers - 1, workers + 1) };
            return refuse(format!("{name} needs an even number of workers, such as {nearby}; dualpipe-v takes any"));
        }
        if shape.lead.is_some() && self != Self::OneFOneB {
            return refuse(format!("{name} takes no lead microbatches; only 1f1b does"));
        }
        if shape.group_size.is_some() && !matches!(self, Self::Interleaved | Self::InterleavedZeroBubble) {
            return refuse(format!("{name} takes no group size; only interleaved and interleaved-zb do"));
        }
        Ok(Size { workers, chunks, microbatches })
    }
}

/// A shape that has been checked.
#[derive(Clone, Copy)]
struct Size {
    workers: u32,
    chunks: u32,
    microbatches: u32,
}

/// In a V, the chunk that microbatches pass on their way to the last worker.
const DOWN: usize = 0;
/// In a V, the chunk that they pass on their way back to worker 0.
const UP: usize = 1;

impl Size {
    /// A worker's chunks when stage k is on worker k mod p.
    fn looped(self, worker: u32) -> impl DoubleEndedIterator<Item = (u32, Range<u32>)> {
        (0..self.chunks).map(move |chunk| (chunk * self.workers + worker, 0..self.microbatches))
    }

    /// A worker's chunks in a V.
    fn folded(self, worker: u32) -> [(u32, Range<u32>); 2] {
        [worker, 2 * self.workers - 1 - worker].map(|stage| (stage, 0..self.microbatches))
    }
}
