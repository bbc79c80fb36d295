//! Writing CSVs that PyTorch loads: no header, no blank cell and no empty line.

use std::collections::{BTreeMap, HashSet};
use std::fmt::{Display, Write};

use debubble_sim::{Action, ActionKind};

use crate::pipeline::{Direction, Message, Pipeline, PipelineError, PlacedPipeline, Step};

/// The releases of PyTorch whose `compute_comms` files differ. Neither loads the other's.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum PyTorchVersion {
    /// Sends and reductions are never awaited by name.
    V2_11,
    /// Every send and every reduction has its wait.
    V2_16,
}

impl Pipeline {
    /// Whether PyTorch's runtime can hold it. If not, the error says why.
    pub fn fits_pytorch(&self) -> Result<(), PipelineError> {
        let refuse = |reason| Err(PipelineError::NotForPyTorch(reason));
        if let Some((worker, _)) = self.workers().find(|(_, row)| row.is_empty()) {
            return refuse(format!("worker {worker} has nothing to do"));
        }
        for stage in 0..self.stages() {
            let mut workers = (0..self.microbatches()).filter_map(|microbatch| self.worker_of(stage, microbatch));
            if let Some(first) = workers.next()
                && let Some(second) = workers.find(|worker| *worker != first)
            {
                return refuse(format!(
                    "stage {stage} lives on workers {first} and {second}, and PyTorch gives each stage one worker; \
                     dualpipe-v is the nearest that it can run"
                ));
            }
        }
        Ok(())
    }

    /// Its `compute_only` CSV, which every release loads.
    pub fn to_csv(&self) -> Result<String, PipelineError> {
        self.fits_pytorch()?;
        Ok(table(self.rows()))
    }
}

impl PlacedPipeline {
    /// Its `compute_comms` CSV, as it stands. [`Self::for_pytorch`] suits it to a release.
    pub fn to_csv(&self) -> Result<String, PipelineError> {
        self.pipeline.fits_pytorch()?;
        Ok(table(&self.rows))
    }

    /// The same order, with the reductions and waits that a release needs and none that it refuses.
    #[must_use]
    #[doc(hidden)]
    pub fn for_pytorch(&self, version: PyTorchVersion) -> Self {
        let rows = self.rows.iter().map(|row| {
            let row = with_reductions(row);
            match version {
                PyTorchVersion::V2_11 => row
                    .into_iter()
                    .filter(|step| !matches!(step, Step::WaitSend(_) | Step::WaitReduceGrad(_)))
                    .collect(),
                PyTorchVersion::V2_16 => with_reduction_waits(&with_send_waits(&row)),
            }
        });
        Self { pipeline: self.pipeline.clone(), rows: rows.collect() }
    }
}

fn table(rows: &[Vec<impl Display>]) -> String {
    let mut text = String::new();
    for row in rows {
        for (index, cell) in row.iter().enumerate() {
            _ = write!(text, "{}{cell}", if index == 0 { "" } else { "," });
        }
        text.push('\n');
    }
    text
}

/// Gives every stage one `REDUCE_GRAD` after its last gradient, keeping those that are so placed.
fn with_reductions(row: &[Step]) -> Vec<Step> {
    let mut last_gradients = BTreeMap::new();
    for (index, step) in row.iter().enumerate() {
        for action in step.actions().filter(|action| action.kind != ActionKind::Forward) {
            last_gradients.insert(action.stage, index);
        }
    }
    let is_early = |index: usize, stage| last_gradients.get(&stage).is_some_and(|last| index < *last);
    let steps = row.iter().copied().enumerate().filter(|(index, step)| match *step {
        Step::ReduceGrad(stage) | Step::WaitReduceGrad(stage) => !is_early(*index, stage),
        _ => true,
    });
    let present: HashSet<Step> =
        steps.clone().map(|(_, step)| step).filter(|step| matches!(step, Step::ReduceGrad(_))).collect();
    let mut complete = Vec::with_capacity(row.len());
    for (index, step) in steps {
        complete.push(step);
        let ended = step
            .actions()
            .filter(|action| action.kind != ActionKind::Forward && last_gradients[&action.stage] == index);
        complete.extend(ended.map(|action| Step::ReduceGrad(action.stage)).filter(|step| !present.contains(step)));
    }
    complete
}

/// Adds the missing waits where PyTorch puts them. A microbatch's backward proves that its
/// activation has arrived, so a wait there costs nothing. Gradients are awaited at the end.
fn with_send_waits(row: &[Step]) -> Vec<Step> {
    let awaited: HashSet<Step> = row.iter().copied().filter(|step| matches!(step, Step::WaitSend(_))).collect();
    let mut pending = HashSet::new();
    let sends = row.iter().filter(|step| matches!(step, Step::Send(_))).count();
    let mut complete = Vec::with_capacity(row.len() + sends.saturating_sub(awaited.len()));
    for step in row {
        complete.push(*step);
        if let Step::Send(message) = *step
            && !awaited.contains(&Step::WaitSend(message))
        {
            pending.insert(message);
        }
        for Action { stage, microbatch, .. } in step.actions().filter(|action| action.kind != ActionKind::Forward) {
            let activation = Message { direction: Direction::Forward, boundary: stage, microbatch };
            complete.extend(pending.take(&activation).map(Step::WaitSend));
        }
    }
    for step in row {
        if let Step::Send(message) = step {
            complete.extend(pending.take(message).map(Step::WaitSend));
        }
    }
    complete
}

/// Awaits each reduction before the next begins, or at the end, unless the row does so sooner.
fn with_reduction_waits(row: &[Step]) -> Vec<Step> {
    let mut pending = None;
    let reductions = row.iter().filter(|step| matches!(step, Step::ReduceGrad(_))).count();
    let mut complete = Vec::with_capacity(row.len() + reductions);
    for step in row {
        match *step {
            Step::ReduceGrad(stage) => complete.extend(pending.replace(stage).map(Step::WaitReduceGrad)),
            Step::WaitReduceGrad(stage) if pending == Some(stage) => pending = None,
            Step::WaitReduceGrad(_) => continue,
            _ => {}
        }
        complete.push(*step);
    }
    complete.extend(pending.map(Step::WaitReduceGrad));
    complete
}
