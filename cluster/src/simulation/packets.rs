//! Packets that no healthy node of this crate would send.

use super::network::Network;
use super::{agrees, is_primary, run_until, settled};
use crate::{Action, BadPacket, Body, Cluster, FailoverMode, Flags, Message, Time, Topology};
use std::net::Ipv4Addr;

/// A node, and a heartbeat that another has sent to it.
fn node_and_heartbeat() -> (Cluster, Vec<u8>) {
    let mut network = settled(6, 3);
    let packet = heartbeat(&mut network);
    (network.machines[0].cluster.take().unwrap(), packet)
}

/// Takes node 1 out of the network for it.
fn heartbeat(network: &mut Network) -> Vec<u8> {
    let mut sender = network.machines[1].cluster.take().unwrap();
    sender.bump_epoch();
    let packet = sender.take_output().actions.into_iter().find_map(|action| match action {
        Action::Send(_, packet) => Some(packet.to_vec()),
        _ => None,
    });
    packet.unwrap()
}

fn deliver(cluster: &mut Cluster, packet: &[u8]) -> Result<(), BadPacket> {
    let link = cluster.accept(Ipv4Addr::LOCALHOST.into(), Ipv4Addr::LOCALHOST.into());
    let outcome = cluster.receive(link, packet);
    cluster.closed(link);
    outcome
}

fn set_length(packet: &mut [u8], length: usize) {
    packet[4..8].copy_from_slice(&(length as u32).to_be_bytes());
}

#[test]
fn damaged_packets_break_nothing() {
    let ((mut cluster, good), mut random) = (node_and_heartbeat(), fastrand::Rng::with_seed(1));
    assert_eq!(Message::decode(&good).unwrap().unwrap().encode(), good);
    let mut refused = 0;
    for _ in 0..5000 {
        let mut packet = good.clone();
        for _ in 0..random.usize(1..4) {
            // The bitmap of slots is most of a packet, and any value of it is valid.
            let at =
                if random.bool() { random.usize(8..82) } else { random.usize(2126..good.len()) };
            packet[at] = [0, 1, 2, b'a', b' ', b'\n', 255][random.usize(..7)];
        }
        refused += usize::from(deliver(&mut cluster, &packet).is_err());
        cluster.tick();
        if let Some(file) = cluster.take_output().file {
            Topology::from_file(&file, false).expect("no packet spoils the file");
        }
    }
    assert!((500..4500).contains(&refused), "{refused}");
    for length in 8..good.len() {
        let mut packet = good[..length].to_vec();
        set_length(&mut packet, length);
        assert!(deliver(&mut cluster, &packet).is_err());
    }
}

#[test]
fn a_candidates_late_heartbeat_does_not_undo_its_election() {
    let mut network = settled(6, 3);
    let old_epoch = network.cluster(0).topology().myself().config_epoch;
    network.with(3, |cluster| cluster.failover(FailoverMode::Agreed).unwrap());
    run_until(&mut network, "a failover", |network| is_primary(network, 3) && agrees(network));
    let (old, winner) = (network.id(0), network.cluster(3).topology().myself().clone());
    let mut late = Message::decode(&heartbeat(&mut network)).unwrap().unwrap();
    let header = &mut late.header;
    (header.sender, header.flags, header.primary) = (winner.id, Flags::REPLICA, Some(old));
    (header.current_epoch, header.config_epoch) = (winner.config_epoch, old_epoch);
    header.slots = winner.slots.clone();

    let mut observer = network.machines[2].cluster.take().unwrap();
    deliver(&mut observer, &late.encode()).unwrap();
    assert_eq!(observer.topology().node(winner.id).unwrap().slots, winner.slots);
}

#[test]
fn only_a_known_node_may_announce_a_long_packet() {
    let (_, mut packet) = node_and_heartbeat();
    assert_eq!(Message::length(&packet[..20], |_| false), Ok(None));
    assert!(Message::length(b"*1", |_| true).is_err());
    set_length(&mut packet, 100 << 20);
    assert!(Message::length(&packet, |_| true).is_err());
    packet[13] = crate::Kind::Publish as u8;
    assert!(Message::length(&packet, |_| false).is_err());
    assert_eq!(Message::length(&packet, |_| true), Ok(Some(100 << 20)));
}

#[test]
fn extension_four_is_an_address_only_from_valkey() {
    for (is_valkey, expected) in [(false, ""), (true, "127.0.0.9")] {
        let (mut cluster, mut packet) = node_and_heartbeat();
        packet.extend(b"\0\0\0\x18\0\x04\0\x00127.0.0.9\0\0\0\0\0\0\0");
        packet[2215] += 1;
        packet[2250] |= u8::from(is_valkey) << 3;
        let length = packet.len();
        set_length(&mut packet, length);
        let message = Message::decode(&packet).unwrap().unwrap();
        assert!(matches!(&message.body, Body::Heartbeat(it) if it.client_ip == expected));
        assert_eq!(message.encode().len(), length - 24, "it is never sent on");
        deliver(&mut cluster, &packet).unwrap();
        assert!(!cluster.topology().to_file(Time { monotonic: 0, wall: 0 }).contains("0.0.9"));
    }
}
