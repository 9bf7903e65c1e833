//! Whole clusters in one thread, on a seeded network. `SEEDS=a..b` runs other seeds.

mod network;
mod packets;

use crate::{Cluster, FailoverMode, Flags, NodeId, SetSlot, SlotSet};
use network::Network;
use std::collections::{BTreeMap, BTreeSet};

const TIMEOUT: i64 = 1000;

fn number_from(variable: &str) -> Option<usize> {
    std::env::var(variable).ok().map(|text| text.parse().expect("a number"))
}

fn seeds(usual: std::ops::Range<u64>) -> std::ops::Range<u64> {
    let Ok(text) = std::env::var("SEEDS") else { return usual };
    let (first, end) = text.split_once("..").expect("SEEDS=a..b");
    first.parse().unwrap()..end.parse().unwrap()
}

fn owners(cluster: &Cluster) -> BTreeMap<NodeId, &SlotSet> {
    let voters = cluster.topology().nodes().filter(|node| node.is_voter());
    voters.map(|node| (node.id, &node.slots)).collect()
}

/// Every running node is up, has the same owner for each slot, and owns slots or follows an owner.
fn agrees(network: &Network) -> bool {
    let first = owners(network.running().next().expect("some node runs"));
    network.running().all(|cluster| {
        let is_in_shard = first.contains_key(&cluster.topology().my_leader().id);
        cluster.is_up() && is_in_shard && owners(cluster) == first
    })
}

#[track_caller]
fn run_until(network: &mut Network, what: &str, holds: impl Fn(&Network) -> bool) {
    for _ in 0..600 {
        if holds(network) {
            return;
        }
        network.run_for(network.node_timeout / 10);
    }
    let time = crate::Time { monotonic: network.now, wall: network.now };
    let views: Vec<_> = network.running().take(6).map(|it| it.topology().to_file(time)).collect();
    panic!("never {what}:\n{:.9000}", views.join("\n"));
}

fn settled(count: usize, primaries: usize) -> Network {
    let mut network = Network::formed(1, count, primaries, TIMEOUT);
    run_until(&mut network, "up", agrees);
    network
}

fn is_primary(network: &Network, index: usize) -> bool {
    network.cluster(index).topology().myself().is_voter()
}

/// Runs random faults, then heals them all.
fn storm(seed: u64, count: usize, voters_forget: bool) -> Network {
    let primaries = if count < 9 { count.min(3) } else { count / 3 };
    let mut network = Network::formed(seed, count, primaries, TIMEOUT);
    network.voters_forget = voters_forget;
    network.run_for(2500);
    for _ in 0..if count > 30 { 8 } else { 30 } {
        let random = &mut network.random.fork();
        let index = random.usize(..count);
        match random.u8(..10) {
            0 | 1 => network.crash(index),
            2 => (0..count).for_each(|index| network.restart(index)),
            3 => {
                let share = random.u8(2..6);
                for machine in &mut network.machines {
                    machine.side = u8::from(random.u8(..share) == 0);
                }
            }
            4 => network.machines.iter_mut().for_each(|machine| machine.side = 0),
            5 => network.max_delay = [2, 50, 400][random.usize(..3)],
            6 => {
                network.machines[index].clock_error =
                    random.i64(-3_600_000..3_600_000) >> random.u8(..12)
            }
            7 => network.machines[index].crashes_at_save = true,
            _ => {
                // The replicas of one primary stand at the same moment.
                let mode = if random.bool() { FailoverMode::Force } else { FailoverMode::Agreed };
                for sibling in (index % primaries..count).step_by(primaries) {
                    network.with(sibling, |cluster| cluster.failover(mode));
                }
            }
        }
        network.run_for(random.i64(1..2 * TIMEOUT));
    }
    network.max_delay = 5;
    for index in 0..count {
        network.machines[index].side = 0;
        network.machines[index].crashes_at_save = false;
        network.restart(index);
    }
    network
}

fn check_storm(seed: u64, count: usize) -> usize {
    println!("seed {seed}, {count} nodes");
    let mut network = storm(seed, count, false);
    run_until(&mut network, "one owner for each slot", agrees);
    assert_eq!(network.double_wins, 0, "two nodes won one epoch");
    network.winners.len()
}

#[test]
fn small_clusters_elect_one_winner_an_epoch_and_agree_once_healed() {
    let seeds = seeds(0..40);
    let elections: usize =
        seeds.clone().map(|seed| check_storm(seed, 3 + seed as usize % 13)).sum();
    println!("{elections} elections were won");
    assert!(elections >= seeds.count(), "the faults caused too few elections");
}

#[test]
fn large_clusters_do_too() {
    for seed in seeds(0..2) {
        check_storm(seed, [100, 40][seed as usize % 2]);
    }
}

#[test]
fn a_broken_vote_rule_is_caught() {
    assert!((0..40).any(|seed| storm(seed, 9, true).double_wins > 0));
}

#[test]
fn strangers_meet_in_a_chain_and_part_their_epochs() {
    let mut network = Network::of_strangers(2, 12, TIMEOUT);
    for index in 0..12 {
        let slots = (0..16_384).filter(|slot| slot % 12 == index as u16).collect();
        network.with(index, |cluster| cluster.add_slots(&slots).unwrap());
        network.meet(index, index.saturating_sub(1));
    }
    run_until(&mut network, "distinct epochs", |network| {
        let epochs = |it: &Cluster| it.topology().nodes().map(|it| it.config_epoch).collect();
        agrees(network) && network.running().map(epochs).all(|it: BTreeSet<_>| it.len() == 12)
    });
}

