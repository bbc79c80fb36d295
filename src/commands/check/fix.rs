//! `debubble check --fix`.
//!
//! Whatever made a repair, its text is read back and judged afresh before a byte is written.

use std::path::Path;

use debubble_reports::internal::printable;
use debubble_schedules::internal::{Change, ProgramRepair, Step};
use debubble_schedules::{PipelineError, PlacedPipeline, PyTorchCsv, PyTorchVersion, Transfers};
use debubble_sim::{Finding, Graph, Program, ProgramFile};
use serde_json::json;

use super::Args;
use crate::draw::check_writable;
use crate::error::{Error, Result, Status};
use crate::files;
use crate::judge::{Judgement, placements};
use crate::schedule::pipeline::LoadedPipeline;
use crate::schedule::{Schedule, SourceFile};

/// The most changes that are printed as text.
const SHOWN: usize = 20;

/// The text of a file that may be safe.
struct Draft {
    text: String,
    /// How it was made.
    method: String,
    changes: Vec<Change>,
}

/// A repair with its verdict, or why there is none.
type Outcome = Result<(Draft, Judgement), String>;

pub(super) fn run(args: &Args) -> Result<Status> {
    let path = match args.draw.outputs() {
        [] => None,
        [path] => check_writable(path).map(|()| Some(path.as_path()))?,
        _ => return Err(Error::input("--fix writes one file; give -o once")),
    };
    let schedule = args.schedule.load()?;
    let ending = path.and_then(Path::extension).map(|ending| ending.to_string_lossy().to_lowercase());
    let csv_of = match (ending.as_deref(), &schedule.pipeline) {
        (Some("json"), _) | (None, None) => None,
        (Some("csv"), Some(loaded)) => loaded.pipeline.fits_pytorch().map(|()| Some(loaded)).map_err(Error::input)?,
        (None, Some(loaded)) => loaded.pipeline.fits_pytorch().ok().map(|()| loaded),
        _ => {
            return Err(Error::input(
                "with --fix, -o names the repaired file: .json for a program, .csv for a pipeline",
            ));
        }
    };

    let fixer = Fixer { args, schedule: &schedule };
    let before = fixer.judge(&schedule)?;
    let outcome = match (&schedule.pipeline, csv_of) {
        (Some(loaded), _) if !placements::is_sound(loaded) => {
            Err("its compute order is at fault, and only transfers are moved".into())
        }
        (_, Some(loaded)) => fixer.csv(loaded, &before)?,
        (_, None) => fixer.program(&before)?,
    };
    if let (Ok((draft, _)), Some(path)) = (&outcome, path) {
        files::write_file(path, |out| out.write_all(draft.text.as_bytes()))?;
    }
    let after = outcome.as_ref().map_or(&before, |(_, judgement)| judgement);
    after.print_warnings();
    if args.json { print_json(&before, &outcome, path) } else { print_text(&before, &outcome, path) }?;
    Ok(after.status())
}

struct Fixer<'a> {
    args: &'a Args,
    schedule: &'a Schedule,
}

