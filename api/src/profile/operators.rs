//! `profile` without a model: the operator table.

use debubble_gpu::{Caller, OperatorScan, ProfileEffort, ProfilerProcess};
use debubble_model::hardware::{OperatorTable, Shape};
use debubble_sim::Warning;

use super::output::TableOutput;
use super::report::{ProfileReport, family};
use super::spec::ModelProfileSpec;
use crate::error::{Error, ErrorKind, Result, option_name};
use crate::monitor::{Monitor, Progress};
use crate::spec::Spec;

/// The options of a model's table that mean something here too.
const EFFORT_OPTIONS: [&str; 3] = ["warm_up", "time", "repeats"];

pub(super) fn measure(
    spec: &ModelProfileSpec,
    output: TableOutput<'_>,
    caller: Caller<'_>,
    monitor: &dyn Monitor,
) -> Result<ProfileReport> {
    if let Some(field) = spec.given().into_iter().find(|field| !EFFORT_OPTIONS.contains(field)) {
        return Err(Error::input(format_args!("{} needs --model; the grid of operators is fixed", option_name(field))));
    }
    output.check_resumable()?;
    let mut scan = match output.existing_text()? {
        Some(text) => {
            let table = OperatorTable::parse(&text).map_err(|error| output.cannot_continue(error))?;
            OperatorScan::resume(table).map_err(|error| output.cannot_continue(error))?
        }
        None => OperatorScan::default(),
    };
    let (known, missing) = (scan.table().points.len(), scan.pending().count());
    if known > 0 {
        monitor.note(&format!("{} already has {known} of the {} points", output.path.display(), known + missing));
    }
    if missing > 0 {
        output.files.reserve(output.path)?;
        fill(&mut scan, spec.effort(OperatorScan::EFFORT), output, caller, monitor)?;
    }
    Ok(ProfileReport::of_operators(scan.table().clone(), failures(&scan)))
}

/// Measures the batches that the table lacks, and saves it after each.
fn fill(
    scan: &mut OperatorScan,
    effort: ProfileEffort,
    output: TableOutput<'_>,
    caller: Caller<'_>,
    monitor: &dyn Monitor,
) -> Result<()> {
    let mut profiler = ProfilerProcess::open(caller)?;
    scan.set_source(profiler.source()).map_err(|error| output.cannot_continue(error))?;
    let (total, mut done) = (scan.pending().count(), 0);
    while let Some(batch) = scan.next_batch() {
        let (count, name) = (batch.len(), family(batch[0]));
        monitor.progress(&Progress::counted(name, done, total));
        match profiler.measure_operators(scan.pending().collect(), count, effort).map_err(Error::from) {
            Ok(outcomes) => scan.record(outcomes),
            Err(error) if error.kind() == ErrorKind::Cancelled || scan.table().points.is_empty() => {
                let advice = "The points before these are saved, and the same command resumes.";
                return Err(Error::new(error.kind(), format_args!("{name}: {error}\n{advice}")));
            }
            Err(error) => {
                scan.record(vec![Err(error.to_string()); count]);
                // A fault in a kernel spoils the process, so the other batches get a new one.
                drop(profiler);
                profiler = ProfilerProcess::open(caller)?;
            }
        }
        output.files.write(output.path, |out| scan.table().write_json(out))?;
        output.files.commit()?;
        done += count;
        monitor.note(&format!("[{done}/{total}] {name}"));
    }
    Ok(())
}

/// A warning for each family that has points missing, with the first cause.
fn failures(scan: &OperatorScan) -> Vec<Warning> {
    let warn = |failures: &[(Shape, String)]| {
        let (count, (shape, cause)) = (failures.len(), &failures[0]);
        Warning::new("not_measured", format!("{}: {count} points could not be measured: {cause}", family(*shape)))
    };
    scan.failures().chunk_by(|a, b| family(a.0) == family(b.0)).map(warn).collect()
}