#[test]
fn a_primary_that_is_cut_off_stops_and_is_replaced() {
    let mut network = settled(6, 3);
    network.machines[0].side = 1;
    network.run_for(TIMEOUT * 3 / 2 + 300);
    assert!(!network.cluster(0).is_up());
    run_until(&mut network, "a failover", |network| is_primary(network, 3));
    network.machines[0].side = 0;
    run_until(&mut network, "agreement", |network| {
        assert!(!(network.cluster(0).is_up() && is_primary(network, 0)));
        agrees(network)
    });
    assert_eq!(network.cluster(0).topology().myself().primary, Some(network.id(3)));
}

#[test]
fn a_manual_failover_waits_for_the_paused_offset() {
    let mut network = settled(6, 3);
    network.with(3, |cluster| cluster.failover(FailoverMode::Agreed).unwrap());
    run_until(&mut network, "a failover", |network| is_primary(network, 3) && agrees(network));
    assert_eq!(network.cluster(0).pause(), None);
    // The simulated replica never gets past offset 1.
    network.reports_pauses = false;
    network.with(0, |cluster| cluster.failover(FailoverMode::Agreed).unwrap());
    while network.cluster(3).pause().is_none() {
        network.run_for(1);
    }
    network.with(3, |cluster| cluster.paused(cluster.pause().unwrap(), 2));
    network.run_for(11_000);
    assert!(is_primary(&network, 3) && network.cluster(3).pause().is_none());
}

#[test]
fn a_replica_that_is_still_syncing_does_not_take_over_at_an_equal_offset() {
    let mut network = settled(6, 3);
    network.machines[3].is_linked = false;
    network.with(3, |cluster| cluster.failover(FailoverMode::Agreed).unwrap());
    network.run_for(11_000);
    assert!(is_primary(&network, 0) && network.winners.is_empty());
}

#[test]
fn a_spare_replica_moves_to_an_orphan() {
    let mut network = settled(7, 3);
    network.crash(4);
    let orphan = Some(network.id(1));
    let moved = |network: &Network| {
        [3, 6]
            .iter()
            .filter(|it| network.cluster(**it).topology().myself().primary == orphan)
            .count()
    };
    run_until(&mut network, "a migration", |network| moved(network) > 0);
    network.run_for(10_000);
    assert_eq!(moved(&network), 1);
}

#[test]
fn forgetting_on_one_node_reaches_all() {
    let mut network = settled(6, 3);
    let id = network.id(5);
    network.crash(5);
    network.with(0, |cluster| cluster.forget(id.as_ref()).unwrap());
    let is_gone = |network: &Network| network.running().all(|it| it.topology().node(id).is_none());
    run_until(&mut network, "forgotten", is_gone);
    network.run_for(70_000);
    assert!(is_gone(&network));
}

#[test]
fn an_imported_slot_wins_and_its_old_owner_drops_the_keys() {
    let mut network = settled(3, 3);
    let (source, target) = (network.id(2), network.id(0));
    network.with(0, |cluster| {
        cluster.set_slot(16_000, SetSlot::Importing(source.as_ref()), false).unwrap();
        cluster.set_slot(16_000, SetSlot::Node(target.as_ref()), false).unwrap();
    });
    run_until(&mut network, "agreement", agrees);
    assert_eq!(network.cluster(1).topology().owner(16_000).unwrap().id, target);
    assert_eq!(network.with(2, Cluster::take_lost_slots), Some(SlotSet::from_iter([16_000])));
}

/// `NODES=1000 cargo test -p ostraca-cluster traffic -- --nocapture` gives the manual's figure.
#[test]
fn a_quiet_cluster_has_less_traffic_than_a_ping_for_each_pair() {
    const NODE_TIMEOUT: i64 = 15_000;
    let count = number_from("NODES").unwrap_or(100);
    let mut network = Network::formed(3, count, count / 2, NODE_TIMEOUT);
    network.run_for(NODE_TIMEOUT);
    let totals = |network: &Network| {
        let packets = network.running().flat_map(|cluster| cluster.sent.packets).sum::<u64>();
        [packets, network.running().map(|cluster| cluster.sent.bytes).sum()]
    };
    let before = totals(&network);
    network.run_for(2 * NODE_TIMEOUT);
    let node_seconds = (count as i64 * 2 * NODE_TIMEOUT / 1000) as f64;
    let [packets, bytes] =
        [0, 1].map(|at| (totals(&network)[at] - before[at]) as f64 / node_seconds);
    println!("{count} nodes: each sends {packets:.1} packets and {:.0} kB a second", bytes / 1e3);
    assert!(agrees(&network));
    assert!(
        network.running().flat_map(|it| it.topology().nodes()).all(|it| !it.is(Flags::FAILING))
    );
    let for_each_pair = 2.0 * count as f64 / (NODE_TIMEOUT as f64 / 2000.0);
    assert!(packets < for_each_pair / 2.0);
}
