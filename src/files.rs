//! Reading and writing files and the standard streams.

use std::fmt::Display;
use std::fs::{self, File};
use std::io::{self, BufWriter, Read, Write};
use std::path::Path;

use crate::error::{Error, Result};

/// The largest file that is read, packed or unpacked.
const SIZE_LIMIT: u64 = 2 << 30;

const GZIP_MAGIC: [u8; 2] = [0x1f, 0x8b];

/// A file's bytes, unpacked if it is gzipped.
pub fn read_bytes(path: &Path) -> Result<Vec<u8>> {
    let read = || {
        let file = File::open(path)?;
        let bytes = read_limited(&file, file.metadata()?.len())?;
        if bytes.starts_with(&GZIP_MAGIC) {
            read_limited(flate2::read::MultiGzDecoder::new(&bytes[..]), 0)
        } else {
            Ok(bytes)
        }
    };
    read().map_err(|error| Error::input(format_args!("cannot read {}: {error}", path.display())))
}

fn read_limited(source: impl Read, known_size: u64) -> io::Result<Vec<u8>> {
    let too_large = || io::Error::other(format!("it is over the limit of {} GiB", SIZE_LIMIT >> 30));
    if known_size > SIZE_LIMIT {
        return Err(too_large());
    }
    let mut bytes = Vec::with_capacity(known_size as usize);
    if source.take(SIZE_LIMIT + 1).read_to_end(&mut bytes)? as u64 > SIZE_LIMIT {
        return Err(too_large());
    }
    Ok(bytes)
}

/// A file's text, from UTF-8, UTF-16 or Windows-1252, without a byte-order mark.
pub fn read_text(path: &Path) -> Result<String> {
    let text = decode(read_bytes(path)?);
    if text.contains('\0') {
        return Err(Error::at(path.display(), "this is not a text file"));
    }
    Ok(text)
}

fn decode(bytes: Vec<u8>) -> String {
    let unmarked_utf16 = match bytes[..] {
        [1..=255, 0, ..] => Some(encoding_rs::UTF_16LE),
        [0, 1..=255, ..] => Some(encoding_rs::UTF_16BE),
        _ => None,
    };
    match encoding_rs::Encoding::for_bom(&bytes).map(|(encoding, _)| encoding).or(unmarked_utf16) {
        Some(encoding) => encoding.decode(&bytes).0.into_owned(),
        None => String::from_utf8(bytes)
            .unwrap_or_else(|error| encoding_rs::WINDOWS_1252.decode(error.as_bytes()).0.into_owned()),
    }
}

/// Writes a file whole or not at all.
pub fn write_file(path: &Path, content: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> Result<()> {
    replace(path, content).map_err(|error| Error::input(format_args!("cannot write {}: {error}", path.display())))
}

fn replace(path: &Path, content: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> io::Result<()> {
    let existing = fs::metadata(path).ok();
    // A pipe or a device cannot be replaced, only written to.
    if existing.as_ref().is_some_and(|existing| !existing.is_file()) {
        return write_buffered(File::options().write(true).open(path)?, content);
    }
    let target = if existing.is_some() { fs::canonicalize(path)? } else { std::path::absolute(path)? };
    let create = |draft: &Path| File::create_new(draft);
    let draft =
        tempfile::Builder::new().prefix(".debubble-").make_in(target.parent().unwrap_or(Path::new(".")), create)?;
    write_buffered(draft.as_file(), content)?;
    if let Some(existing) = existing {
        draft.as_file().set_permissions(existing.permissions())?;
    }
    draft.as_file().sync_all()?;
    draft.persist(target).map(drop).map_err(|failure| failure.error)
}

fn write_buffered(sink: impl Write, content: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> io::Result<()> {
    let mut out = BufWriter::new(sink);
    content(&mut out)?;
    out.flush()
}

/// Writes to standard output. A reader that has left, such as `head`, is no error.
pub fn print(content: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> Result<()> {
    match write_buffered(io::stdout().lock(), content) {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => {
            Err(Error::input(format_args!("cannot write the output: {error}")))
        }
        _ => Ok(()),
    }
}

/// Prints a result as one JSON object.
pub fn print_json(value: &impl serde::Serialize) -> Result<()> {
    print(|out| {
        serde_json::to_writer_pretty(&mut *out, value)?;
        writeln!(out)
    })
}

/// Writes to a file if one is named, and else to standard output.
pub fn write_or_print(path: Option<&Path>, content: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> Result<()> {
    match path {
        Some(path) => write_file(path, content),
        None => print(content),
    }
}

/// Prints a line of progress, a warning or an error on standard error.
pub fn print_note(line: impl Display) {
    // With standard error gone there is nobody left to tell.
    _ = writeln!(io::stderr(), "{line}");
}
