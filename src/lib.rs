//! The command line: options to a spec, and a report to the terminal. It holds no algorithms, and uses no crate of
//! debubble but `debubble-api`, which is the one for Rust programs.

#![doc(hidden)]

mod completions;
mod options;
mod status;
mod subcommand;
mod subcommands;
mod terminal;

use std::ffi::OsString;

use debubble_api::ChildCommand;
use status::Status;

/// The hidden command under which a process does GPU work for its parent.
pub const GPU_CHILD: &str = "gpu-child";

const AFTER_HELP: &str = "Examples:
  debubble predict --model llama3-70b --gpus 64 --tensor-parallel 8 -p 4 --global-batch 128
  debubble plan --model llama3-8b --gpus 16 --global-batch 64
  debubble simulate 1f1b -p 4 -m 8 -o timeline.svg
  debubble compare -p 4 -m 16 --model llama3-8b
  debubble check schedule.csv

Exit status:
  0  fine
  1  the schedule is unsafe, nothing fits the limit, or a replay disagrees
  2  bad input or usage
  3  no usable GPU or library
  4  inconclusive";

/// Runs a command line, whose first word is the program's name, and gives its exit status. `gpu_child` runs this
/// same function with the one argument [`GPU_CHILD`].
pub fn run(arguments: impl IntoIterator<Item = OsString>, gpu_child: &ChildCommand) -> u8 {
    let (commands, arguments) = (subcommands::all(), Vec::from_iter(arguments));
    if arguments.get(1..).is_some_and(|rest| rest == [GPU_CHILD]) {
        debubble_api::serve_as_child();
    }
    // Describing every option of every command would take longer than a small simulation.
    let is_wanted = |name: &str| arguments.iter().any(|argument| argument == name || argument == "completions");
    let parsers = commands.iter().map(|command| command.parser(is_wanted(command.name)));
    let mut parser = clap::Command::new("debubble")
        .about("Predict, plan, check and diagnose distributed training jobs and their pipeline schedules")
        .version(env!("CARGO_PKG_VERSION"))
        .max_term_width(100)
        .after_help(AFTER_HELP)
        .subcommand_required(true)
        .arg_required_else_help(true)
        .subcommands(parsers)
        .subcommand(completions::parser());
    let matches = match parser.try_get_matches_from_mut(&arguments) {
        Ok(matches) => matches,
        Err(usage) => return terminal::print_usage(&usage) as u8,
    };
    let (name, options) = matches.subcommand().expect("a command is required");
    let status: Status = match commands.iter().find(|command| command.name == name) {
        Some(command) => command.run(options, gpu_child),
        None => completions::run(options, parser),
    };
    status as u8
}
