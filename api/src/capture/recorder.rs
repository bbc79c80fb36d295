//! Starting the Python package's recorder, and stopping it.

use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;
use std::{env, io, thread};

use serde::Serialize;
use serde_json::json;

use crate::error::{Error, ErrorKind, Result};
use crate::monitor::Monitor;

/// As in `settings.py`.
const PROTOCOL: u32 = 1;

/// The exit status of [`START`] when its Python lacks a package.
const MISSING: i32 = 3;

/// Unlike `-m`, this keeps the working folder off the module path.
const START: &str = "import sys, importlib.util
sys.path[:] = filter(None, sys.path)
if not all(map(importlib.util.find_spec, ['debubble', 'torch'])): sys.exit(3)
from debubble._capture.launcher import main
main()";

/// What to record. It serialises as the recorder's `Settings`.
#[derive(Serialize)]
pub(super) struct Recording {
    #[serde(skip)]
    pub python: Option<PathBuf>,
    pub script: String,
    pub is_module: bool,
    pub args: Vec<String>,
    pub nproc: u32,
    pub max_calls: u32,
    pub max_steps: Option<u32>,
    pub time_limit_s: f64,
}

impl Recording {
    /// The text of the program. The script's own output goes to standard error.
    pub fn run(&self, monitor: &dyn Monitor) -> Result<String> {
        let python = self.python.clone().unwrap_or_else(python_on_path);
        let failed = |cause: String| Error::new(ErrorKind::NoGpu, format_args!("`{}` {cause}", python.display()));
        let mut child = self.start(&python).map_err(|error| match self.python {
            Some(_) => Error::in_field("python", format_args!("`{}` cannot be run: {error}", python.display())),
            None => failed(format!("cannot be run: {error}; name a Python with --python")),
        })?;
        let text = read_output(&mut child, monitor);
        // This closes its standard input, on which it ends the ranks, as it does if this process dies.
        let status = child.wait().map_err(|error| failed(format!("was lost: {error}")))?;
        match text {
            None => Err(Error::cancelled()),
            Some(Ok(text)) if status.success() => Ok(text),
            _ if status.code() == Some(MISSING) => Err(failed(
                "needs both the debubble package and PyTorch; install them with pip, or name another with --python"
                    .into(),
            )),
            _ => Err(failed(format!("could not record the script ({status})"))),
        }
    }

    fn start(&self, python: &Path) -> io::Result<Child> {
        let mut settings = json!(self);
        settings["protocol"] = json!(PROTOCOL);
        let mut command = Command::new(python);
        command.args(["-c", START, &settings.to_string()]).stdin(Stdio::piped()).stdout(Stdio::piped());
        // A Ctrl-C then reaches only this process, which stops the others in order.
        #[cfg(unix)]
        std::os::unix::process::CommandExt::process_group(&mut command, 0);
        command.spawn()
    }
}

/// `None` if the monitor asks to stop first.
fn read_output(child: &mut Child, monitor: &dyn Monitor) -> Option<io::Result<String>> {
    let (output, (sender, receiver)) = (child.stdout.take()?, mpsc::channel());
    thread::spawn(move || sender.send(io::read_to_string(output)));
    while !monitor.should_stop() {
        match receiver.recv_timeout(Duration::from_millis(50)) {
            Err(RecvTimeoutError::Timeout) => {}
            result => return result.ok(),
        }
    }
    None
}

fn python_on_path() -> PathBuf {
    let path = env::var_os("PATH").unwrap_or_default();
    let mut candidates = env::split_paths(&path).flat_map(|folder| ["python3", "python"].map(|name| folder.join(name)));
    candidates.find(|candidate| candidate.is_file()).unwrap_or_else(|| "python3".into())
}
