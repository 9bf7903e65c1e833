//! Machines, their disks and clocks, and the connections between them.
//!
//! A connection keeps its packets in order, as TCP does. Across a partition they wait, so they arrive
//! late if it heals before either end gives up. A crash may strike between a save and its packets.

use crate::{
    Action, Address, Cluster, Flags, LinkId, Node, NodeId, Progress, SLOTS, Settings, Slot,
    TICK_MILLISECONDS, Time, Topology,
};
use fastrand::Rng;
use std::collections::{BTreeMap, HashMap};
use std::net::{IpAddr, Ipv4Addr};
use std::sync::Arc;

const WALL_AT_START: i64 = 1_800_000_000_000;
const LOOPBACK: IpAddr = IpAddr::V4(Ipv4Addr::LOCALHOST);
/// A machine's bus port is this plus its index.
const FIRST_PORT: u16 = 10_000;

pub struct Machine {
    /// `None` while it is down.
    pub cluster: Option<Cluster>,
    disk: String,
    /// Counts its starts, so that nothing meant for an earlier process reaches it.
    life: u32,
    pub clock_error: i64,
    /// As a replica, it is in step with its primary.
    pub is_linked: bool,
    /// Machines on different sides cannot reach each other.
    pub side: u8,
    /// The far end of each link, and when the last packet on it is due.
    wires: HashMap<LinkId, (End, i64)>,
    /// It crashes during its next save, before or after the file is durable.
    pub crashes_at_save: bool,
}

#[derive(Clone, Copy)]
struct End {
    machine: u32,
    life: u32,
    link: LinkId,
}

enum Event {
    Tick(usize),
    Dial { from: End, to: usize },
    Connected(End),
    Packet { from: usize, to: End, bytes: Arc<Vec<u8>> },
    Closed { from: usize, to: End },
}

pub struct Network {
    pub machines: Vec<Machine>,
    pub random: Rng,
    pub now: i64,
    pub node_timeout: i64,
    pub max_delay: i64,
    /// Breaks the vote rule: voters forget whom they have voted for.
    pub voters_forget: bool,
    /// A primary that has paused soon finds its last offset, which its replicas have too.
    pub reports_pauses: bool,
    /// The winner of each epoch's election.
    pub winners: BTreeMap<u64, NodeId>,
    pub double_wins: usize,
    events: BTreeMap<(i64, u64), Event>,
    sequence: u64,
}

fn address(index: usize) -> Address {
    let bus_port = FIRST_PORT + index as u16;
    Address { ip: LOOPBACK.to_string(), port: bus_port - 5000, tls_port: 0, bus_port }
}

impl Network {
    /// Machines that know nothing of each other.
    pub fn of_strangers(seed: u64, count: usize, node_timeout: i64) -> Self {
        let mut network = Self {
            machines: Vec::new(),
            random: Rng::with_seed(seed),
            now: 0,
            node_timeout,
            max_delay: 2,
            voters_forget: false,
            reports_pauses: true,
            winners: BTreeMap::new(),
            double_wins: 0,
            events: BTreeMap::new(),
            sequence: 0,
        };
        for index in 0..count {
            network.machines.push(Machine {
                cluster: None,
                disk: String::new(),
                life: 0,
                clock_error: 0,
                is_linked: true,
                side: 0,
                wires: HashMap::new(),
                crashes_at_save: false,
            });
            let topology = Topology::fresh(&mut network.random);
            network.boot(index, topology);
            let phase = network.random.i64(0..TICK_MILLISECONDS);
            network.schedule(phase, Event::Tick(index));
        }
        network
    }

