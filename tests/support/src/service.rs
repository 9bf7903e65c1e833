//! Stand-ins for what surrounds a service: systemd's notify socket, and a scraper.

use std::io::{Read, Write};
use std::net::{Ipv4Addr, TcpStream};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};
use std::time::Duration;

use tempfile::TempDir;

use crate::{Launch, PATIENCE, wait_until};

pub struct NotifySocket {
    socket: UnixDatagram,
    /// As `NOTIFY_SOCKET` gives it.
    address: String,
    _dir: TempDir,
}

impl NotifySocket {
    pub fn bind() -> NotifySocket {
        let dir = TempDir::new().unwrap();
        let address = format!("{}/notify", dir.path().display());
        NotifySocket { socket: UnixDatagram::bind(&address).unwrap(), address, _dir: dir }
    }

    /// In the abstract namespace, where the folder only makes the name unique.
    pub fn bind_abstract() -> NotifySocket {
        let dir = TempDir::new().unwrap();
        let name = dir.path().display().to_string();
        let socket = UnixDatagram::bind_addr(&SocketAddr::from_abstract_name(&name).unwrap());
        NotifySocket { socket: socket.unwrap(), address: format!("@{name}"), _dir: dir }
    }

    /// A shell command that sets the environment as systemd would, with a watchdog of a second.
    pub fn environment(&self) -> String {
        format!("env NOTIFY_SOCKET={} WATCHDOG_USEC=1000000 WATCHDOG_PID=$$", self.address)
    }

    pub fn supervise(&self, launch: Launch) -> Launch {
        launch.under(&self.environment()).flags("--supervised systemd")
    }

    /// The next message, unless there is none for two periods of the watchdog.
    pub fn next(&self) -> Option<String> {
        let mut buffer = [0; 1024];
        self.socket.set_read_timeout(Some(Duration::from_secs(2))).unwrap();
        let length = self.socket.recv(&mut buffer).ok()?;
        Some(String::from_utf8_lossy(&buffer[..length]).into_owned())
    }

    #[track_caller]
    pub fn wait_for(&self, line: &str) {
        wait_until(line, || self.next().is_some_and(|text| text.lines().any(|it| it == line)));
    }
}

/// Sends a request such as `GET /ready` to a loopback port. Returns the status and the body.
#[track_caller]
pub fn http(port: u16, request: &str) -> (u16, String) {
    let mut socket = TcpStream::connect((Ipv4Addr::LOCALHOST, port)).unwrap();
    socket.set_read_timeout(Some(PATIENCE)).unwrap();
    socket.write_all(format!("{request} HTTP/1.1\r\nHost: localhost\r\n\r\n").as_bytes()).unwrap();
    let mut response = String::new();
    socket.read_to_string(&mut response).unwrap();
    let (head, body) = response.split_once("\r\n\r\n").expect("an HTTP response");
    (head[9..12].parse().unwrap(), body.to_owned())
}
