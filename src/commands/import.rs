//! `debubble import`.

use std::io::{self, Write};
use std::path::{Path, PathBuf};

use debubble_model::MeasuredTime;
use debubble_traces::{ProfiledRun, Trace};

use crate::error::{Error, Result, Status};
use crate::files;

/// Make a latency table from PyTorch profiler traces
#[derive(clap::Args)]
#[command(after_help = "Examples:
  debubble import traces/ -o table.json --schedule ran.csv
  debubble import rank0.json.gz rank1.json.gz")]
pub struct Args {
    /// One trace for each rank, gzipped or not, or a folder of them
    #[arg(required = true, value_name = "FILE")]
    traces: Vec<PathBuf>,
    /// Write the table to this file and print a summary, instead of printing the table
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// Write the schedule that ran to this file, as a PyTorch CSV
    #[arg(long, value_name = "FILE")]
    schedule: Option<PathBuf>,
}

pub fn run(args: &Args) -> Result<Status> {
    let mut paths = Vec::new();
    for path in &args.traces {
        paths.extend(if path.is_dir() { traces_in(path)? } else { vec![path.clone()] });
    }
    refuse_overwriting(&paths, args)?;
    let read =
        |path: &PathBuf| Trace::parse(&files::read_text(path)?).map_err(|error| Error::at(path.display(), error));
    let run = ProfiledRun::new(paths.iter().map(read).collect::<Result<_>>()?).map_err(Error::input)?;
    for warning in &run.warnings {
        files::print_note(format_args!("warning: {}", warning.message));
    }
    if let Some(path) = &args.schedule {
        files::write_file(path, |out| run.write_csv(out))?;
    }
    files::write_or_print(args.output.as_deref(), |out| run.table.write_json(out))?;
    if args.output.is_some() {
        files::print(|out| write_summary(&run, out))?;
    }
    Ok(Status::Fine)
}

fn traces_in(folder: &Path) -> Result<Vec<PathBuf>> {
    let list = || folder.read_dir()?.map(|entry| Ok(entry?.path())).collect::<io::Result<Vec<_>>>();
    let mut paths = list().map_err(|error| Error::input(format_args!("cannot read {}: {error}", folder.display())))?;
    paths.retain(|path| {
        let name = path.file_name().unwrap_or_default().to_string_lossy().to_lowercase();
        !name.starts_with('.') && (name.ends_with(".json") || name.ends_with(".json.gz"))
    });
    // Shorter first, so that rank 10 follows rank 9.
    paths.sort_by_cached_key(|path| (path.as_os_str().len(), path.clone()));
    if paths.is_empty() {
        Err(Error::at(folder.display(), "this folder has no .json or .json.gz file"))
    } else {
        Ok(paths)
    }
}

/// `import -o rank*.json` would otherwise replace the first trace.
fn refuse_overwriting(inputs: &[PathBuf], args: &Args) -> Result<()> {
    if args.output.is_some() && args.output == args.schedule {
        return Err(Error::input("-o and --schedule name the same file"));
    }
    for output in args.output.iter().chain(&args.schedule).filter(|output| output.is_file()) {
        let is_input = inputs.iter().any(|input| input.canonicalize().ok() == output.canonicalize().ok());
        if is_input || files::read_text(output).is_ok_and(|text| text.contains("\"traceEvents\"")) {
            return Err(Error::at(output.display(), "this is a trace or stands among them; write to another file"));
        }
    }
    Ok(())
}

fn write_summary(run: &ProfiledRun, out: &mut dyn Write) -> io::Result<()> {
    let (stages, gpu) = (&run.table.stages, run.table.source.gpu.as_deref().unwrap_or("the host"));
    writeln!(out, "stages {}, workers {}, steps {}; mean times on {gpu}\n", stages.len(), run.rows.len(), run.steps)?;
    writeln!(out, "stage{:>11}{:>11}{:>11}{:>11}{:>11}", "F", "B", "I", "W", "update")?;
    for (stage, costs) in stages.iter().map(|stage| stage.costs).enumerate() {
        let cell = |timing: Option<MeasuredTime>| {
            format!("{:>11}", timing.map_or("-".into(), |timing| timing.mean.to_string()))
        };
        let times = [costs.forward, costs.backward, costs.backward_input, costs.backward_weight, costs.update];
        writeln!(out, "{stage:>5}{}", times.map(cell).concat())?;
    }
    Ok(())
}
