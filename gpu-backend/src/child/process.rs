//! The parent's handle on one child.

use std::io::{self, BufReader};
use std::net::{Shutdown, TcpStream};
use std::process::Child;
use std::thread;
use std::time::{Duration, Instant};

use serde::Serialize;
use serde::de::DeserializeOwned;
use socket2::Socket;

use super::command::{Caller, ChildCommand, POLL_INTERVAL, Role};
use super::lines::{read_line, write_line};
use crate::cuda::GpuError;
use crate::os;

/// A child reads on a thread of its own, so only a frozen one lets a write wait this long.
const WRITE_TIMEOUT: Duration = Duration::from_secs(90);

/// A child that has closed its socket gets this long to exit with a status of its own.
const EXIT_TIMEOUT: Duration = Duration::from_secs(1);

/// After a cancel, a child that serves another rank gets this long to report to it.
const REPORT_TIMEOUT: Duration = Duration::from_secs(3);

/// Refuses a system on which no child can run.
pub(crate) fn check_system() -> Result<(), GpuError> {
    if cfg!(target_os = "linux") { Ok(()) } else { Err(GpuError::NotLinux) }
}

/// A child of this process, or of another rank's. Dropping it ends the child, which frees its GPU.
pub(crate) struct Process {
    socket: Socket,
    child: Option<KilledOnDrop>,
}

struct KilledOnDrop(Child);

impl Process {
    pub fn start(command: &ChildCommand, role: Role) -> Result<Self, GpuError> {
        check_system()?;
        let (ours, theirs) = os::socket_pair().map_err(|error| cannot_start(command, &error))?;
        Ok(Self { child: Some(KilledOnDrop::spawn(command, role, theirs)?), socket: ours })
    }

    /// A child that another rank started with [`Self::run_for_peer`].
    pub fn remote(stream: TcpStream) -> Self {
        Self { socket: stream.into(), child: None }
    }

    /// Starts a child that serves the other end of `stream`, and waits for it to end.
    pub fn run_for_peer(caller: Caller<'_>, role: Role, stream: TcpStream) -> Result<(), GpuError> {
        let mut child = KilledOnDrop::spawn(caller.command, role, stream.into())?;
        while child.is_running() {
            if (caller.is_cancelled)() {
                // Ctrl-C reaches every rank. The peer then asks the child where it is, and ends it.
                child.wait_at_most(REPORT_TIMEOUT);
                return Err(GpuError::Cancelled(String::new()));
            }
            thread::sleep(POLL_INTERVAL);
        }
        Ok(())
    }

    /// Hands each message to `receive` on a new thread, and at last the error that ended the connection.
    pub fn listen<T: DeserializeOwned>(
        &self,
        receive: impl Fn(io::Result<T>) + Send + 'static,
    ) -> Result<(), GpuError> {
        let start = || {
            self.socket.set_write_timeout(Some(WRITE_TIMEOUT))?;
            let mut input = BufReader::new(self.socket.try_clone()?);
            thread::Builder::new().spawn(move || {
                loop {
                    match read_line(&mut input) {
                        Ok(message) => receive(Ok(message)),
                        Err(error) => break receive(Err(error)),
                    }
                }
            })
        };
        start().map(drop).map_err(|error| GpuError::Child(format!("a GPU process cannot be read: {error}")))
    }

    /// If the write fails, the connection is closed, and the listener gets the error.
    pub fn send(&self, message: &impl Serialize) {
        if write_line(&self.socket, message).is_err() {
            _ = self.socket.shutdown(Shutdown::Both);
        }
    }

    /// What became of a child whose connection ended with `error`, as the end of a sentence.
    pub fn cause_of_end(&mut self, error: &io::Error) -> String {
        if error.kind() == io::ErrorKind::InvalidData {
            return format!("sent a message that cannot be read ({error})");
        }
        let Some(child) = &mut self.child else { return "died or lost its connection".into() };
        child.wait_at_most(EXIT_TIMEOUT);
        // Killing a process that is already exiting does not change its status.
        let status = child.0.kill().and_then(|()| child.0.wait());
        status.map_or("died".into(), |status| format!("died ({status})"))
    }

    /// Ends the child, without waiting for it.
    pub fn kill(&mut self) {
        _ = self.socket.shutdown(Shutdown::Both);
        _ = self.child.as_mut().map(|child| child.0.kill());
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.kill();
    }
}

impl KilledOnDrop {
    fn spawn(command: &ChildCommand, role: Role, socket: Socket) -> Result<Self, GpuError> {
        os::spawn_child(role.command(command), socket).map(Self).map_err(|error| cannot_start(command, &error))
    }

    fn wait_at_most(&mut self, time: Duration) {
        let began = Instant::now();
        while self.is_running() && began.elapsed() < time {
            thread::sleep(POLL_INTERVAL);
        }
    }

    fn is_running(&mut self) -> bool {
        self.0.try_wait().is_ok_and(|status| status.is_none())
    }
}

impl Drop for KilledOnDrop {
    fn drop(&mut self) {
        _ = self.0.kill();
        _ = self.0.wait();
    }
}

fn cannot_start(command: &ChildCommand, error: &io::Error) -> GpuError {
    GpuError::Child(format!("`{}` could not be started to do the GPU work: {error}", command.program.display()))
}
