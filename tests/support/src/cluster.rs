//! Cluster nodes of any vendor, and waits for what they think of each other.

use crate::{Launch, Server, free_port, wait_until};

/// Long enough that a loaded machine causes no failover. A test of failures lowers it.
const FLAGS: &str = "--cluster-enabled yes --cluster-node-timeout 20000 \
    --repl-diskless-sync-delay 0 --repl-ping-replica-period 1";

/// Starts a node that is in no cluster yet.
#[track_caller]
pub fn node(launch: &Launch) -> Server {
    launch.clone().flags(&format!("{FLAGS} --cluster-port {}", free_port())).start()
}

/// Starts primaries that share the slots evenly and in order, and waits until they serve.
#[track_caller]
pub fn primaries(launch: &Launch, count: usize) -> Vec<Server> {
    let nodes: Vec<_> = (0..count).map(|_| node(launch)).collect();
    for (index, node) in nodes.iter().enumerate() {
        let [first, end] = [index, index + 1].map(|index| index * 16_384 / count);
        node.client().ok(format!("CLUSTER ADDSLOTSRANGE {first} {}", end - 1));
        node.client().ok(format!("CLUSTER SET-CONFIG-EPOCH {}", index + 1));
    }
    for (index, node) in nodes.iter().enumerate() {
        meet(node, &nodes[..index]);
    }
    await_up(&nodes);
    nodes
}

pub fn id(node: &Server) -> String {
    node.client().call("CLUSTER MYID").text()
}

/// A field of CLUSTER INFO.
#[track_caller]
pub fn info(node: &Server, name: &str) -> String {
    let text = node.client().call("CLUSTER INFO").text();
    let value = text.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(':'));
    value.unwrap_or_else(|| panic!("CLUSTER INFO has no {name}")).into()
}

/// The line of CLUSTER NODES that `viewer` has for a node, or an empty one.
pub fn line(viewer: &Server, id: &str) -> String {
    let text = viewer.client().call("CLUSTER NODES").text();
    text.lines().find(|line| line.starts_with(id)).unwrap_or_default().into()
}

/// Introduces a node to others, and waits until all of them are connected to it, and it to them.
#[track_caller]
pub fn meet<'a>(node: &Server, others: impl IntoIterator<Item = &'a Server> + Clone) {
    let bus_port = node.client().call("CONFIG GET cluster-port").items()[1].text();
    for other in others.clone() {
        other.client().ok(format!("CLUSTER MEET 127.0.0.1 {} {bus_port}", node.port()));
    }
    for other in others {
        let sees = |viewer, node| line(viewer, &id(node)).contains(" connected");
        wait_until("the nodes know each other", || sees(node, other) && sees(other, node));
    }
}

/// Starts a replica of `primary`, one of `nodes`, and waits until it is in step and known as such.
#[track_caller]
pub fn replica(launch: &Launch, primary: &Server, nodes: &[Server]) -> Server {
    let (replica, primary_id) = (node(launch), id(primary));
    meet(&replica, nodes);
    replica.client().ok(format!("CLUSTER REPLICATE {primary_id}"));
    replica.client().wait_for_info("master_link_status", "up");
    for node in nodes {
        wait_until("the replica is known", || line(node, &id(&replica)).contains(&primary_id));
    }
    await_up([&replica]);
    replica
}

#[track_caller]
pub fn await_up<'a>(nodes: impl IntoIterator<Item = &'a Server>) {
    for node in nodes {
        wait_until("the cluster is up", || info(node, "cluster_state") == "ok");
    }
}

/// Waits until a replica has every write that its primary has answered.
#[track_caller]
pub fn catch_up(primary: &Server, replica: &Server) {
    let (mut primary, mut replica) = (primary.client(), replica.client());
    primary.call("WAIT 0 0");
    let offset = primary.info_number("master_repl_offset");
    wait_until("the replica has caught up", || replica.info_number("master_repl_offset") >= offset);
}
