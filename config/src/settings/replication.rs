//! Following a primary, and being one.

topic! { replication "Replication"
    /// The primary to follow. The REPLICAOF command changes it.
    replicaof | "slaveof": Option<Primary> = "", Words, Immutable;
    /// The user to log in to the primary as.
    masteruser | "primaryuser": Option<Vec<u8>> = "", Text, Secret;
    /// The password for the primary.
    masterauth | "primaryauth": Option<Vec<u8>> = "", Text, Secret;
    /// Refuse clients' writes on a replica.
    replica_read_only | "slave-read-only": bool = "yes", Switch;
    /// Answer reads while the link to the primary is down.
    replica_serve_stale_data | "slave-serve-stale-data": bool = "yes", Switch;
    /// Leave eviction to the primary.
    replica_ignore_maxmemory | "slave-ignore-maxmemory": bool = "yes", Switch;
    /// Sentinel promotes the replica with the lowest number first, and never one with 0.
    replica_priority | "slave-priority": u32 = "100", Integer(0, INT);
    /// Let Sentinel show this replica to clients.
    replica_announced: bool = "yes", Switch;
    /// The address that a replica gives its primary, if not the one it connects from.
    replica_announce_ip | "slave-announce-ip": Option<String> = "", Text;
    /// The port that a replica gives its primary. 0 means the one it listens on.
    replica_announce_port | "slave-announce-port": u16 = "0", PORT;
    /// Stream a full sync to replicas as the snapshot is taken, with no file in `dir`.
    repl_diskless_sync: bool = "yes", Switch;
    /// Seconds to wait for more replicas before such a sync starts.
    repl_diskless_sync_delay: u64 = "5", Integer(0, INT);
    /// Waiting replicas at which it starts at once. 0 waits out the delay.
    repl_diskless_sync_max_replicas: usize = "0", Integer(0, INT);
    /// What a replica does when a full sync does not fit beside its old data. `flushdb` drops that
    /// at once, `swapdb` keeps it all the same, and the others first receive the rest to disk.
    repl_diskless_load: DisklessLoad = "disabled", Choice;
    /// Recent writes kept for replicas that reconnect. Less than 16 KB counts as 16 KB.
    repl_backlog_size: usize = "1mb", Refined(Memory(1, LONG), |size: usize| Ok(size.max(16 << 10)));
    /// Seconds without replicas after which those writes are dropped. 0 means never.
    repl_backlog_ttl: u64 = "3600", Integer(0, LONG);
    /// Seconds between a primary's pings to its replicas.
    repl_ping_replica_period | "repl-ping-slave-period": u64 = "10", Integer(1, INT);
    /// Seconds of silence after which a replication link is dropped.
    repl_timeout: u64 = "60", Integer(1, INT);
    /// Refuse writes with fewer healthy replicas than this.
    min_replicas_to_write | "min-slaves-to-write": usize = "0", Integer(0, INT);
    /// Seconds since its last acknowledgement for which a replica counts as healthy.
    min_replicas_max_lag | "min-slaves-max-lag": u64 = "10", Integer(0, INT);
    /// The version of a replica that is Redis, if the primary cannot reach its port to ask. `auto`
    /// takes it for the oldest that it may be.
    redis_replica_version: RedisRelease = "auto", Choice;
    /// Whether to stop when a command from the primary fails. `panic` stops for one in the AOF too.
    propagation_error_behavior: PropagationErrors = "ignore", Choice;
}
