//! `debubble completions`.

use clap::CommandFactory;
use clap_complete::Shell;

use crate::Cli;
use crate::error::{Result, Status};
use crate::files;

/// Print the script that completes commands and options in a shell
#[derive(clap::Args)]
#[command(after_help = "Examples:
  debubble completions bash > ~/.local/share/bash-completion/completions/debubble
  debubble completions zsh > ~/.zfunc/_debubble
  debubble completions fish > ~/.config/fish/completions/debubble.fish")]
pub struct Args {
    /// The shell
    #[arg(ignore_case = true)]
    shell: Shell,
}

pub fn run(args: &Args) -> Result<Status> {
    // The generator panics if it cannot write, so it writes to memory.
    let mut script = Vec::new();
    clap_complete::generate(args.shell, &mut Cli::command(), "debubble", &mut script);
    files::print(|out| out.write_all(&script))?;
    Ok(Status::Fine)
}
