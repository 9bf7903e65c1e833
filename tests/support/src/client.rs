//! A blocking client that hides nothing: no retries, no handshake, and the raw bytes on request.

use std::io::{self, BufReader, ErrorKind, Read, Write};
use std::net::{TcpStream, ToSocketAddrs};
use std::os::unix::net::UnixStream;
use std::path::Path;

use crate::{PATIENCE, Reply, wait_until};

/// A command: either one string that is split at spaces, or a list of arguments.
pub trait Request {
    fn arguments(&self) -> Vec<&[u8]>;
}

impl Request for str {
    fn arguments(&self) -> Vec<&[u8]> {
        self.split_ascii_whitespace().map(str::as_bytes).collect()
    }
}

impl Request for String {
    fn arguments(&self) -> Vec<&[u8]> {
        self.as_str().arguments()
    }
}

impl<T: AsRef<[u8]>> Request for [T] {
    fn arguments(&self) -> Vec<&[u8]> {
        self.iter().map(T::as_ref).collect()
    }
}

impl<T: AsRef<[u8]>, const N: usize> Request for [T; N] {
    fn arguments(&self) -> Vec<&[u8]> {
        self[..].arguments()
    }
}

impl<T: AsRef<[u8]>> Request for Vec<T> {
    fn arguments(&self) -> Vec<&[u8]> {
        self[..].arguments()
    }
}

impl<T: Request + ?Sized> Request for &T {
    fn arguments(&self) -> Vec<&[u8]> {
        T::arguments(self)
    }
}

pub fn encode(request: impl Request) -> Vec<u8> {
    let arguments = request.arguments();
    let mut bytes = format!("*{}\r\n", arguments.len()).into_bytes();
    for argument in arguments {
        write!(bytes, "${}\r\n", argument.len()).unwrap();
        bytes.extend_from_slice(argument);
        bytes.extend_from_slice(b"\r\n");
    }
    bytes
}

/// The request as one would type it into redis-cli.
pub fn show(request: impl Request) -> String {
    let word = |bytes: &[u8]| {
        let escaped = bytes.escape_ascii().to_string();
        let plain = !escaped.is_empty() && !escaped.contains([' ', '\\']);
        if plain { escaped } else { format!("\"{escaped}\"") }
    };
    request.arguments().into_iter().map(word).collect::<Vec<_>>().join(" ")
}

trait Stream: Read + Write + Send {}
impl<T: Read + Write + Send> Stream for T {}

pub struct Client {
    stream: BufReader<Box<dyn Stream>>,
}

impl Client {
    pub fn connect(address: impl ToSocketAddrs) -> io::Result<Client> {
        let stream = TcpStream::connect(address)?;
        stream.set_nodelay(true)?;
        stream.set_read_timeout(Some(PATIENCE))?;
        stream.set_write_timeout(Some(PATIENCE))?;
        Ok(Client::over(stream))
    }

    pub fn connect_unix(path: impl AsRef<Path>) -> io::Result<Client> {
        let stream = UnixStream::connect(path)?;
        stream.set_read_timeout(Some(PATIENCE))?;
        stream.set_write_timeout(Some(PATIENCE))?;
        Ok(Client::over(stream))
    }

    /// Speaks over any stream, such as a TLS session.
    pub fn over(stream: impl Read + Write + Send + 'static) -> Client {
        Client { stream: BufReader::new(Box::new(stream)) }
    }

    pub fn try_write(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.stream.get_mut().write_all(bytes)
    }

    /// The next reply, parsed and raw.
    pub fn try_read(&mut self) -> io::Result<(Reply, Vec<u8>)> {
        let mut raw = Vec::new();
        match Reply::read(&mut self.stream, &mut raw) {
            Ok(reply) => Ok((reply, raw)),
            Err(error) => {
                let seen = raw[raw.len().saturating_sub(200)..].escape_ascii();
                Err(io::Error::new(error.kind(), format!("{error}, after \"{seen}\"")))
            }
        }
    }

    pub fn try_call(&mut self, request: impl Request) -> io::Result<Reply> {
        self.try_write(&encode(request))?;
        Ok(self.try_read()?.0)
    }

