//! The table that `profile` writes, and may continue.

use std::fmt::Display;
use std::path::Path;

use debubble_model::Table;

use crate::error::{Error, Result};
use crate::files::Files;

#[derive(Clone, Copy)]
pub(super) struct TableOutput<'a> {
    pub path: &'a Path,
    pub files: &'a Files,
}

impl TableOutput<'_> {
    pub fn check_resumable(self) -> Result<()> {
        match self.path.metadata() {
            Ok(file) if !file.is_file() => {
                Err(Error::at(self.path.display(), "the table needs a plain file, to resume from"))
            }
            _ => Ok(()),
        }
    }

    /// The text that the file holds, unless it is missing or empty.
    pub fn existing_text(self) -> Result<Option<String>> {
        match self.path.metadata() {
            Ok(file) if file.is_file() && file.len() > 0 => self.files.read_output(self.path).map(Some),
            _ => Ok(None),
        }
    }

    /// The table that the file holds, unless it is missing or empty.
    pub fn existing(self) -> Result<Option<Table>> {
        self.existing_text()?.map(|text| Table::parse(&text).map_err(|error| self.cannot_continue(error))).transpose()
    }

    pub fn cannot_continue(self, cause: impl Display) -> Error {
        let advice = "It was left as it is. Name another file with -o, or delete it.";
        Error::at(self.path.display(), format_args!("{cause}\n{advice}"))
    }

    /// Replaces the file now.
    pub fn save(self, table: &Table) -> Result<()> {
        self.files.write(self.path, |out| table.write_json(out))?;
        self.files.commit()
    }
}
