//! `profile`: measure an operator table or a latency table on the GPU.
//!
//! Unlike other commands, it replaces its table after each measurement, so that an interrupted run loses nothing.

mod links;
mod model;
mod operators;
mod output;
mod report;
mod spec;

pub use report::ProfileReport;
pub use spec::{LinkProfileSpec, ModelProfileSpec, ProfileSpec};

use crate::command::Command;
use crate::error::{Error, Result, option_name};
use crate::files::Files;
use crate::gpu;
use crate::monitor::Monitor;
use crate::spec::{Spec, required};
use output::TableOutput;

impl Command for ProfileSpec {
    /// Under a launcher, only rank 0 has a report.
    type Report = Option<ProfileReport>;

    fn finishes_on_stop(&self) -> bool {
        true
    }

    fn execute(&self, monitor: &dyn Monitor) -> Result<Option<ProfileReport>> {
        let files = Files::default();
        let output = TableOutput { path: required(&self.output, "output")?, files: &files };
        gpu::with_caller(monitor, |caller| match (self.model.given().first(), self.links.given().first()) {
            (Some(of_model), Some(of_links)) => Err(Error::input(format_args!(
                "{} cannot be used with {}: a model and the links are measured in separate runs",
                option_name(of_links),
                option_name(of_model)
            ))),
            _ if self.links.links => links::measure(&self.links, output, caller, monitor),
            (_, Some(of_links)) => Err(Error::input(format_args!("{} needs --links", option_name(of_links)))),
            _ => match &self.model.model {
                Some(model) => model::measure(&self.model, model, output, caller, monitor).map(Some),
                None => operators::measure(&self.model, output, caller, monitor).map(Some),
            },
        })
    }
}
