//! A child that gives one reply to each request.

use std::io;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};

use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::value::RawValue;

use super::command::{Caller, POLL_INTERVAL, Role};
use super::process::Process;
use crate::cuda::GpuError;

pub(crate) struct Client<'a> {
    process: Process,
    replies: Receiver<io::Result<Box<RawValue>>>,
    caller: Caller<'a>,
}

impl<'a> Client<'a> {
    pub fn start(caller: Caller<'a>, role: Role) -> Result<Self, GpuError> {
        let (process, (sender, replies)) = (Process::start(caller.command, role)?, mpsc::channel());
        process.listen(move |reply| _ = sender.send(reply))?;
        Ok(Self { process, replies, caller })
    }

    /// Sends a request, and waits for the `Result` that the child replies with.
    pub fn call<T: DeserializeOwned, E: DeserializeOwned + From<GpuError>>(
        &mut self,
        request: &impl Serialize,
    ) -> Result<T, E> {
        self.process.send(request);
        self.receive()
    }

    /// Waits for the child's next `Result`.
    pub fn receive<T: DeserializeOwned, E: DeserializeOwned + From<GpuError>>(&mut self) -> Result<T, E> {
        let line = loop {
            if (self.caller.is_cancelled)() {
                self.process.kill();
                return Err(GpuError::Cancelled(String::new()).into());
            }
            match self.replies.recv_timeout(POLL_INTERVAL) {
                Ok(line) => break line,
                Err(RecvTimeoutError::Timeout) => {}
                Err(RecvTimeoutError::Disconnected) => break Err(io::ErrorKind::UnexpectedEof.into()),
            }
        };
        line.and_then(|line| Ok(serde_json::from_str(line.get())?)).unwrap_or_else(|error| {
            Err(GpuError::Child(format!("the GPU process {}", self.process.cause_of_end(&error))).into())
        })
    }
}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use std::cell::Cell;
    use std::path::Path;

    use super::*;
    use crate::ChildCommand;

    fn shell(script: &str) -> ChildCommand {
        ChildCommand::new("sh", ["-c", script])
    }

    fn first_reply(command: &ChildCommand) -> Result<String, GpuError> {
        Client::start(Caller { command, is_cancelled: &|| false }, Role::CopyReplay)?.receive()
    }

    #[test]
    fn the_queue_count_is_set_for_the_child_alone() {
        let before = std::env::var_os("CUDA_DEVICE_MAX_CONNECTIONS");
        let reply = first_reply(&shell(r#"echo "{\"Ok\": \"$CUDA_DEVICE_MAX_CONNECTIONS\"}" >&0"#));
        assert_eq!((reply, std::env::var_os("CUDA_DEVICE_MAX_CONNECTIONS")), (Ok("32".into()), before));
    }

    #[test]
    fn a_child_that_is_missing_dies_or_sends_nonsense_is_an_error() {
        let error = |command| first_reply(&command).unwrap_err().to_string();
        let missing = ChildCommand::new("/no/such/program", ["gpu-child"]);
        assert!(error(missing).contains("`/no/such/program` could not be started"));
        assert_eq!(error(shell("exit 7")), "the GPU process died (exit status: 7)");
        assert!(error(shell("echo hello >&0")).contains("cannot be read"));
    }

    #[test]
    fn cancelling_ends_a_child_that_does_not_answer() {
        let (command, cancelled) = (shell(r#"echo "{\"Ok\": $$}" >&0; exec sleep 600"#), Cell::new(false));
        let caller = Caller { command: &command, is_cancelled: &|| cancelled.get() };
        let mut client = Client::start(caller, Role::Profiler).unwrap();
        let folder = format!("/proc/{}", client.receive::<u32, GpuError>().unwrap());
        assert!(Path::new(&folder).exists());
        cancelled.set(true);
        assert_eq!(client.call::<u32, _>(&()), Err(GpuError::Cancelled(String::new())));
        drop(client);
        assert!(!Path::new(&folder).exists());
    }
}
