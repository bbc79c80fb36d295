//! `debubble plot`.

mod table;

use std::path::{Path, PathBuf};

use debubble_reports::internal::printable;
use debubble_sim::internal::Agreement;

use super::replay::saved::{self, Timelines};
use super::validate::record::{self, Record};
use super::validate::report;
use crate::draw::{DrawArgs, check_differs};
use crate::error::{Error, Result, Status};
use crate::files;

/// Say what a latency table, a saved replay or a validation holds, and draw it
///
/// A replay is drawn as a timeline, in any format. The other two are drawn as charts, in SVG.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  debubble plot llama3-8b
  debubble plot llama3-70b --tensor-parallel 8 -o table.svg
  debubble plot run.json -o replay.html")]
pub struct Args {
    /// Anything that --costs takes, a preset that has a table, or a file from `replay --save` or `validate`
    file: String,
    /// Of a table, draw the points of this tensor-parallel size [default: the smallest]
    #[arg(long, value_name = "N", requires = "output")]
    tensor_parallel: Option<u32>,
    /// Of a table, draw the points of this batch size [default: the smallest]
    #[arg(long, value_name = "N", requires = "output")]
    microbatch_size: Option<u32>,
    #[command(flatten)]
    draw: DrawArgs,
}

pub fn run(args: &Args) -> Result<Status> {
    let path = Path::new(&args.file);
    args.draw.outputs().iter().try_for_each(|output| check_differs(output, path))?;
    let text = if path.is_file() { files::read_text(path)? } else { String::new() };
    match format_of(&text).as_deref() {
        Some(saved::FORMAT | record::FORMAT) if args.tensor_parallel.or(args.microbatch_size).is_some() => {
            Err(Error::at(path.display(), "--tensor-parallel and --microbatch-size are for latency tables"))
        }
        Some(saved::FORMAT) => saved::open(path, &text, |timelines| replay(args, timelines)),
        Some(record::FORMAT) => validation(args, &Record::parse(&text).map_err(|error| Error::at(&args.file, error))?),
        _ => table::run(args),
    }?;
    Ok(Status::Fine)
}

impl Args {
    /// The files to write, for what is drawn as charts.
    fn charts(&self) -> Result<&[PathBuf]> {
        if self.draw.shapes_timeline() {
            return Err(Error::at(&self.file, "--show, --window and --only-workers are for a saved replay"));
        }
        let is_svg = |path: &&PathBuf| path.extension().is_some_and(|ending| ending.eq_ignore_ascii_case("svg"));
        match self.draw.outputs().iter().find(|path| !is_svg(path)) {
            Some(path) => Err(Error::at(path.display(), "charts are drawn as SVG; name a file that ends in .svg")),
            None => Ok(self.draw.outputs()),
        }
    }
}

fn format_of(text: &str) -> Option<String> {
    #[derive(serde::Deserialize)]
    struct Header {
        format: String,
    }
    serde_json::from_str::<Header>(text).ok().map(|header| header.format)
}

fn replay(args: &Args, timelines: &Timelines<'_>) -> Result<()> {
    args.draw.validate()?;
    timelines.draw(&args.draw)?;
    files::print(|out| {
        writeln!(out, "{}, on one {}", printable(timelines.title), printable(timelines.gpu))?;
        match (timelines.predicted.is_complete(), timelines.measured.is_complete()) {
            (true, true) => {
                let times = Agreement::between(timelines.predicted, timelines.measured);
                let error = 100.0 * times.step_error();
                writeln!(out, "predicted {}, measured {}: {error:+.3}%", times.predicted, times.measured)
            }
            (true, false) => writeln!(out, "it hung, and was predicted to end"),
            (false, true) => writeln!(out, "it ended, and was predicted to hang"),
            (false, false) => writeln!(out, "it hung, as predicted"),
        }
    })
}

fn validation(args: &Args, record: &Record) -> Result<()> {
    for path in args.charts()? {
        if !record.has_timing() {
            return Err(Error::at(&args.file, "this validation has no step times to draw"));
        }
        files::write_file(path, |out| report::write_plot(record, out))?;
    }
    files::print(|out| report::write_summary(record, out))
}
