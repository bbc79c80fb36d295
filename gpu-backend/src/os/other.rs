use std::ffi::c_void;
use std::io::{self, ErrorKind::Unsupported};
use std::path::PathBuf;
use std::process::{Child, Command};

use socket2::Socket;

pub fn socket_pair() -> io::Result<(Socket, Socket)> {
    Err(Unsupported.into())
}

pub fn spawn_child(_: Command, _: Socket) -> io::Result<Child> {
    Err(Unsupported.into())
}

pub fn parent_socket() -> io::Result<Socket> {
    Err(Unsupported.into())
}

pub fn exit_now(status: i32) -> ! {
    std::process::exit(status)
}

pub fn copy_library(_: *const c_void) -> io::Result<PathBuf> {
    Err(Unsupported.into())
}