    /// A formed cluster. The first machines are its primaries, and the others follow them in turn.
    pub fn formed(seed: u64, count: usize, primaries: usize, node_timeout: i64) -> Self {
        let mut network = Self::of_strangers(seed, count, node_timeout);
        let ids: Vec<_> = (0..count).map(|index| network.id(index)).collect();
        let node = |index: usize| {
            let mut node = Node::new(ids[index], Flags::REPLICA, address(index));
            node.shard_id = ids[index % primaries];
            if index < primaries {
                node.flags = Flags::PRIMARY;
                node.flags.set(Flags::MIGRATE_TO, index + primaries < count);
                node.config_epoch = index as u64 + 1;
                let bound = |index: usize| (index * SLOTS / primaries) as Slot;
                node.slots = (bound(index)..bound(index + 1)).collect();
            } else {
                node.primary = Some(ids[index % primaries]);
            }
            node
        };
        let nodes: Vec<_> = (0..count).map(node).collect();
        for index in 0..count {
            let mut topology = Topology::of(nodes[index].clone());
            topology.current_epoch = primaries as u64;
            topology.nodes.reserve_exact(count - 1);
            let mut others = nodes.clone();
            network.random.shuffle(&mut others);
            for node in others {
                topology.add(node);
            }
            network.boot(index, topology);
        }
        network
    }

    fn time(&self, index: usize) -> Time {
        Time {
            monotonic: self.now,
            wall: WALL_AT_START + self.now + self.machines[index].clock_error,
        }
    }

    fn boot(&mut self, index: usize, topology: Topology) {
        let settings = Settings {
            address: address(index),
            node_timeout: self.node_timeout,
            requires_full_coverage: true,
            allows_replica_migration: true,
            migration_barrier: 1,
            ..Settings::default()
        };
        let mut cluster = Cluster::new(topology, settings, self.time(index), self.random.u64(..));
        let machine = &mut self.machines[index];
        machine.disk = cluster.take_output().file.expect("a new node saves");
        machine.cluster = Some(cluster);
        machine.life += 1;
    }

    pub fn cluster(&self, index: usize) -> &Cluster {
        self.machines[index].cluster.as_ref().expect("it runs")
    }

    pub fn id(&self, index: usize) -> NodeId {
        self.cluster(index).topology().myself().id
    }

    pub fn running(&self) -> impl Iterator<Item = &Cluster> + Clone {
        self.machines.iter().filter_map(|machine| machine.cluster.as_ref())
    }

    pub fn meet(&mut self, index: usize, other: usize) {
        let Address { ip, port, bus_port, .. } = address(other);
        self.with(index, |cluster| cluster.meet(ip, port, bus_port));
    }

    pub fn crash(&mut self, index: usize) {
        self.machines[index].cluster = None;
        let mut wires: Vec<_> = self.machines[index].wires.drain().collect();
        wires.sort_by_key(|(link, _)| *link);
        for (_, (to, due)) in wires {
            self.schedule(due.max(self.now + 1), Event::Closed { from: index, to });
        }
    }

    pub fn restart(&mut self, index: usize) {
        if self.machines[index].cluster.is_none() {
            let topology = Topology::from_file(&self.machines[index].disk, false);
            self.boot(index, topology.expect("a node reads its own file"));
        }
    }

    fn schedule(&mut self, at: i64, event: Event) {
        self.sequence += 1;
        self.events.insert((at, self.sequence), event);
    }

    fn arrival(&mut self) -> i64 {
        self.now + self.random.i64(1..=self.max_delay)
    }

    /// Calls a machine's state machine, if it runs, and carries out what that asks for.
    pub fn with<T>(&mut self, index: usize, call: impl FnOnce(&mut Cluster) -> T) -> Option<T> {
        let time = self.time(index);
        let Machine { cluster, is_linked, .. } = &mut self.machines[index];
        let (cluster, is_linked) = (cluster.as_mut()?, *is_linked);
        // Siblings have equal offsets, so that they stand against each other as often as possible.
        cluster.advance(time, Progress { offset: 1, heard: Some(self.now), is_linked });
        if self.voters_forget {
            cluster.topology.last_vote_epoch = 0;
            for node in cluster.topology.nodes.values_mut() {
                node.voted_at = None;
            }
        }
        let candidacy = cluster.election.as_ref().and_then(|election| election.epoch);
        let result = call(cluster);
        if let Some(number) =
            cluster.pause().filter(|_| self.reports_pauses && self.random.u8(..4) == 0)
        {
            cluster.paused(number, 1);
        }
        let myself = cluster.topology().myself();
        if let Some(epoch) = candidacy.filter(|it| myself.is_voter() && myself.config_epoch == *it)
        {
            self.double_wins += usize::from(self.winners.insert(epoch, myself.id).is_some());
        }
        let output = cluster.take_output();
        if let Some(file) = output.file {
            let machine = &mut self.machines[index];
            let crashes = std::mem::take(&mut machine.crashes_at_save);
            if !crashes || self.random.bool() {
                machine.disk = file;
            }
            if crashes {
                self.crash(index);
                return Some(result);
            }
        }
        for action in output.actions {
            self.carry_out(index, action);
        }
        Some(result)
    }