    #[track_caller]
    pub fn write(&mut self, bytes: impl AsRef<[u8]>) {
        self.try_write(bytes.as_ref()).expect("the server takes the bytes");
    }

    /// Sends without waiting for the reply.
    #[track_caller]
    pub fn send(&mut self, request: impl Request) {
        self.write(encode(request));
    }

    #[track_caller]
    pub fn read(&mut self) -> Reply {
        self.try_read().expect("a reply").0
    }

    #[track_caller]
    pub fn read_raw(&mut self) -> Vec<u8> {
        self.try_read().expect("a reply").1
    }

    /// The underlying stream, for protocols other than RESP.
    pub fn reader(&mut self) -> &mut impl io::BufRead {
        &mut self.stream
    }

    /// Everything up to the server's closing of the connection, which must come.
    #[track_caller]
    pub fn read_until_closed(&mut self) -> Vec<u8> {
        let mut bytes = Vec::new();
        if let Err(error) = self.stream.read_to_end(&mut bytes) {
            assert_eq!(error.kind(), ErrorKind::ConnectionReset, "the connection stayed open");
        }
        bytes
    }

    #[track_caller]
    pub fn call(&mut self, request: impl Request) -> Reply {
        match self.try_call(&request) {
            Ok(reply) => reply,
            Err(error) => panic!("{:.200}: {error}", show(request)),
        }
    }

    /// Sends every request in one write, then reads as many replies.
    #[track_caller]
    pub fn pipeline(&mut self, requests: impl IntoIterator<Item = impl Request>) -> Vec<Reply> {
        let requests: Vec<_> = requests.into_iter().map(encode).collect();
        self.write(requests.concat());
        requests.iter().map(|_| self.read()).collect()
    }

    /// Asserts the reply's terse form (see [`Reply`]'s `Display`).
    #[track_caller]
    pub fn check(&mut self, request: impl Request, expected: &str) {
        assert_eq!(self.call(&request).to_string(), expected, "{:.200}", show(request));
    }

    /// Asserts the terse form of the next reply or push.
    #[track_caller]
    pub fn check_next(&mut self, expected: &str) {
        assert_eq!(self.read().to_string(), expected);
    }

    #[track_caller]
    pub fn ok(&mut self, request: impl Request) {
        self.check(request, "OK");
    }

    /// Asserts an error that contains `part`.
    #[track_caller]
    pub fn fails(&mut self, request: impl Request, part: &str) {
        let reply = self.call(&request);
        let as_expected = matches!(&reply, Reply::Error(text) if text.contains(part));
        assert!(
            as_expected,
            "{:.200}: wanted an error with {part:?}, got {reply:?}",
            show(request)
        );
    }

    /// Repeats the request until its reply's terse form is `expected`.
    #[track_caller]
    pub fn wait_for(&mut self, request: impl Request, expected: &str) {
        let what = format!("{} answers {expected}", show(&request));
        wait_until(&what, || self.call(&request).to_string() == expected);
    }

    #[track_caller]
    pub fn info_field(&mut self, name: &str) -> String {
        let info = self.call("INFO everything").text();
        let value = info.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(':'));
        value.unwrap_or_else(|| panic!("INFO has no {name}")).to_owned()
    }

    #[track_caller]
    pub fn info_number(&mut self, name: &str) -> u64 {
        self.info_field(name).parse().expect("a number")
    }

    #[track_caller]
    pub fn wait_for_info(&mut self, name: &str, value: &str) {
        wait_until(&format!("INFO shows {name}:{value}"), || self.info_field(name) == value);
    }

    /// Follows a cursor from 0 back to 0. `request` holds the cursor at index `cursor_at`.
    #[track_caller]
    pub fn scan(&mut self, request: impl Request, cursor_at: usize) -> Vec<Reply> {
        let mut request: Vec<_> = request.arguments().into_iter().map(<[u8]>::to_vec).collect();
        let mut found = Vec::new();
        loop {
            let page = self.call(&request);
            found.extend_from_slice(page.items()[1].items());
            request[cursor_at] = page.items()[0].bytes().to_vec();
            if request[cursor_at] == b"0" {
                return found;
            }
        }
    }
}
