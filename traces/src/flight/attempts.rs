//! Choosing one dump for each rank, where a folder holds copies, or the dumps of several restarts.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use debubble_sim::Warning;

use super::dump::{Dump, DumpError};

/// A folder's depth and name. A restart's folders have the same name under every host's folder.
type Attempt = (usize, OsString);

impl Dump {
    /// Of the dumps in these files, those of the latest attempt, with a warning if there are earlier ones.
    /// Files with the same calls, such as a pickle and its JSON, are one dump.
    pub fn latest_attempt(mut files: Vec<(PathBuf, Self)>) -> Result<(Vec<Self>, Option<Warning>), DumpError> {
        // Of two copies, the one with stack traces stays.
        files.sort_by_cached_key(|(path, dump)| {
            (dump.rank, path.parent().map(Path::to_owned), dump.calls.iter().all(|call| call.caller.is_none()))
        });
        files.dedup_by(|(_, copy), (_, kept)| copy.rank == kept.rank && copy.is_same_as(kept));
        let (mut earlier, mut chosen) = (BTreeSet::new(), None);
        while let Some(attempts) = rival_attempts(&files)? {
            let latest = attempts.iter().max_by_key(|attempt| lateness(&files, attempt)).cloned();
            let stale =
                |path: &Path| attempts.iter().find(|attempt| Some(*attempt) != latest.as_ref() && is_in(path, attempt));
            files.retain(|(path, _)| stale(path).map(|(_, name)| earlier.insert(name.clone())).is_none());
            chosen = latest;
        }
        let warning = chosen.map(|(_, name)| {
            let others = earlier.iter().map(|name| name.to_string_lossy()).collect::<Vec<_>>().join(", ");
            let message = format!(
                "the dumps are from several times, so the latest, in {}, were checked; for {others}, name that folder",
                name.to_string_lossy()
            );
            Warning::new("earlier_dumps", message)
        });
        Ok((files.into_iter().map(|(_, dump)| dump).collect(), warning))
    }
}

fn is_in(path: &Path, (depth, name): &Attempt) -> bool {
    path.iter().nth(*depth) == Some(name)
}

/// The folders in which the dumps of one rank part ways, if some rank has several. `files` is sorted by rank.
fn rival_attempts(files: &[(PathBuf, Dump)]) -> Result<Option<[Attempt; 2]>, DumpError> {
    let Some([(one, dump), (other, _)]) = files.windows(2).find(|pair| pair[0].1.rank == pair[1].1.rank) else {
        return Ok(None);
    };
    let mut names = one.iter().zip(other.iter()).enumerate();
    match names.find(|(_, (one, other))| one != other).filter(|_| one.parent() != other.parent()) {
        Some((depth, (one, other))) => Ok(Some([(depth, one.to_owned()), (depth, other.to_owned())])),
        None => Err(DumpError(format!(
            "there are two dumps of rank {} that differ, {} and {}; move one away",
            dump.rank,
            one.display(),
            other.display()
        ))),
    }
}

/// By its last call, or else by the number in its name.
fn lateness(files: &[(PathBuf, Dump)], attempt: &Attempt) -> (Option<i64>, usize, OsString) {
    let own = files.iter().filter(|(path, _)| is_in(path, attempt));
    (own.filter_map(|(_, dump)| dump.latest_time()).max(), attempt.1.len(), attempt.1.clone())
}
