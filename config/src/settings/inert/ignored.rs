//! The directives that tune only the insides of Redis, Valkey or an earlier ostraca.

use super::*;

pub(super) fn of_redis() -> Vec<Setting> {
    ignored! {
        "active-defrag-cycle-max" = "25", Integer(1, 99);
        "active-defrag-cycle-min" = "1", Integer(1, 99);
        "active-defrag-max-scan-fields" = "1000", Integer(1, LONG);
        "active-defrag-threshold-upper" = "100", Integer(0, 1000);
        "active-expire-effort" = "1", Integer(1, 10);
        "activerehashing" = "yes", Switch;
        "always-show-logo" = "no", Switch, Immutable;
        "aof-load-corrupt-tail-max-size" = "0", Integer(0, LONG);
        "aof-rewrite-cpulist" | "aof_rewrite_cpulist" = "", Text, Immutable;
        "aof-rewrite-incremental-fsync" = "yes", Switch;
        "aof-timestamp-enabled" = "no", Switch;
        "aof-use-rdb-preamble" = "yes", Switch;
        "array-sparse-kmin" = "5", Integer(0, 256);
        "bgsave-cpulist" | "bgsave_cpulist" = "", Text, Immutable;
        "bio-cpulist" | "bio_cpulist" = "", Text, Immutable;
        "cluster-compatibility-sample-ratio" = "0", Integer(0, 100);
        "cluster-slot-migration-handoff-max-lag-bytes" = "1048576", Memory(0, LONG);
        "cluster-slot-migration-write-pause-timeout" = "10000", Integer(0, LONG);
        "crash-memcheck-enabled" = "yes", Switch;
        "dynamic-hz" = "yes", Switch;
        "enable-module-command" = "no", OneOf(&["no", "yes", "local"]), Immutable;
        "hz" = "10", Refined(Integer(0, INT), |hz: i64| Ok(hz.clamp(1, 500)));
        "ignore-warnings" = "", Text;
        "io-threads" = "1", Integer(1, 256), Immutable;
        "jemalloc-bg-thread" = "yes", Switch;
        "key-memory-histograms" = "no", Switch;
        "lazyfree-lazy-eviction" = "no", Switch;
        "lazyfree-lazy-expire" = "no", Switch;
        "lazyfree-lazy-server-del" = "no", Switch;
        "lazyfree-lazy-user-del" = "no", Switch;
        "lazyfree-lazy-user-flush" = "no", Switch;
        "list-compress-depth" = "0", Integer(0, INT);
        "lookahead" = "16", Integer(1, INT);
        "max-new-connections-per-cycle" = "10", Integer(1, 1000);
        "max-new-tls-connections-per-cycle" = "1", Integer(1, 1000);
        "maxmemory-eviction-tenacity" = "10", Integer(0, 100);
        "proc-title-template" = "{title} {listen-addr} {server-mode}", Text;
        "rdb-del-sync-files" = "no", Switch;
        "rdb-save-incremental-fsync" = "yes", Switch;
        "rdbchecksum" = "yes", Switch, Immutable;
        "repl-disable-tcp-nodelay" = "no", Switch;
        "replica-full-sync-buffer-limit" = "0", Memory(0, LONG);
        "replica-ignore-disk-write-errors" = "no", Switch;
        "replica-lazy-flush" | "slave-lazy-flush" = "no", Switch;
        "sanitize-dump-payload" = "no", OneOf(&["no", "yes", "clients"]);
        "set-proc-title" = "yes", Switch, Immutable;
        "vset-force-single-threaded-execution" = "no", Switch;
    }
}

/// Valkey's own, and those that Redis has retired or does not list.
pub(super) fn unlisted() -> Vec<Setting> {
    let settings = ignored! {
        "active-defrag-cycle-us" = "500", ANY_INTEGER;
        "aof-disable-auto-gc" = "no", Switch;
        "availability-zone" = "", Text;
        "cluster-announce-client-ipv4" = "", Text;
        "cluster-announce-client-ipv6" = "", Text;
        "cluster-announce-client-port" = "0", PORT;
        "cluster-announce-client-tls-port" = "0", PORT;
        "cluster-blacklist-ttl" = "60", ANY_INTEGER;
        "cluster-config-save-behavior" = "sync", Text;
        "cluster-databases" = "1", ANY_INTEGER;
        "cluster-manual-failover-timeout" = "5000", ANY_INTEGER;
        "cluster-message-gossip-perc" = "10", ANY_INTEGER;
        "cluster-ping-interval" = "0", ANY_INTEGER;
        "cluster-slot-migration-log-max-len" = "1000", ANY_INTEGER;
        "cluster-slot-migration-max-archived-tasks" = "32", ANY_INTEGER;
        "cluster-slot-migration-sync-buffer-drain-timeout" = "60000", ANY_INTEGER;
        "debug-context" = "", Text;
        "dual-channel-replication-enabled" = "no", Switch;
        "enable-debug-assert" = "no", Switch;
        "events-per-io-thread" = "2", ANY_INTEGER;
        "extended-redis-compatibility" = "no", Switch;
        "hash-seed" = "", Text;
        "io-threads-always-active" = "no", Switch;
        "io-threads-do-reads" = "no", Switch;
        "lend-connections" = "auto", OneOf(&["auto", "always", "never"]);
        "list-max-ziplist-entries" = "512", ANY_INTEGER;
        "list-max-ziplist-value" = "64", ANY_INTEGER;
        "loading-process-events-interval-bytes" = "2097152", Memory(0, LONG);
        "lua-replicate-commands" = "yes", Switch;
        "min-io-threads-avoid-copy-reply" = "7", ANY_INTEGER;
        "min-string-size-avoid-copy-reply" = "16384", Memory(0, LONG);
        "min-string-size-avoid-copy-reply-threaded" = "65536", Memory(0, LONG);
        "mptcp" = "no", Switch;
        "prefetch-batch-max-size" = "16", ANY_INTEGER;
        "rdb-key-save-delay" = "0", ANY_INTEGER;
        "rdb-version-check" = "strict", Text;
        "rdma-bind" = "", Words;
        "rdma-completion-vector" = "-1", ANY_INTEGER;
        "rdma-rx-size" = "1048576", Memory(0, LONG);
        "repl-mptcp" = "no", Switch;
        "repl-rdb-channel" = "yes", Switch;
        "slot-migration-max-failover-repl-bytes" = "0", Memory(0, LONG);
        "tls-auto-reload-interval" = "0", ANY_INTEGER;
        "use-exit-on-panic" = "no", Switch;
        "watchdog-period" = "0", ANY_INTEGER;
    };
    settings.into_iter().map(|setting| Setting { marks: &[Mark::Hidden], ..setting }).collect()
}
