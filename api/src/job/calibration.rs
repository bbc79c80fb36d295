//! `--calibrate`: reading a user's runs, and what they change.

use debubble_model::architecture::Architecture;
use debubble_model::layer::Calibration;
use debubble_schedules::internal::{MeasuredRun, Predictor, calibrate};
use debubble_sim::{Nanos, Warning};
use serde::Serialize;

use super::{JobSpec, load_architecture};
use crate::error::{Error, Result};
use crate::files::{Files, Input};

/// Past this ratio of measured to predicted time, a run is likelier a slip, such as milliseconds for seconds.
const LARGEST_RATIO: f64 = 10.0;
/// Past this, a run deserves a second look.
const USUAL_RATIO: f64 = 1.6;

/// How measured runs changed a prediction.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct CalibrationReport {
    /// How many times longer each kind of work takes than in the tables.
    pub factors: Calibration,
    /// The runs.
    pub runs: Vec<CalibratedRun>,
}

/// One measured run, and its predictions.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct CalibratedRun {
    /// Its name, or its line.
    pub name: String,
    /// Its step time.
    pub measured_ns: Nanos,
    /// The prediction without calibration.
    pub before_ns: Nanos,
    /// The prediction with it.
    pub after_ns: Nanos,
}

impl JobSpec {
    /// A run that names no model or GPU has those of `job`.
    pub(super) fn fit(
        &self,
        file: &Input,
        job: &Predictor,
        files: &Files,
        warnings: &mut Vec<Warning>,
    ) -> Result<CalibrationReport> {
        let measured = MeasuredRun::read_all(&files.read_text(file)?).map_err(|error| Error::at(file, error))?;
        let (mut inputs, mut runs) = (Vec::new(), Vec::new());
        for run in measured {
            let at_line = |error: Error| {
                Error::at(format!("{file}: line {}", run.line), error.spelled(|field| format!("`{field}`")))
            };
            let predictor = self.predictor_of(&run, file, job.model(), files).map_err(at_line)?;
            let before = predictor
                .prepare(&run.options)
                .and_then(|job| job.step_time())
                .map_err(|error| at_line(error.into()))?;
            let (time, ratio) = (run.step_time, run.step_time.as_seconds() / before.as_seconds());
            let gap = format!(
                "it took {time}, and {before} is predicted; check the row's options, and that `step_time_s` is in seconds"
            );
            match ratio.max(1.0 / ratio) {
                LARGEST_RATIO.. => return Err(at_line(Error::input(gap))),
                USUAL_RATIO.. => warnings.push(Warning::new("calibration", at_line(Error::input(gap)).to_string())),
                _ => {}
            }
            let name = if run.name.is_empty() { format!("line {}", run.line) } else { run.name };
            runs.push(CalibratedRun { name, measured_ns: time, before_ns: before, after_ns: before });
            inputs.push((predictor, run.options, time));
        }
        let factors = calibrate(&inputs)?;
        for (run, (predictor, options, _)) in runs.iter_mut().zip(&inputs) {
            run.after_ns = predictor.calibrated(factors).prepare(options)?.step_time()?;
        }
        Ok(CalibrationReport { factors, runs })
    }

    fn predictor_of(&self, run: &MeasuredRun, file: &Input, model: &Architecture, files: &Files) -> Result<Predictor> {
        let find = |name: &String| super::launch::beside(file, name);
        let model =
            run.model.as_ref().map_or_else(|| Ok(model.clone()), |name| load_architecture(&find(name), files))?;
        let model = match run.layers {
            Some(layers) => model.with_layers(layers).map_err(|error| Error::in_field("layers", error))?,
            None => model,
        };
        let mut machine = self.machine.clone();
        machine.gpu = run.gpu.as_ref().map(find).or(machine.gpu);
        machine.gpus_per_node = run.gpus_per_node.or(machine.gpus_per_node);
        let (hardware, cluster) = machine.load(files, &mut Vec::new())?;
        Ok(Predictor::new(model, hardware, cluster))
    }
}
