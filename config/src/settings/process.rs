//! The process, and what it tells about itself.

topic! { process "Process"
    /// Threads that serve clients, each with one shard. `auto` is the number of usable cores.
    workers: usize = "auto", Workers, Immutable, Restatable;
    /// The processors that all of the server's threads keep to. `workers auto` is then their number.
    server_cpulist | "server_cpulist": CpuList = "", Processors, Immutable;
    /// Use no transparent huge pages. That makes lookups slower, so unlike Redis's the default is `no`.
    disable_thp: bool = "no", Switch, Immutable;
    /// Set the kernel's OOM score: `relative` to the inherited one, or `absolute`.
    oom_score_adj: OomScoreAdj = "no", Refined(Choice, |mode: OomScoreAdj| {
        Ok(if mode == OomScoreAdj::Relative { OomScoreAdj::Yes } else { mode })
    });
    /// That score for a primary and for a replica. The server has no child process for the third.
    oom_score_adj_values: OomScores = "0 200 800", Words;
    /// The number of databases that SELECT chooses from.
    databases: usize = "16", Integer(1, INT), Immutable;
    /// Detach from the terminal and run in the background.
    daemonize: bool = "no", Switch, Immutable;
    /// The service manager to tell when the server is ready.
    supervised: Supervision = "no", Choice, Immutable;
    /// A file that holds the process ID while the server runs.
    pidfile: Option<PathBuf> = "", Text, Immutable;
    /// The locale by which SORT ALPHA and Lua order text. Empty means that of `LC_ALL`,
    /// `LC_COLLATE` or `LANG`.
    locale_collate: String = "", LocaleName;
    /// Seconds that a shutdown waits for replicas to catch up.
    shutdown_timeout: u64 = "10", Integer(0, INT);
    /// The SHUTDOWN options that SIGINT stands for.
    shutdown_on_sigint: ShutdownOptions = "default", Words;
    /// The SHUTDOWN options that SIGTERM stands for.
    shutdown_on_sigterm: ShutdownOptions = "default", Words;
    /// Milliseconds that a script may run before other clients are answered BUSY.
    busy_reply_threshold | "lua-time-limit": u64 = "5000", Integer(0, LONG);
}

topic! { logging "Server log and monitoring"
    /// The least important messages that go to the server log.
    loglevel: LogLevel = "notice", Choice;
    /// The file that the server log is appended to. Empty means standard output.
    logfile: Option<PathBuf> = "", Text, Immutable;
    /// The form of the server log's lines, as in Valkey.
    log_format: LogFormat = "legacy", Choice;
    /// The form of their times.
    log_timestamp_format: LogTimestampFormat = "legacy", Choice;
    /// Write a report to the server log at a panic or a fatal signal.
    crash_log_enabled: bool = "yes", Switch;
    /// Keep keys and values out of the server log, apart from the name of a key that stops a load.
    hide_user_data_from_log: bool = "no", Switch;
    /// Send the server log to syslog too.
    syslog_enabled: bool = "no", Switch, Immutable;
    /// The program name on syslog messages.
    syslog_ident: String = "redis", Text, Immutable;
    /// The facility of syslog messages.
    syslog_facility: SyslogFacility = "local0", Choice, Immutable;
    /// The HTTP port for Prometheus metrics and readiness. 0 turns it off.
    metrics_port: u16 = "0", PORT, Immutable, Restatable;
    /// Elements from which a command is slow, and runs on the pool while its shards serve others.
    /// 256 bytes of a string count as one. -1 turns the pool off.
    offload_threshold: i64 = "8192", Integer(-1, LONG);
    /// Microseconds from which a command enters SLOWLOG. -1 turns it off.
    slowlog_log_slower_than | "commandlog-execution-slower-than": i64 = "10000", Integer(-1, LONG);
    /// Entries that SLOWLOG keeps.
    slowlog_max_len | "commandlog-slow-execution-max-len": usize = "128", Integer(0, LONG);
    /// Arguments that a SLOWLOG entry keeps.
    slowlog_entry_max_argc: usize = "32", Integer(2, INT);
    /// Bytes of each argument that a SLOWLOG entry keeps.
    slowlog_entry_max_string_len: usize = "128", Integer(1, LONG);
    /// Bytes above which a request enters COMMANDLOG. -1 turns that off.
    commandlog_request_larger_than: i64 = "1048576", Integer(-1, LONG);
    /// Large requests that COMMANDLOG keeps.
    commandlog_large_request_max_len: usize = "128", Integer(0, LONG);
    /// Bytes above which a reply enters COMMANDLOG. -1 turns that off.
    commandlog_reply_larger_than: i64 = "1048576", Integer(-1, LONG);
    /// Large replies that COMMANDLOG keeps.
    commandlog_large_reply_max_len: usize = "128", Integer(0, LONG);
    /// Milliseconds from which LATENCY records an event. 0 turns it off.
    latency_monitor_threshold: u64 = "0", Integer(0, LONG);
    /// Keep a latency histogram for each command.
    latency_tracking: bool = "yes", Switch;
    /// The percentiles that INFO latencystats shows.
    latency_tracking_info_percentiles: Vec<f64> = "50 99 99.9", Words;
}
