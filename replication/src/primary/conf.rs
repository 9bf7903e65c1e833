//! What a replica tells its primary with REPLCONF and PSYNC.

use ostraca_config::Config;
use ostraca_persistence::rdb::Target;

/// The arguments of PSYNC.
pub struct Psync {
    pub replid: Vec<u8>,
    /// The first byte that the replica lacks, counted from 1.
    pub offset: i64,
    /// See [`super::Primary::missed`].
    pub filtered: Option<super::Filtered>,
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
    /// Valkey names its version, from 8.0 on. Redis's is found by a [`super::probe`].
    pub release: Option<Target>,
    /// Redis names no version, but from 8.0 on it offers a second channel for the snapshot.
    pub is_redis_8: bool,
}

impl ReplicaConf {
    /// Whether it is a Redis server that listens on a port.
    pub fn needs_probe(&self) -> bool {
        let is_redis = !self.is_ostraca && self.release.is_none() && !self.wants_only_snapshot;
        is_redis && self.port != 0
    }

    /// Which server the replica is, as far as it or `redis-replica-version` tells.
    pub(super) fn target(&self, uses_psync: bool, config: &Config) -> Target {
        let oldest = if self.is_redis_8 { (8, 0) } else { (6, 2) };
        let declared = Target::parse(&format!("redis-{}", config.redis_replica_version.name()));
        match (self.release, declared) {
            _ if self.is_ostraca => Target::Ostraca,
            (Some(known), _) => known,
            _ if self.wants_only_snapshot || !uses_psync => Target::NEWEST,
            (_, Some(target @ Target::Redis(release, _))) if release >= oldest => target,
            _ => Target::RedisFrom(oldest),
        }
    }
}
