//! How much memory the data takes, and what leaves when it runs out.

topic! { memory "Memory"
    /// The memory budget of the whole server. A percentage is of the cgroup's limit, or else of the
    /// machine's memory. 0 means no limit.
    maxmemory: u64 = "0", MemoryOrShare;
    /// Which keys to evict at the budget. `noeviction` refuses writes instead.
    maxmemory_policy: MaxmemoryPolicy = "noeviction", Choice;
    /// Keys compared to choose each one to evict.
    maxmemory_samples: usize = "5", Integer(1, 64);
    /// The higher it is, the more reads it takes to raise a key's LFU counter.
    lfu_log_factor: u32 = "10", Integer(0, INT);
    /// Idle minutes that lower a key's LFU counter by one. 0 means never.
    lfu_decay_time: u32 = "1", Integer(0, INT);
    /// Sample the traffic for MEMORY HITCURVE.
    hit_curve: bool = "yes", Switch;
    /// Move values in the background to give fragmented memory back.
    activedefrag: bool = "no", Switch;
    /// Wasted memory below which nothing is moved.
    active_defrag_ignore_bytes: u64 = "100mb", Memory(1, LONG);
    /// The percentage of waste below which nothing is moved.
    active_defrag_threshold_lower: u32 = "10", Integer(0, 1000);
}

topic! { packing "Compression and the disk tier"
    /// Compress cold strings, with dictionaries that the server trains.
    value_compression: bool = "no", Switch;
    /// A folder on an SSD, to which cold strings move before anything is evicted.
    tier_dir: Option<PathBuf> = "", Text, Immutable, Restatable;
    /// The most bytes of that disk to use. 0 means half of what is free at the start.
    tier_size: u64 = "0", Memory(0, LONG), Immutable, Restatable;
    /// For tests: compress every string before each command, or move it to the tier, or both.
    debug_pack_values: ForcedPacking = "no", Choice, Hidden;
    /// For tests: microseconds to add to each read and write of the tier.
    debug_tier_delay: u64 = "0", Integer(0, INT), Hidden;
}

topic! { encodings "Data types"
    /// The most fields in a packed hash.
    hash_max_listpack_entries | "hash-max-ziplist-entries": usize = "512", Integer(0, LONG);
    /// The longest field or value in a packed hash.
    hash_max_listpack_value | "hash-max-ziplist-value": usize = "64", Memory(0, LONG);
    /// The most elements in one block of a list, or -1 to -5 for blocks of 4 to 64 KB.
    list_max_listpack_size | "list-max-ziplist-size": i32 = "-2", Integer(-INT - 1, INT);
    /// The most members in a packed set of integers.
    set_max_intset_entries: usize = "512", Integer(0, LONG);
    /// The most members in any other packed set.
    set_max_listpack_entries: usize = "128", Integer(0, LONG);
    /// The longest member in a packed set.
    set_max_listpack_value: usize = "64", Integer(0, LONG);
    /// The most members in a packed sorted set.
    zset_max_listpack_entries | "zset-max-ziplist-entries": usize = "128", Integer(0, LONG);
    /// The longest member in a packed sorted set.
    zset_max_listpack_value | "zset-max-ziplist-value": usize = "64", Memory(0, LONG);
    /// The size at which a HyperLogLog turns dense.
    hll_sparse_max_bytes: usize = "3000", Memory(0, LONG);
    /// The largest block of a stream. 0 means no limit.
    stream_node_max_bytes: usize = "4096", Memory(0, LONG);
    /// The most entries in one block of a stream. 0 means no limit.
    stream_node_max_entries: usize = "100", Integer(0, LONG);
    /// Seconds for which a stream remembers the ID of an idempotent XADD.
    stream_idmp_duration: u64 = "100", Integer(1, 86400);
    /// How many such IDs it remembers for each producer.
    stream_idmp_maxsize: usize = "100", Integer(1, 10000);
    /// How many indexes of an array ARINFO counts as one slice. It must be a power of two.
    array_slice_size: u64 = "4096", Refined(Integer(256, 65536), |size: u64| {
        if size.is_power_of_two() { Ok(size) } else { Err("array-slice-size must be a power of two".into()) }
    });
    /// The most elements in a slice that ARINFO counts as sparse.
    array_sparse_kmax: u64 = "10", Integer(0, 256);
}

topic! { caching "Protecting the database"
    /// Shorten each relative TTL of a matching key by a random part, up to this percentage.
    ttl_jitter: Vec<JitterRule> = "", Words;
    /// After a GET has missed a matching key, other connections' GETs of it wait until it is written,
    /// for up to this many milliseconds.
    coalesce_misses: Vec<CoalesceRule> = "", Words;
    /// The false-positive rate of a Bloom filter that BF.ADD creates.
    bf_error_rate: f64 = "0.01", Probability;
    /// The items that such a filter holds before it grows.
    bf_initial_size: u64 = "100", Integer(1, 1 << 30);
    /// How many times larger each new layer of such a filter is. 0 means it never grows.
    bf_expansion_factor: u32 = "2", Integer(0, 32768);
    /// The items that a cuckoo filter which CF.ADD creates holds before it grows.
    cf_initial_size: u64 = "1024", Integer(2, 1 << 30);
    /// The slots in each bucket of a new cuckoo filter. More fill it better, with more false positives.
    cf_bucket_size: u16 = "2", Integer(1, 255);
    /// How many items a new cuckoo filter moves to make room for one, before it grows.
    cf_max_iterations: u16 = "20", Integer(1, 65535);
    /// How many times larger each new layer of a new cuckoo filter is. 0 means it never grows.
    cf_expansion_factor: u16 = "1", Integer(0, 32768);
    /// A cuckoo filter that has so many layers takes no further item.
    cf_max_expansions: usize = "32", Integer(1, 65536);
}
