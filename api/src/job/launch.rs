//! A job's launch file.

use debubble_launch::{Given, Launch, read_launch};
use debubble_model::architecture::Architecture;
use debubble_model::job::JobOptions;

use super::spec::JobSpec;
use crate::error::{Error, Result};
use crate::files::{Files, Input};

impl JobSpec {
    /// `options` and `model` are the user's, which override the file.
    pub(super) fn read_launch(
        &self,
        file: &Input,
        options: &JobOptions,
        model: Option<Architecture>,
        files: &Files,
    ) -> Result<Launch> {
        let (name, text, mut options) = (file.to_string(), files.read_text(file)?, options.clone());
        options.schedule = self.parallel.schedule.as_ref().map(Input::to_string);
        let read_file = |name: &str| match beside(file, name) {
            // A script may name anything, and a device or a pipe might never end.
            own if own.path().is_some_and(|path| path.exists() && !path.is_file()) => {
                Err("it is not a plain file".into())
            }
            own => files.read_text(&own).map_err(|error| error.cause().to_string()),
        };
        let read = |model: Option<&Architecture>| {
            let given = Given { options: &options, model, vocabulary: self.vocab_size, read_file: &read_file };
            read_launch(&name, &text, given).map_err(|error| Error::at(file, error))
        };
        let launch = read(model.as_ref())?;
        // The stages depend on the layers, so a model that options change is split again.
        let reshaped = self.reshape(launch.model.clone())?;
        if reshaped == launch.model { Ok(launch) } else { read(Some(&reshaped)) }
    }
}

/// A file that `file` names: beside it if it is there, and otherwise in the current folder.
pub(super) fn beside(file: &Input, name: &str) -> Input {
    let beside = file.path().and_then(|path| path.parent()).map(|folder| Input::from(folder.join(name)));
    beside.filter(Input::exists).unwrap_or_else(|| name.into())
}
