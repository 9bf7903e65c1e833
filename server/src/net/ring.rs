//! Reads or writes many sockets in one system call, through io_uring.
//!
//! Invariant: the ring is empty between calls. No operation waits, and each has ended when the call
//! returns, so mio's readiness rules hold as they do for plain calls.
#![allow(unsafe_code)]

use io_uring::types::Fd;
use io_uring::{IoUring, opcode, squeue};
use std::io::{self, ErrorKind};
use std::os::fd::RawFd;

/// The most sockets in one call.
pub const WIDTH: usize = 64;

pub struct Ring {
    ring: IoUring,
    /// The results of the last call, in the order asked: a count of bytes, or a negated errno.
    results: [i32; WIDTH],
}

impl Ring {
    /// Fails before Linux 5.18, and where a sandbox or `kernel.io_uring_disabled` forbids it.
    pub fn new() -> io::Result<Self> {
        let ring = IoUring::builder().setup_submit_all().build(WIDTH as u32)?;
        Ok(Self { ring, results: [0; WIDTH] })
    }

    pub fn read<'a>(&mut self, reads: impl Iterator<Item = (RawFd, &'a mut [u8])>) {
        let entries = reads.map(|(socket, buffer)| {
            let read = opcode::Recv::new(Fd(socket), buffer.as_mut_ptr(), buffer.len() as u32);
            read.flags(libc::MSG_DONTWAIT).build()
        });
        // SAFETY: each entry writes at most its own buffer, which is borrowed exclusively for `'a`.
        unsafe { self.complete(entries) }
    }

    pub fn write<'a>(&mut self, writes: impl Iterator<Item = (RawFd, &'a [u8])>) {
        let entries = writes.map(|(socket, bytes)| {
            let write = opcode::Send::new(Fd(socket), bytes.as_ptr(), bytes.len() as u32);
            write.flags(libc::MSG_DONTWAIT | libc::MSG_NOSIGNAL).build()
        });
        // SAFETY: each entry reads at most its own bytes, which are borrowed for `'a`.
        unsafe { self.complete(entries) }
    }

    /// What the plain call would have returned, for the operation at `index` in the last call.
    #[inline]
    pub fn result(&self, index: usize) -> io::Result<usize> {
        let result = self.results[index];
        usize::try_from(result).map_err(|_| io::Error::from_raw_os_error(-result))
    }

    /// # Safety
    /// The memory that the entries name must be theirs to use until this returns.
    unsafe fn complete(&mut self, entries: impl Iterator<Item = squeue::Entry>) {
        let mut unfinished = 0;
        let mut queue = self.ring.submission();
        for entry in entries {
            // SAFETY: the caller's promise, since the loop below outlasts every operation. A panic
            // on the way there ends the process.
            unsafe { queue.push(&entry.user_data(unfinished as u64)) }.expect("at most WIDTH");
            unfinished += 1;
        }
        drop(queue);
        while unfinished > 0 {
            if let Err(error) = self.ring.submit_and_wait(unfinished) {
                use ErrorKind::{Interrupted, OutOfMemory, WouldBlock};
                let is_passing = matches!(error.kind(), Interrupted | WouldBlock | OutOfMemory);
                assert!(is_passing, "io_uring failed: {error}");
            }
            for completion in self.ring.completion() {
                self.results[completion.user_data() as usize] = completion.result();
                unfinished -= 1;
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::io::{Read, Write};
    use std::os::fd::AsRawFd;
    use std::os::unix::net::UnixStream;

    #[test]
    #[ignore = "containers often forbid io_uring, so only .ci/run asks for this"]
    fn each_socket_gets_what_a_plain_call_would() {
        let mut ring = Ring::new().expect("io_uring is allowed here");
        let [(ready, mut ready_peer), (quiet, _quiet_peer), (closed, _)] =
            [(); 3].map(|()| UnixStream::pair().unwrap());
        let sockets = [&ready, &quiet, &closed].map(AsRawFd::as_raw_fd);
        ready_peer.write_all(b"hello").unwrap();
        let mut buffers = [[0; 4]; 3];
        ring.read(sockets.into_iter().zip(buffers.iter_mut().map(|it| it.as_mut_slice())));
        let kinds = |ring: &Ring| [0, 1, 2].map(|at| ring.result(at).map_err(|it| it.kind()));
        assert_eq!(kinds(&ring), [Ok(4), Err(ErrorKind::WouldBlock), Ok(0)]);
        assert_eq!(&buffers[0], b"hell");

        let flood = vec![7; 8 << 20];
        ring.write(sockets.into_iter().zip([b"hi".as_slice(), &flood, b"gone"]));
        let [small, large, gone] = kinds(&ring);
        assert_eq!((small, gone), (Ok(2), Err(ErrorKind::BrokenPipe)));
        assert!(large.is_ok_and(|written| (1..flood.len()).contains(&written)));
        assert_eq!(ready_peer.read(&mut buffers[0]).unwrap(), 2);
    }
}
