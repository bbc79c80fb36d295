//! Writing a file whole or not at all.

use std::fmt::Display;
use std::fs::File;
use std::io::{self, BufWriter, ErrorKind, Write};
use std::path::Path;

use atomic_write_file::AtomicWriteFile;

use super::path::{folder_of, is_standard_stream, location};
use crate::error::{Error, Result};

pub(super) fn cannot_write(path: &Path, cause: impl Display) -> Error {
    Error::at(format_args!("cannot write {}", path.display()), cause)
}

/// Refuses a path that could not be written, and leaves what is there alone.
pub(super) fn check_writable(path: &Path) -> Result<()> {
    let (target, folder) = (location(path), folder_of(path));
    let cause = match path.metadata() {
        Ok(existing) if existing.is_dir() => "it is a folder".into(),
        Ok(existing) if existing.permissions().readonly() => "it is read-only".into(),
        _ if !folder.is_dir() => format!("there is no folder {}", folder.display()),
        _ => return tempfile::tempfile_in(folder_of(&target)).map(drop).map_err(|error| cannot_write(path, error)),
    };
    Err(cannot_write(path, cause))
}

/// Writes what is to replace a file. Where the system allows, it has no name until it is committed, so even a killed
/// process leaves nothing behind.
pub(super) fn draft(
    path: &Path,
    content: impl FnOnce(&mut dyn Write) -> io::Result<()>,
) -> io::Result<AtomicWriteFile> {
    let mut draft = AtomicWriteFile::open(location(path))?;
    write_buffered(&mut draft, content)?;
    draft.sync_all()?;
    Ok(draft)
}

/// Writes to a pipe or a device. A reader that has left, such as `head`, is no error.
pub(super) fn stream(path: &Path, content: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> io::Result<()> {
    let written = if is_standard_stream(path) || path == Path::new("/dev/stdout") {
        write_buffered(io::stdout().lock(), content)
    } else {
        write_buffered(File::options().append(true).open(path)?, content)
    };
    written.or_else(|error| if error.kind() == ErrorKind::BrokenPipe { Ok(()) } else { Err(error) })
}

fn write_buffered(sink: impl Write, content: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> io::Result<()> {
    let mut out = BufWriter::new(sink);
    content(&mut out)?;
    out.flush()
}
