//! Which options stood on the command line, so that none is ignored in silence.

use clap::parser::ValueSource;
use clap::{Arg, ArgMatches, Args, Command, FromArgMatches};
use debubble_sim::Warning;

use super::ScheduleArgs;

/// The long names of the options of [`ScheduleArgs`] that were given. It must be the first field there,
/// because clap takes each value out of the matches as it fills a field.
#[derive(Clone, Default)]
pub struct Given(Vec<String>);

impl Given {
    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.0.iter().map(String::as_str)
    }

    /// A warning for each given option that `schedule` has no use for.
    pub fn ignored(&self, schedule: &str, is_used: impl Fn(&str) -> bool) -> Vec<Warning> {
        let warn = |option| Warning::new("ignored_option", format!("--{option} has no effect on {schedule}"));
        self.0.iter().filter(|option| !is_used(option)).map(warn).collect()
    }
}

/// The long names of the options that `A` declares.
pub fn options_of<A: Args>() -> Vec<String> {
    A::augment_args(Command::new("")).get_arguments().filter_map(Arg::get_long).map(String::from).collect()
}

impl FromArgMatches for Given {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        let declared = ScheduleArgs::augment_args(Command::new(""));
        let is_given = |arg: &&Arg| matches.value_source(arg.get_id().as_str()) == Some(ValueSource::CommandLine);
        Ok(Self(declared.get_arguments().filter(is_given).filter_map(Arg::get_long).map(String::from).collect()))
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        Self::from_arg_matches(matches).map(|given| *self = given)
    }
}

impl Args for Given {
    fn augment_args(command: Command) -> Command {
        command
    }

    fn augment_args_for_update(command: Command) -> Command {
        command
    }
}
