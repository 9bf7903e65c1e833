//! The `tls-*` settings and their files, read into OpenSSL's contexts.
//!
//! Invariant: a connection keeps the context that it began with. The files are read only here,
//! except those of `tls-ca-cert-dir`, which OpenSSL looks up during a handshake.

use super::errors::describe;
use super::ffi;
use openssl::asn1::Asn1Time;
use openssl::dh::Dh;
use openssl::error::ErrorStack;
use openssl::pkey::{PKey, Private};
use openssl::ssl::{
    SslContext, SslContextBuilder, SslMethod, SslOptions, SslSessionCacheMode, SslVerifyMode,
};
use openssl::x509::X509;
use openssl::x509::verify::X509VerifyFlags;
use ostraca_config::{Config, TlsAuthClients};
use std::fmt::Display;
use std::fs::{self, File};
use std::path::{Path, PathBuf};

#[derive(Clone)]
pub struct Contexts {
    pub server: SslContext,
    pub client: SslContext,
    /// The Unix second at which the `server`, `client` and `ca` certificates end, where known.
    pub expiries: [(&'static str, Option<i64>); 3],
}

/// The settings that name one certificate and its key.
#[derive(Clone, Copy)]
struct Identity<'a> {
    /// What the names of the settings begin with.
    prefix: &'static str,
    cert_file: &'a Option<PathBuf>,
    key_file: &'a Option<PathBuf>,
    passphrase: &'a Option<Vec<u8>>,
}

impl Contexts {
    /// None if no setting asks for TLS.
    pub fn load(config: &Config) -> Result<Option<Self>, String> {
        let is_used = config.tls_replication || config.tls_cluster || config.memcached_tls;
        if config.tls_port == 0 && !is_used {
            return Ok(None);
        }
        let own = Identity {
            prefix: "tls",
            cert_file: &config.tls_cert_file,
            key_file: &config.tls_key_file,
            passphrase: &config.tls_key_file_pass,
        };
        let as_client = Identity {
            prefix: "tls-client",
            cert_file: &config.tls_client_cert_file,
            key_file: &config.tls_client_key_file,
            passphrase: &config.tls_client_key_file_pass,
        };
        let as_client = if as_client.cert_file.is_some() { as_client } else { own };
        let server = server_context(config, own)?;
        let mut client = context(config, as_client)?;
        // As in Redis, the primary's name is not checked: Sentinel gives an address, which a
        // certificate seldom holds.
        client.set_verify(SslVerifyMode::PEER);
        let files = [
            ("server", own.cert_file),
            ("client", as_client.cert_file),
            ("ca", &config.tls_ca_cert_file),
        ];
        let expiries = files.map(|(role, path)| (role, path.as_deref().and_then(first_expiry)));
        // A call that succeeds may leave errors in the thread's queue, and a worker's next read
        // would take them for its own.
        ErrorStack::get();
        Ok(Some(Self { server, client: client.build(), expiries }))
    }
}

/// When the first of a file's certificates ends, in Unix seconds.
fn first_expiry(path: &Path) -> Option<i64> {
    let certificates = X509::stack_from_pem(&fs::read(path).ok()?).ok()?;
    let epoch = Asn1Time::from_unix(0).ok()?;
    let ends =
        certificates.iter().filter_map(|certificate| epoch.diff(certificate.not_after()).ok());
    ends.map(|end| i64::from(end.days) * 86_400 + i64::from(end.secs)).min()
}

fn server_context(config: &Config, identity: Identity) -> Result<SslContext, String> {
    let mut context = context(config, identity)?;
    context.set_verify(match config.tls_auth_clients {
        TlsAuthClients::No => SslVerifyMode::NONE,
        TlsAuthClients::Optional => SslVerifyMode::PEER,
        TlsAuthClients::Yes => SslVerifyMode::PEER | SslVerifyMode::FAIL_IF_NO_PEER_CERT,
    });
    if config.tls_prefer_server_ciphers {
        context.set_options(SslOptions::CIPHER_SERVER_PREFERENCE);
    }
    // With it, one system call brings a record's header and its body, and any records behind them.
    context.set_read_ahead(true);

    context.set_session_id_context(b"ostraca").map_err(cannot_set_up)?;
    if config.tls_session_caching {
        context.set_session_cache_size(config.tls_session_cache_size);
        ffi::set_session_timeout(&mut context, config.tls_session_cache_timeout);
    } else {
        context.set_session_cache_mode(SslSessionCacheMode::OFF);
        context.set_options(SslOptions::NO_TICKET);
        context.set_num_tickets(0).map_err(cannot_set_up)?;
    }

    if let Some(path) = &config.tls_dh_params_file {
        let refusal = |why: String| unusable("tls-dh-params-file", path, why);
        let pem = fs::read(path).map_err(|error| refusal(error.to_string()))?;
        let set = Dh::params_from_pem(&pem).and_then(|params| context.set_tmp_dh(&params));
        set.map_err(|errors| refusal(describe(&errors)))?;
    } else {
        ffi::set_dh_auto(&mut context);
    }
    Ok(context.build())
}

/// What the two ends have in common.
fn context(config: &Config, identity: Identity) -> Result<SslContextBuilder, String> {
    let mut context = SslContext::builder(SslMethod::tls()).map_err(cannot_set_up)?;
    // A peer that half-closes without `close_notify` must still get its replies.
    context.set_options(SslOptions::IGNORE_UNEXPECTED_EOF);
    context.set_options(SslOptions::NO_COMPRESSION | SslOptions::NO_RENEGOTIATION);
    context.set_options(SslOptions::NO_SSLV3 | SslOptions::DONT_INSERT_EMPTY_FRAGMENTS);
    let switches = [
        SslOptions::NO_TLSV1,
        SslOptions::NO_TLSV1_1,
        SslOptions::NO_TLSV1_2,
        SslOptions::NO_TLSV1_3,
    ];
    for (is_offered, switch) in config.tls_protocols.offered().into_iter().zip(switches) {
        if !is_offered {
            context.set_options(switch);
        }
    }
    // The ciphers come before the certificate, since `@SECLEVEL` among them decides what it may be.
    if let Some(list) = &config.tls_ciphers {
        set_ciphers("tls-ciphers", list, |list| context.set_cipher_list(list))?;
    }
    if let Some(list) = &config.tls_ciphersuites {
        set_ciphers("tls-ciphersuites", list, |list| context.set_ciphersuites(list))?;
    }
    identity.load_into(&mut context)?;
    load_authorities(config, &mut context)?;
    Ok(context)
}

fn set_ciphers(
    setting: &str,
    list: &str,
    set: impl FnOnce(&str) -> Result<(), ErrorStack>,
) -> Result<(), String> {
    // The crate would panic at a NUL.
    if list.contains('\0') {
        return Err(format!("cannot use {setting}: it holds a NUL byte"));
    }
    set(list).map_err(|errors| format!("cannot use {setting}: {}", describe(&errors)))
}

impl Identity<'_> {
    fn load_into(self, context: &mut SslContextBuilder) -> Result<(), String> {
        let cert_setting = format!("{}-cert-file", self.prefix);
        let key_setting = format!("{}-key-file", self.prefix);
        let (Some(cert_path), Some(key_path)) = (self.cert_file, self.key_file) else {
            return Err(format!("TLS needs both {cert_setting} and {key_setting}"));
        };
        load_path(&cert_setting, cert_path, |path| context.set_certificate_chain_file(path))?;
        let key = self.read_key(key_path).map_err(|why| unusable(&key_setting, key_path, why))?;
        context.set_private_key(&key).and_then(|()| context.check_private_key()).map_err(|_| {
            let why = format!(
                "it is not the key of the first certificate in {cert_setting}. Name that \
                certificate's key, or reissue the certificate for this one"
            );
            unusable(&key_setting, key_path, why)
        })
    }

