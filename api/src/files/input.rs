//! What stands where a file is taken.

use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

/// A file to read, the name of something built in, or a file's content in memory.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Input {
    name: PathBuf,
    pub(super) text: Option<Arc<str>>,
}

impl Input {
    /// A file's content, with a name for it in messages.
    pub fn text(name: impl Into<PathBuf>, text: impl Into<Arc<str>>) -> Self {
        Self { name: name.into(), text: Some(text.into()) }
    }

    /// Its path, unless it is in memory.
    pub(crate) fn path(&self) -> Option<&Path> {
        self.text.is_none().then_some(&self.name)
    }

    /// What was typed, to look up among built-in names.
    pub(crate) fn name(&self) -> Option<&str> {
        self.path()?.to_str()
    }

    /// Its path, if that is a folder.
    pub(crate) fn folder(&self) -> Option<&Path> {
        self.path().filter(|path| path.is_dir())
    }

    /// Whether there is something to read.
    pub(crate) fn exists(&self) -> bool {
        self.path().is_none_or(|path| path.exists() || super::path::is_standard_stream(path))
    }
}

impl<P: AsRef<Path>> From<P> for Input {
    fn from(path: P) -> Self {
        Self { name: path.as_ref().into(), text: None }
    }
}

impl fmt::Display for Input {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.name.display().fmt(f)
    }
}
