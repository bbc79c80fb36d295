//! Writing pictures of timelines.

use std::io::{self, Write};
use std::ops::{Range, RangeInclusive};
use std::path::{Path, PathBuf};

use debubble_reports::{Layer, Picture};
use debubble_sim::{Nanos, WorkerId};

use crate::error::{Error, Result};
use crate::files::{self, Files};
use crate::spec::{Value, choices, spec};

spec! {
    /// The pictures to write.
    pub struct DrawSpec in "Output" {
        /// Draw the timeline as .svg, .html or .json (for Perfetto). May be repeated
        output: Vec<PathBuf>,
        /// What else to draw in SVG and HTML
        show: Vec<Show>,
        /// Draw only this range of time, such as 10ms..25ms. Either end may be left out
        window: Option<Range<Nanos>> where ends_after_start,
        /// Draw only these workers, such as 0-3,7
        only_workers: Vec<RangeInclusive<WorkerId>>,
    }
}

choices! {
    /// A part of a picture that is drawn on request.
    pub enum Show as "LAYER,..." {
        /// A row for each stream
        Streams = "streams",
        /// The chain of ops that sets the step time
        CriticalPath = "critical-path",
        /// Each worker's memory over time. A memory limit implies it
        Memory = "memory",
        /// The main cause of each idle gap
        Idle = "idle",
        /// A row for each worker, even for those that do the same
        Replicas = "replicas",
    }
}

/// The formats of a timeline.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum PictureFormat {
    /// A picture.
    Svg,
    /// A self-contained page.
    Html,
    /// A trace for Perfetto.
    Perfetto,
}

impl PictureFormat {
    pub(crate) fn of(path: &Path) -> Result<Self> {
        match files::ending(path).as_deref() {
            Some("svg") => Ok(Self::Svg),
            Some("html" | "htm") => Ok(Self::Html),
            Some("json") => Ok(Self::Perfetto),
            _ => Err(Error::at(path.display(), "a picture's name must end in .svg, .html or .json (for Perfetto)")),
        }
    }

    pub(crate) fn write(self, picture: &Picture<'_>, out: &mut dyn Write) -> io::Result<()> {
        match self {
            Self::Svg => picture.write_svg(out),
            Self::Html => picture.write_html(out),
            Self::Perfetto => picture.write_perfetto(out),
        }
    }
}

impl DrawSpec {
    /// The first option that is given and that only a timeline has a use for.
    pub(crate) fn timeline_option(&self) -> Option<&'static str> {
        crate::spec::Spec::given(self).into_iter().find(|field| *field != "output")
    }

    /// Takes out the files with this ending, for a command that writes those itself.
    pub(crate) fn without(&self, ending: &str) -> (Vec<PathBuf>, Self) {
        let has_ending = |path: &PathBuf| files::ending(path).as_deref() == Some(ending);
        let (taken, output) = self.paths().into_iter().partition(has_ending);
        (taken, Self { output, ..self.clone() })
    }

    /// The files, without repeats.
    fn paths(&self) -> Vec<PathBuf> {
        let is_first = |(index, path): &(usize, &PathBuf)| !self.output[..*index].contains(path);
        self.output.iter().enumerate().filter(is_first).map(|(_, path)| path.clone()).collect()
    }

    /// Checks the options, and reserves the files.
    pub(crate) fn resolve(&self, files: &Files) -> Result<Drawing> {
        let with_format = |path: PathBuf| Ok((PictureFormat::of(&path)?, path));
        let outputs: Vec<_> = self.paths().into_iter().map(with_format).collect::<Result<_>>()?;
        if let Some(field) = self.timeline_option().filter(|_| outputs.is_empty()) {
            return Err(Error::in_field(field, "this needs a picture; add --output timeline.svg"));
        }
        if !self.show.is_empty() && outputs.iter().all(|(format, _)| *format == PictureFormat::Perfetto) {
            return Err(Error::input("--show is for .svg and .html; a Perfetto trace always has streams and memory"));
        }
        outputs.iter().try_for_each(|(_, path)| files.reserve(path))?;
        let layers = self.show.iter().map(|show| match show {
            Show::Streams => Layer::Streams,
            Show::CriticalPath => Layer::CriticalPath,
            Show::Memory => Layer::Memory,
            Show::Idle => Layer::Idle,
            Show::Replicas => Layer::Replicas,
        });
        Ok(Drawing {
            outputs,
            layers: layers.collect(),
            window: self.window.clone(),
            workers: self.only_workers.clone(),
        })
    }
}

