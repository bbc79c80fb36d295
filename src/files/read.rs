//! Getting the bytes of a file, within the limit of size.

use std::fs::File;
use std::io::{self, ErrorKind, Read};
use std::path::Path;

use debubble_sim::internal::did_you_mean;
use flate2::read::MultiGzDecoder;

use super::decode;
use crate::error::{Error, Result};

/// The largest file that is read, packed or unpacked.
const SIZE_LIMIT: u64 = 2 << 30;

/// A file that unpacks to more than this is measured before room is made for it.
const UNPACKED_ON_TRUST: u64 = 256 << 20;

const GZIP_MAGIC: [u8; 2] = [0x1f, 0x8b];

/// No byte of gzip unpacks to more than this many.
const GZIP_RATIO: u64 = 1032;

/// Whether a name stands for standard input or output.
pub fn is_standard_stream(path: &Path) -> bool {
    path == Path::new("-")
}

/// A file's text, as [`decode`] gives it.
pub fn read_text(path: &Path) -> Result<String> {
    let text = decode(read_bytes(path)?).map_err(|cause| Error::at(path.display(), cause))?;
    if text.trim_start().is_empty() { Err(Error::at(path.display(), "this file is empty")) } else { Ok(text) }
}

/// A file's bytes, unpacked if it is gzipped.
pub fn read_bytes(path: &Path) -> Result<Vec<u8>> {
    let read = || {
        let bytes = if is_standard_stream(path) {
            read_limited(io::stdin(), 0)?
        } else {
            let file = File::open(path)?;
            read_limited(&file, file.metadata()?.len())?
        };
        if bytes.starts_with(&GZIP_MAGIC) { unpack(&bytes) } else { Ok(bytes) }
    };
    read().map_err(|error| {
        let cause = match error.kind() {
            ErrorKind::NotFound => format!("there is no such file{}", similar_file(path)),
            ErrorKind::IsADirectory => "it is a folder; name a file in it".into(),
            _ => error.to_string(),
        };
        Error::input(format_args!("cannot read {}: {cause}", path.display()))
    })
}

fn similar_file(path: &Path) -> String {
    let folder = path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."));
    let entries = folder.read_dir().into_iter().flatten().flatten().filter(|entry| entry.path().exists());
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
