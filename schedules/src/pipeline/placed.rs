//! A pipeline whose sends and receives are written out, as in PyTorch's `compute_comms` form.

use debubble_sim::{ActionKind, OpId, OpKind, Program, WorkerId};

use super::{Pipeline, PipelineError, Step};

/// Each worker's steps, in the order that PyTorch's runtime takes them.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PlacedPipeline {
    pub(super) pipeline: Pipeline,
    pub(super) rows: Vec<Vec<Step>>,
}

/// A step, by its worker and its position in that worker's row.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Cell {
    pub worker: WorkerId,
    pub index: u32,
}

impl Pipeline {
    /// `rows` must hold just its work, in its order.
    pub(crate) fn with_steps(&self, rows: Vec<Vec<Step>>) -> PlacedPipeline {
        PlacedPipeline { pipeline: self.clone(), rows }
    }
}

impl PlacedPipeline {
    /// Takes one row for each worker, sound or not. [`Self::findings`] and the checker say which.
    #[doc(hidden)]
    pub fn new(rows: Vec<Vec<Step>>) -> Result<Self, PipelineError> {
        let work = rows.iter().map(|row| row.iter().filter_map(|step| step.work()).collect()).collect();
        Ok(Self { pipeline: Pipeline::new(work)?, rows })
    }

    /// Its compute order.
    pub fn pipeline(&self) -> &Pipeline {
        &self.pipeline
    }

    /// Each worker's steps, in order.
    #[doc(hidden)]
    pub fn rows(&self) -> &[Vec<Step>] {
        &self.rows
    }

    /// Gives up its rows, to be rearranged.
    #[doc(hidden)]
    pub fn into_rows(self) -> Vec<Vec<Step>> {
        self.rows
    }

    pub(super) fn step(&self, cell: Cell) -> Step {
        self.rows[cell.worker.index()][cell.index as usize]
    }

    pub(super) fn cells(&self) -> impl Iterator<Item = (Cell, Step)> {
        (0..)
            .map(WorkerId)
            .zip(&self.rows)
            .flat_map(|(worker, row)| (0..).zip(row).map(move |(index, step)| (Cell { worker, index }, *step)))
    }

    /// The cell behind each compute, send and receive of a program that was made from these rows,
    /// in the order of the ops. Transfers that the rows do not spell out have none.
    pub(super) fn origins(&self, program: &Program) -> Vec<(OpId, Cell)> {
        let replicas = (program.worker_count() / self.rows.len()).max(1);
        let mut origins = Vec::new();
        for device in program.workers() {
            let worker = WorkerId(device.0 / replicas as u32);
            let Some(row) = self.rows.get(worker.index()) else { break };
            let mut cells = (0..).zip(row).filter(|(_, step)| match step {
                Step::Send(_) | Step::Recv(_) => self.pipeline.peer(worker, **step).is_some(),
                step => step.work().is_some(),
            });
            let mut next = cells.next();
            for op in program.ops_of(device) {
                let Some((index, step)) = next else { break };
                let is_its_op = match (step, op.kind()) {
                    (_, OpKind::Record | OpKind::Wait) => false,
                    (Step::Compute(_), _) => {
                        op.actions().any(|action| action.kind != ActionKind::Update) && !program.is_later_part(op.id())
                    }
                    (Step::Send(_), OpKind::Send(_)) | (Step::Recv(_), OpKind::Recv(_)) => true,
                    _ => false,
                };
                if is_its_op {
                    origins.push((op.id(), Cell { worker, index }));
                    next = cells.next();
                }
            }
        }
        origins
    }
}