/// The pictures of a job.
pub(crate) struct Drawing {
    outputs: Vec<(PictureFormat, PathBuf)>,
    layers: Vec<Layer>,
    window: Option<Range<Nanos>>,
    /// All of them if there are none.
    workers: Vec<RangeInclusive<WorkerId>>,
}

impl Drawing {
    pub(crate) fn is_empty(&self) -> bool {
        self.outputs.is_empty()
    }

    /// Prepares every file that was asked for.
    pub(crate) fn draw(&self, mut picture: Picture<'_>, files: &Files) -> Result<()> {
        if self.is_empty() {
            return Ok(());
        }
        self.check(&picture)?;
        picture.layers.extend(&self.layers);
        picture.window.clone_from(&self.window);
        picture.workers = (!self.workers.is_empty()).then(|| self.workers.clone());
        self.outputs.iter().try_for_each(|(format, path)| files.write(path, |out| format.write(&picture, out)))
    }

    /// Refuses to draw what the picture lacks.
    fn check(&self, picture: &Picture<'_>) -> Result<()> {
        let programs = || picture.panels.iter().map(|panel| panel.timeline.program());
        let count = programs().map(|program| program.worker_count()).max().unwrap_or(1);
        if let Some(worker) = self.workers.iter().map(RangeInclusive::end).find(|last| last.index() >= count) {
            let last = count - 1;
            return Err(Error::in_field("only_workers", format!("there is no worker {worker}; the last is {last}")));
        }
        let end = picture.end();
        if self.window.as_ref().is_some_and(|window| window.start > Nanos::ZERO && window.start >= end) {
            return Err(Error::in_field("window", format!("the timeline is over by then: it ends at {end}")));
        }
        let knows_memory = programs()
            .any(|program| program.tracks_memory() || program.workers().any(|id| program.resident(id).total().0 > 0));
        if self.layers.contains(&Layer::Memory) && !knows_memory {
            return Err(Error::input("--show memory: no sizes are known; give --activation or --model"));
        }
        Ok(())
    }
}

fn ends_after_start(window: &Range<Nanos>) -> Result<(), &'static str> {
    if window.is_empty() { Err("it must end after it starts") } else { Ok(()) }
}

impl Value for Range<Nanos> {
    const NAME: &'static str = "FROM..TO";

    fn parse(text: &str) -> Result<Self, String> {
        let (start, end) = text.split_once("..").ok_or("write two times with `..` between them, such as 10ms..25ms")?;
        let time = |text: &str, open| if text.trim().is_empty() { Ok(open) } else { Nanos::parse(text) };
        Ok(time(start, Nanos::ZERO)?..time(end, Nanos(u64::MAX))?)
    }
}

impl Value for RangeInclusive<WorkerId> {
    const NAME: &'static str = "LIST";
    const IS_COMMA_SEPARATED: bool = true;

    fn parse(text: &str) -> Result<Self, String> {
        let (first, last) = text.split_once('-').unwrap_or((text, text));
        match (first.trim().parse(), last.trim().parse()) {
            (Ok(first), Ok(last)) if first <= last => Ok(WorkerId(first)..=WorkerId(last)),
            _ => Err("write workers and rising ranges of them, such as 0-3,7".into()),
        }
    }
}
