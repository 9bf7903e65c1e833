//! The subcommands that describe the cluster. They need no shard, and work under emulation too.

use super::{ASKS, INSPECTS, refused, speaks_cluster};
use crate::admin::prelude::*;
use crate::cluster::{self, endpoint};
use ostraca_cluster::{Flags, Kind, Listing, Node, NodeId, Topology};
use ostraca_config::EndpointType;
use ostraca_keyspace::routes::wants_tls;
use ostraca_runtime::lock;
use std::collections::BTreeMap;

/// Calls `describe` with the real cluster or the emulated one.
fn view(server: &Server, db: &Call, describe: impl FnOnce(&Topology) -> Outcome) -> Outcome {
    speaks_cluster(db)?;
    match server.cluster.get() {
        Some(member) => describe(member.lock().topology()),
        None => describe(&cluster::emulated(&server.replication, db)),
    }
}

pub const INFO: Command = Command {
    name: "info",
    summary: "Tells whether the cluster is up, and counts its slots, nodes and packets.",
    arity: Exactly(2),
    flags: ASKS,
    run: Run::Connection(info),
    ..Command::DEFAULT
};

fn info(server: &Server, db: &mut Call, _: Args, reply: &mut Reply) -> Outcome {
    speaks_cluster(db)?;
    let (is_up, figures) = figures(server)
        .unwrap_or_else(|| (true, topology_figures(&cluster::emulated(&server.replication, db))));
    let lines: String = figures.iter().map(|(name, value)| format!("{name}:{value}\r\n")).collect();
    reply.verbatim(format!("cluster_state:{}\r\n{lines}", if is_up { "ok" } else { "fail" }));
    Ok(())
}

fn topology_figures(topology: &Topology) -> Vec<(String, u64)> {
    let health = topology.health();
    let count = |flags| topology.nodes().filter(|node| node.is(flags)).count() as u64;
    let figures = [
        ("cluster_slots_assigned", health.slots_assigned as u64),
        (
            "cluster_slots_ok",
            (health.slots_assigned - health.slots_pfail - health.slots_fail) as u64,
        ),
        ("cluster_slots_pfail", health.slots_pfail as u64),
        ("cluster_slots_fail", health.slots_fail as u64),
        ("cluster_known_nodes", topology.nodes().len() as u64),
        ("cluster_size", health.size as u64),
        ("cluster_current_epoch", topology.current_epoch),
        ("cluster_my_epoch", topology.my_leader().config_epoch),
        ("ostraca_cluster_failing_nodes", count(Flags::FAILING)),
        ("ostraca_cluster_my_slots", topology.myself().slots.len() as u64),
        (
            "ostraca_cluster_open_slots",
            (topology.migrating.len() + topology.importing.len()) as u64,
        ),
    ];
    figures.map(|(name, value)| (name.into(), value)).into()
}

/// In cluster mode: whether the cluster is up, and the other fields of CLUSTER INFO.
pub fn figures(server: &Server) -> Option<(bool, Vec<(String, u64)>)> {
    let member = server.cluster.get()?;
    let cluster = member.lock();
    let mut figures = topology_figures(cluster.topology());
    for (direction, traffic) in [("sent", &cluster.sent), ("received", &cluster.received)] {
        for ((_, kind), count) in Kind::ALL.iter().zip(traffic.packets).filter(|it| it.1 > 0) {
            figures.push((format!("cluster_stats_messages_{kind}_{direction}"), count));
        }
        figures.push((format!("cluster_stats_messages_{direction}"), traffic.packets.iter().sum()));
        figures.push((format!("ostraca_cluster_bytes_{direction}"), traffic.bytes));
    }
    figures.extend(member.counts().map(|(name, value)| (name.into(), value)));
    Some((cluster.is_up(), figures))
}

pub const KEYSLOT: Command = Command {
    name: "keyslot",
    syntax: "key",
    summary: "Gives a key's slot.",
    arity: Exactly(3),
    run: Run::Connection(|_, db, args, reply| {
        speaks_cluster(db)?;
        reply.integer(ostraca_keyspace::slot_of(&args[2]).into());
        Ok(())
    }),
    ..INFO
};

