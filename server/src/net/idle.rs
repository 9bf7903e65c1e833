//! The connections that MIGRATE keeps for its next call.
//!
//! Invariant: a connection is kept only between whole exchanges, and is used again only with the same
//! credentials.

use super::Outbound;
use ostraca_runtime::{Instant, lock};
use socket2::SockRef;
use std::io::ErrorKind;
use std::mem::MaybeUninit;
use std::sync::Mutex;
use std::time::Duration;

const MAX_KEPT: usize = 64;
const KEPT_FOR: Duration = Duration::from_secs(10);

#[derive(PartialEq, Eq)]
pub struct Destination {
    pub host: String,
    pub port: u16,
    pub uses_tls: bool,
    pub credentials: Vec<Vec<u8>>,
}

/// The oldest comes first.
#[derive(Default)]
pub struct IdleConnections(Mutex<Vec<(Destination, Outbound, Instant)>>);

impl IdleConnections {
    pub fn len(&self) -> usize {
        lock(&self.0).len()
    }

    /// A kept connection, unless the far end has closed it meanwhile.
    pub fn take(&self, destination: &Destination) -> Option<Outbound> {
        let mut kept = lock(&self.0);
        let index = kept.iter().rposition(|(own, ..)| own == destination)?;
        let (_, connection, _) = kept.remove(index);
        let peeked = SockRef::from(&*connection.socket)
            .recv_with_flags(&mut [MaybeUninit::uninit()], libc::MSG_PEEK | libc::MSG_DONTWAIT);
        peeked.is_err_and(|error| error.kind() == ErrorKind::WouldBlock).then_some(connection)
    }

    pub fn keep(&self, destination: Destination, connection: Outbound) {
        let mut kept = lock(&self.0);
        if kept.len() == MAX_KEPT {
            kept.remove(0);
        }
        kept.push((destination, connection, Instant::now()));
    }

    pub fn close_stale(&self) {
        lock(&self.0).retain(|(.., since)| since.elapsed() < KEPT_FOR);
    }
}
