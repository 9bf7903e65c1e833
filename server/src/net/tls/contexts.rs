//! The `tls-*` settings and their files, read into what rustls needs.
//!
//! Invariant: the files are read only here. A connection keeps the context that it began with.

use ostraca_config::{Config, TlsAuthClients};
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::verify_server_cert_signed_by_trust_anchor;
use rustls::crypto::{CryptoProvider, WebPkiSupportedAlgorithms, ring};
use rustls::crypto::{verify_tls12_signature, verify_tls13_signature};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::server::{NoServerSessionStorage, ParsedCertificate};
use rustls::server::{ServerSessionMemoryCache, WebPkiClientVerifier};
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::version::{TLS12, TLS13};
use rustls::{ClientConfig, DigitallySignedStruct, RootCertStore, ServerConfig, SignatureScheme};
use std::fmt::Display;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;

/// rustls reserves the whole session cache at once.
const MAX_SESSIONS: usize = 1 << 20;

#[derive(Clone)]
pub struct Contexts {
    pub server: Arc<ServerConfig>,
    pub client: Arc<ClientConfig>,
}

impl Contexts {
    /// None if no setting asks for TLS.
    pub fn load(config: &Config) -> Result<Option<Self>, String> {
        if config.tls_port == 0 && !config.tls_replication {
            return Ok(None);
        }
        let own = identity("tls", &config.tls_cert_file, &config.tls_key_file)?;
        let as_client = match &config.tls_client_cert_file {
            None => Arc::clone(&own),
            file => identity("tls-client", file, &config.tls_client_key_file)?,
        };
        let authorities = Arc::new(authorities(config)?);
        let contexts = Self::build(config, own, as_client, authorities);
        contexts.map(Some).map_err(|error| format!("cannot set up TLS: {error}"))
    }

    fn build(
        config: &Config,
        own: Arc<SingleCertAndKey>,
        as_client: Arc<SingleCertAndKey>,
        authorities: Arc<RootCertStore>,
    ) -> Result<Self, Box<dyn std::error::Error>> {
        let (provider, allowed) = (Arc::new(provider()), config.tls_protocols);
        let versions =
            [allowed.allows_1_3().then_some(&TLS13), allowed.allows_1_2().then_some(&TLS12)];
        let versions: Vec<_> = versions.into_iter().flatten().collect();

        let clients =
            WebPkiClientVerifier::builder_with_provider(authorities.clone(), provider.clone());
        let clients = match config.tls_auth_clients {
            TlsAuthClients::No => WebPkiClientVerifier::no_client_auth(),
            TlsAuthClients::Optional => clients.allow_unauthenticated().build()?,
            TlsAuthClients::Yes => clients.build()?,
        };
        let mut server = ServerConfig::builder_with_provider(provider.clone())
            .with_protocol_versions(&versions)?
            .with_client_cert_verifier(clients)
            .with_cert_resolver(own);
        server.ignore_client_order = config.tls_prefer_server_ciphers;
        server.session_storage = match config.tls_session_cache_size {
            _ if !config.tls_session_caching => Arc::new(NoServerSessionStorage {}),
            0 => ServerSessionMemoryCache::new(MAX_SESSIONS),
            size => ServerSessionMemoryCache::new(size.min(MAX_SESSIONS)),
        };

        let algorithms = provider.signature_verification_algorithms;
        let client = ClientConfig::builder_with_provider(provider)
            .with_protocol_versions(&versions)?
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(AnyName { authorities, algorithms }))
            .with_client_cert_resolver(as_client);
        Ok(Self { server: Arc::new(server), client: Arc::new(client) })
    }
}

#[expect(deprecated, reason = "ring lacks post-quantum key exchange, which the manual says")]
fn provider() -> CryptoProvider {
    ring::default_provider()
}

fn unusable(setting: &str, path: &Path, error: impl Display) -> String {
    format!("cannot use {setting} {}: {error}", path.display())
}

fn certificates(path: &Path) -> Result<Vec<CertificateDer<'static>>, String> {
    let found =
        CertificateDer::pem_file_iter(path).and_then(Iterator::collect::<Result<Vec<_>, _>>);
    match found.map_err(|error| error.to_string())? {
        found if found.is_empty() => Err("it holds no certificate in PEM".into()),
        found => Ok(found),
    }
}

/// `prefix` begins the names of the two settings.
fn identity(
    prefix: &str,
    chain: &Option<PathBuf>,
    key: &Option<PathBuf>,
) -> Result<Arc<SingleCertAndKey>, String> {
    let (chain_setting, key_setting) =
        (format!("{prefix}-cert-file"), format!("{prefix}-key-file"));
    let (Some(chain_path), Some(key_path)) = (chain, key) else {
        return Err(format!("TLS needs both {chain_setting} and {key_setting}"));
    };
    let chain =
        certificates(chain_path).map_err(|why| unusable(&chain_setting, chain_path, why))?;
    let key = PrivateKeyDer::from_pem_file(key_path).map_err(|why| {
        unusable(&key_setting, key_path, format_args!("expected an unencrypted key in PEM: {why}"))
    })?;
    let pair = CertifiedKey::from_der(chain, key, &provider()).map_err(|why| {
        unusable(&chain_setting, chain_path, format_args!("with this {key_setting}: {why}"))
    })?;
    Ok(Arc::new(pair.into()))
}

fn authorities(config: &Config) -> Result<RootCertStore, String> {
    let mut store = RootCertStore::empty();
    if let Some(path) = &config.tls_ca_cert_file {
        let found = certificates(path).map_err(|why| unusable("tls-ca-cert-file", path, why))?;
        store.add_parsable_certificates(found);
    }
    if let Some(path) = &config.tls_ca_cert_dir {
        let entries = fs::read_dir(path).map_err(|why| unusable("tls-ca-cert-dir", path, why))?;
        // As in OpenSSL, only the names that `openssl rehash` gives are trusted.
        let files = entries.flatten().map(|entry| entry.path()).filter(|file| is_hashed(file));
        store.add_parsable_certificates(files.flat_map(|file| certificates(&file)).flatten());
    }
    if store.is_empty() && (config.tls_auth_clients != TlsAuthClients::No || config.tls_replication)
    {
        return Err("tls-auth-clients and tls-replication need an authority in tls-ca-cert-file, \
            or in a tls-ca-cert-dir that `openssl rehash` has prepared"
            .into());
    }
    Ok(store)
}

/// Whether the name is like `9d66eef0.0`.
fn is_hashed(file: &Path) -> bool {
    let parts = file.file_name().and_then(|name| name.to_str()?.split_once('.'));
    parts.is_some_and(|(hash, number)| {
        hash.len() == 8 && u32::from_str_radix(hash, 16).is_ok() && number.parse::<u32>().is_ok()
    })
}

/// Trusts a server that one of the authorities vouches for, whatever it is called. So does Redis,
/// and Sentinel names primaries by addresses that their certificates seldom hold.
#[derive(Debug)]
struct AnyName {
    authorities: Arc<RootCertStore>,
    algorithms: WebPkiSupportedAlgorithms,
}

impl ServerCertVerifier for AnyName {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        _: &ServerName<'_>,
        _: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        let (parsed, all) = (ParsedCertificate::try_from(certificate)?, self.algorithms.all);
        verify_server_cert_signed_by_trust_anchor(
            &parsed,
            &self.authorities,
            intermediates,
            now,
            all,
        )?;
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        verify_tls12_signature(message, certificate, signature, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        verify_tls13_signature(message, certificate, signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
