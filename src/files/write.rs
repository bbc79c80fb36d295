//! Writing files whole or not at all, and the standard streams.

use std::fmt::Display;
use std::fs::{self, File};
use std::io::{self, BufWriter, ErrorKind, Write};
use std::path::Path;

use tempfile::TempPath;

use super::is_standard_stream;
use crate::error::{Error, Result};

/// Writes a file whole or not at all.
pub fn write_file(path: &Path, content: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> Result<()> {
    if is_standard_stream(path) || path == Path::new("/dev/stdout") {
        return print(content);
    }
    // A pipe, a device or a file that the shell has opened cannot be replaced, only written to.
    let is_open = ["/dev/stderr", "/dev/fd", "/proc"].iter().any(|folder| path.starts_with(folder));
    let written = if is_open || fs::metadata(path).is_ok_and(|existing| !existing.is_file()) {
        File::options().append(true).open(path).and_then(|stream| write_stream(stream, content))
    } else {
        replace(path, content)
    };
    written.map_err(|error| Error::input(format_args!("cannot write {}: {error}", path.display())))
}

fn replace(path: &Path, content: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> io::Result<()> {
    let permissions = fs::metadata(path).ok().map(|existing| existing.permissions());
    if permissions.as_ref().is_some_and(fs::Permissions::readonly) {
        return Err(io::Error::other("it is read-only"));
    }
    let target = if permissions.is_some() { fs::canonicalize(path)? } else { std::path::absolute(path)? };
    let draft = write_draft(target.parent().unwrap_or(Path::new(".")), |file| {
        write_buffered(file, content)?;
        permissions.map_or(Ok(()), |permissions| file.set_permissions(permissions))?;
        file.sync_all()
    })?;
    draft.persist(target).map_err(|failure| failure.error)
}

/// Where the system allows, the draft gets its name only when it is whole, so even a killed process leaves nothing.
fn write_draft(folder: &Path, fill: impl FnOnce(&File) -> io::Result<()>) -> io::Result<TempPath> {
    let mut names = tempfile::Builder::new();
    names.prefix(".debubble-");
    #[cfg(target_os = "linux")]
    {
        use std::os::fd::AsRawFd;

        use rustix::fs::{AtFlags, CWD, Mode, OFlags, linkat, open};
        let nameless = open(folder, OFlags::TMPFILE | OFlags::WRONLY | OFlags::CLOEXEC, Mode::from_raw_mode(0o666));
        if let Some(file) = nameless.ok().map(File::from).filter(|_| Path::new("/proc/self/fd").is_dir()) {
            fill(&file)?;
            let own = format!("/proc/self/fd/{}", file.as_raw_fd());
            let link = |name: &Path| Ok(linkat(CWD, &own, CWD, name, AtFlags::SYMLINK_FOLLOW)?);
            return Ok(names.make_in(folder, link)?.into_temp_path());
        }
    }
    let draft = names.make_in(folder, |name| File::create_new(name))?;
    fill(draft.as_file())?;
    Ok(draft.into_temp_path())
}

/// A reader that has left, such as `head`, is no error.
fn write_stream(sink: impl Write, content: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> io::Result<()> {
    write_buffered(sink, content)
        .or_else(|error| if error.kind() == ErrorKind::BrokenPipe { Ok(()) } else { Err(error) })
}

fn write_buffered(sink: impl Write, content: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> io::Result<()> {
    let mut out = BufWriter::new(sink);
    content(&mut out)?;
    out.flush()
}

/// Writes to standard output.
pub fn print(content: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> Result<()> {
    write_stream(io::stdout().lock(), content)
        .map_err(|error| Error::input(format_args!("cannot write the output: {error}")))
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
