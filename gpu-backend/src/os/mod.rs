//! The few system calls that only Linux has. On other systems each is an error.

#[cfg_attr(target_os = "linux", path = "linux.rs")]
#[cfg_attr(not(target_os = "linux"), path = "other.rs")]
mod calls;

pub(crate) use calls::{copy_library, exit_now, parent_socket, socket_pair, spawn_child};
