//! Reading a folder of Flight Recorder dumps.

use std::path::{Path, PathBuf};

use debubble_sim::Warning;
use debubble_traces::{Dump, DumpReport};
use rayon::prelude::*;

use crate::error::{Error, Result};
use crate::files::{self, Files};

pub(super) fn diagnose(folder: &Path, files: &Files) -> Result<DumpReport> {
    let paths = files::list_all(folder)?;
    // Collected whole, so that the error is that of the first bad file on any number of cores.
    let read: Vec<Result<Option<Dump>>> = paths.par_iter().map(|path| read(path, files)).collect();
    let read: Vec<Option<Dump>> = read.into_iter().collect::<Result<_>>()?;
    let skipped: Vec<&PathBuf> =
        paths.iter().zip(&read).filter(|(_, dump)| dump.is_none()).map(|(path, _)| path).collect();
    let dumps: Vec<(PathBuf, Dump)> =
        paths.iter().zip(read).filter_map(|(path, dump)| Some((path.clone(), dump?))).collect();
    if dumps.is_empty() {
        let advice = "no Flight Recorder dumps here: they are pickles or JSON, named like rank_0 or rank_0.json";
        return Err(Error::at(folder.display(), advice));
    }

    let (dumps, earlier) = Dump::latest_attempt(dumps).map_err(|error| Error::at(folder.display(), error))?;
    let mut report = DumpReport::of(dumps).map_err(|error| Error::at(folder.display(), error))?;
    report.warnings.extend(earlier);
    if let [first, others @ ..] = &skipped[..] {
        let more = if others.is_empty() { String::new() } else { format!(" and {} more", others.len()) };
        let message =
            format!("passed over {}{more}: a dump is a pickle or JSON whose name ends in its rank", first.display());
        report.warnings.push(Warning::new("skipped_files", message));
    }
    Ok(report)
}

/// `None` for a file that is no dump. A rank that died before writing may leave an empty one.
fn read(path: &Path, files: &Files) -> Result<Option<Dump>> {
    let Some(rank) = path.file_name().and_then(|name| Dump::rank_in_name(&name.to_string_lossy())) else {
        return Ok(None);
    };
    let refuse = |cause: String| Error::at(path.display(), cause + "\nMove the file away to check the other ranks.");
    let bytes = files.read_bytes(&path.into())?;
    let bytes = if Dump::is_pickle(&bytes) {
        bytes
    } else {
        let is_json = bytes.trim_ascii_start().starts_with(b"{");
        match files::decode(bytes) {
            // Profiler traces are often kept beside the dumps.
            Ok(text) if text.contains("\"traceEvents\"") => return Ok(None),
            Ok(text) if text.trim_start().starts_with('{') => text.into_bytes(),
            Err(cause) if is_json => return Err(refuse(cause)),
            _ => return Ok(None),
        }
    };
    Dump::parse(rank, &bytes).map(Some).map_err(|error| refuse(error.to_string()))
}
