//! The command line: reads files, calls the crates and prints. It holds no algorithms.

#![allow(dead_code, unused_imports, reason = "only the GPU commands still use these modules")]

mod commands;
mod costs;
mod draw;
mod error;
mod files;
mod judge;
mod schedule;

use std::process::ExitCode;

use clap::Parser;

/// It asks for huge pages. With small ones, page faults are a quarter of a large simulation.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// Simulate, check, draw and replay pipeline and overlap schedules before they reach the cluster.
#[derive(Parser)]
#[command(name = "debubble", version, max_term_width = 100)]
#[command(after_help = "Examples:
  debubble simulate 1f1b -p 4 -m 8 -o timeline.svg
  debubble compare -p 4 -m 16 --model llama3-8b
  debubble check schedule.csv

Exit status:
  0  fine
  1  the schedule is unsafe, nothing fits the limit, or a replay disagrees
  2  bad input or usage
  3  no usable GPU or library
  4  inconclusive")]
#[command(mut_subcommands = |command| command.mut_args(take_minus_signs))]
struct Cli {
    #[command(subcommand)]
    command: commands::Command,
}

/// So that `--forward -1ms` is called negative, and not an unknown option.
fn take_minus_signs(arg: clap::Arg) -> clap::Arg {
    match arg.get_value_names().and_then(|names| names.first()?.split(',').next()) {
        Some("TIME" | "SIZE" | "RATE") => arg.allow_hyphen_values(true),
        Some("N") => arg.allow_negative_numbers(true),
        _ => arg,
    }
}

fn main() -> ExitCode {
    if !std::env::args_os()
        .nth(1)
        .is_some_and(|name| <commands::Command as clap::Subcommand>::has_subcommand(&name.to_string_lossy()))
    {
        return debubble::run(std::env::args_os()).into();
    }
    let status = Cli::parse().command.run().unwrap_or_else(|error| {
        files::print_note(format_args!("error: {error}"));
        error.status()
    });
    ExitCode::from(status as u8)
}
