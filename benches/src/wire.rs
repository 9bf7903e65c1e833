//! A blocking connection, with or without TLS, for the load generator and the limit.

use std::fs;
use std::io::{self, BufReader, Read, Write};
use std::net::TcpStream;

use anyhow::Result;
use openssl::asn1::Asn1Time;
use openssl::ec::{EcGroup, EcKey};
use openssl::hash::MessageDigest;
use openssl::nid::Nid;
use openssl::pkey::PKey;
use openssl::ssl::{Ssl, SslContext, SslStream};
use openssl::x509::{X509, X509Name};
use tempfile::TempDir;

pub enum Wire {
    Plain(TcpStream),
    Tls(Box<SslStream<Buffered>>),
}

/// Lets one system call fetch whole records, where OpenSSL would read each header by itself.
#[derive(Debug)]
pub struct Buffered(BufReader<TcpStream>);

impl Wire {
    /// Does the handshake, if there is a `context`.
    pub fn new(socket: TcpStream, context: Option<&SslContext>, is_server: bool) -> Result<Wire> {
        socket.set_nodelay(true)?;
        let Some(context) = context else { return Ok(Wire::Plain(socket)) };
        let (ssl, socket) =
            (Ssl::new(context)?, Buffered(BufReader::with_capacity(1 << 16, socket)));
        let session = if is_server { ssl.accept(socket)? } else { ssl.connect(socket)? };
        Ok(Wire::Tls(Box::new(session)))
    }

    pub fn socket(&self) -> &TcpStream {
        match self {
            Wire::Plain(socket) => socket,
            Wire::Tls(session) => session.get_ref().0.get_ref(),
        }
    }

    /// Whether input has left the socket unread, so that no event will announce it.
    pub fn has_buffered(&self) -> bool {
        matches!(self, Wire::Tls(session) if !session.get_ref().0.buffer().is_empty())
    }

    /// `buffer` must have room for a TLS record.
    #[inline]
    pub fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        match self {
            Wire::Plain(socket) => socket.read(buffer),
            Wire::Tls(session) => session.read(buffer),
        }
    }

    #[inline]
    pub fn write_all(&mut self, bytes: &[u8]) -> io::Result<()> {
        match self {
            Wire::Plain(socket) => socket.write_all(bytes),
            Wire::Tls(session) => session.write_all(bytes),
        }
    }
}

impl Read for Buffered {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.read(buffer)
    }
}

impl Write for Buffered {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.get_mut().write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// A self-signed certificate and its key, in one PEM file.
pub struct Certificate {
    pub path: String,
    _folder: TempDir,
}

impl Certificate {
    pub fn new() -> Result<Certificate> {
        let curve = EcGroup::from_curve_name(Nid::X9_62_PRIME256V1)?;
        let key = PKey::from_ec_key(EcKey::generate(&curve)?)?;
        let mut name = X509Name::builder()?;
        name.append_entry_by_nid(Nid::COMMONNAME, "localhost")?;
        let (name, mut builder) = (name.build(), X509::builder()?);
        builder.set_subject_name(&name)?;
        builder.set_issuer_name(&name)?;
        builder.set_pubkey(&key)?;
        builder.set_not_before(&*Asn1Time::days_from_now(0)?)?;
        builder.set_not_after(&*Asn1Time::days_from_now(365)?)?;
        builder.sign(&key, MessageDigest::sha256())?;
        let folder = TempDir::new()?;
        let path = folder.path().join("server.pem").display().to_string();
        fs::write(&path, [builder.build().to_pem()?, key.private_key_to_pem_pkcs8()?].concat())?;
        Ok(Certificate { path, _folder: folder })
    }
}
