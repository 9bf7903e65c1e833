//! The settings that choose ciphers and govern sessions.

use std::io::{Read, Write};
use std::time::Duration;

use openssl::ssl::SslSession;

use super::{Certificates, connect};

#[test]
fn the_cipher_settings_choose_the_cipher() {
    let certificates = Certificates::new();
    let (server, port) = certificates.start("");
    let mut admin = server.client();
    let chosen = || certificates.stream(port).ssl().current_cipher().unwrap().name();
    for suite in ["TLS_CHACHA20_POLY1305_SHA256", "TLS_AES_128_GCM_SHA256"] {
        admin.ok(format!("CONFIG SET tls-ciphersuites {suite}"));
        assert_eq!(chosen(), suite);
    }
    let [weaker, stronger] = ["ECDHE-ECDSA-AES128-GCM-SHA256", "ECDHE-ECDSA-AES256-GCM-SHA384"];
    admin.ok(format!("CONFIG SET tls-protocols TLSv1.2 tls-ciphers {weaker}:{stronger}"));
    assert_eq!(chosen(), stronger);
    admin.ok("CONFIG SET tls-prefer-server-ciphers yes");
    assert_eq!(chosen(), weaker);

    for setting in ["tls-ciphers", "tls-ciphersuites", "tls-ca-cert-dir", "tls-dh-params-file"] {
        for value in ["nonsense", "a\0b"] {
            admin.fails(["CONFIG", "SET", setting, value], "CONFIG SET failed");
        }
    }
    assert_eq!(chosen(), weaker);
}

/// Some distributions' OpenSSL has no DHE ciphers, so no handshake is tried.
#[test]
fn dh_parameters_are_given_to_openssl() {
    let certificates = Certificates::new();
    let (server, _) = certificates.start("--tls-ciphers DEFAULT:@SECLEVEL=2");
    let set = |group: &str| {
        certificates
            .openssl(&format!("genpkey -genparam -algorithm DH -pkeyopt group:{group} -out dh"));
        format!("CONFIG SET tls-dh-params-file {}", certificates.path("dh").display())
    };
    server.client().ok(set("ffdhe2048"));
    server.client().fails(set("modp_1536"), "Unable to update TLS configuration");
    assert!(server.log().contains("dh key too small. Make new parameters"));
}

#[test]
fn sessions_resume_as_the_settings_say() {
    let certificates = Certificates::new();
    let (server, port) = certificates.start("");
    let connector = certificates.connector();
    let ping = |earlier: Option<SslSession>| {
        let mut settings = connector.configure().unwrap();
        if let Some(session) = earlier {
            #[expect(unsafe_code, reason = "the crate has no safe way to resume a session")]
            // SAFETY: the session comes from this same connector, and so from the same context.
            unsafe { settings.set_session(&session) }.unwrap();
        }
        let mut stream = settings.connect("127.0.0.1", connect(port)).unwrap();
        stream.write_all(b"PING\r\n").unwrap();
        stream.read_exact(&mut [0; 7]).unwrap();
        stream.shutdown().unwrap();
        (stream.ssl().session().map(ToOwned::to_owned), stream.ssl().session_reused())
    };
    for (settings, seconds, expected) in [
        ("tls-protocols TLSv1.3", 0, true),
        ("tls-session-caching no", 0, false),
        ("tls-protocols TLSv1.2", 0, false),
        ("tls-session-caching yes", 0, true),
        ("tls-session-cache-timeout 1", 2, false),
    ] {
        server.client().ok(format!("CONFIG SET {settings}"));
        let (session, _) = ping(None);
        std::thread::sleep(Duration::from_secs(seconds));
        assert_eq!(ping(session).1, expected, "{settings}");
    }
}
