//! A command's answer, whatever its type.

use std::any::Any;
use std::io;

use debubble_api::{PictureFormat, TextStyle};
use pyo3::prelude::*;

use crate::commands;

/// The part of [`debubble_api::Report`] that can be a trait object.
trait AnyReport: Any + Send + Sync {
    fn write_json(&self, out: &mut Vec<u8>) -> io::Result<()>;
    fn write_text(&self, out: &mut Vec<u8>) -> io::Result<()>;
    fn warnings(&self) -> Vec<String>;
    fn refusal(&self) -> Option<String>;
}

impl<R: debubble_api::Report + 'static> AnyReport for R {
    fn write_json(&self, out: &mut Vec<u8>) -> io::Result<()> {
        R::write_json(self, out)
    }

    fn write_text(&self, out: &mut Vec<u8>) -> io::Result<()> {
        R::write_text(self, TextStyle::default(), out)
    }

    fn warnings(&self) -> Vec<String> {
        R::warnings(self).iter().map(|warning| debubble_api::printable(&warning.message).into_owned()).collect()
    }

    fn refusal(&self) -> Option<String> {
        R::refusal(self).map(|error| [self.notes(), vec![error.spelled(str::to_owned)]].concat().join("\n"))
    }
}

/// A command's answer.
#[pyclass(frozen, module = "debubble._native")]
pub struct Report(Box<dyn AnyReport>);

impl Report {
    pub fn new(report: impl debubble_api::Report + 'static) -> Self {
        Self(Box::new(report))
    }
}

#[pymethods]
impl Report {
    fn json(&self, py: Python<'_>) -> io::Result<String> {
        written(py, |out| self.0.write_json(out))
    }

    fn text(&self, py: Python<'_>) -> io::Result<String> {
        written(py, |out| self.0.write_text(out))
    }

    fn warnings(&self) -> Vec<String> {
        self.0.warnings()
    }

    fn refusal(&self) -> Option<String> {
        self.0.refusal()
    }

    /// Its timeline, if it keeps one.
    fn svg(&self, py: Python<'_>) -> io::Result<Option<String>> {
        let simulation = commands::simulation(&*self.0);
        simulation.map(|report| written(py, |out| report.write_picture(PictureFormat::Svg, out))).transpose()
    }
}

fn written(py: Python<'_>, write: impl FnOnce(&mut Vec<u8>) -> io::Result<()> + Send) -> io::Result<String> {
    py.detach(|| {
        let mut bytes = Vec::new();
        crate::background::thread_pool()?.install(|| write(&mut bytes))?;
        String::from_utf8(bytes).map_err(io::Error::other)
    })
}
