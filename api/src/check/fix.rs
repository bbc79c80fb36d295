//! Repairing a schedule by moving its transfers.
//!
//! Whatever made a repair, its text is read back and checked again before a byte is written.

use std::path::Path;

use debubble_schedules::internal::{Change, ProgramRepair, Step};
use debubble_schedules::{PipelineError, PlacedPipeline, PyTorchCsv, PyTorchVersion, Transfers};
use debubble_sim::{Finding, Places, Program, ProgramFile};
use debubble_traces::Capture;

use super::report::{CheckReport, Repair};
use super::script_repair;
use crate::error::{Error, Result};
use crate::files::{self, Files};
use crate::schedule::{LoadedPipeline, Locator, Schedule, SourceFile};
use crate::verdict::{Checks, Verdict, placements};

/// The text of a file that may be safe.
struct Draft {
    text: String,
    /// How it was made.
    method: String,
    changes: Vec<Change>,
}

/// A repair with its verdict, or why there is none.
type Attempt = Result<(Draft, Verdict), String>;

pub(crate) fn repair(schedule: &Schedule, checks: Checks, output: Option<&Path>, files: &Files) -> Result<CheckReport> {
    if let Some(capture) = &schedule.capture {
        return advise(schedule, capture, checks, output);
    }
    let as_csv = match (output.and_then(files::ending).as_deref(), schedule.pipeline()) {
        (Some("json"), _) | (None, None) => None,
        (Some("csv"), Some(loaded)) => loaded.pipeline.fits_pytorch().map(|()| Some(loaded))?,
        (None, Some(loaded)) => loaded.pipeline.fits_pytorch().ok().map(|()| loaded),
        _ => {
            let advice = "with --fix, -o names the repaired file: .json for a program, .csv for a pipeline";
            return Err(Error::input(advice));
        }
    };
    let original = checks.check(schedule)?;
    let fixer = Fixer { schedule, checks, is_safe: original.is_safe() };
    let attempt = match (schedule.pipeline(), as_csv) {
        (Some(loaded), _) if !placements::has_valid_order(loaded) => {
            Err("its compute order is at fault, and only transfers are moved".into())
        }
        (_, Some(loaded)) => fixer.csv(loaded)?,
        (_, None) => fixer.program()?,
    };
    let (Draft { text, method, changes }, verdict) = match attempt {
        Ok(repaired) => repaired,
        Err(reason) => return Ok(CheckReport { verdict: original, fix: Some(Repair::Failed { reason }) }),
    };
    if let Some(path) = output {
        files.write(path, |out| out.write_all(text.as_bytes()))?;
    }
    let output = output.map(|path| path.display().to_string());
    Ok(CheckReport { verdict, fix: Some(Repair::Done { method, changes, output, original: original.into() }) })
}

/// A script is changed by its author, so its verdict stands, and the changes are only named.
fn advise(schedule: &Schedule, capture: &Capture, checks: Checks, output: Option<&Path>) -> Result<CheckReport> {
    if output.is_some() {
        return Err(Error::input("for a captured script, --fix only names the lines to change; leave out -o"));
    }
    let (verdict, program) = (checks.check(schedule)?, &schedule.program);
    let Some(finding) = verdict.found.first() else { return Ok(verdict.into()) };
    let fix = match script_repair::find(program, capture, checks.assumptions_for(schedule)).map_err(Error::input)? {
        Some(changes) => Repair::Advised { changes },
        None => Repair::Failed { reason: script_repair::what_must_change(program, capture, finding) },
    };
    Ok(CheckReport { verdict, fix: Some(fix) })
}

struct Fixer<'a> {
    schedule: &'a Schedule,
    checks: Checks,
    /// Whether it is safe as it stands.
    is_safe: bool,
}

