//! Getting the bytes of a file, within the limit of size.

use std::collections::HashSet;
use std::fs::File;
use std::io::{self, BufRead, BufReader, ErrorKind, Read};
use std::path::{Path, PathBuf};

use debubble_sim::internal::did_you_mean;
use flate2::read::MultiGzDecoder;

use super::path::{folder_of, is_standard_stream};
use crate::error::{Error, Result};

/// The largest file that is read, packed or unpacked.
const SIZE_LIMIT: u64 = 2 << 30;

/// The largest file that is read as a stream. Gzip ends there, and is then refused as cut off or too large.
const STREAM_LIMIT: u64 = 64 << 30;

/// A file that unpacks to more than this is measured before room is made for it.
const UNPACKED_ON_TRUST: u64 = 256 << 20;

const GZIP_MAGIC: [u8; 2] = [0x1f, 0x8b];

/// No byte of gzip unpacks to more than this many.
const GZIP_RATIO: u64 = 1032;

/// A file's bytes, unpacked if it is gzipped.
pub(super) fn read(path: &Path) -> Result<Vec<u8>> {
    let read = || {
        let bytes = if is_standard_stream(path) {
            read_limited(io::stdin(), 0)?
        } else {
            let file = File::open(path)?;
            read_limited(&file, file.metadata()?.len())?
        };
        if bytes.starts_with(&GZIP_MAGIC) { unpack(&bytes) } else { Ok(bytes) }
    };
    read().map_err(|error| cannot_read(path, &error))
}

/// A plain file's bytes as a stream, unpacked if it is gzipped. `None` for a pipe, which could not be read again.
pub(crate) fn stream(path: &Path) -> Result<Option<Box<dyn Read>>> {
    let open = || -> io::Result<Box<dyn Read>> {
        let mut file = BufReader::new(File::open(path)?);
        if file.get_ref().metadata()?.len() > STREAM_LIMIT {
            return Err(io::Error::other(format!("it is over the limit of {} GiB", STREAM_LIMIT >> 30)));
        }
        let is_packed = file.fill_buf()?.starts_with(&GZIP_MAGIC);
        Ok(if is_packed { Box::new(MultiGzDecoder::new(file).take(STREAM_LIMIT)) } else { Box::new(file) })
    };
    (path.is_file() && !is_standard_stream(path)).then(open).transpose().map_err(|error| cannot_read(path, &error))
}

/// Whether a file can only be read as a stream.
pub(crate) fn is_too_large(path: &Path) -> bool {
    path.metadata().is_ok_and(|file| file.len() > SIZE_LIMIT)
}

pub(crate) fn cannot_read(path: &Path, error: &io::Error) -> Error {
    let cause = match error.kind() {
        ErrorKind::NotFound => format!("there is no such file{}", similar_file(path)),
        ErrorKind::IsADirectory => "it is a folder; name a file in it".into(),
        _ => error.to_string(),
    };
    Error::at(format_args!("cannot read {}", path.display()), cause)
}

/// What a folder holds, but for hidden files.
pub(crate) fn list(folder: &Path) -> Result<Vec<PathBuf>> {
    let entries = || folder.read_dir()?.map(|entry| Ok(entry?.path())).collect::<io::Result<Vec<_>>>();
    let mut paths = entries().map_err(|error| cannot_read(folder, &error))?;
    paths.retain(|path| path.file_name().is_some_and(|name| !name.as_encoded_bytes().starts_with(b".")));
    Ok(paths)
}

/// The files in a folder and in all folders below it, in order. A folder that links lead to is listed once.
pub(crate) fn list_all(folder: &Path) -> Result<Vec<PathBuf>> {
    let (mut files, mut open, mut seen) = (Vec::new(), vec![folder.to_owned()], HashSet::new());
    while let Some(folder) = open.pop() {
        if seen.insert(folder.canonicalize().map_err(|error| cannot_read(&folder, &error))?) {
            let mut paths = list(&folder)?;
            paths.sort();
            open.extend(paths.iter().filter(|path| path.is_dir()).cloned());
            files.extend(paths.into_iter().filter(|path| path.is_file()));
        }
    }
    files.sort();
    Ok(files)
}

fn similar_file(path: &Path) -> String {
    let entries = folder_of(path).read_dir().into_iter().flatten().flatten().filter(|entry| entry.path().exists());
    let mut names: Vec<String> = entries.map(|entry| entry.file_name().to_string_lossy().into_owned()).collect();
    names.sort();
    did_you_mean(&path.file_name().unwrap_or_default().to_string_lossy(), names.iter().map(String::as_str))
}

fn too_large(how: &str) -> io::Error {
    io::Error::new(ErrorKind::FileTooLarge, format!("{how} over the limit of {} GiB", SIZE_LIMIT >> 30))
}

fn read_limited(source: impl Read, known_size: u64) -> io::Result<Vec<u8>> {
    if known_size > SIZE_LIMIT {
        return Err(too_large("it is"));
    }
    let mut bytes = Vec::new();
    bytes.try_reserve_exact(known_size as usize)?;
    if source.take(SIZE_LIMIT + 1).read_to_end(&mut bytes)? as u64 > SIZE_LIMIT {
        return Err(too_large("it is"));
    }
    Ok(bytes)
}

fn unpack(packed: &[u8]) -> io::Result<Vec<u8>> {
    // The last four bytes give the size modulo 4 GiB, unless the file is cut off. So they can refuse, and not admit.
    let stated = packed.last_chunk().map_or(0, |size| u64::from(u32::from_le_bytes(*size)));
    if stated > SIZE_LIMIT && stated <= packed.len() as u64 * GZIP_RATIO {
        return Err(too_large("its gzip is cut off, or unpacks to a size"));
    }
    let damaged = |error: io::Error| io::Error::other(format!("its gzip is cut off or damaged ({error})"));
    let (mut source, mut bytes) = (MultiGzDecoder::new(packed), Vec::new());
    let start = source.by_ref().take(UNPACKED_ON_TRUST).read_to_end(&mut bytes).map_err(damaged)? as u64;
    if start < UNPACKED_ON_TRUST {
        return Ok(bytes);
    }
    drop(bytes);
    match start + io::copy(&mut source.take(SIZE_LIMIT + 1 - start), &mut io::sink()).map_err(damaged)? {
        size if size > SIZE_LIMIT => Err(too_large("unpacked, it is")),
        size => read_limited(MultiGzDecoder::new(packed), size),
    }
}