    fn carry_out(&mut self, from: usize, action: Action) {
        let arrival = self.arrival();
        let Machine { wires, life, .. } = &mut self.machines[from];
        let (due, event) = match action {
            Action::Connect { link, port, .. } => {
                let from = End { machine: from as u32, life: *life, link };
                (arrival, Event::Dial { from, to: usize::from(port - FIRST_PORT) })
            }
            Action::Send(link, bytes) => {
                let Some((to, due)) = wires.get_mut(&link) else { return };
                *due = arrival.max(*due);
                (*due, Event::Packet { from, to: *to, bytes })
            }
            Action::Close(link) => {
                let Some((to, due)) = wires.remove(&link) else { return };
                (arrival.max(due), Event::Closed { from, to })
            }
            Action::Deliver(_) => return,
        };
        self.schedule(due, event);
    }

    pub fn run_for(&mut self, milliseconds: i64) {
        let (end, mut held) = (self.now + milliseconds, Vec::new());
        while let Some(next) = self.events.first_entry().filter(|next| next.key().0 <= end) {
            let (key, event) = next.remove_entry();
            self.now = self.now.max(key.0);
            match event {
                Event::Packet { from, to, .. } | Event::Closed { from, to }
                    if !self.reaches(from, to.machine as usize) =>
                {
                    held.push((key, event));
                }
                event => self.handle(event),
            }
        }
        // Sides change only between calls, and what was held keeps its order.
        self.events.extend(held);
        self.now = end;
    }

    fn reaches(&self, from: usize, to: usize) -> bool {
        self.machines[from].side == self.machines[to].side
    }

    fn at(&mut self, end: End, call: impl FnOnce(&mut Cluster)) {
        if self.machines[end.machine as usize].life == end.life {
            self.with(end.machine as usize, call);
        }
    }

    fn handle(&mut self, event: Event) {
        match event {
            Event::Tick(index) => {
                self.with(index, Cluster::tick);
                self.schedule(self.now + TICK_MILLISECONDS, Event::Tick(index));
            }
            Event::Dial { from, to } => self.dial(from, to),
            Event::Connected(end) => self.at(end, |cluster| cluster.connected(end.link)),
            Event::Packet { to, bytes, .. } => self.at(to, |cluster| {
                cluster.receive(to.link, &bytes).expect("nodes send good packets")
            }),
            Event::Closed { to, .. } => {
                let machine = &mut self.machines[to.machine as usize];
                if machine.life == to.life {
                    machine.wires.remove(&to.link);
                }
                self.at(to, |cluster| cluster.closed(to.link));
            }
        }
    }

    fn dial(&mut self, from: End, to: usize) {
        let caller = from.machine as usize;
        let machine = &self.machines[caller];
        if !self.reaches(caller, to) || machine.life != from.life || machine.cluster.is_none() {
            return;
        }
        let arrival = self.arrival();
        let Some(link) = self.with(to, |cluster| cluster.accept(LOOPBACK, LOOPBACK)) else {
            return self.schedule(arrival, Event::Closed { from: to, to: from });
        };
        let far = End { machine: to as u32, life: self.machines[to].life, link };
        self.machines[caller].wires.insert(from.link, (far, arrival));
        self.machines[to].wires.insert(link, (from, arrival));
        self.schedule(arrival, Event::Connected(from));
    }
}
