//! Printing. Results go to standard output; progress, warnings and errors go to standard error.

use std::env;
use std::io::{self, BufWriter, ErrorKind, IsTerminal, Write};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use debubble_api::{ChildCommand, Error, Progress, Report, TextStyle, printable};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

use crate::status::Status;

static IS_INTERRUPTED: AtomicBool = AtomicBool::new(false);

/// Writes to standard output. A reader that has left, such as `head`, is no error.
pub fn print(content: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> Status {
    let mut out = BufWriter::new(io::stdout().lock());
    match content(&mut out).and_then(|()| out.flush()) {
        Err(error) if error.kind() != ErrorKind::BrokenPipe => {
            print_note(&format!("error: cannot write the output: {error}"));
            Status::BadInput
        }
        _ => Status::Fine,
    }
}

fn print_note(line: &str) {
    // With standard error gone there is nobody left to tell.
    _ = writeln!(io::stderr(), "{}", printable(line));
}

pub fn print_error(error: &Error) -> Status {
    print_note(&format!("error: {error}"));
    error.kind().into()
}

/// Prints the help, the version or an error of usage.
pub fn print_usage(usage: &clap::Error) -> Status {
    // An error may quote a word that was typed, such as a file's name from a wildcard.
    let is_plain = |(_, value): (_, &clap::error::ContextValue)| match value {
        clap::error::ContextValue::String(text) => printable(text) == *text,
        _ => true,
    };
    if usage.context().all(is_plain) {
        _ = usage.print();
    } else {
        print_note(usage.to_string().trim_end());
    }
    if usage.use_stderr() { Status::BadInput } else { Status::Fine }
}

/// Gives [`Status::Fine`] if the report could be printed.
pub fn print_report(report: &impl Report, as_json: bool) -> Status {
    for warning in report.warnings() {
        print_note(&format!("warning: {}", warning.message.replace('\n', "\\n")));
    }
    report.notes().iter().for_each(|note| print_note(note));
    print(|out| if as_json { report.write_json(out) } else { report.write_text(style(), out) })
}

fn style() -> TextStyle {
    let mut style = TextStyle::default();
    style.width = terminal_size::terminal_size_of(io::stdout()).map_or(style.width, |(width, _)| width.0.into());
    style.has_colour = io::stdout().is_terminal()
        && env::var_os("NO_COLOR").is_none_or(|value| value.is_empty())
        && env::var_os("TERM").is_none_or(|value| value != "dumb");
    style
}

/// Shows progress on a terminal, in a line that is cleared when this is dropped.
pub struct Monitor {
    bar: OnceLock<ProgressBar>,
    gpu_child: ChildCommand,
}

impl Monitor {
    /// Unless it `handles_ctrl_c`, that ends the process as usual.
    pub fn new(handles_ctrl_c: bool, gpu_child: ChildCommand) -> Self {
        if handles_ctrl_c {
            _ = ctrlc::set_handler(|| {
                // A second Ctrl-C does not wait.
                if IS_INTERRUPTED.swap(true, Ordering::Relaxed) {
                    std::process::exit(Status::Interrupted as i32);
                }
            });
        }
        Self { bar: OnceLock::new(), gpu_child }
    }
}

fn spinner() -> ProgressBar {
    let style = ProgressStyle::with_template("{spinner} {elapsed} {wide_msg}").expect("a valid template");
    let bar = ProgressBar::new_spinner().with_style(style).with_finish(ProgressFinish::AndClear);
    if !bar.is_hidden() {
        bar.enable_steady_tick(Duration::from_millis(100));
    }
    bar
}

impl debubble_api::Monitor for Monitor {
    fn should_stop(&self) -> bool {
        IS_INTERRUPTED.load(Ordering::Relaxed)
    }

    fn progress(&self, progress: &Progress) {
        let count = progress.parts.map_or_else(String::new, |(done, total)| format!("[{done}/{total}] "));
        self.bar.get_or_init(spinner).set_message(count + &printable(&progress.message));
    }

    fn gpu_child(&self) -> ChildCommand {
        self.gpu_child.clone()
    }

    fn note(&self, line: &str) {
        match self.bar.get() {
            Some(bar) => bar.suspend(|| print_note(line)),
            None => print_note(line),
        }
    }
}
