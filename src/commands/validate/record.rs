//! The result file of a validation. It holds what was measured, and the report works out the rest.

use std::io::{self, Write};

use debubble_sim::JsonError;
use serde::{Deserialize, Serialize};

use super::score::Score;
use super::{gradients, timing, verdicts};
use crate::error::Status;

pub const FORMAT: &str = "debubble-validation";
const VERSION: u32 = 1;

#[derive(Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Record {
    format: String,
    version: u32,
    pub tool: String,
    pub gpu: String,
    pub duration_s: u64,
    pub(super) not_run: Vec<NotRun>,
    pub(super) verdicts: Vec<verdicts::Case>,
    pub(super) gradients: Vec<gradients::Case>,
    pub(super) timing: Vec<timing::Bench>,
}

/// A step that was asked for, and gave no result.
#[derive(Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct NotRun {
    pub step: String,
    pub cause: String,
}

impl Record {
    pub(super) fn new(gpu: &str) -> Self {
        Self {
            format: FORMAT.into(),
            version: VERSION,
            tool: format!("debubble {}", env!("CARGO_PKG_VERSION")),
            gpu: gpu.into(),
            duration_s: 0,
            not_run: Vec::new(),
            verdicts: Vec::new(),
            gradients: Vec::new(),
            timing: Vec::new(),
        }
    }

    pub fn parse(text: &str) -> Result<Self, JsonError> {
        JsonError::check_header(text, FORMAT, VERSION)?;
        JsonError::parse(text, text)
    }

    pub fn has_timing(&self) -> bool {
        !self.timing.is_empty()
    }

    pub(super) fn write_json(&self, out: &mut dyn Write) -> io::Result<()> {
        serde_json::to_writer_pretty(&mut *out, self)?;
        writeln!(out)
    }

    pub(super) fn status(&self) -> Status {
        let meets_targets = self.verdicts.iter().all(verdicts::Case::agrees)
            && self.gradients.iter().all(gradients::Case::passes)
            && Score::of(&self.timing).is_met();
        match (meets_targets, self.not_run.is_empty()) {
            (false, _) => Status::Unsafe,
            (true, false) => Status::NoGpu,
            (true, true) => Status::Fine,
        }
    }
}
