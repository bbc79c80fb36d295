//! Whole jobs: the options that `predict` and `plan` share, with their files read.

mod calibration;
mod launch;
mod machine;
mod spec;

use debubble_model::architecture::Architecture;
use debubble_model::job::{JobError, JobOptions};
use debubble_schedules::internal::{Predictor, PreparedJob};
use debubble_schedules::{Generator, Pipeline, PyTorchCsv};
use debubble_sim::Warning;

pub use calibration::{CalibratedRun, CalibrationReport};
pub use machine::MachineSpec;
pub use spec::{JobSpec, MemorySavingSpec, OverlapSpec, ParallelSpec};

use crate::error::{Error, Result};
use crate::files::{Files, Input};

/// A model on a cluster, and what the user said of the job.
pub(crate) struct LoadedJob {
    pub predictor: Predictor,
    pub options: JobOptions,
    /// The order in the user's own CSV.
    pub pipeline: Option<Pipeline>,
    pub calibration: Option<CalibrationReport>,
    pub warnings: Vec<Warning>,
}

impl JobSpec {
    pub(crate) fn load(&self, files: &Files) -> Result<LoadedJob> {
        let mut warnings = Vec::new();
        let mut options = self.options()?;
        let model = self.model.as_ref().map(|model| self.reshape(load_architecture(model, files)?)).transpose()?;
        let (mut machine, mut schedule) = (self.machine.clone(), self.parallel.schedule.clone());
        let model = match &self.launch {
            Some(file) => {
                let read = self.read_launch(file, &options, model, files)?;
                warnings.extend(read.warnings.iter().map(|own| Warning::new("launch_file", format!("{file}: {own}"))));
                machine.gpu = machine.gpu.or(read.gpu.map(Input::from));
                machine.gpus_per_node = machine.gpus_per_node.or(read.gpus_per_node);
                options = read.options;
                schedule = schedule.or(options.schedule.take().map(|name| launch::beside(file, &name)));
                read.model
            }
            None => model.ok_or_else(|| {
                let cause =
                    "this is required without a launch file: a preset such as llama3-8b, or a Hugging Face config.json";
                Error::in_field("model", cause)
            })?,
        };
        let pipeline = Self::load_schedule(schedule.as_ref(), &mut options, files)?;
        let (hardware, cluster) = machine.load(files, &mut warnings)?;
        let mut predictor = Predictor::new(model, hardware, cluster);
        let calibration =
            self.calibrate.as_ref().map(|runs| self.fit(runs, &predictor, files, &mut warnings)).transpose()?;
        if let Some(calibration) = &calibration {
            predictor = predictor.calibrated(calibration.factors);
        }
        Ok(LoadedJob { predictor, options, pipeline, calibration, warnings })
    }

    fn reshape(&self, mut model: Architecture) -> Result<Architecture> {
        model.multi_token_heads = self.multi_token_heads.unwrap_or(model.multi_token_heads);
        model.check().map_err(|error| Error::in_field("multi_token_heads", error))?;
        model.vocabulary = self.vocab_size.unwrap_or(model.vocabulary);
        model.check().map_err(|error| Error::in_field("vocab_size", error))?;
        match self.layers {
            Some(layers) => model.with_layers(layers).map_err(|error| Error::in_field("layers", error)),
            None => Ok(model),
        }
    }

    /// A name goes into the options, and a file is read.
    fn load_schedule(schedule: Option<&Input>, options: &mut JobOptions, files: &Files) -> Result<Option<Pipeline>> {
        let Some(schedule) = schedule else { return Ok(None) };
        if let Some(name) = schedule.name().filter(|name| Generator::named(name).is_some() || !schedule.exists()) {
            options.schedule = Some(name.into());
            return Ok(None);
        }
        let csv = PyTorchCsv::parse(&files.read_text(schedule)?).map_err(|error| Error::at(schedule, error))?;
        Ok(Some(csv.into_parts().0))
    }
}

impl LoadedJob {
    pub(crate) fn prepare(&self) -> Result<PreparedJob<'_>> {
        Ok(match &self.pipeline {
            Some(pipeline) => self.predictor.prepare_with(&self.options, pipeline.clone())?,
            None => self.predictor.prepare(&self.options)?,
        })
    }
}

/// A preset, a Hugging Face `config.json`, or the folder that holds one.
pub(crate) fn load_architecture(model: &Input, files: &Files) -> Result<Architecture> {
    crate::costs::load_with(model, files, Architecture::from_config)
}

impl From<JobError> for Error {
    fn from(error: JobError) -> Self {
        Self::in_field(error.field, error.message)
    }
}
