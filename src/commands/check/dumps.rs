//! `debubble check FOLDER`.

use std::io;
use std::path::{Path, PathBuf};

use debubble_sim::{Assumptions, Warning};
use debubble_traces::{Diagnosis, Dump};
use rayon::prelude::*;

use super::Args;
use crate::error::{Error, Result};
use crate::files;
use crate::judge::Judgement;

pub(super) fn judge(folder: &Path, args: &Args) -> Result<Judgement> {
    if args.fix || !args.draw.outputs().is_empty() {
        return Err(Error::at(folder.display(), "dumps hold no compute, so they cannot be drawn or repaired"));
    }
    if args.judge.assumptions() != Assumptions::default() || args.judge.memory_limit.is_some() {
        return Err(Error::at(
            folder.display(),
            "dumps show what really happened, so they take no assumptions or limits",
        ));
    }
    let paths =
        list(folder).map_err(|error| Error::input(format_args!("cannot read {}: {error}", folder.display())))?;
    let read: Vec<Result<Option<Dump>>> = paths.par_iter().map(|path| read(path)).collect();
    let read: Vec<Option<Dump>> = read.into_iter().collect::<Result<_>>()?;
    let skipped: Vec<&PathBuf> =
        paths.iter().zip(&read).filter(|(_, dump)| dump.is_none()).map(|(path, _)| path).collect();
    let dumps: Vec<Dump> = read.into_iter().flatten().collect();
    if dumps.is_empty() {
        let advice = "no Flight Recorder dumps here: they are pickles or JSON, named like rank_0 or rank_0.json";
        return Err(Error::at(folder.display(), advice));
    }

    let mut diagnosis = Diagnosis::of(dumps).map_err(|error| Error::at(folder.display(), error))?;
    diagnosis.warnings.extend(args.schedule.given.ignored("Flight Recorder dumps", |_| false));
    if let [first, others @ ..] = &skipped[..] {
        let more = if others.is_empty() { String::new() } else { format!(" and {} more", others.len()) };
        let message =
            format!("passed over {}{more}: a dump is a pickle or JSON whose name ends in its rank", first.display());
        diagnosis.warnings.push(Warning::new("skipped_files", message));
    }
    Ok(Judgement::of_dumps(&diagnosis))
}

/// The files in a folder and in its subfolders, of which there may be one for each host.
fn list(folder: &Path) -> io::Result<Vec<PathBuf>> {
    let entries = |folder: &Path| {
        let visible = |path: &PathBuf| path.file_name().is_some_and(|name| !name.as_encoded_bytes().starts_with(b"."));
        let paths: io::Result<Vec<PathBuf>> = folder.read_dir()?.map(|entry| Ok(entry?.path())).collect();
        paths.map(|paths| paths.into_iter().filter(visible))
    };
    let mut paths = Vec::new();
    for path in entries(folder)? {
        if path.is_dir() { paths.extend(entries(&path)?) } else { paths.push(path) }
    }
    paths.retain(|path| path.is_file());
    paths.sort();
    Ok(paths)
}

/// `None` for a file that is no dump. A rank that died before writing may leave an empty one.
fn read(path: &Path) -> Result<Option<Dump>> {
    let Some(rank) = path.file_name().and_then(|name| Dump::rank_in_name(&name.to_string_lossy())) else {
        return Ok(None);
    };
    let refuse = |cause: String| Error::at(path.display(), cause + "\nMove the file away to check the other ranks.");
    let bytes = files::read_bytes(path)?;
    let bytes = if Dump::is_pickle(&bytes) {
        bytes
    } else {
        let is_json = bytes.trim_ascii_start().starts_with(b"{");
        match files::decode(bytes) {
            Ok(text) if text.trim_start().starts_with('{') => text.into_bytes(),
            Err(cause) if is_json => return Err(refuse(cause)),
            _ => return Ok(None),
        }
    };
    Dump::parse(rank, &bytes).map(Some).map_err(|error| refuse(error.to_string()))
}
