//! Where the server listens, and what one client may cost it.

topic! { network "Network"
    /// The TCP port. 0 turns it off.
    port: u16 = "6379", PORT;
    /// The addresses to listen on. One marked `-` is skipped if the host lacks it.
    bind: Vec<BindAddress> = "* -::*", Words;
    /// The local address of connections that the server opens.
    bind_source_addr: Option<String> = "", Text;
    /// A Unix socket to listen on too.
    unixsocket: Option<PathBuf> = "", Text, Immutable;
    /// The permissions of that socket. 0 leaves them to the umask.
    unixsocketperm: u32 = "0", Permissions, Immutable;
    /// Connections that the kernel holds until they are accepted.
    tcp_backlog: i32 = "511", Integer(0, INT), Immutable;
    /// Seconds of silence before TCP probes a peer. 0 turns it off.
    tcp_keepalive: u64 = "300", Integer(0, INT);
    /// Read many sockets in one system call, and write them in another, where the kernel allows
    /// io_uring.
    io_uring: bool = "yes", Switch, Immutable, Restatable;
    /// The port for memcached's text, meta and binary protocols. 0 turns it off.
    memcached_port: u16 = "0", PORT, Immutable, Restatable;
    /// That port speaks TLS only, with the certificates and rules of `tls-port`.
    memcached_tls: bool = "no", Switch, Immutable, Restatable;
    /// The database whose strings are that port's items.
    memcached_database: usize = "0", Integer(0, 65535), Immutable, Restatable;
    /// The largest item that the memcached port stores.
    memcached_max_item_size: usize = "1mb", Memory(1 << 10, 1 << 29);
}

topic! { clients "Clients"
    /// Connections served at once. Further ones are refused.
    maxclients: usize = "10000", Integer(1, u32::MAX.into());
    /// Seconds after which an idle connection is closed. 0 means never.
    timeout: u64 = "0", Integer(0, INT);
    /// The longest argument in a request, and the longest string.
    proto_max_bulk_len: usize = "512mb", Memory(1 << 20, LONG);
    /// Unprocessed input at which a connection is closed.
    client_query_buffer_limit: usize = "1gb", Memory(1 << 20, LONG);
    /// Unsent output at which a `normal`, `replica` or `pubsub` connection is closed: at once at
    /// the hard limit, or after so many seconds above the soft one. 0 means no limit.
    client_output_buffer_limit: OutputLimits =
        "normal 0 0 0 replica 256mb 64mb 60 pubsub 32mb 8mb 60", Words;
    /// Memory for all connections together, past which the largest are closed. A percentage is of
    /// `maxmemory`. 0 means no limit.
    maxmemory_clients: ClientMemory = "0", MemoryOrPercent;
    /// Memory that the large replies of clients that are not reading may pin, past which the largest
    /// of those clients are closed. 0 means no limit.
    pinned_memory_limit: u64 = "1gb", Memory(0, LONG);
    /// The keyspace events to publish.
    notify_keyspace_events: KeyspaceEvents = "", EventLetters;
    /// Keys remembered for client-side caching. 0 means no limit.
    tracking_table_max_keys: usize = "1000000", Integer(0, LONG);
}
