//! Who may connect, and what they may do.

topic! { security "Security"
    /// While the default user has no password, serve only local connections.
    protected_mode: bool = "yes", Switch;
    /// The password of the default user.
    requirepass: Option<Vec<u8>> = "", Text, Secret;
    /// The file of users that ACL LOAD and ACL SAVE work on.
    aclfile: Option<PathBuf> = "", Text, Immutable;
    /// Entries that ACL LOG keeps.
    acllog_max_len: usize = "128", Integer(0, LONG);
    /// The channels that a new user starts with.
    acl_pubsub_default: PubsubDefault = "resetchannels", Choice;
    /// Who may run DEBUG.
    enable_debug_command: Allowed = "no", Choice, Immutable;
    /// Who may change protected settings with CONFIG SET.
    enable_protected_configs: Allowed = "no", Choice, Immutable;
}

topic! { tls "TLS"
    /// The TLS port. 0 turns it off.
    tls_port: u16 = "0", PORT;
    /// The server's certificate chain, in PEM.
    tls_cert_file: Option<PathBuf> = "", Text;
    /// Its private key, in PEM.
    tls_key_file: Option<PathBuf> = "", Text;
    /// That key's passphrase, if it is encrypted.
    tls_key_file_pass: Option<Vec<u8>> = "", Text, Secret;
    /// The certificate for connections that the server opens, if not the same.
    tls_client_cert_file: Option<PathBuf> = "", Text;
    /// Its private key.
    tls_client_key_file: Option<PathBuf> = "", Text;
    /// That key's passphrase, if it is encrypted.
    tls_client_key_file_pass: Option<Vec<u8>> = "", Text, Secret;
    /// The authorities that peers' certificates are checked against.
    tls_ca_cert_file: Option<PathBuf> = "", Text;
    /// A directory of such authorities.
    tls_ca_cert_dir: Option<PathBuf> = "", Text;
    /// Whether clients must show a certificate.
    tls_auth_clients: TlsAuthClients = "yes", Choice;
    /// Log a client in as the user that its certificate's common name names.
    tls_auth_clients_user: TlsAuthUser = "off", Choice;
    /// Connect to the primary with TLS.
    tls_replication: bool = "no", Switch;
    /// The versions to offer. Empty means TLSv1.2 and TLSv1.3.
    tls_protocols: TlsProtocols = "", Words;
    /// The ciphers of TLS 1.2 and earlier, as an OpenSSL cipher list. Empty means OpenSSL's default.
    tls_ciphers: Option<String> = "", Text;
    /// The ciphers of TLS 1.3, separated by colons.
    tls_ciphersuites: Option<String> = "", Text;
    /// Parameters for the DHE ciphers, in PEM. Without them, OpenSSL uses its own.
    tls_dh_params_file: Option<PathBuf> = "", Text;
    /// Choose the cipher by the server's order, not the client's.
    tls_prefer_server_ciphers: bool = "no", Switch;
    /// Let clients resume sessions.
    tls_session_caching: bool = "yes", Switch;
    /// Sessions kept for clients that take no session ticket. 0 means no limit.
    tls_session_cache_size: i32 = "20480", Integer(0, INT);
    /// Seconds for which a session can be resumed.
    tls_session_cache_timeout: i32 = "300", Integer(0, INT);
}