pub const MYID: Command = Command {
    name: "myid",
    summary: "Gives this node's id.",
    run: Run::Connection(|server, db, _, reply| own_id(server, db, |node| node.id, reply)),
    ..INFO
};

pub const MYSHARDID: Command = Command {
    name: "myshardid",
    summary: "Gives the id that a primary and its replicas share.",
    run: Run::Connection(|server, db, _, reply| own_id(server, db, |node| node.shard_id, reply)),
    ..INFO
};

fn own_id(server: &Server, db: &Call, id: fn(&Node) -> NodeId, reply: &mut Reply) -> Outcome {
    view(server, db, |topology| {
        reply.bulk(id(topology.myself()));
        Ok(())
    })
}

fn line(topology: &Topology, node: &Node, db: &Call) -> String {
    let is_tls = wants_tls(db.client(), db.config());
    topology.describe(node, Listing::Client { is_tls }, cluster::now())
}

pub const NODES: Command = Command {
    name: "nodes",
    summary: "Gives a line for each node, with its address, role and slots.",
    run: Run::Connection(nodes),
    ..INFO
};

fn nodes(server: &Server, db: &mut Call, _: Args, reply: &mut Reply) -> Outcome {
    view(server, db, |topology| {
        reply
            .verbatim(topology.nodes().map(|it| line(topology, it, db) + "\n").collect::<String>());
        Ok(())
    })
}

pub const REPLICAS: Command = Command {
    name: "replicas",
    syntax: "node-id",
    summary: "Gives the lines of CLUSTER NODES for a primary's replicas.",
    arity: Exactly(3),
    flags: INSPECTS,
    run: Run::Connection(replicas),
    ..Command::DEFAULT
};

pub const SLAVES: Command =
    Command { name: "slaves", summary: "The older name of CLUSTER REPLICAS.", ..REPLICAS };

fn replicas(server: &Server, db: &mut Call, args: Args, reply: &mut Reply) -> Outcome {
    view(server, db, |topology| {
        let primary = topology.find(&args[2]).map_err(refused)?;
        if primary.is(Flags::REPLICA) {
            return Err("ERR The specified node is not a master".into());
        }
        let lines: Vec<_> =
            topology.replicas_of(primary.id).map(|it| line(topology, it, db)).collect();
        reply.bulks(lines.iter());
        Ok(())
    })
}

/// `online`, `loading` or `fail`. A replica tells an offset of 0 until it has its primary's data.
fn health(node: &Node, db: &Call) -> &'static str {
    if node.is(Flags::FAIL) {
        "fail"
    } else if node.is(Flags::REPLICA) && node.offset == 0 && db.config().cluster_enabled {
        "loading"
    } else {
        "online"
    }
}

pub const SLOTS: Command = Command {
    name: "slots",
    summary: "Lists the ranges of slots, each with the nodes that serve it.",
    run: Run::Connection(slots),
    ..INFO
};

fn slots(server: &Server, db: &mut Call, _: Args, reply: &mut Reply) -> Outcome {
    view(server, db, |topology| {
        let mut ranges = BTreeMap::new();
        for primary in topology.nodes().filter(|node| !node.slots.is_empty()) {
            let mut nodes = vec![primary];
            nodes.extend(topology.replicas_of(primary.id).filter(|it| health(it, db) == "online"));
            // Every node then gives the same answer, which lets clients compare them.
            nodes[1..].sort_unstable_by_key(|node| node.id);
            ranges.extend(primary.slots.ranges().map(|range| (range.into_inner(), nodes.clone())));
        }
        reply.array(ranges.len());
        for ((first, last), nodes) in ranges {
            reply.array(2 + nodes.len());
            reply.integer(first.into());
            reply.integer(last.into());
            for node in nodes {
                server_of_slots(node, db, reply);
            }
        }
        Ok(())
    })
}

