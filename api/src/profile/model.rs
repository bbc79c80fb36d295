//! `profile --model`.

use debubble_gpu::{Caller, GpuError, ProfileEffort, ProfileGrid, ProfileScan, ProfilerProcess};
use debubble_model::{ModelShape, PointKey, PointOutcome};
use debubble_sim::Warning;

use super::output::TableOutput;
use super::report::{Measured, ProfileReport, layer_sizes};
use super::spec::ModelProfileSpec;
use crate::costs::load_model;
use crate::error::{Error, Result};
use crate::files::Input;
use crate::monitor::{Monitor, Progress};

pub(super) fn measure(
    spec: &ModelProfileSpec,
    model: &Input,
    output: TableOutput<'_>,
    caller: Caller<'_>,
    monitor: &dyn Monitor,
) -> Result<ProfileReport> {
    let files = output.files;
    let model = load_model(model, files)?;
    let keys = spec.grid().keys(&model).map_err(Error::input)?;
    let terapipe = spec.terapipe.as_ref().map(|path| terapipe_size(&keys).map(|size| (path, size))).transpose()?;
    output.check_resumable()?;
    let mut scan = match output.existing()? {
        Some(table) => ProfileScan::resume(table, &model, &keys).map_err(|error| output.cannot_continue(error))?,
        None => ProfileScan::new(&model, &keys),
    };
    let known = keys.len() - scan.pending().len();
    // A finished table is only read, so it need not be writable.
    if known < keys.len() { files.reserve(output.path) } else { files.note_input(output.path) }?;
    terapipe.iter().try_for_each(|(path, _)| files.reserve(path))?;

    if known > 0 {
        monitor.note(&format!("{} already has {known} of the {} points", output.path.display(), keys.len()));
    }
    let warnings = if known < keys.len() {
        fill(&mut scan, &model, spec.effort(ProfileEffort::default()), output, caller, monitor)?
    } else {
        Vec::new()
    };
    terapipe.iter().try_for_each(|(path, size)| files.write(path, |out| scan.table().write_terapipe(*size, out)))?;
    files.commit().map(|()| ProfileReport::new(scan.table().clone(), Measured::Points(keys), warnings))
}

impl ModelProfileSpec {
    fn grid(&self) -> ProfileGrid {
        let mut grid = ProfileGrid::default();
        (grid.parts, grid.tensor_parallel) = (self.parts.clone(), self.tensor_parallel.clone());
        (grid.batches, grid.tokens) = (self.microbatch_size.clone(), self.tokens.clone());
        grid.contexts = self.context.clone();
        grid
    }

    pub(super) fn effort(&self, mut effort: ProfileEffort) -> ProfileEffort {
        effort.warm_up = self.warm_up.unwrap_or(effort.warm_up);
        effort.time = self.time.unwrap_or(effort.time);
        effort.repeats = self.repeats.unwrap_or(effort.repeats);
        effort
    }
}

/// The one tensor-parallel size that goes into TeraPipe's file.
fn terapipe_size(keys: &[PointKey]) -> Result<u32> {
    match layer_sizes(keys)[..] {
        [size] => Ok(size),
        _ => {
            Err(Error::in_field("terapipe", "this file holds the layer at one tensor-parallel size; measure just one"))
        }
    }
}

/// Measures the points that the table lacks, and saves it after each.
fn fill(
    scan: &mut ProfileScan,
    model: &ModelShape,
    effort: ProfileEffort,
    output: TableOutput<'_>,
    caller: Caller<'_>,
    monitor: &dyn Monitor,
) -> Result<Vec<Warning>> {
    let mut profiler = ProfilerProcess::open(caller)?;
    scan.set_source(profiler.source()).map_err(|error| output.cannot_continue(error))?;
    output.save(scan.table())?;
    let (pending, mut warnings): (Vec<PointKey>, _) = (scan.pending().collect(), Vec::new());
    for (index, key) in pending.iter().enumerate() {
        monitor.progress(&Progress::counted(key.to_string(), index, pending.len()));
        let outcome = scan.measure_next(|key| {
            profiler.prepare(model, &pending[index..])?;
            profiler.measure(model, key, effort)
        });
        if outcome.map_err(|error| failed_at(*key, error))? == Some(PointOutcome::OutOfMemory) {
            warnings.push(Warning::new("out_of_gpu_memory", format!("the {key} does not fit in the GPU's memory")));
        }
        output.save(scan.table())?;
        monitor.note(&format!("[{}/{}] {key}", index + 1, pending.len()));
    }
    Ok(warnings)
}

fn failed_at(key: PointKey, error: GpuError) -> Error {
    let error = Error::from(error);
    let advice = "The points before it are saved, and the same command resumes.";
    Error::new(error.kind(), format_args!("the {key}: {error}\n{advice}"))
}
