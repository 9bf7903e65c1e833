//! The text of `nodes.conf` and of CLUSTER NODES: a line for each node.
//!
//! ```text
//! id ip:port@bus-port[,hostname[,name=value...]] flags primary ping pong epoch link slots...
//! vars currentEpoch 7 lastVoteEpoch 5
//! ```
//!
//! Invariant: what is written here opens in Redis and in Valkey, so it has only the fields that both
//! know. Reading skips the fields that only one of them has.

use crate::{Address, Flags, Node, NodeId, SLOTS, Slot, SlotSet, Time, Topology};
use std::fmt::Write;

const FLAG_WORDS: [(Flags, &str); 8] = [
    (Flags::MYSELF, "myself"),
    (Flags::PRIMARY, "master"),
    (Flags::REPLICA, "slave"),
    (Flags::PFAIL, "fail?"),
    (Flags::FAIL, "fail"),
    (Flags::HANDSHAKE, "handshake"),
    (Flags::NOADDR, "noaddr"),
    (Flags::NOFAILOVER, "nofailover"),
];

#[derive(Debug, thiserror::Error)]
pub enum BadFile {
    #[error("line {0} has {1}")]
    Line(usize, &'static str),
    #[error("no line has the flag myself")]
    NoMyself,
}

/// Who a node's line is for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Listing {
    File,
    Client { is_tls: bool },
}

impl Topology {
    pub fn to_file(&self, now: Time) -> String {
        let mut text = String::new();
        for node in self.nodes().filter(|node| !node.is(Flags::HANDSHAKE)) {
            text += &self.describe(node, Listing::File, now);
            text.push('\n');
        }
        let Self { current_epoch, last_vote_epoch, .. } = self;
        text + &format!("vars currentEpoch {current_epoch} lastVoteEpoch {last_vote_epoch}\n")
    }

    /// A node's line, without the line feed.
    pub fn describe(&self, node: &Node, listing: Listing, now: Time) -> String {
        let Node { id, address, hostname, .. } = node;
        let (ip, port) = match listing {
            Listing::File => (&*address.ip, address.port),
            Listing::Client { is_tls } => (node.ip(), address.client_port(is_tls)),
        };
        let mut line = format!("{id} {ip}:{port}@{}", address.bus_port);
        if listing == Listing::File || !hostname.is_empty() {
            _ = write!(line, ",{hostname}");
        }
        if listing == Listing::File {
            _ = write!(line, ",tls-port={}", address.tls_port);
            if !node.name.is_empty() {
                _ = write!(line, ",nodename={}", node.name);
            }
            _ = write!(line, ",shard-id={}", node.shard_id);
        }
        let flags: Vec<_> = FLAG_WORDS.iter().filter(|it| node.is(it.0)).map(|it| it.1).collect();
        let flags = if flags.is_empty() { "noflags".into() } else { flags.join(",") };
        let primary = node.primary.map_or("-".into(), |id| id.to_string());
        let [ping, pong] = [node.ping_sent, node.pong_received].map(|at| now.wall_or_zero(at));
        let epoch = self.leader_of(node).config_epoch;
        let is_connected = node.is_connected || node.is(Flags::MYSELF);
        let link = if is_connected { "connected" } else { "disconnected" };
        _ = write!(line, " {flags} {primary} {ping} {pong} {epoch} {link}");
        for range in node.slots.ranges() {
            _ = match range.into_inner() {
                (first, last) if first == last => write!(line, " {first}"),
                (first, last) => write!(line, " {first}-{last}"),
            };
        }
        if node.is(Flags::MYSELF) && node.is(Flags::PRIMARY) {
            for (slot, target) in &self.migrating {
                _ = write!(line, " [{slot}->-{target}]");
            }
            for (slot, source) in &self.importing {
                _ = write!(line, " [{slot}-<-{source}]");
            }
        }
        line
    }

