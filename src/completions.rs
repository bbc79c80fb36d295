//! `debubble completions`.

use clap::{Arg, ArgMatches, Command, value_parser};
use clap_complete::Shell;

use crate::status::Status;
use crate::terminal;

pub fn parser() -> Command {
    let shell = Arg::new("shell").value_name("SHELL").help("The shell").required(true).ignore_case(true);
    Command::new("completions")
        .about("Print the script that completes commands and options in a shell")
        .arg(shell.value_parser(value_parser!(Shell)))
        .after_help(
            "Examples:
  debubble completions bash > ~/.local/share/bash-completion/completions/debubble
  debubble completions zsh > ~/.zfunc/_debubble
  debubble completions fish > ~/.config/fish/completions/debubble.fish",
        )
}

pub fn run(matches: &ArgMatches, mut program: Command) -> Status {
    let shell: Shell = *matches.get_one("shell").expect("it is required");
    // The generator panics if it cannot write, so it writes to memory.
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut program, "debubble", &mut script);
    terminal::print(|out| out.write_all(&script))
}
