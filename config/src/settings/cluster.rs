//! Being a node of a Redis Cluster, or looking like one.

topic! { cluster "Cluster"
    /// Be a node of a Redis Cluster.
    cluster_enabled: bool = "no", Switch, Immutable;
    /// Answer cluster clients as the one primary of all slots, without being in a cluster.
    cluster_emulation: bool = "no", Switch, Immutable, Restatable;
    /// The file in which the node keeps its id and its view of the cluster.
    cluster_config_file: Option<PathBuf> = "nodes.conf", Text, Immutable;
    /// The port of the bus. 0 means 10,000 above the port for clients.
    cluster_port: u16 = "0", PORT, Immutable;
    /// Use TLS on the bus, and for MIGRATE.
    tls_cluster: bool = "no", Switch;
    /// Milliseconds of silence after which a node is suspected of having failed.
    cluster_node_timeout: i64 = "15000", Integer(0, LONG);
    /// Refuse every key while some slot has no working primary.
    cluster_require_full_coverage: bool = "yes", Switch;
    /// Answer reads while the cluster is down.
    cluster_allow_reads_when_down: bool = "no", Switch;
    /// Serve shard channels while the cluster is down.
    cluster_allow_pubsubshard_when_down: bool = "yes", Switch;
    /// Keep this replica from replacing a failed primary, unless CLUSTER FAILOVER asks.
    cluster_replica_no_failover | "cluster-slave-no-failover": bool = "no", Switch;
    /// A replica does not replace a primary that it lost more than this many node timeouts before.
    /// 0 means no limit.
    cluster_replica_validity_factor | "cluster-slave-validity-factor": i64 = "10", Integer(0, INT);
    /// Let a spare replica move to a primary that has none, and a primary that has lost its last slot
    /// become a replica.
    cluster_allow_replica_migration: bool = "yes", Switch;
    /// The replicas that a primary keeps when one moves away.
    cluster_migration_barrier: usize = "1", Integer(0, INT);
    /// Unsent bytes at which a link of the bus is dropped. 0 means 1 GB.
    cluster_link_sendbuf_limit: usize = "0", Memory(0, LONG);
    /// The address that other nodes and clients are told, if not the one that they see.
    cluster_announce_ip: Option<String> = "", Refined(Text, cluster::ip_or_hostname);
    /// The port that they are told. 0 means `port`.
    cluster_announce_port: u16 = "0", PORT;
    /// The TLS port that they are told. 0 means `tls-port`.
    cluster_announce_tls_port: u16 = "0", PORT;
    /// The bus port that other nodes are told. 0 means the one that it listens on.
    cluster_announce_bus_port: u16 = "0", PORT;
    /// A hostname for clients.
    cluster_announce_hostname: Option<String> = "", Refined(Text, cluster::hostname);
    /// A name for this node in the server logs of the others.
    cluster_announce_human_nodename: Option<String> = "", Refined(Text, cluster::node_name);
    /// How redirections and CLUSTER SLOTS name a node.
    cluster_preferred_endpoint_type: EndpointType = "ip", Choice;
    /// What CLUSTER SLOT-STATS tells besides the number of keys.
    cluster_slot_stats_enabled: SlotStats = "no", Words;
}

type Name = Option<String>;

fn checked(
    name: Name,
    most: usize,
    is_allowed: fn(char) -> bool,
    rule: &str,
) -> Result<Name, String> {
    match &name {
        Some(text) if text.len() > most => Err(format!("It must have at most {most} characters")),
        Some(text) if !text.chars().all(is_allowed) => Err(rule.into()),
        _ => Ok(name),
    }
}

pub(super) fn hostname(name: Name) -> Result<Name, String> {
    let rule = "Hostnames may only contain alphanumeric characters, hyphens or dots";
    checked(name, 255, |it| it.is_ascii_alphanumeric() || "-.".contains(it), rule)
}

/// The bus has room for 45 bytes.
pub(super) fn ip_or_hostname(name: Name) -> Result<Name, String> {
    if name.as_ref().is_some_and(|text| text.parse::<std::net::IpAddr>().is_ok()) {
        return Ok(name);
    }
    checked(hostname(name)?, 45, |_| true, "")
}

pub(super) fn node_name(name: Name) -> Result<Name, String> {
    let rule = "Announced human node name contained invalid character";
    checked(name, 255, |it| it.is_ascii_alphanumeric() || "-._/:".contains(it), rule)
}
