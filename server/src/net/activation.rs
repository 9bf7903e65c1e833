//! Socket activation: listening sockets that systemd holds across restarts, and passes to each
//! process.
#![allow(unsafe_code)]

use socket2::{Socket, Type};
use std::io;
use std::os::fd::FromRawFd;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

static IS_TAKEN: AtomicBool = AtomicBool::new(false);

/// The sockets that `LISTEN_FDS` passes to this process. Only the first call returns them.
pub fn take_sockets() -> io::Result<Vec<Socket>> {
    if IS_TAKEN.swap(true, Relaxed) {
        return Ok(Vec::new());
    }
    let take = |descriptor| {
        // SAFETY: `listen_fds` has checked that the descriptor is open, and that the variables
        // name this process, so it was inherited and nothing here opened it. `IS_TAKEN` makes
        // this its only owner.
        let socket = unsafe { Socket::from_raw_fd(descriptor) };
        if socket.r#type()? != Type::STREAM || !socket.is_listener()? {
            return Err(io::Error::other("each must come from ListenStream=, with Accept=no"));
        }
        socket.set_nonblocking(true)?;
        Ok(socket)
    };
    sd_notify::listen_fds()?.map(take).collect()
}
