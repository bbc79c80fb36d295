//! A child's connection to its parent.

use std::io::BufReader;
use std::sync::mpsc::{self, Receiver};
use std::thread;

use serde::Serialize;
use serde::de::DeserializeOwned;
use socket2::Socket;

use super::lines::{read_line, write_line};
use crate::os;

pub(crate) struct Parent<Request> {
    pub requests: Receiver<Request>,
    socket: Socket,
}

impl<Request: DeserializeOwned + Send + 'static> Parent<Request> {
    /// From here on, the process ends as soon as the connection does.
    pub fn connect() -> Self {
        let open = || os::parent_socket().unwrap_or_else(|_| os::exit_now(1));
        let (mut input, (sender, requests)) = (BufReader::new(open()), mpsc::channel());
        // A thread of its own sees the connection close, whatever the other threads are stuck in.
        thread::spawn(move || {
            while read_line(&mut input).is_ok_and(|request| sender.send(request).is_ok()) {}
            os::exit_now(0)
        });
        Self { requests, socket: open() }
    }

    pub fn send(&self, reply: &impl Serialize) {
        write_line(&self.socket, reply).unwrap_or_else(|_| os::exit_now(0));
    }

    /// Sends a last reply, and waits for the parent to end this process. Nothing is freed, since
    /// kernels may still use it.
    pub fn finish_with(&self, reply: &impl Serialize) -> ! {
        self.send(reply);
        loop {
            thread::park();
        }
    }
}