impl Fixer<'_> {
    /// Checks what was read back from a draft.
    fn recheck(&self, draft: Draft, mut read: Schedule) -> Result<Attempt> {
        read.file = Some(SourceFile::new("the repair", String::new(), Locator::Known(Places::default())));
        let verdict = self.checks.check(&read)?;
        Ok(match verdict.findings.first() {
            None => Ok((draft, verdict)),
            Some(finding) => Err(remains(finding.kind)),
        })
    }

    /// Keeps a file's own transfers if they are safe, and else tries each placement that PyTorch can run.
    fn csv(&self, loaded: &LoadedPipeline) -> Result<Attempt> {
        let written = loaded.placed.as_ref().filter(|_| loaded.is_as_written);
        let has_waits = |placed: &PlacedPipeline| {
            placed.rows().iter().flatten().any(|step| matches!(step, Step::WaitSend(_) | Step::WaitReduceGrad(_)))
        };
        let version = if written.is_some_and(has_waits) { PyTorchVersion::V2_16 } else { PyTorchVersion::V2_11 };
        let is_unsharded =
            !loaded.lowering.shard && written.is_some_and(|own| !own.rows().iter().flatten().any(shards));
        let own = written.filter(|_| self.is_safe).map(|own| ("kept its transfers".into(), own.clone()));
        let others = Transfers::ALL.iter().filter_map(|transfers| {
            let placed = loaded.pipeline.place(&loaded.costs, loaded.lowering_with(*transfers)).ok()?;
            let placed = if is_unsharded { without_sharding(placed).ok()? } else { placed };
            Some((placed_as(transfers.name()), placed))
        });

        let mut attempt = Err("PyTorch can run no placement of its transfers".into());
        for (method, placed) in own.into_iter().chain(others) {
            let placed = placed.for_pytorch(version);
            let text = placed.to_csv()?;
            let csv = PyTorchCsv::parse(&text).map_err(Error::input)?;
            let reread = csv.placed().unwrap_or(&placed);
            let mut read = self.schedule.with_program(reread.to_program(&loaded.costs, loaded.lowering)?);
            (read.findings, read.warnings) = (reread.findings(&read.program), reread.warnings());
            let changes = written.map(|written| placed.changes_since(written)).unwrap_or_default();
            attempt = self.recheck(Draft { text, method, changes }, read)?;
            if attempt.is_ok() {
                break;
            }
        }
        Ok(attempt)
    }

    fn program(&self) -> Result<Attempt> {
        let (program, assumptions) = (&self.schedule.program, self.checks.assumptions);
        match (self.schedule.pipeline(), self.schedule.findings.first().map(Finding::kind)) {
            _ if self.is_safe => self.draft(program, "kept its transfers".into(), Vec::new()),
            (Some(loaded), _) => match placements::safe(loaded, assumptions) {
                Some((name, program)) => self.draft(&program, placed_as(name), Vec::new()),
                None => Ok(Err("no placement of its transfers is safe".into())),
            },
            (None, Some(kind)) => Ok(Err(remains(kind))),
            (None, None) => match ProgramRepair::find(program, assumptions) {
                Ok(repair) => self.draft(&repair.program, "reordered its transfers".into(), repair.changes),
                Err(why) => Ok(Err(why.to_string())),
            },
        }
    }

    fn draft(&self, program: &Program, method: String, changes: Vec<Change>) -> Result<Attempt> {
        let mut bytes = Vec::new();
        program.write_json(&mut bytes).map_err(Error::input)?;
        let text = String::from_utf8(bytes).map_err(Error::input)?;
        let read = ProgramFile::parse(&text).map_err(Error::input)?.program;
        self.recheck(Draft { text, method, changes }, self.schedule.with_program(read))
    }
}

fn placed_as(placement: &str) -> String {
    format!("placed its transfers as --transfers {placement} does")
}

fn remains(finding: &str) -> String {
    format!("{finding} is left wherever its transfers are put")
}

fn shards(step: &Step) -> bool {
    matches!(step, Step::Unshard(_) | Step::Reshard(_))
}

fn without_sharding(placed: PlacedPipeline) -> Result<PlacedPipeline, PipelineError> {
    let mut rows = placed.into_rows();
    rows.iter_mut().for_each(|row| row.retain(|step| !shards(step)));
    PlacedPipeline::new(rows)
}