fn server_of_slots(node: &Node, db: &Call, reply: &mut Reply) {
    let (endpoint, config) = (endpoint(node), db.config());
    reply.array(4);
    reply.bulk_or_null(endpoint.host(config));
    reply.integer(endpoint.port_for(db.client(), config).into());
    reply.bulk(node.id);
    let preferred = config.cluster_preferred_endpoint_type;
    let has_hostname = preferred != EndpointType::Hostname && !node.hostname.is_empty();
    let others = [
        (preferred != EndpointType::Ip, "ip", node.ip()),
        (has_hostname, "hostname", &node.hostname),
    ];
    reply.map(others.iter().filter(|it| it.0).count());
    for (_, name, value) in others.iter().filter(|it| it.0) {
        reply.bulk(name);
        reply.bulk(value);
    }
}

pub const SHARDS: Command = Command {
    name: "shards",
    summary: "Lists each primary's slots, with it and its replicas.",
    run: Run::Connection(shards),
    ..INFO
};

fn shards(server: &Server, db: &mut Call, _: Args, reply: &mut Reply) -> Outcome {
    view(server, db, |topology| {
        let mut shards = BTreeMap::<NodeId, Vec<&Node>>::new();
        for node in topology.nodes().filter(|node| !node.is(Flags::HANDSHAKE)) {
            shards.entry(node.shard_id).or_default().push(node);
        }
        reply.array(shards.len());
        for mut nodes in shards.into_values() {
            nodes.sort_unstable_by_key(|node| (node.slots.is_empty(), node.id));
            let ranges = nodes.iter().flat_map(|node| node.slots.ranges());
            let bounds: Vec<_> = ranges.flat_map(|range| [*range.start(), *range.end()]).collect();
            reply.map(2);
            reply.bulk("slots");
            reply.array(bounds.len());
            for bound in bounds {
                reply.integer(bound.into());
            }
            reply.bulk("nodes");
            reply.array(nodes.len());
            for node in nodes {
                node_of_shard(node, db, reply);
            }
        }
        Ok(())
    })
}

fn node_of_shard(node: &Node, db: &Call, reply: &mut Reply) {
    let ports = [("port", node.address.port), ("tls-port", node.address.tls_port)];
    let ports = ports.into_iter().filter(|(_, port)| *port != 0);
    reply.map(6 + ports.clone().count() + usize::from(!node.hostname.is_empty()));
    reply.bulk("id");
    reply.bulk(node.id);
    for (name, port) in ports {
        reply.bulk(name);
        reply.integer(port.into());
    }
    for text in ["ip", node.ip(), "endpoint", endpoint(node).host(db.config()).unwrap_or_default()]
    {
        reply.bulk(text);
    }
    if !node.hostname.is_empty() {
        reply.bulk("hostname");
        reply.bulk(&node.hostname);
    }
    reply.bulk("role");
    reply.bulk(if node.is(Flags::REPLICA) { "replica" } else { "master" });
    reply.bulk("replication-offset");
    reply.integer(node.offset as i64);
    reply.bulk("health");
    reply.bulk(health(node, db));
}

pub const LINKS: Command = Command {
    name: "links",
    summary: "Lists the connections of the bus.",
    run: Run::Connection(links),
    ..INFO
};

fn links(server: &Server, db: &mut Call, _: Args, reply: &mut Reply) -> Outcome {
    speaks_cluster(db)?;
    let Some(member) = server.cluster.get() else {
        reply.array(0);
        return Ok(());
    };
    let (unsent, now) = (lock(&member.unsent).clone(), cluster::now());
    let cluster = member.lock();
    let mut links: Vec<_> =
        cluster.links().filter_map(|(id, link)| Some((link.node?, id, link))).collect();
    links.sort_unstable_by_key(|(node, _, link)| (*node, link.ends.is_some()));
    reply.array(links.len());
    for (node, id, link) in links {
        let unsent = unsent.get(&id).copied().unwrap_or(0);
        reply.map(6);
        reply.bulk("direction");
        reply.bulk(if link.ends.is_some() { "from" } else { "to" });
        reply.bulk("node");
        reply.bulk(node);
        reply.bulk("create-time");
        reply.integer(now.wall_or_zero(Some(link.created)));
        reply.bulk("events");
        reply.bulk(if unsent > 0 { "rw" } else { "r" });
        for name in ["send-buffer-allocated", "send-buffer-used"] {
            reply.bulk(name);
            reply.count(unsent);
        }
    }
    Ok(())
}
