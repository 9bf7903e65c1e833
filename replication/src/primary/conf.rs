//! What a replica tells its primary with REPLCONF and PSYNC.

use crate::stock_filter::REDIS_8;
use ostraca_config::Config;
use ostraca_persistence::rdb::Target;

/// The arguments of PSYNC.
pub struct Psync {
    pub replid: Vec<u8>,
    /// The first byte that the replica lacks, counted from 1.
    pub offset: i64,
}

/// What a replica has said of itself with REPLCONF.
#[derive(Clone, Default)]
pub struct ReplicaConf {
    pub port: u16,
    pub host: Option<String>,
    /// `capa eof`: it takes a snapshot whose length is not known ahead.
    pub takes_end_mark: bool,
    /// `capa psync2`: it takes a new replid with a partial resync.
    pub takes_new_replid: bool,
    pub is_ostraca: bool,
    /// `rdb-only`: it wants no stream.
    pub wants_only_snapshot: bool,
    /// Valkey names its version, from 8.0 on.
    pub valkey: Option<Target>,
    /// Redis names no version, but from 8.0 on it offers a second channel for the snapshot.
    pub is_redis_8: bool,
}

impl ReplicaConf {
    /// Which server the replica is, if its handshake or `redis-replica-version` tells.
    pub(super) fn target(&self, uses_psync: bool, config: &Config) -> Option<Target> {
        let is_tool = self.wants_only_snapshot || !uses_psync;
        let declared = Target::parse(&format!("redis-{}", config.redis_replica_version.name()));
        if self.is_ostraca {
            Some(Target::Ostraca)
        } else if self.valkey.is_some() {
            self.valkey
        } else if is_tool {
            Some(Target::NEWEST)
        } else if self.is_redis_8 {
            let is_8 = |it: &Target| matches!(it, Target::Redis(release) if *release >= REDIS_8);
            declared.filter(is_8).or(Some(Target::NEWEST))
        } else {
            declared
        }
    }
}
