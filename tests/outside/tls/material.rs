//! The kinds of certificate and key that Redis takes, and those that it refuses.

use ostraca_test_support::{Launch, free_port, wait_until};

use super::{AS_APP, Certificates};

const RSA: &str = "-newkey rsa:2048";
const P256: &str = "-newkey ec -pkeyopt ec_paramgen_curve:P-256";

impl Certificates {
    /// Makes `own.crt` and `own.key`. `options` go to `openssl req`.
    fn self_sign(&self, options: &str) {
        self.openssl(&format!(
            "req -x509 {options} -noenc -subj /CN=app -keyout own.key -out own.crt"
        ));
    }

    /// Makes `own.crt` and `own.key`, without extensions. `signing` goes to `openssl x509`.
    fn issue(&self, key: &str, signing: &str) {
        self.openssl(&format!("req -new {key} -noenc -subj /CN=app -keyout own.key -out own.csr"));
        self.openssl(&format!(
            "x509 -req -in own.csr -CA ca.crt -CAkey ca.key {signing} -out own.crt"
        ));
    }

    fn own_flags(&self, authority: &str) -> String {
        let [cert, key, authority] = ["own.crt", "own.key", authority].map(|name| self.path(name));
        let [cert, key, authority] = [&cert, &key, &authority].map(|path| path.display());
        format!("--tls-cert-file {cert} --tls-key-file {key} --tls-ca-cert-file {authority}")
    }

    /// `own.crt` serves as a server's, a client's and a replica's certificate.
    fn check_every_role(&self, authority: &str) {
        let flags = self.own_flags(authority);
        let (primary, port) = self.start(&format!("{flags} --tls-auth-clients-user CN"));
        let mut admin = primary.client();
        admin.ok("ACL SETUSER app on +@all");
        let follow = format!("{flags} --tls-replication yes --replicaof 127.0.0.1 {port}");
        self.start(&follow).0.client().wait_for_info("master_link_status", "up");
        for protocol in ["TLSv1.2", "TLSv1.3"] {
            admin.ok(format!("CONFIG SET tls-protocols {protocol}"));
            let request = format!("--cacert {authority} --cert own.crt --key own.key ACL WHOAMI");
            assert_eq!(self.cli(port, &request).as_deref(), Some("app"), "{protocol}");
        }
    }
}

#[test]
fn one_self_signed_certificate_is_both_ends_and_the_authority() {
    let certificates = Certificates::new();
    certificates.self_sign(RSA);
    certificates.check_every_role("own.crt");
}

#[test]
fn x509_version_1_is_taken() {
    let certificates = Certificates::new();
    certificates.issue(P256, "-days 2");
    let pem = std::fs::read(certificates.path("own.crt")).unwrap();
    assert_eq!(openssl::x509::X509::from_pem(&pem).unwrap().version(), 0, "it is not version 1");
    certificates.check_every_role("ca.crt");
}

#[test]
fn p_521_is_taken() {
    let certificates = Certificates::new();
    certificates.self_sign("-newkey ec -pkeyopt ec_paramgen_curve:P-521 -sha512");
    certificates.check_every_role("own.crt");
}

#[test]
fn rsa_pss_is_taken() {
    let certificates = Certificates::new();
    certificates.self_sign("-newkey rsa-pss -pkeyopt rsa_keygen_bits:2048");
    certificates.check_every_role("own.crt");
}

#[test]
fn an_intermediate_authority_is_trusted_without_its_root() {
    let certificates = Certificates::new();
    for (name, signer) in [("middle", "ca"), ("own", "middle")] {
        certificates.openssl(&format!(
            "req -x509 {P256} -noenc -subj /CN={name} -keyout {name}.key -out {name}.crt \
            -CA {signer}.crt -CAkey {signer}.key"
        ));
    }
    let authority = certificates.path("middle.crt");
    let (_server, port) =
        certificates.start(&format!("--tls-ca-cert-file {}", authority.display()));
    assert!(certificates.cli(port, "--cacert ca.crt --cert own.crt --key own.key PING").is_some());
    assert_eq!(certificates.cli(port, &format!("{AS_APP} PING")), None);
}

#[test]
fn an_encrypted_key_is_opened_with_its_passphrase() {
    let certificates = Certificates::new();
    certificates.openssl("pkey -in server.key -aes256 -passout pass:hush -out locked.key");
    let key = format!("--tls-key-file {}", certificates.path("locked.key").display());
    let (_server, port) = certificates.start(&format!("{key} --tls-key-file-pass hush"));
    assert_eq!(certificates.cli(port, &format!("{AS_APP} PING")).unwrap(), "PONG");

    let launch = Launch::ostraca().flags(&certificates.flags(free_port())).flags(&key);
    assert!(launch.refusal().contains("Give its passphrase in tls-key-file-pass"));
    let refusal = launch.flags("--tls-key-file-pass other").refusal();
    assert!(refusal.contains("tls-key-file-pass does not decrypt it"), "{refusal}");
}

#[test]
fn a_weak_certificate_is_refused_with_the_way_to_reissue_it() {
    let certificates = Certificates::new();
    // Distributions differ in their default level.
    let flags = format!("--tls-ciphers DEFAULT:@SECLEVEL=2 {}", certificates.own_flags("ca.crt"));
    let launch = Launch::ostraca().flags(&certificates.flags(free_port())).flags(&flags);
    for (key, signing, remedy) in [
        ("-newkey rsa:1024", "-sha256", "Reissue the certificate with an RSA key of at least 2048"),
        (P256, "-sha1", "Reissue the certificate with a SHA-256 signature"),
    ] {
        certificates.issue(key, signing);
        let refusal = launch.refusal();
        assert!(refusal.contains("tls-cert-file") && refusal.contains(remedy), "{refusal}");
    }
}

#[test]
fn the_log_says_why_a_peers_certificate_was_refused() {
    let certificates = Certificates::new();
    let (server, port) = certificates.start("");
    std::fs::write(certificates.path("purpose"), "extendedKeyUsage=serverAuth").unwrap();
    for (signing, remedy) in [
        ("-days -1", "certificate has expired. Reissue it with a later end"),
        ("-extfile purpose", "Reissue it with extendedKeyUsage=serverAuth,clientAuth"),
        ("-CA other-ca.crt -CAkey other-ca.key", "Add its authority to tls-ca-cert-file"),
    ] {
        certificates.issue(P256, signing);
        assert_eq!(
            certificates.cli(port, "--cacert ca.crt --cert own.crt --key own.key PING"),
            None
        );
        wait_until(remedy, || server.log().contains(remedy));
    }

    let flags = certificates.own_flags("other-ca.crt");
    let (replica, _) =
        certificates.start(&format!("{flags} --tls-replication yes --replicaof 127.0.0.1 {port}"));
    wait_until("the refusal", || replica.log().contains("Add its authority to tls-ca-cert-file"));
}
