//! `cluster-emulation`: a standalone server and its replicas, described as a cluster of one shard.
//!
//! A node's id follows from its address, so a primary and its replicas agree without a bus.

use super::settings::announced;
use crate::repl::Replication;
use ostraca_cluster::{Address, Flags, Node, NodeId, SlotSet, Topology};
use ostraca_keyspace::Call;
use std::net::SocketAddr;
use xxhash_rust::xxh3::{xxh3_64, xxh3_128};

fn node(address: Address, offset: u64) -> Node {
    let port = if address.port == 0 { address.tls_port } else { address.port };
    let name = format!("{}:{port}", address.ip);
    let id = format!("{:032x}{:08x}", xxh3_128(name.as_bytes()), xxh3_64(name.as_bytes()) as u32);
    let id = NodeId::parse(id.as_bytes()).expect("it is 40 hexadecimal digits");
    let mut node = Node::new(id, Flags::empty(), address);
    node.offset = offset;
    node.is_connected = true;
    node
}

/// Replication knows one port of the other server, so every client is told that one.
fn other(host: &str, port: u16, offset: u64) -> Node {
    let ip = host.replace(|it: char| !it.is_ascii_graphic(), "_");
    node(Address { ip, port, tls_port: port, bus_port: 0 }, offset)
}

/// The cluster as the caller should see it.
pub fn emulated(replication: &Replication, db: &Call<'_>) -> Topology {
    let config = db.config();
    let mut address = announced(config, 0);
    if address.ip.is_empty() {
        let local = db.client().peer.local_address.parse::<SocketAddr>();
        address.ip =
            local.map_or("127.0.0.1".into(), |local| local.ip().to_canonical().to_string());
    }
    let mut stream = replication.primary();
    replication.forget_closed(&mut stream);
    let offset = stream.backlog().offset();
    let mut myself = node(address, offset);
    myself.hostname = config.cluster_announce_hostname.clone().unwrap_or_default();
    let mut nodes = vec![myself];
    match &config.replicaof {
        Some(primary) => nodes.push(other(&primary.host, primary.port, offset)),
        None => {
            nodes.extend(stream.online().map(|it| other(it.host(), it.conf.port, it.acknowledged)))
        }
    }
    let primary = nodes[usize::from(config.replicaof.is_some())].id;
    for node in &mut nodes {
        node.shard_id = primary;
        if node.id == primary {
            node.flags = Flags::PRIMARY;
            node.slots = SlotSet::all();
        } else {
            node.flags = Flags::REPLICA;
            node.primary = Some(primary);
        }
    }
    let mut topology = Topology::of(nodes.remove(0));
    for node in nodes {
        topology.add(node);
    }
    topology
}
