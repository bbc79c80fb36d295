//! Reading and writing files. Every command does both through its [`Files`], which keeps three promises:
//!
//! - No output is one of the inputs, under any name.
//! - No two outputs are the same file.
//! - Nothing is replaced until every output is whole.

mod input;
mod json;
mod path;
mod read;
mod text;
mod write;

use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard, PoisonError};

use atomic_write_file::AtomicWriteFile;

pub use input::Input;
pub(crate) use json::holds_json;
pub(crate) use path::ending;
pub(crate) use read::{is_too_large, list, list_all, stream};
pub(crate) use text::decode;

use crate::error::{Error, Result};
use write::cannot_write;

/// The files of one command.
#[derive(Default)]
pub(crate) struct Files(Mutex<State>);

#[derive(Default)]
struct State {
    inputs: Vec<PathBuf>,
    outputs: Vec<PathBuf>,
    drafts: Vec<(PathBuf, AtomicWriteFile)>,
}

impl Files {
    /// Refuses an output that could not be written. Call it for each one, before any long work.
    pub(crate) fn reserve(&self, output: &Path) -> Result<()> {
        if path::is_stream(output) {
            return Ok(());
        }
        write::check_writable(output)?;
        let mut state = self.state();
        state.inputs.iter().try_for_each(|input| check_differs(output, input))?;
        let location = path::location(output);
        if state.outputs.iter().any(|other| path::location(other) == location) {
            return Err(Error::at(output.display(), "two outputs name the same file; each needs a file of its own"));
        }
        state.outputs.push(output.into());
        Ok(())
    }

    /// A file's bytes, unpacked if it is gzipped.
    pub(crate) fn read_bytes(&self, input: &Input) -> Result<Vec<u8>> {
        let Some(path) = input.path() else { return Ok(input.text.as_deref().unwrap_or_default().into()) };
        self.note_input(path)?;
        read::read(path)
    }

    /// A file as a stream, if it is one that can be read again.
    pub(crate) fn open(&self, input: &Input) -> Result<Option<Box<dyn io::Read>>> {
        let Some(path) = input.path() else { return Ok(None) };
        self.note_input(path)?;
        stream(path)
    }

    /// A file's text, as [`decode`] gives it.
    pub(crate) fn read_text(&self, input: &Input) -> Result<String> {
        as_text(input, self.read_bytes(input)?)
    }

    /// The text of an output that the command continues or looks at before replacing it. It is not an input.
    pub(crate) fn read_output(&self, output: &Path) -> Result<String> {
        as_text(&output.into(), read::read(output)?)
    }

    /// Keeps a file from being written over. Reading it through these methods does that by itself.
    pub(crate) fn note_input(&self, input: &Path) -> Result<()> {
        let mut state = self.state();
        state.outputs.iter().try_for_each(|output| check_differs(output, input))?;
        state.inputs.push(input.into());
        Ok(())
    }

    /// Prepares an output for [`Self::commit`]. A pipe or a device is written at once.
    pub(crate) fn write(&self, output: &Path, content: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> Result<()> {
        if path::is_stream(output) {
            return write::stream(output, content).map_err(|error| cannot_write(output, error));
        }
        if !self.state().outputs.iter().any(|reserved| reserved == output) {
            self.reserve(output)?;
        }
        let draft = write::draft(output, content).map_err(|error| cannot_write(output, error))?;
        self.state().drafts.push((output.into(), draft));
        Ok(())
    }

    /// Replaces the outputs that have been prepared. It is a command's last step that can fail.
    pub(crate) fn commit(&self) -> Result<()> {
        let drafts = std::mem::take(&mut self.state().drafts);
        drafts.into_iter().try_for_each(|(path, draft)| draft.commit().map_err(|error| cannot_write(&path, error)))
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

fn as_text(input: &Input, bytes: Vec<u8>) -> Result<String> {
    let text = decode(bytes).map_err(|cause| Error::at(input, cause))?;
    if text.trim_start().is_empty() { Err(Error::at(input, "this file is empty")) } else { Ok(text) }
}

fn check_differs(output: &Path, input: &Path) -> Result<()> {
    if path::is_read_by(output, input) {
        return Err(Error::at(output.display(), "this is an input; write to another file"));
    }
    Ok(())
}