    /// `uses_tls` says which port an old file means, where a line gives only one.
    pub fn from_file(text: &str, uses_tls: bool) -> Result<Self, BadFile> {
        let mut lines = Vec::new();
        let (mut current_epoch, mut last_vote_epoch) = (0, 0);
        for (line, number) in text.trim_start_matches('\u{feff}').lines().zip(1..) {
            let bad = |what| BadFile::Line(number, what);
            match &line.split_ascii_whitespace().collect::<Vec<_>>()[..] {
                [] => {}
                ["vars", pairs @ ..] => {
                    for pair in pairs.chunks(2) {
                        let value = || pair.get(1).and_then(|it| it.parse().ok());
                        match pair[0] {
                            "currentEpoch" => current_epoch = value().ok_or(bad("a bad epoch"))?,
                            "lastVoteEpoch" => {
                                last_vote_epoch = value().ok_or(bad("a bad epoch"))?
                            }
                            _ => {}
                        }
                    }
                }
                words => lines.push((number, read_line(words, uses_tls).map_err(bad)?)),
            }
        }
        let myself = lines.iter().position(|(_, line)| line.node.is(Flags::MYSELF));
        let (_, Line { node, migrating, importing }) =
            lines.remove(myself.ok_or(BadFile::NoMyself)?);
        let mut taken = node.slots.clone();
        let mut topology = Self { current_epoch, last_vote_epoch, ..Self::of(node) };
        for (number, Line { node, .. }) in lines {
            if topology.node(node.id).is_some() || node.is(Flags::MYSELF) {
                return Err(BadFile::Line(number, "a node that another line has too"));
            }
            if !taken.intersection(&node.slots).is_empty() {
                return Err(BadFile::Line(number, "a slot that another line has too"));
            }
            taken = taken.union(&node.slots);
            if !node.is(Flags::HANDSHAKE) {
                topology.add(node);
            }
        }
        let is_known = |(_, id): &(Slot, NodeId)| topology.nodes.contains_key(id);
        topology.migrating = migrating.into_iter().filter(is_known).collect();
        topology.importing = importing.into_iter().filter(is_known).collect();
        topology.settle();
        Ok(topology)
    }

    /// Works out what the file leaves unsaid.
    fn settle(&mut self) {
        let epochs = self.nodes().map(|node| node.config_epoch);
        self.current_epoch = epochs.fold(self.current_epoch, u64::max);
        let replicas: Vec<_> = self.nodes().filter_map(|it| Some((it.id, it.primary?))).collect();
        for (replica, primary) in replicas {
            self.add(Node::new(primary, Flags::PRIMARY | Flags::NOADDR, Address::default()));
            self.set_role(replica, Some(primary));
            // Its line shows its primary's epoch.
            self.nodes[&replica].config_epoch = 0;
        }
    }
}

struct Line {
    node: Node,
    migrating: Vec<(Slot, NodeId)>,
    importing: Vec<(Slot, NodeId)>,
}

fn read_line(words: &[&str], uses_tls: bool) -> Result<Line, &'static str> {
    let [id, address, flags, primary, _, _, epoch, _, slots @ ..] = words else {
        return Err("too few fields");
    };
    let node_id = |text: &str| NodeId::parse(text.as_bytes()).ok_or("a bad node id");
    let mut node = Node::new(node_id(id)?, Flags::empty(), Address::default());
    read_address(address, uses_tls, &mut node).ok_or("a bad address")?;
    for word in flags.split(',').filter(|word| *word != "noflags") {
        node.flags |= FLAG_WORDS.iter().find(|it| it.1 == word).ok_or("an unknown flag")?.0;
    }
    // A suspicion from before the restart says nothing now.
    node.flags -= Flags::PFAIL;
    node.primary = (*primary != "-").then(|| node_id(primary)).transpose()?;
    if node.primary == Some(node.id) {
        return Err("a node that follows itself");
    }
    node.config_epoch = epoch.parse().or(Err("a bad epoch"))?;
    let slot = |text: &str| {
        text.parse::<Slot>().ok().filter(|slot| usize::from(*slot) < SLOTS).ok_or("a bad slot")
    };
    let (mut ranges, mut migrating, mut importing) = (Vec::new(), Vec::new(), Vec::new());
    for word in slots {
        let word = word.trim_matches(['[', ']']);
        if let Some((number, target)) = word.split_once("->-") {
            migrating.push((slot(number)?, node_id(target)?));
        } else if let Some((number, source)) = word.split_once("-<-") {
            importing.push((slot(number)?, node_id(source)?));
        } else {
            let (first, last) = word.split_once('-').unwrap_or((word, word));
            ranges.push(slot(first)?..=slot(last)?);
        }
    }
    node.slots = ranges.into_iter().flatten().collect::<SlotSet>();
    Ok(Line { node, migrating, importing })
}

