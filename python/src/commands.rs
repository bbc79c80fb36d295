//! The commands, by name. Each also has a line in `debubble/_commands.py`.

use std::any::Any;

use debubble_api::{self as api, Command, Field, Monitor, Result};
use pyo3::PyResult;
use pyo3::exceptions::PyKeyError;
use serde_json::{Map, Value};

use crate::report::Report;

/// A command with its spec's type forgotten.
pub struct Entry {
    pub fields: fn() -> Vec<Field>,
    pub run: fn(&Map<String, Value>, &dyn Monitor) -> Result<Report>,
}

pub fn find(name: &str) -> PyResult<Entry> {
    Ok(match name {
        "simulate" => entry::<api::SimulateSpec>(),
        "check" => entry::<api::CheckSpec>(),
        "export" => entry::<api::ExportSpec>(),
        "compare" => entry::<api::CompareSpec>(),
        "search" => entry::<api::SearchSpec>(),
        "import" => entry::<api::ImportSpec>(),
        "profile" => entry::<api::ProfileSpec>(),
        "plot" => entry::<api::PlotSpec>(),
        "replay" => entry::<api::ReplaySpec>(),
        "validate" => entry::<api::ValidateSpec>(),
        "predict" => entry::<api::PredictSpec>(),
        "diagnose" => entry::<api::DiagnoseSpec>(),
        "plan" => entry::<api::PlanSpec>(),
        "capture" => entry::<api::CaptureSpec>(),
        _ => return Err(PyKeyError::new_err(name.to_owned())),
    })
}

/// The simulated schedule that a report keeps, and can draw without running its command again.
pub fn simulation(report: &dyn Any) -> Option<&api::SimulateReport> {
    report.downcast_ref().or_else(|| Some(&report.downcast_ref::<api::SearchReport>()?.winner))
}

fn entry<S: Command<Report: 'static>>() -> Entry {
    Entry { fields: S::fields, run: |options, monitor| S::from_fields(options)?.run(monitor).map(Report::new) }
}
