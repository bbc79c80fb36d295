//! The result of a validation. It holds what was measured, and everything else is worked out from that.

use std::path::PathBuf;

use debubble_sim::JsonError;
use serde::{Deserialize, Serialize};

use super::gradients::TrainingCase;
use super::score::Score;
use super::timing::TimingGroup;
use super::verdicts::VerdictCase;

pub(crate) const FORMAT: &str = "debubble-validation";
const VERSION: u32 = 1;

/// The result of a validation. It serialises as `result.json`.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct ValidateReport {
    format: String,
    version: u32,
    /// debubble and its version.
    pub tool: String,
    /// The GPU's name.
    pub gpu: String,
    /// How long it took, in seconds.
    pub duration_s: u64,
    /// The steps that gave no result.
    pub not_run: Vec<SkippedStep>,
    /// The checker's verdicts against NCCL.
    pub verdicts: Vec<VerdictCase>,
    /// Trained parameters against one device's.
    pub gradients: Vec<TrainingCase>,
    /// Predicted against measured step times.
    pub timing: Vec<TimingGroup>,
    /// Where the report for people was written.
    #[serde(skip)]
    pub(super) markdown: Option<PathBuf>,
}

/// A step that was asked for, and gave no result.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct SkippedStep {
    /// Its name.
    pub step: String,
    /// Why it gave no result.
    pub cause: String,
}

impl ValidateReport {
    pub(super) fn new(gpu: &str, markdown: PathBuf) -> Self {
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
            markdown: Some(markdown),
        }
    }

    pub(crate) fn parse(text: &str) -> Result<Self, JsonError> {
        JsonError::check_header(text, FORMAT, VERSION)?;
        JsonError::parse(text, text)
    }

    /// Whether every step that ran met its target.
    pub fn meets_targets(&self) -> bool {
        self.verdicts.iter().all(VerdictCase::agrees)
            && self.gradients.iter().all(TrainingCase::passes)
            && Score::of(&self.timing).is_met()
    }
}