impl Fixer<'_> {
    fn judge(&self, schedule: &Schedule) -> Result<Judgement> {
        let graph = Graph::new(&schedule.program, self.args.judge.assumptions());
        self.args.judge.judge(schedule, &self.schedule.simulate(&graph))
    }

    /// Judges what was read back from a draft.
    fn recheck(&self, draft: Draft, mut schedule: Schedule) -> Result<Outcome> {
        schedule.knows_activations = self.schedule.knows_activations;
        schedule.source = Some(SourceFile::new(Path::new("the repair"), String::new()));
        let judgement = self.judge(&schedule)?;
        Ok(match judgement.verdict.findings.first() {
            None => Ok((draft, judgement)),
            Some(finding) => Err(format!("{} is left wherever its transfers are put", finding.kind())),
        })
    }

    /// Keeps a file's own transfers if they are safe, and else tries each placement that PyTorch can run.
    fn csv(&self, loaded: &LoadedPipeline, before: &Judgement) -> Result<Outcome> {
        let written = loaded.placed.as_ref().filter(|_| loaded.is_as_written);
        let has_waits = |placed: &PlacedPipeline| {
            placed.rows().iter().flatten().any(|step| matches!(step, Step::WaitSend(_) | Step::WaitReduceGrad(_)))
        };
        let version = if written.is_some_and(has_waits) { PyTorchVersion::V2_16 } else { PyTorchVersion::V2_11 };
        let is_unsharded =
            !loaded.lowering.shard && written.is_some_and(|own| !own.rows().iter().flatten().any(shards));
        let own =
            written.filter(|_| before.status() == Status::Fine).map(|own| ("kept its transfers".into(), own.clone()));
        let anew = Transfers::ALL.iter().filter_map(|transfers| {
            let mut lowering = loaded.lowering;
            lowering.transfers = *transfers;
            let placed = loaded.pipeline.place(&loaded.costs, lowering).ok()?;
            let placed = if is_unsharded { without_sharding(placed).ok()? } else { placed };
            Some((format!("placed its transfers as --transfers {} does", transfers.name()), placed))
        });

        let mut outcome = Err("PyTorch can run no placement of its transfers".into());
        for (method, placed) in own.into_iter().chain(anew) {
            let placed = placed.for_pytorch(version);
            let text = placed.to_csv().map_err(Error::input)?;
            let read = PyTorchCsv::parse(&text).map_err(Error::input)?;
            let reread = read.placed().unwrap_or(&placed);
            let mut schedule =
                Schedule::new(String::new(), reread.to_program(&loaded.costs, loaded.lowering).map_err(Error::input)?);
            schedule.findings = reread.findings(&schedule.program);
            schedule.warnings = reread.warnings();
            let changes = written.map(|written| placed.changes_since(written)).unwrap_or_default();
            outcome = self.recheck(Draft { text, method, changes }, schedule)?;
            if outcome.is_ok() {
                break;
            }
        }
        Ok(outcome)
    }

    fn program(&self, before: &Judgement) -> Result<Outcome> {
        let assumptions = self.args.judge.assumptions();
        match &self.schedule.pipeline {
            _ if before.status() == Status::Fine => {
                self.draft(&self.schedule.program, "kept its transfers".into(), Vec::new())
            }
            Some(loaded) => match placements::safe(loaded, assumptions) {
                Some((name, program)) => {
                    self.draft(&program, format!("placed its transfers as --transfers {name} does"), Vec::new())
                }
                None => Ok(Err("no placement of its transfers is safe".into())),
            },
            None => match (
                self.schedule.findings.first().map(Finding::kind),
                ProgramRepair::find(&self.schedule.program, assumptions),
            ) {
                (Some(kind), _) => Ok(Err(format!("{kind} is left wherever its transfers are put"))),
                (None, Ok(repair)) => self.draft(&repair.program, "reordered its transfers".into(), repair.changes),
                (None, Err(why)) => Ok(Err(why.to_string())),
            },
        }
    }

    fn draft(&self, program: &Program, method: String, changes: Vec<Change>) -> Result<Outcome> {
        let mut bytes = Vec::new();
        program.write_json(&mut bytes).map_err(Error::input)?;
        let text = String::from_utf8(bytes).map_err(Error::input)?;
        let read = ProgramFile::parse(&text).map_err(Error::input)?.program;
        self.recheck(Draft { text, method, changes }, Schedule::new(String::new(), read))
    }
}

fn shards(step: &Step) -> bool {
    matches!(step, Step::Unshard(_) | Step::Reshard(_))
}

fn without_sharding(placed: PlacedPipeline) -> Result<PlacedPipeline, PipelineError> {
    let mut rows = placed.into_rows();
    rows.iter_mut().for_each(|row| row.retain(|step| !shards(step)));
    PlacedPipeline::new(rows)
}

fn print_text(before: &Judgement, outcome: &Outcome, path: Option<&Path>) -> Result<()> {
    files::print(|out| {
        before.write_text(out)?;
        let (draft, after) = match outcome {
            Ok(repair) => repair,
            Err(why) => return writeln!(out, "\nnot repaired, and nothing written: {why}"),
        };
        if before.status() == Status::Fine && draft.changes.is_empty() && path.is_none() {
            return writeln!(out, "nothing to repair");
        }
        writeln!(out, "\n{}", draft.method)?;
        for change in draft.changes.iter().take(SHOWN) {
            writeln!(out, "  worker {}: {}", change.worker, printable(&change.description))?;
        }
        if draft.changes.len() > SHOWN {
            writeln!(out, "  ... and {} more, which --json lists", draft.changes.len() - SHOWN)?;
        }
        write!(out, "rechecked: ")?;
        after.write_text(out)?;
        match path {
            Some(path) => writeln!(out, "wrote {}", path.display()),
            None => writeln!(out, "give -o FILE to write it"),
        }
    })
}

/// The verdict on the repair, or on the original if there is none.
fn print_json(before: &Judgement, outcome: &Outcome, path: Option<&Path>) -> Result<()> {
    let (mut result, fix) = match outcome {
        Ok((draft, after)) => (
            after.json(),
            json!({
                "repaired": true,
                "method": draft.method,
                "changes": draft.changes,
                "output": path.map(|path| path.display().to_string()),
                "original": before.json(),
            }),
        ),
        Err(why) => (before.json(), json!({"repaired": false, "reason": why})),
    };
    result.insert("fix".into(), fix);
    files::print_json(&result)
}
