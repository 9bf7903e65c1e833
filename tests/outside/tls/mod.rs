//! TLS, with certificates that OpenSSL makes, against redis-cli and a client in this process.

use std::fs;
use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::path::PathBuf;
use std::process::Command;

use openssl::ssl::{SslConnector, SslFiletype, SslMethod, SslStream};
use ostraca_test_support::{Client, Launch, PATIENCE, Server, encode, free_port};
use tempfile::TempDir;

use crate::output_of;

mod material;
mod settings;

/// The authority `ca` signs `server` and `app`. The authority `other-ca` signs `stranger`.
pub struct Certificates(TempDir);

impl Certificates {
    pub fn new() -> Self {
        let certificates = Self(TempDir::new().unwrap());
        for (name, signer) in [
            ("ca", ""),
            ("other-ca", ""),
            ("server", "ca"),
            ("app", "ca"),
            ("stranger", "other-ca"),
        ] {
            let mut words = format!(
                "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -noenc -days 2 \
                -subj /O=Tests/CN={name} -keyout {name}.key -out {name}.crt"
            );
            if !signer.is_empty() {
                words += &format!(
                    " -CA {signer}.crt -CAkey {signer}.key -addext basicConstraints=CA:FALSE \
                    -addext subjectAltName=IP:127.0.0.1"
                );
            }
            certificates.openssl(&words);
        }
        certificates
    }

