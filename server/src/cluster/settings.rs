//! From the server's settings to the cluster's.

use ostraca_cluster::{Address, Settings};
use ostraca_config::Config;

/// Longer than any wait matters, and short enough that multiples of it do not overflow.
const LONGEST_TIMEOUT: i64 = 1 << 40;

/// Refuses the settings that cannot go together with cluster mode.
pub fn check(config: &Config) -> Result<(), String> {
    let conflict = match config {
        Config { cluster_enabled: false, .. } => return Ok(()),
        Config { cluster_emulation: true, .. } => "cluster-emulation: choose one of the two",
        Config { replicaof: Some(_), .. } => "replicaof: use CLUSTER REPLICATE",
        Config { memcached_port: 1.., .. } => {
            "memcached-port, since a memcached client cannot be sent to another node"
        }
        _ => return bus_port(config).map(drop),
    };
    Err(format!("cluster-enabled cannot be used with {conflict}"))
}

pub(super) fn bus_port(config: &Config) -> Result<u16, String> {
    let (name, port) =
        if config.tls_cluster { ("tls-port", config.tls_port) } else { ("port", config.port) };
    match (config.cluster_port, port.checked_add(10_000)) {
        _ if port == 0 => Err(format!("cluster-enabled needs a {name} (tls-cluster says which)")),
        (0, None) => Err(format!("{name} {port} leaves no room for the bus: set cluster-port")),
        (0, Some(port)) | (port, _) => Ok(port),
    }
}

/// What this server tells others to connect to.
pub(super) fn announced(config: &Config, bus_port: u16) -> Address {
    let either = |announced, own| if announced == 0 { own } else { announced };
    Address {
        ip: config.cluster_announce_ip.clone().unwrap_or_default(),
        port: either(config.cluster_announce_port, config.port),
        tls_port: either(config.cluster_announce_tls_port, config.tls_port),
        bus_port: either(config.cluster_announce_bus_port, bus_port),
    }
}

pub(super) fn of(config: &Config, bus_port: u16) -> Settings {
    let node_timeout = config.cluster_node_timeout.min(LONGEST_TIMEOUT);
    let (factor, ping_period) =
        (config.cluster_replica_validity_factor, config.repl_ping_replica_period);
    let max_data_age =
        node_timeout.saturating_mul(factor).saturating_add(1000 * ping_period as i64);
    Settings {
        address: announced(config, bus_port),
        hostname: config.cluster_announce_hostname.clone().unwrap_or_default(),
        name: config.cluster_announce_human_nodename.clone().unwrap_or_default(),
        uses_tls: config.tls_cluster,
        node_timeout,
        requires_full_coverage: config.cluster_require_full_coverage,
        allows_replica_migration: config.cluster_allow_replica_migration,
        migration_barrier: config.cluster_migration_barrier,
        never_fails_over: config.cluster_replica_no_failover,
        max_data_age: (factor > 0).then_some(max_data_age),
    }
}
