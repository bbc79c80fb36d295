//! Writing pictures of timelines.

use std::env;
use std::io::{self, IsTerminal, Write};
use std::ops::{Range, RangeInclusive};
use std::path::{Path, PathBuf};

use debubble_reports::internal::TerminalStyle;
use debubble_reports::{Layer, Picture};
use debubble_sim::{Nanos, WorkerId};

use crate::costs::CostArgs;
use crate::error::{Error, Result};
use crate::files;
use crate::schedule::ScheduleArgs;

/// The width of a timeline in text that does not go to a terminal.
const PIPED_WIDTH: usize = 100;

#[derive(clap::Args, Clone)]
#[command(next_help_heading = "Output")]
pub struct DrawArgs {
    /// Draw the timeline as .svg, .html or .json (for Perfetto); may be repeated
    #[arg(short, long, value_name = "FILE")]
    output: Vec<PathBuf>,
    /// What else to draw in SVG and HTML
    #[arg(long, value_name = "LAYER,...", value_delimiter = ',', requires = "output")]
    show: Vec<Show>,
    /// Draw only this stretch of time, such as 10ms..25ms; either end may be left out
    #[arg(long, value_name = "FROM..TO", value_parser = parse_window, requires = "output")]
    window: Option<Range<Nanos>>,
    /// Draw only these workers, such as 0-3,7
    #[arg(long, value_name = "LIST", value_delimiter = ',', value_parser = parse_workers, requires = "output")]
    only_workers: Vec<RangeInclusive<WorkerId>>,
}

#[derive(clap::ValueEnum, Clone, Copy, PartialEq)]
enum Show {
    /// A row for each stream
    Streams,
    /// The chain of ops that sets the step time
    CriticalPath,
    /// Each worker's memory over time; --memory-limit implies it
    Memory,
    /// The main cause of each idle gap
    Idle,
}

#[derive(Clone, Copy, PartialEq)]
enum Format {
    Svg,
    Html,
    Perfetto,
}

impl Format {
    fn of(path: &Path) -> Result<Self> {
        match path.extension().and_then(|ending| ending.to_str()).map(str::to_ascii_lowercase).as_deref() {
            Some("svg") => Ok(Self::Svg),
            Some("html" | "htm") => Ok(Self::Html),
            Some("json") => Ok(Self::Perfetto),
            _ => Err(Error::at(path.display(), "a picture's name must end in .svg, .html or .json (for Perfetto)")),
        }
    }
}

impl DrawArgs {
    pub fn outputs(&self) -> &[PathBuf] {
        &self.output
    }

    /// Whether an option is given that only a timeline has a use for.
    pub fn shapes_timeline(&self) -> bool {
        !self.show.is_empty() || self.window.is_some() || !self.only_workers.is_empty()
    }

    /// Takes out the files with this ending, for a command that writes those itself.
    pub fn without(&self, ending: &str) -> (Vec<PathBuf>, Self) {
        let has_ending = |path: &PathBuf| path.extension().is_some_and(|own| own.eq_ignore_ascii_case(ending));
        let (taken, output) = self.output.iter().cloned().partition(has_ending);
        (taken, Self { output, ..self.clone() })
    }

    /// Refuses files that could not be written. Call it before any long work.
    pub fn validate(&self) -> Result<()> {
        let formats: Vec<Format> = self.output.iter().map(|path| Format::of(path)).collect::<Result<_>>()?;
        if formats.is_empty() && (self.window.is_some() || !self.only_workers.is_empty()) {
            return Err(Error::input("--window and --only-workers need a picture; add -o timeline.svg"));
        }
        if !self.show.is_empty() && formats.iter().all(|format| *format == Format::Perfetto) {
            return Err(Error::input("--show is for .svg and .html; a Perfetto trace always has streams and memory"));
        }
        self.output.iter().try_for_each(|path| check_writable(path))
    }

    /// As [`Self::validate`], and refuses to draw over a file that the costs are read from.
    pub fn validate_with(&self, costs: &CostArgs) -> Result<()> {
        self.validate()?;
        self.output.iter().try_for_each(|path| check_not_input(path, costs))
    }

    /// As [`Self::validate_with`], and refuses to draw over the schedule.
    pub fn validate_for(&self, schedule: &ScheduleArgs) -> Result<()> {
        self.validate_with(&schedule.costs)?;
        self.output.iter().try_for_each(|path| check_differs(path, Path::new(&schedule.schedule)))
    }

    /// Writes every file that was asked for.
    pub fn draw(&self, picture: &Picture<'_>) -> Result<()> {
        if self.output.is_empty() {
            return Ok(());
        }
        let picture = self.apply(picture)?;
        self.output.iter().try_for_each(|path| {
            let format = Format::of(path)?;
            files::write_file(path, |out| match format {
                Format::Svg => picture.write_svg(out),
                Format::Html => picture.write_html(out),
                Format::Perfetto => picture.write_perfetto(out),
            })
        })
    }

