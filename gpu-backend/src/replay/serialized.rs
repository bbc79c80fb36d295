//! A program on its way to a child process.

use debubble_sim::{Program, ProgramFile};
use serde::{Deserialize, Serialize};

use super::error::ReplayError;

/// The text of a program file. Reading it back gives every op the same id.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct SerializedProgram(String);

impl SerializedProgram {
    pub fn new(program: &Program) -> Self {
        let mut text = Vec::new();
        program.write_json(&mut text).expect("writing to memory does not fail");
        Self(String::from_utf8(text).expect("JSON is text"))
    }

    pub fn parse(&self) -> Result<Program, ReplayError> {
        Ok(ProgramFile::parse(&self.0).map_err(|error| ReplayError::Invalid(error.to_string()))?.program)
    }
}
