//! Reading profiler traces, several at once and each as a stream.

use std::io::{self, Read};
use std::path::Path;
use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering};

use debubble_traces::{Trace, TraceError};
use rayon::prelude::*;

use crate::error::{Error, Result};
use crate::files::{self, Files, Input};
use crate::monitor::{Monitor, Progress};

/// Each trace that is being read holds its kernels in memory, so no more are read at once, however many cores there are.
const AT_ONCE: usize = 16;

/// The traces in these files and folders.
pub(crate) fn read_all(given: &[Input], files: &Files, monitor: &dyn Monitor) -> Result<Vec<Trace>> {
    let mut inputs = Vec::new();
    for input in given {
        inputs.extend(input.folder().map_or_else(|| Ok(vec![input.clone()]), traces_in)?);
    }
    if inputs.is_empty() {
        return Err(Error::in_field("traces", "this is required"));
    }
    let (done, whole_file) = (AtomicUsize::new(0), Mutex::new(()));
    let read = |input: &Input| {
        monitor.progress(&Progress::counted("reading traces", done.load(Ordering::Relaxed), inputs.len()));
        let trace = read(input, files, monitor, &whole_file);
        done.fetch_add(1, Ordering::Relaxed);
        trace
    };
    // Collected whole, so that the error is that of the first bad file on any number of cores.
    inputs.chunks(AT_ONCE).flat_map(|some| some.par_iter().map(read).collect::<Vec<_>>()).collect()
}

/// What is not strict JSON is read whole like any other file, one at a time. That also gives the better message.
fn read(input: &Input, files: &Files, monitor: &dyn Monitor, whole_file: &Mutex<()>) -> Result<Trace> {
    let streamed = files.open(input)?.map(|source| Trace::read(&mut Stoppable { source, monitor }));
    let trace = match streamed {
        _ if monitor.should_stop() => return Err(Error::cancelled()),
        Some(Err(error)) if input.path().is_some_and(files::is_too_large) => Err(error),
        None | Some(Err(TraceError::Stream(_))) => {
            let _alone = whole_file.lock();
            Trace::parse(&files.read_text(input)?)
        }
        Some(trace) => trace,
    };
    trace.map_err(|error| Error::at(input, error))
}

struct Stoppable<'a, R> {
    source: R,
    monitor: &'a dyn Monitor,
}

impl<R: Read> Read for Stoppable<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.monitor.should_stop() { Err(io::Error::other("interrupted")) } else { self.source.read(buffer) }
    }
}

/// Those in the folder itself, or else those in the folders below it, of which there may be one for each host.
fn traces_in(folder: &Path) -> Result<Vec<Input>> {
    let traces = |mut paths: Vec<std::path::PathBuf>| {
        paths.retain(|path| {
            let name = path.file_name().unwrap_or_default().to_string_lossy().to_lowercase();
            name.ends_with(".json") || name.ends_with(".json.gz")
        });
        paths
    };
    let mut paths = traces(files::list(folder)?);
    if paths.is_empty() {
        paths = traces(files::list_all(folder)?);
    }
    if paths.is_empty() {
        return Err(Error::at(folder.display(), "this folder has no .json or .json.gz file"));
    }
    // Shorter first, so that rank 10 follows rank 9.
    paths.sort_by_cached_key(|path| (path.as_os_str().len(), path.clone()));
    Ok(paths.into_iter().map(Input::from).collect())
}

/// `-o rank*.json` would otherwise replace the first trace. Our own traces for Perfetto may be replaced.
pub(crate) fn refuse_replacing(output: &Path) -> Result<()> {
    const LOOKED_AT: u64 = 1 << 20;
    let mut start = Vec::new();
    if let Ok(Some(file)) = files::stream(output) {
        _ = file.take(LOOKED_AT).read_to_end(&mut start);
    }
    let start = String::from_utf8_lossy(&start);
    let is_recorded = ["\"distributedInfo\"", "\"schemaVersion\"", "\"correlation\"", "\"user_annotation\""]
        .iter()
        .any(|field| start.contains(field));
    if is_recorded && !start.contains("debubble") {
        Err(Error::at(output.display(), "this is a trace; write to another file"))
    } else {
        Ok(())
    }
}