    /// The picture as the options want it, unless they ask for something that it lacks.
    fn apply<'a>(&self, picture: &Picture<'a>) -> Result<Picture<'a>> {
        let programs = || picture.panels.iter().map(|panel| panel.timeline.program());
        let count = programs().map(|program| program.worker_count()).max().unwrap_or(1);
        if let Some(worker) = self.only_workers.iter().map(RangeInclusive::end).find(|last| last.index() >= count) {
            let last = count - 1;
            return Err(Error::at("--only-workers", format_args!("there is no worker {worker}; the last is {last}")));
        }
        if self.window.as_ref().is_some_and(|window| window.start > Nanos::ZERO && window.start >= picture.end()) {
            return Err(Error::at(
                "--window",
                format_args!("the timeline is over by then: it ends at {}", picture.end()),
            ));
        }
        let knows_memory = programs()
            .any(|program| program.tracks_memory() || program.workers().any(|id| program.resident(id).total().0 > 0));
        if self.show.contains(&Show::Memory) && !knows_memory {
            return Err(Error::at("--show memory", "no sizes are known; give --activation or --model"));
        }

        let mut picture = picture.clone();
        picture.layers.extend(self.show.iter().map(|show| match show {
            Show::Streams => Layer::Streams,
            Show::CriticalPath => Layer::CriticalPath,
            Show::Memory => Layer::Memory,
            Show::Idle => Layer::Idle,
        }));
        picture.window.clone_from(&self.window);
        picture.workers = (!self.only_workers.is_empty()).then(|| self.only_workers.clone());
        Ok(picture)
    }
}

/// Writes a small timeline for standard output, if it fits.
pub fn write_terminal(picture: &Picture<'_>, out: &mut dyn Write) -> io::Result<()> {
    let width = terminal_size::terminal_size_of(io::stdout()).map_or(PIPED_WIDTH, |(width, _)| width.0.into());
    let is_plain = !io::stdout().is_terminal()
        || env::var_os("NO_COLOR").is_some_and(|value| !value.is_empty())
        || env::var_os("TERM").is_some_and(|value| value == "dumb");
    picture.write_terminal(width, if is_plain { TerminalStyle::Plain } else { TerminalStyle::Colour }, out)
}

fn parse_window(text: &str) -> Result<Range<Nanos>, String> {
    let (start, end) = text.split_once("..").ok_or("write two times with `..` between them, such as 10ms..25ms")?;
    let time = |text: &str, open| if text.trim().is_empty() { Ok(open) } else { text.parse::<Nanos>() };
    let start = time(start, Nanos::ZERO).map_err(|error| error.to_string())?;
    let end = time(end, Nanos(u64::MAX)).map_err(|error| error.to_string())?;
    if start < end { Ok(start..end) } else { Err("it must end after it starts".into()) }
}

fn parse_workers(text: &str) -> Result<RangeInclusive<WorkerId>, &'static str> {
    let (first, last) = text.split_once('-').unwrap_or((text, text));
    match (first.trim().parse(), last.trim().parse()) {
        (Ok(first), Ok(last)) if first <= last => Ok(WorkerId(first)..=WorkerId(last)),
        _ => Err("write workers and rising ranges of them, such as 0-3,7"),
    }
}

/// Refuses to write over a file that the costs are read from.
pub fn check_not_input(path: &Path, costs: &CostArgs) -> Result<()> {
    let mut inputs = costs.costs.iter().map(PathBuf::as_path).chain(costs.model.as_deref().map(Path::new));
    inputs.try_for_each(|input| check_differs(path, input))
}

pub fn check_differs(output: &Path, input: &Path) -> Result<()> {
    match (output.canonicalize(), input.canonicalize()) {
        (Ok(one), Ok(other)) if one == other => {
            Err(Error::at(output.display(), "this is an input; write to another file"))
        }
        _ => Ok(()),
    }
}

/// Refuses a path that could not be written, and leaves what is there alone.
pub fn check_writable(path: &Path) -> Result<()> {
    let refuse = |why: &dyn std::fmt::Display| Error::input(format_args!("cannot write {}: {why}", path.display()));
    if path.is_dir() {
        return Err(refuse(&"it is a folder"));
    }
    if path.exists() {
        return Ok(());
    }
    let folder = path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."));
    if !folder.is_dir() {
        return Err(refuse(&format_args!("there is no folder {}", folder.display())));
    }
    tempfile::tempfile_in(folder).map(drop).map_err(|error| refuse(&error))
}