fn read_address(text: &str, uses_tls: bool, node: &mut Node) -> Option<()> {
    let mut fields = text.split(',');
    let (ip, ports) = fields.next()?.rsplit_once(':')?;
    let (port, bus_port) = match ports.split_once('@') {
        Some((port, bus_port)) => (port.parse::<u16>().ok()?, bus_port.parse().ok()?),
        None => (ports.parse().ok()?, ports.parse::<u16>().ok()?.checked_add(10_000)?),
    };
    node.hostname = fields.next().unwrap_or_default().into();
    let mut ports = if uses_tls { (0, port) } else { (port, 0) };
    for field in fields {
        match field.split_once('=')? {
            ("tls-port", value) => ports = (port, value.parse().ok()?),
            ("tcp-port", value) => ports = (value.parse().ok()?, port),
            ("nodename", value) => node.name = value.into(),
            ("shard-id", value) => node.shard_id = NodeId::parse(value.as_bytes())?,
            _ => {}
        }
    }
    node.address = Address { ip: ip.into(), port: ports.0, tls_port: ports.1, bus_port };
    Some(())
}

#[cfg(test)]
mod tests {
    use super::*;

    const NOW: Time = Time { monotonic: 0, wall: 0 };

    /// `A`, `B` and `S` stand for ids.
    fn file(text: &str) -> String {
        let text = text.replace("A ", &("a".repeat(40) + " ")).replace('B', &"b".repeat(40));
        text.replace('S', &"5".repeat(40))
    }

    #[test]
    fn a_file_is_written_as_it_was_read() {
        let text = file(
            "A ::1:7000@17000,one.example,tls-port=7100,nodename=one,shard-id=S myself,master - 0 0 3 connected 0-99 101 [5->-B] [100-<-B]\n\
             B 10.0.0.2:7001@17001,,tls-port=0,shard-id=B master,fail - 0 0 2 disconnected 100\n\
             vars currentEpoch 7 lastVoteEpoch 5\n",
        );
        assert_eq!(Topology::from_file(&text, false).unwrap().to_file(NOW), text);
        let typed = format!("\r\n{}", text.replace('\n', " \r\n\r\n"));
        assert_eq!(Topology::from_file(&typed, false).unwrap().to_file(NOW), text);
    }

    #[test]
    fn other_vendors_and_versions_are_read() {
        for (address, uses_tls, ports) in [
            ("h:7000@17000,,client-ipv4=10.0.0.9,tls-port=7100,shard-id=S", true, (7000, 7100)),
            ("h:7100@17000,,tcp-port=7000", false, (7000, 7100)),
            ("h:7000@17000", true, (0, 7000)),
            ("h:7000", false, (7000, 0)),
        ] {
            let text = file(&format!("A {address} myself,master - 0 0 1 connected"));
            let address = Topology::from_file(&text, uses_tls).unwrap().myself().address.clone();
            assert_eq!(
                (address.port, address.tls_port, address.bus_port),
                (ports.0, ports.1, 17000)
            );
        }
    }

    #[test]
    fn damage_is_named() {
        let me = "A h:1@2 myself,master - 0 0 1 connected 7\n";
        for (text, error) in [
            ("B h:1@2 master - 0 0 1 connected".into(), "no line has the flag myself"),
            (format!("{me}B h:1@2 master - 0"), "line 2 has too few fields"),
            (format!("{me}B h:1@2 master - 0 0 1 connected 16384"), "line 2 has a bad slot"),
            (format!("{me}B h:1@2 master - 0 0 1 connected 5-9"), "line 2 has a slot that"),
            (format!("{me}vars currentEpoch"), "line 2 has a bad epoch"),
        ] {
            let found = Topology::from_file(&file(&text), false).unwrap_err().to_string();
            assert!(found.starts_with(error), "{found}");
        }
    }
}
