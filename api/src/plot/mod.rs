//! `plot`: say what a latency table, a saved replay or a validation holds, and draw it.

mod report;
mod table;

use std::path::PathBuf;

pub use report::{PlotReport, SavedReplayReport};
pub use table::TableReport;

use crate::command::Command;
use crate::draw::DrawSpec;
use crate::error::{Error, Result, option_name};
use crate::files::{self, Files, Input};
use crate::monitor::Monitor;
use crate::replay::saved;
use crate::spec::{required, spec};
use crate::validate::{self, ValidateReport};
use table::ChartChoice;

spec! {
    /// Say what a latency table, a saved replay or a validation holds, and draw it.
    pub struct PlotSpec in "Latency tables" {
        /// A latency table, an nccl-tests log, a preset that has a table, or a file from `replay --save` or `validate`
        ///
        /// A replay is drawn as a timeline, in any format. The others are drawn as charts, in SVG.
        file: Option<Input>,
        /// Draw the points of this tensor-parallel size. Defaults to the smallest
        tensor_parallel: Option<u32>,
        /// Draw the points of this microbatch size. Defaults to the smallest
        microbatch_size | micro_batch_size: Option<u32>,
        /// The pictures to write.
        draw: DrawSpec,
    }
}

impl Command for PlotSpec {
    type Report = PlotReport;

    fn execute(&self, _: &dyn Monitor) -> Result<PlotReport> {
        let (files, input) = (Files::default(), required(&self.file, "file")?);
        let choice = ChartChoice { tensor_parallel: self.tensor_parallel, microbatch_size: self.microbatch_size };
        if let Some(field) = choice.first_given().filter(|_| self.draw.output.is_empty()) {
            return Err(Error::in_field(field, "this needs a picture; add --output table.svg"));
        }
        let report = match table::of_preset(input) {
            Some(table) => self.table(input, table, choice, &files)?,
            None => self.file(input, &files.read_text(input)?, choice, &files)?,
        };
        files.commit().map(|()| report)
    }
}

impl PlotSpec {
    /// A file or a preset, with no options.
    pub fn new(file: impl Into<Input>) -> Self {
        Self { file: Some(file.into()), ..Self::default() }
    }

    fn file(&self, input: &Input, text: &str, choice: ChartChoice, files: &Files) -> Result<PlotReport> {
        match (format_of(text).as_deref(), choice.first_given()) {
            (Some(saved::FORMAT | validate::FORMAT), Some(field)) => {
                Err(Error::at(input, format_args!("{} is for latency tables", option_name(field))))
            }
            (Some(saved::FORMAT), None) => saved::open(input, text, |timelines| {
                self.draw.resolve(files)?.draw(timelines.picture(), files)?;
                Ok(PlotReport::Replay(SavedReplayReport::new(timelines)))
            }),
            (Some(validate::FORMAT), None) => {
                let report = ValidateReport::parse(text).map_err(|error| Error::at(input, error))?;
                for path in self.charts(input)? {
                    if report.timing.is_empty() {
                        return Err(Error::at(input, "this validation has no step times to draw"));
                    }
                    files.write(&path, |out| report.write_plot(out))?;
                }
                Ok(PlotReport::Validation(report))
            }
            _ => self.table(input, TableReport::parse(input, text)?, choice, files),
        }
    }

    fn table(&self, input: &Input, table: TableReport, choice: ChartChoice, files: &Files) -> Result<PlotReport> {
        self.charts(input)?.iter().try_for_each(|path| table.draw(input, choice, path, files))?;
        Ok(PlotReport::Table(table))
    }

    /// The files to write, for what is drawn as charts.
    fn charts(&self, input: &Input) -> Result<Vec<PathBuf>> {
        if let Some(field) = self.draw.timeline_option() {
            return Err(Error::at(input, format_args!("{} is for a saved replay", option_name(field))));
        }
        match self.draw.output.iter().find(|path| files::ending(path).as_deref() != Some("svg")) {
            Some(path) => Err(Error::at(path.display(), "charts are drawn as SVG; name a file that ends in .svg")),
            None => Ok(self.draw.without("svg").0),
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
