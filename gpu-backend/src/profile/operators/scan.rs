//! Filling an operator table batch by batch, so that it can be saved after each and taken up again.

use std::collections::VecDeque;

use debubble_model::TableSource;
use debubble_model::hardware::{OperatorTable, Shape};
use debubble_sim::Nanos;

use super::grid::batches;
use crate::profile::scan::{TOOL, merge_source};
use crate::profile::{ProfileEffort, ProfileError};

/// The time of each of a shape's operators, or why the GPU could not run it.
pub type OperatorOutcome = Result<Vec<Nanos>, String>;

/// An operator table, and the batches that it still lacks.
#[derive(Clone, Debug)]
pub struct OperatorScan {
    table: OperatorTable,
    pending: VecDeque<Vec<Shape>>,
    failures: Vec<(Shape, String)>,
}

impl Default for OperatorScan {
    fn default() -> Self {
        let mut table = OperatorTable::default();
        table.source.tool = Some(TOOL.into());
        Self { table, pending: batches(|_| true).into(), failures: Vec::new() }
    }
}

impl OperatorScan {
    /// How long a batch runs unless the user says otherwise.
    pub const EFFORT: ProfileEffort =
        ProfileEffort { warm_up: Nanos::from_millis(500), time: Nanos::from_millis(800), repeats: 3 };

    /// Continues a table. All of its points stay, and none is measured again.
    pub fn resume(table: OperatorTable) -> Result<Self, ProfileError> {
        if table.source.tool.as_deref() != Some(TOOL) {
            return Err(ProfileError::new(format_args!("`{TOOL}` did not make this table")));
        }
        let pending = batches(|shape| !table.points.contains_key(shape)).into();
        Ok(Self { table, pending, failures: Vec::new() })
    }

    /// Notes where the next points are measured, and refuses to mix two kinds of GPU.
    pub fn set_source(&mut self, source: &TableSource) -> Result<(), ProfileError> {
        merge_source(&mut self.table.source, source)
    }

    /// The shapes that are left, the next ones first.
    pub fn pending(&self) -> impl Iterator<Item = Shape> {
        self.pending.iter().flatten().copied()
    }

    /// The shapes to measure together next.
    pub fn next_batch(&self) -> Option<&[Shape]> {
        self.pending.front().map(Vec::as_slice)
    }

    /// Takes an outcome for each shape of the next batch.
    pub fn record(&mut self, outcomes: Vec<OperatorOutcome>) {
        for (shape, outcome) in self.pending.pop_front().into_iter().flatten().zip(outcomes) {
            match outcome {
                Ok(times) => _ = self.table.points.insert(shape, times),
                Err(cause) => self.failures.push((shape, cause)),
            }
        }
    }

    /// The shapes that could not be measured, each with the cause. They stay out of the table.
    pub fn failures(&self) -> &[(Shape, String)] {
        &self.failures
    }

    /// The table so far.
    pub fn table(&self) -> &OperatorTable {
        &self.table
    }
}
