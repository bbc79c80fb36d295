//! PyTorch's schedule CSV: a row for each worker, and a step in each cell.
//!
//! A `compute_only` file holds actions alone, and PyTorch places its transfers. A `compute_comms`
//! file has its own, and runs as written. The table that PyTorch prints of either is read too.

mod cells;
mod read;
mod table;
mod write;

use std::ops::Range;

use debubble_sim::{ActionKind, Places, Program};

pub use write::PyTorchVersion;

use super::{Pipeline, PipelineError, PlacedPipeline, Step};

/// A schedule read from a CSV, with the place of each cell.
///
/// ```
/// use debubble_schedules::PyTorchCsv;
///
/// let csv = PyTorchCsv::parse("0F0,0F1,0B0,0B1\n1F0,1B0,1F1,1B1\n")?;
/// assert_eq!((csv.pipeline().stages(), csv.pipeline().microbatches()), (2, 2));
/// assert!(csv.placed().is_none());
/// # Ok::<(), debubble_schedules::CsvError>(())
/// ```
#[derive(Clone, Debug)]
pub struct PyTorchCsv {
    steps: PlacedPipeline,
    /// The bytes of the text behind each step.
    cells: Vec<Vec<Range<usize>>>,
    has_comms: bool,
    has_dropped_steps: bool,
}

/// Why a text is not a schedule CSV.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum CsvError {
    /// No cell holds an action.
    #[error("there is no schedule in it: expected a row of actions for each worker, such as 0F0,0F1,0B0,0B1")]
    Empty,
    /// Cells that cannot be read, each with its place and the reason.
    #[error("{}", .0.join("\n"))]
    Cells(Vec<String>),
    /// Its rows are moments in time.
    #[error("it seems to have a column for each worker; transpose it, so that each row holds one worker's actions")]
    Transposed,
    /// The file is too large.
    #[error("its {what} are over the limit of {limit}")]
    TooLarge {
        /// What there are too many of.
        what: &'static str,
        /// How many there may be.
        limit: usize,
    },
    /// The schedule is too large.
    #[error(transparent)]
    Pipeline(#[from] PipelineError),
}

impl PyTorchCsv {
    /// Reads either form, from any version of PyTorch, as people and spreadsheets save it.
    pub fn parse(text: &str) -> Result<Self, CsvError> {
        let (rows, cells): (Vec<_>, _) = read::rows(text)?.into_iter().map(|row| (row.steps, row.cells)).unzip();
        let has_comms = rows.iter().flatten().any(|step| step.work().is_none());
        let has_transfers =
            rows.iter().flatten().any(|step| matches!(step, Step::Send(_) | Step::Recv(_) | Step::WaitSend(_)));
        let csv = Self { steps: PlacedPipeline::new(rows)?, cells, has_comms, has_dropped_steps: false };
        // With `REDUCE_GRAD` or the like, and none of the transfers that it needs, it is still a compute order.
        if has_comms && !has_transfers && csv.pipeline().has_messages() {
            return Ok(Self { has_dropped_steps: true, ..csv.compute_only() });
        }
        Ok(csv)
    }

    /// Whether a text holds the table that PyTorch prints of a schedule, whatever else is in it.
    #[doc(hidden)]
    pub fn is_printed_table(text: &str) -> bool {
        table::Table::find(text).is_some()
    }

    /// Whether it had steps for replicas and no transfers, so that only its actions were kept.
    #[doc(hidden)]
    pub fn has_dropped_steps(&self) -> bool {
        self.has_dropped_steps
    }

    /// Its compute order.
    pub fn pipeline(&self) -> &Pipeline {
        self.steps.pipeline()
    }

    /// All its steps, if it is a `compute_comms` file.
    pub fn placed(&self) -> Option<&PlacedPipeline> {
        self.has_comms.then_some(&self.steps)
    }

    /// Gives up [`Self::pipeline`] and [`Self::placed`].
    #[doc(hidden)]
    pub fn into_parts(self) -> (Pipeline, Option<PlacedPipeline>) {
        (self.pipeline().clone(), self.has_comms.then_some(self.steps))
    }

    /// Keeps only the actions, so that the transfers can be placed again.
    #[must_use]
    pub fn compute_only(mut self) -> Self {
        for (row, cells) in self.steps.rows.iter_mut().zip(&mut self.cells) {
            let kept = row.iter().zip(cells.iter()).filter(|(step, _)| step.work().is_some());
            (*row, *cells) = kept.map(|(step, cell)| (*step, cell.clone())).unzip();
        }
        Self { has_comms: false, ..self }
    }

    /// Keeps only the forwards, as [`Pipeline::forward_only`] does.
    #[must_use]
    pub fn forward_only(self) -> Self {
        let mut csv = self.compute_only();
        for (row, cells) in csv.steps.rows.iter().zip(&mut csv.cells) {
            let mut steps = row.iter().map(|step| step.actions().any(|action| action.kind == ActionKind::Forward));
            cells.retain(|_| steps.next() == Some(true));
        }
        let pipeline = csv.pipeline().forward_only();
        Self { steps: PlacedPipeline { rows: pipeline.steps(), pipeline }, ..csv }
    }

    /// The bytes of the text that each op of `program`, its lowering, came from.
    #[doc(hidden)]
    pub fn places(&self, program: &Program) -> Places {
        let mut places = Places::with_capacity(program.op_count());
        for (op, cell) in self.steps.origins(program) {
            places.set(op, self.cells[cell.worker.index()][cell.index as usize].clone());
        }
        places
    }
}
