use std::ffi::{CStr, OsStr, c_void};
use std::fs::File;
use std::io;
use std::os::fd::{AsFd, FromRawFd, IntoRawFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Child, Command};

use socket2::{Domain, Socket, Type};

pub fn socket_pair() -> io::Result<(Socket, Socket)> {
    Socket::pair(Domain::UNIX, Type::STREAM, None)
}

/// Starts a child whose standard input is `socket`.
pub fn spawn_child(mut command: Command, socket: Socket) -> io::Result<Child> {
    // NCCL logs to standard output, where the caller prints its result.
    command.stdin(OwnedFd::from(socket)).stdout(io::stderr());
    // In a process group of its own the child gets no Ctrl-C, so it can still report where it was.
    command.process_group(0).spawn()
}

/// In a child: the socket to the parent. From here on, the kernel kills this process if the parent
/// dies, even if a fork of the parent keeps the socket open.
pub fn parent_socket() -> io::Result<Socket> {
    // SAFETY: this request takes a signal's number, and no pointer.
    unsafe { libc::prctl(libc::PR_SET_PDEATHSIG, libc::SIGKILL as libc::c_ulong) };
    Ok(io::stdin().as_fd().try_clone_to_owned()?.into())
}

/// Ends a child with no cleanup. CUDA's cleanup would wait for kernels that never end, and the
/// driver frees the GPU anyway.
pub fn exit_now(status: i32) -> ! {
    // SAFETY: it takes no pointer and does not return.
    unsafe { libc::_exit(status) }
}

/// Copies the loaded library that contains `function`, and returns the copy's path. The copy is kept
/// in memory, so that no file is left behind.
pub fn copy_library(function: *const c_void) -> io::Result<PathBuf> {
    // SAFETY: `dladdr` only fills in the struct, whose name then lives as long as the library.
    let original = unsafe {
        let mut info: libc::Dl_info = std::mem::zeroed();
        if libc::dladdr(function, &mut info) == 0 || info.dli_fname.is_null() {
            return Err(io::Error::other("the loader does not name its file"));
        }
        OsStr::from_bytes(CStr::from_ptr(info.dli_fname).to_bytes())
    };
    // Glibc has no function for this call before 2.27.
    // SAFETY: the name is a C string.
    let descriptor = unsafe { libc::syscall(libc::SYS_memfd_create, c"library".as_ptr(), libc::MFD_CLOEXEC) } as i32;
    if descriptor < 0 {
        return Err(io::Error::last_os_error());
    }
    // SAFETY: the descriptor is new, so nothing else owns it.
    let mut copy = unsafe { File::from_raw_fd(descriptor) };
    io::copy(&mut File::open(original)?, &mut copy)?;
    // It stays open. Otherwise the next copy would get the same path, and the loader would reuse this one.
    Ok(format!("/proc/self/fd/{}", copy.into_raw_fd()).into())
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_library_is_copied_into_memory() {
        let copy = super::copy_library(libc::getpid as *const _).unwrap();
        assert!(std::fs::read(copy).unwrap().starts_with(b"\x7fELF"));
    }
}
