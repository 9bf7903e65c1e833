//! Bytes that arrive on a link of the cluster bus, at a node that knows one other.

#![no_main]

use libfuzzer_sys::fuzz_target;
use ostraca_cluster::{Action, Cluster, Message, Publication, Settings, Time, Topology};
use ostraca_fuzz::seed;
use std::net::Ipv4Addr;

fn node(is_first: bool) -> Cluster {
    let flags = if is_first { ["myself,", ""] } else { ["", "myself,"] };
    let file = format!(
        "{} 127.0.0.1:1@2 {}master - 0 0 1 connected 0-99\n\
         {} 127.0.0.1:3@4 {}master - 0 0 2 connected 100-16383\n",
        "a".repeat(40),
        flags[0],
        "b".repeat(40),
        flags[1],
    );
    let settings = Settings { node_timeout: 1000, hostname: "host".into(), ..Settings::default() };
    let now = Time { monotonic: 0, wall: 1 << 40 };
    Cluster::new(Topology::from_file(&file, false).unwrap(), settings, now, 1)
}

fn accept(node: &mut Cluster) -> u64 {
    node.accept(Ipv4Addr::LOCALHOST.into(), Ipv4Addr::LOCALHOST.into())
}

/// Opens the links that a node asks for, and returns the packets that it then sends.
fn packets(node: &mut Cluster) -> Vec<Vec<u8>> {
    node.tick();
    let mut packets = Vec::new();
    for _ in 0..2 {
        for action in node.take_output().actions {
            match action {
                Action::Connect { link, .. } => node.connected(link),
                Action::Send(_, packet) => packets.push(packet.to_vec()),
                _ => {}
            }
        }
    }
    packets
}

/// A ping, a pong with extensions, and a message.
fn seeds() -> Vec<Vec<u8>> {
    let mut other = node(false);
    let mut seeds = packets(&mut other);
    let link = accept(&mut other);
    other.receive(link, &packets(&mut node(true))[0]).unwrap();
    other.publish(Publication {
        is_sharded: false,
        channel: b"news".into(),
        message: b"hi".into(),
    });
    seeds.extend(packets(&mut other));
    seeds.push(seeds.concat());
    seeds
}

fuzz_target!(init: seed(seeds), |data: &[u8]| {
    let (mut node, mut rest) = (node(true), data);
    let link = accept(&mut node);
    while let Ok(Some(length)) = Message::length(rest, |id| node.knows(id))
        && let Some(packet) = rest.split_off(..length)
        && node.receive(link, packet).is_ok()
    {
        for packet in packets(&mut node) {
            assert!(matches!(Message::decode(&packet), Ok(Some(_))), "it sends a bad packet");
        }
    }
    let file = node.topology().to_file(Time { monotonic: 0, wall: 0 });
    Topology::from_file(&file, false).expect("it can read its own file");
});
