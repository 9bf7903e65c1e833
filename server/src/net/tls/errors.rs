//! OpenSSL's errors as sentences for an operator, with the remedy where there is one.

use openssl::error::ErrorStack;
use openssl::ssl::{self, SslRef};
use openssl::x509::X509VerifyResult;

const SMALL_KEY: &str = "Reissue the certificate with an RSA key of at least 2048 bits or an EC key, \
    for example by `openssl req -newkey rsa:2048`";
const WEAK_DIGEST: &str =
    "Reissue the certificate with a SHA-256 signature, for example by `openssl x509 -req -sha256`";
const UNTRUSTED: &str = "Add its authority to tls-ca-cert-file, or reissue it from one that is there. \
    The peer must send any intermediate certificates";
const NOT_AN_AUTHORITY: &str = "Reissue the authority's certificate with basicConstraints=CA:TRUE \
    and keyUsage=keyCertSign";

/// Parts of OpenSSL's reasons, and what to do about each. The first that matches counts.
const REMEDIES: &[(&str, &str)] = &[
    ("dh key too small", "Make new parameters with `openssl dhparam 2048`, or unset the file"),
    ("key too small", SMALL_KEY),
    ("key too weak", SMALL_KEY),
    ("md too weak", WEAK_DIGEST),
    ("digest algorithm too weak", WEAK_DIGEST),
    ("no start line", "The file must be in PEM. `openssl x509 -inform DER` converts a certificate"),
    ("no certificate or crl", "The file must hold certificates in PEM"),
    (
        "certificate has expired",
        "Reissue it with a later end, for example by `openssl x509 -req -days 365`",
    ),
    ("not yet valid", "Check the clocks, or reissue it with an earlier start"),
    ("certificate purpose", "Reissue it with extendedKeyUsage=serverAuth,clientAuth"),
    ("invalid CA certificate", NOT_AN_AUTHORITY),
    ("certificate signing", NOT_AN_AUTHORITY),
    ("issuer certificate", UNTRUSTED),
    ("self-signed certificate", UNTRUSTED),
    ("did not return a certificate", "Give the client one, or set tls-auth-clients to optional"),
    ("no cipher match", "`openssl ciphers` lists the names"),
];

fn with_remedy(reason: &str) -> String {
    match REMEDIES.iter().find(|(part, _)| reason.contains(part)) {
        Some((_, remedy)) => format!("{reason}. {remedy}"),
        None => reason.into(),
    }
}

/// The first error is the cause. The later ones only name the callers that passed it on.
pub fn describe(errors: &ErrorStack) -> String {
    let reason = errors.errors().iter().find_map(|error| error.reason());
    with_remedy(reason.unwrap_or("OpenSSL gave no reason"))
}

/// Why a handshake failed.
pub fn describe_failure(session: &SslRef, error: &ssl::Error) -> String {
    let verdict = session.verify_result();
    if verdict != X509VerifyResult::OK {
        return format!("its certificate was refused: {}", with_remedy(verdict.error_string()));
    }
    match (error.ssl_error(), error.io_error()) {
        (Some(errors), _) => describe(errors),
        (None, Some(error)) => error.to_string(),
        (None, None) => "the peer closed the connection".into(),
    }
}
