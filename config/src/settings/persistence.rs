//! Snapshots and the append-only log.

topic! { persistence "Persistence"
    /// The working directory, where data files are kept.
    dir: PathBuf = ".", Directory, Protected;
    /// Take a snapshot after so many seconds, if there were so many changes. `""` turns it off.
    save: Vec<SaveRule> = "3600 1 300 100 60 10000", Words;
    /// The name of a snapshot of Redis's to import.
    dbfilename: String = "dump.rdb",
        FileName("dbfilename can't be empty", "dbfilename can't be a path, just a filename"),
        Protected;
    /// Refuse writes while snapshots fail.
    stop_writes_on_bgsave_error: bool = "yes", Switch;
    /// Compress long strings in snapshots.
    rdbcompression: bool = "yes", Switch;
    /// Log every write, to be replayed at the next start.
    appendonly: bool = "no", Switch;
    /// How often the log is forced to disk.
    appendfsync: AppendFsync = "everysec", Choice;
    /// The name of a log of Redis's to import, or the start of the names of its files.
    appendfilename: String = "appendonly.aof",
        FileName("appendfilename can't be empty", "appendfilename can't be a path, just a filename"),
        Immutable;
    /// The directory, inside `dir`, that holds those files.
    appenddirname: String = "appendonlydir",
        FileName("appenddirname can't be empty", "appenddirname can't be a path, just a dirname"),
        Immutable;
    /// Do not force the log to disk while a snapshot is being written.
    no_appendfsync_on_rewrite: bool = "no", Switch;
    /// Rewrite the log once it has grown by this percentage. 0 means never.
    auto_aof_rewrite_percentage: u64 = "100", Integer(0, INT);
    /// The size below which the log is not rewritten unasked.
    auto_aof_rewrite_min_size: u64 = "64mb", Memory(0, LONG);
    /// Start even if the log has a torn tail.
    aof_load_truncated: bool = "yes", Switch;
}