    fn openssl(&self, words: &str) {
        output_of(Command::new("openssl").args(words.split(' ')).current_dir(&self.0), b"");
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn flags(&self, port: u16) -> String {
        let dir = self.0.path().display();
        format!(
            "--tls-port {port} --tls-cert-file {dir}/server.crt --tls-key-file {dir}/server.key \
            --tls-ca-cert-file {dir}/ca.crt"
        )
    }

    fn start(&self, flags: &str) -> (Server, u16) {
        let port = free_port();
        (Launch::ostraca().workers(2).flags(&self.flags(port)).flags(flags).start(), port)
    }

    /// What redis-cli prints, if it succeeds.
    pub fn cli(&self, port: u16, arguments: &str) -> Option<String> {
        let words = format!("-e -h 127.0.0.1 -p {port} --tls {arguments}");
        let mut command = Command::new("redis-cli");
        let output = command.args(words.split(' ')).current_dir(&self.0).output().unwrap();
        output.status.success().then(|| String::from_utf8(output.stdout).unwrap().trim().into())
    }

    fn connector(&self) -> SslConnector {
        let mut connector = SslConnector::builder(SslMethod::tls()).unwrap();
        connector.set_ca_file(self.path("ca.crt")).unwrap();
        connector.set_certificate_chain_file(self.path("app.crt")).unwrap();
        connector.set_private_key_file(self.path("app.key"), SslFiletype::PEM).unwrap();
        connector.build()
    }

    pub fn stream(&self, port: u16) -> SslStream<TcpStream> {
        self.connector().connect("127.0.0.1", connect(port)).unwrap()
    }
}

fn connect(port: u16) -> TcpStream {
    let socket = TcpStream::connect(("127.0.0.1", port)).unwrap();
    socket.set_read_timeout(Some(PATIENCE)).unwrap();
    socket
}

pub const AS_APP: &str = "--cacert ca.crt --cert app.crt --key app.key";
const AS_STRANGER: &str = "--cacert ca.crt --cert stranger.crt --key stranger.key";
const AS_NOBODY: &str = "--cacert ca.crt";

#[test]
fn client_certificates_are_checked_as_the_setting_says() {
    let certificates = Certificates::new();
    let (server, port) = certificates.start("");
    for protocol in ["TLSv1.2", "TLSv1.3"] {
        for (setting, expected) in
            [("yes", [true, false, false]), ("optional", [true, false, true]), ("no", [true; 3])]
        {
            server
                .client()
                .ok(format!("CONFIG SET tls-auth-clients {setting} tls-protocols {protocol}"));
            let pings =
                |who| certificates.cli(port, &format!("{who} PING")).is_some_and(|it| it == "PONG");
            assert_eq!(
                [AS_APP, AS_STRANGER, AS_NOBODY].map(pings),
                expected,
                "{setting} {protocol}"
            );
        }
        assert_eq!(certificates.stream(port).ssl().version_str(), protocol);
    }
}

#[test]
fn a_certificate_logs_in_the_user_that_it_names() {
    let certificates = Certificates::new();
    let (server, port) = certificates.start("--requirepass secret");
    let mut admin = server.client();
    admin.ok("AUTH secret");
    admin.ok("ACL SETUSER app on >unknown +acl|whoami");
    let whoami = || certificates.cli(port, &format!("{AS_APP} ACL WHOAMI"));
    assert_eq!(whoami(), None);
    admin.ok("CONFIG SET tls-auth-clients-user CN");
    assert_eq!(whoami().as_deref(), Some("app"));
    Client::over(certificates.stream(port)).fails("GET key", "NOPERM");
    admin.ok("ACL SETUSER app off");
    assert_eq!(whoami(), None);
}

#[test]
fn large_requests_and_replies_to_a_late_reader_arrive_whole() {
    let certificates = Certificates::new();
    let (server, port) = certificates.start("");
    let mut client = Client::over(certificates.stream(port));
    let mut random = fastrand::Rng::with_seed(1);
    for length in [1, 4096, 16_384, 65_536 - 33, 65_536, 3_000_000] {
        let value: String = (0..length).map(|_| random.alphanumeric()).collect();
        client.ok(format!("SET key {value}"));
        client.write([encode("GET key").repeat(6), encode("INCR done")].concat());
        server.client().wait_for("EXISTS done", "1");
        let expected = format!("${length}\r\n{value}\r\n").into_bytes();
        assert!((0..6).all(|_| client.read_raw() == expected), "{length}");
        client.check_next("1");
        client.check("DEL done", "1");
    }
}

#[test]
fn a_broken_or_stalled_connection_costs_only_itself() {
    let certificates = Certificates::new();
    let (server, port) = certificates.start("--maxclients 10");
    let mut client = Client::over(certificates.stream(port));
    client.check("PING", "PONG");
    let mut stalled: Vec<_> = (0..20).map(|_| connect(port)).collect();
    stalled[19].write_all(&[22, 3, 1, 1]).unwrap();
    let mut plain = connect(port);
    plain.write_all(b"PING\r\n").unwrap();
    assert!(!Client::over(plain).read_until_closed().starts_with(b"+PONG"));
    assert_eq!(certificates.cli(port, &format!("{AS_APP} PING")).unwrap(), "PONG");
    stalled[0].read_to_end(&mut Vec::new()).expect("the oldest is closed");

    for ending in [&[23, 3, 3, 0, 1, 0][..], &[23, 3, 3, 1]] {
        let mut stream = certificates.stream(port);
        stream.write_all(b"PING\r\n").unwrap();
        stream.read_exact(&mut [0; 7]).unwrap();
        stream.get_mut().write_all(ending).unwrap();
    }
    client.wait_for_info("connected_clients", "1");
    server.client().check("PING", "PONG");
}

#[test]
fn config_set_reloads_and_moves_all_or_nothing() {
    let certificates = Certificates::new();
    let (server, port) = certificates.start("--tls-auth-clients no");
    let (mut admin, mut old) = (server.client(), Client::over(certificates.stream(port)));
    old.check("PING", "PONG");
    let is_signed_by =
        |port, ca| certificates.cli(port, &format!("--cacert {ca}.crt PING")).is_some();
    let renew = |part| {
        let [from, to] =
            ["stranger", "server"].map(|name| certificates.path(&format!("{name}.{part}")));
        fs::copy(from, to).unwrap()
    };
    let reload = format!("CONFIG SET tls-cert-file {}", certificates.path("server.crt").display());
    let (moved, taken) = (free_port(), TcpListener::bind("127.0.0.1:0").unwrap());

    renew("crt");
    admin.fails(format!("{reload} tls-port {moved}"), "Unable to update TLS configuration");
    renew("key");
    admin.fails(format!("{reload} tls-port {}", taken.local_addr().unwrap().port()), "'tls-port'");
    assert!(is_signed_by(port, "ca"));
    admin.ok(&reload);
    assert!(is_signed_by(port, "other-ca") && !is_signed_by(port, "ca"));
    admin.ok(format!("CONFIG SET tls-port {moved}"));
    assert!(is_signed_by(moved, "other-ca"));
    old.check("PING", "PONG");
}

#[test]
fn authorities_come_from_a_rehashed_directory() {
    let certificates = Certificates::new();
    let dir = certificates.path("trusted");
    fs::create_dir(&dir).unwrap();
    fs::copy(certificates.path("other-ca.crt"), dir.join("other-ca.crt")).unwrap();
    output_of(Command::new("openssl").arg("rehash").arg(&dir), b"");
    let (_server, port) = certificates.start(&format!("--tls-ca-cert-dir {}", dir.display()));
    assert_eq!(certificates.cli(port, &format!("{AS_STRANGER} PING")).unwrap(), "PONG");
}

#[test]
fn an_unusable_file_is_named_at_the_start() {
    let certificates = Certificates::new();
    let launch = Launch::ostraca().flags(&certificates.flags(free_port()));
    for (setting, file) in [
        ("tls-cert-file", "missing.crt"),
        ("tls-cert-file", "server.key"),
        ("tls-key-file", "server.crt"),
        ("tls-key-file", "app.key"),
        ("tls-ca-cert-file", "ca.key"),
    ] {
        let flags = format!("--{setting} {}", certificates.path(file).display());
        let output = launch.clone().flags(&flags).refusal();
        assert!(output.contains(setting), "{output}");
    }
}

#[test]
fn requests_before_a_half_close_are_answered() {
    let certificates = Certificates::new();
    let (_server, port) = certificates.start("");
    // Only some rounds have the request and the end arrive together with the handshake's last bytes.
    for sends_close_notify in [false, true].repeat(50) {
        let mut stream = certificates.stream(port);
        stream.write_all(b"PING\r\nECHO last\r\n").unwrap();
        if sends_close_notify {
            stream.shutdown().unwrap();
        }
        stream.get_ref().shutdown(std::net::Shutdown::Write).unwrap();
        assert_eq!(Client::over(stream).read_until_closed(), b"+PONG\r\n$4\r\nlast\r\n");
    }
}

/// The server's reads and writes on TCP sockets for 100 GETs of a value of this length.
fn socket_calls(certificates: &Certificates, length: usize) -> usize {
    let (port, trace) = (free_port(), certificates.path("trace"));
    let calls = "read,recvfrom,write,writev,sendto,sendmsg";
    let strace = format!("strace -D -f -qq -yy -e trace={calls} -o {}", trace.display());
    let launch = Launch::ostraca().workers(1).flags(&certificates.flags(port));
    let _server = launch.under(&strace).start();
    let mut client = Client::over(certificates.stream(port));
    client.ok(format!("SET key {}", "x".repeat(length)));
    let count = || fs::read_to_string(&trace).unwrap().matches("<TCP:").count();
    let before = count();
    for _ in 0..100 {
        assert_eq!(client.call("GET key").bytes().len(), length);
    }
    count() - before
}

#[test]
fn a_request_costs_one_read_and_a_reply_of_four_records_one_write() {
    let certificates = Certificates::new();
    for length in [10, 60_000] {
        let calls = socket_calls(&certificates, length);
        assert!((190..=220).contains(&calls), "{calls} calls for values of {length} bytes");
    }
}
