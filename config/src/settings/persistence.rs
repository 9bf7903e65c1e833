//! Snapshots and the AOF.

topic! { persistence "Persistence"
    /// The working directory, where data files are kept.
    dir: PathBuf = ".", Directory, Protected;
    /// Take a snapshot after so many seconds, if there were so many changes. `""` turns it off.
    save: Vec<SaveRule> = "3600 1 300 100 60 10000", Words;
    /// The RDB file that snapshots are saved to and loaded from.
    dbfilename: String = "dump.rdb",
        FileName(None, "dbfilename can't be a path, just a filename"),
        Protected;
    /// Refuse writes while snapshots fail.
    stop_writes_on_bgsave_error: bool = "yes", Switch;
    /// Compress long strings in snapshots.
    rdbcompression: bool = "yes", Switch;
    /// Append every write to the AOF, to be replayed at the next start.
    appendonly: bool = "no", Switch;
    /// How often the AOF is forced to disk.
    appendfsync: AppendFsync = "everysec", Choice;
    /// The start of the names of the AOF's files.
    appendfilename: String = "appendonly.aof",
        FileName(Some("appendfilename can't be empty"), "appendfilename can't be a path, just a filename"),
        Immutable;
    /// The directory, inside `dir`, that holds those files.
    appenddirname: String = "appendonlydir",
        FileName(Some("appenddirname can't be empty"), "appenddirname can't be a path, just a dirname"),
        Immutable;
    /// Do not force the AOF to disk while a snapshot or its base is being written.
    no_appendfsync_on_rewrite: bool = "no", Switch;
    /// Rewrite the AOF once it has grown by this percentage. 0 means never.
    auto_aof_rewrite_percentage: u64 = "100", Integer(0, INT);
    /// The size below which the AOF is not rewritten automatically.
    auto_aof_rewrite_min_size: u64 = "64mb", Memory(0, LONG);
    /// Seconds for which the AOF that a rewrite replaced is kept, for `ostraca export --until`. It
    /// goes sooner when the disk is short. 0 keeps none.
    aof_history_seconds: u64 = "3600", Integer(0, INT);
    /// Start even if the AOF ends in an incomplete write, as after a crash.
    aof_load_truncated: bool = "yes", Switch;
    /// For tests: microseconds to wait after each key of a snapshot is loaded.
    key_load_delay: i64 = "0", Integer(-INT, INT), Hidden;
}