    fn read_key(self, path: &Path) -> Result<PKey<Private>, String> {
        let pem = fs::read(path).map_err(|error| error.to_string())?;
        let mut is_encrypted = false;
        // Without a callback, OpenSSL would ask at the terminal.
        let key = PKey::private_key_from_pem_callback(&pem, |buffer| {
            is_encrypted = true;
            let passphrase = self.passphrase.as_deref().unwrap_or_default();
            let length = passphrase.len().min(buffer.len());
            buffer[..length].copy_from_slice(&passphrase[..length]);
            Ok(length)
        });
        let setting = format!("{}-key-file-pass", self.prefix);
        key.map_err(|_| match (is_encrypted, self.passphrase) {
            (true, Some(_)) => format!("{setting} does not decrypt it"),
            (true, None) => format!("it is encrypted. Give its passphrase in {setting}"),
            (false, _) => {
                "it holds no private key in PEM. `openssl pkey -inform DER` converts one".into()
            }
        })
    }
}

fn load_authorities(config: &Config, context: &mut SslContextBuilder) -> Result<(), String> {
    let checks_peers = config.tls_auth_clients != TlsAuthClients::No
        || config.tls_replication
        || config.tls_cluster;
    if checks_peers && config.tls_ca_cert_file.is_none() && config.tls_ca_cert_dir.is_none() {
        return Err("tls-cluster, tls-auth-clients and tls-replication need an authority in tls-ca-cert-file, \
            or in a tls-ca-cert-dir that `openssl rehash` has prepared"
            .into());
    }
    if let Some(path) = &config.tls_ca_cert_file {
        load_path("tls-ca-cert-file", path, |path| {
            context.load_verify_locations(Some(path), None)
        })?;
    }
    if let Some(path) = &config.tls_ca_cert_dir {
        load_path("tls-ca-cert-dir", path, |path| context.load_verify_locations(None, Some(path)))?;
    }
    // An intermediate authority that is listed is trusted without its root.
    context.verify_param_mut().set_flags(X509VerifyFlags::PARTIAL_CHAIN).map_err(cannot_set_up)
}

/// Calls `load`, which has OpenSSL open `path`. The crate panics at a path that holds a NUL or is
/// not UTF-8, and gives no text for the system's errors, so those are caught first.
fn load_path(
    setting: &str,
    path: &Path,
    load: impl FnOnce(&Path) -> Result<(), ErrorStack>,
) -> Result<(), String> {
    File::open(path).map_err(|error| unusable(setting, path, error))?;
    if path.to_str().is_none() {
        return Err(unusable(setting, path, "its name is not UTF-8"));
    }
    load(path).map_err(|errors| unusable(setting, path, describe(&errors)))
}

fn unusable(setting: &str, path: &Path, why: impl Display) -> String {
    format!("cannot use {setting} {}: {why}", path.display())
}

fn cannot_set_up(errors: ErrorStack) -> String {
    format!("cannot set up TLS: {}", describe(&errors))
}
