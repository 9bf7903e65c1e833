//! What an operator can change with CLUSTER. A refusal is worded as Redis's, and changes nothing.

use super::Cluster;
use super::gossip::BAN_SECONDS;
use crate::{Address, Flags, Node, NodeId, Slot, SlotSet, Topology};

/// The text of an error reply, after `ERR`.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct Refusal(String);

impl From<&str> for Refusal {
    fn from(text: &str) -> Self {
        Self(text.into())
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum FailoverMode {
    /// The primary stops writes first, so none is lost.
    Agreed,
    /// Without the primary, but with an election.
    Force,
    /// Without either.
    Takeover,
}

/// What CLUSTER SETSLOT asks, with a node's id as it was typed.
#[derive(Clone, Copy)]
pub enum SetSlot<'a> {
    Migrating(&'a [u8]),
    Importing(&'a [u8]),
    Stable,
    Node(&'a [u8]),
}

impl Topology {
    /// The node with an id that an operator has typed.
    pub fn find(&self, name: &[u8]) -> Result<&Node, Refusal> {
        self.find_or(name, "Unknown node")
    }

    fn find_or(&self, name: &[u8], complaint: &str) -> Result<&Node, Refusal> {
        let node = NodeId::parse(name).and_then(|id| self.node(id));
        node.ok_or_else(|| Refusal(format!("{complaint} {}", String::from_utf8_lossy(name))))
    }
}

impl Cluster {
    /// `port` is the one that clients use, with TLS if the bus does.
    pub fn meet(&mut self, ip: String, port: u16, bus_port: u16) {
        let (port, tls_port) = if self.settings.uses_tls { (0, port) } else { (port, 0) };
        self.begin_handshake(Address { ip, port, tls_port, bus_port }, Flags::MEET);
    }

    pub fn forget(&mut self, name: &[u8]) -> Result<(), Refusal> {
        let is_banned = NodeId::parse(name).is_some_and(|id| self.banned.contains_key(&id));
        let id = match self.topology.find(name) {
            Ok(node) => node.id,
            // Gossip may have been quicker than the operator.
            Err(_) if is_banned => return Ok(()),
            Err(refusal) => return Err(refusal),
        };
        if id == self.my_id() {
            return Err("I tried hard but I can't forget myself...".into());
        }
        if Some(id) == self.topology.myself().primary {
            return Err("Can't forget my master!".into());
        }
        self.ban(id, BAN_SECONDS);
        self.update_state();
        Ok(())
    }

    pub fn replicate(&mut self, name: &[u8], has_keys: bool) -> Result<(), Refusal> {
        let (myself, primary) = (self.topology.myself(), self.topology.find(name)?);
        if primary.id == myself.id {
            return Err("Can't replicate myself".into());
        }
        if !primary.is(Flags::PRIMARY) {
            return Err("I can only replicate a master, not a replica.".into());
        }
        if myself.is(Flags::PRIMARY) && (has_keys || !myself.slots.is_empty()) {
            return Err("To set a master the node must be empty and without assigned slots.".into());
        }
        if myself.primary != Some(primary.id) {
            self.follow(primary.id);
            self.update_state();
        }
        Ok(())
    }

    pub fn add_slots(&mut self, slots: &SlotSet) -> Result<(), Refusal> {
        let taken =
            self.topology.nodes().filter_map(|it| it.slots.intersection(slots).iter().next());
        if let Some(slot) = taken.min() {
            return Err(Refusal(format!("Slot {slot} is already busy")));
        }
        if !self.topology.myself().is(Flags::PRIMARY) {
            return Err("Only a master can be given slots".into());
        }
        self.topology.importing.retain(|slot, _| !slots.contains(*slot));
        self.assign(slots, Some(self.my_id()));
        self.has_news = true;
        self.update_state();
        Ok(())
    }

    pub fn delete_slots(&mut self, slots: &SlotSet) -> Result<(), Refusal> {
        let free =
            self.topology.nodes().fold(slots.clone(), |rest, node| rest.without(&node.slots));
        if let Some(slot) = free.iter().next() {
            return Err(Refusal(format!("Slot {slot} is already unassigned")));
        }
        self.topology.importing.retain(|slot, _| !slots.contains(*slot));
        self.topology.migrating.retain(|slot, _| !slots.contains(*slot));
        self.assign(slots, None);
        self.update_state();
        Ok(())
    }

    pub fn set_slot(
        &mut self,
        slot: Slot,
        how: SetSlot<'_>,
        has_keys: bool,
    ) -> Result<(), Refusal> {
        if !self.topology.myself().is(Flags::PRIMARY) {
            return Err("Please use SETSLOT only with masters.".into());
        }
        let is_mine = self.topology.myself().slots.contains(slot);
        let primary = |node: Result<&Node, Refusal>| match node? {
            node if node.is(Flags::PRIMARY) => Ok(node.id),
            _ => Err(Refusal::from("Target node is not a master")),
        };
        match how {
            SetSlot::Migrating(_) if !is_mine => {
                return Err(Refusal(format!("I'm not the owner of hash slot {slot}")));
            }
            SetSlot::Importing(_) if is_mine => {
                return Err(Refusal(format!("I'm already the owner of hash slot {slot}")));
            }
            SetSlot::Migrating(name) => {
                let target = primary(self.topology.find_or(name, "I don't know about node"))?;
                self.topology.migrating.insert(slot, target);
            }
            SetSlot::Importing(name) => {
                let source = primary(self.topology.find_or(name, "I don't know about node"))?;
                self.topology.importing.insert(slot, source);
            }
            SetSlot::Stable => {
                self.topology.migrating.remove(&slot);
                self.topology.importing.remove(&slot);
            }
            SetSlot::Node(name) => {
                let owner = primary(self.topology.find(name))?;
                if is_mine && has_keys && owner != self.my_id() {
                    return Err(Refusal(format!(
                        "Can't assign hashslot {slot} to a different node while I still hold keys \
                         for this hash slot."
                    )));
                }
                self.give_slot(slot, owner, is_mine, has_keys);
            }
        }
        self.note_change();
        self.update_state();
        Ok(())
    }

    fn give_slot(&mut self, slot: Slot, owner: NodeId, was_mine: bool, has_keys: bool) {
        if !has_keys {
            self.topology.migrating.remove(&slot);
        }
        self.assign(&SlotSet::from_iter([slot]), Some(owner));
        if owner == self.my_id() {
            // The import ends without an election, so only a higher epoch makes the others agree.
            if self.topology.importing.remove(&slot).is_some() {
                self.bump_epoch();
            }
            self.has_news = true;
        } else if was_mine
            && self.topology.myself().slots.is_empty()
            && self.settings.allows_replica_migration
        {
            self.follow(owner);
        }
    }

    /// Takes a SETSLOT from a Valkey primary's stream, so that a migration survives a failover. The
    /// new owner is left to the bus, which brings its epoch too.
    pub fn replay_set_slot(&mut self, slot: Slot, how: SetSlot<'_>) {
        self.topology.migrating.remove(&slot);
        self.topology.importing.remove(&slot);
        match how {
            SetSlot::Migrating(name) if let Ok(&Node { id, .. }) = self.topology.find(name) => {
                self.topology.migrating.insert(slot, id);
            }
            SetSlot::Importing(name) if let Ok(&Node { id, .. }) = self.topology.find(name) => {
                self.topology.importing.insert(slot, id);
            }
            _ => {}
        }
        self.version += 1;
    }

    /// Makes this node's config epoch the highest. Returns false if it was already.
    pub fn bump_epoch(&mut self) -> bool {
        let own = self.topology.myself().config_epoch;
        let is_needed = own == 0 || own < self.topology.current_epoch;
        if is_needed {
            self.take_new_epoch();
        }
        is_needed
    }

    pub fn set_config_epoch(&mut self, epoch: u64) -> Result<(), Refusal> {
        if self.topology.nodes.len() > 1 {
            return Err("The user can assign a config epoch only when the node does not know any \
                        other node."
                .into());
        }
        if self.topology.myself().config_epoch != 0 {
            return Err("Node config epoch is already non-zero".into());
        }
        self.topology.myself_mut().config_epoch = epoch;
        self.topology.current_epoch = self.topology.current_epoch.max(epoch);
        self.note_change();
        Ok(())
    }

    pub fn failover(&mut self, mode: FailoverMode) -> Result<(), Refusal> {
        if self.topology.myself().is(Flags::PRIMARY) {
            return Err("You should send CLUSTER FAILOVER to a replica".into());
        }
        let primary = self.topology.my_primary();
        let primary = primary.ok_or("I'm a replica but my master is unknown to me")?;
        if mode == FailoverMode::Agreed && (primary.is(Flags::FAIL) || !primary.is_connected) {
            return Err("Master is down or failed, please use CLUSTER FAILOVER FORCE".into());
        }
        if mode == FailoverMode::Takeover {
            self.take_new_epoch();
            self.replace_primary();
        } else {
            self.begin_manual_failover(primary.id, mode == FailoverMode::Force);
        }
        Ok(())
    }

    /// Makes this node a primary that has no slots and knows no other. A hard reset also gives it a
    /// new id, and epochs of 0.
    pub fn reset(&mut self, is_hard: bool) {
        while self.topology.nodes.len() > 1 {
            self.remove_node(self.topology.nodes[1].id);
        }
        let mut myself = self.topology.nodes.pop().expect("it is always there").1;
        if is_hard || myself.is(Flags::REPLICA) {
            myself.shard_id = NodeId::random(&mut self.random);
        }
        if is_hard {
            myself.id = NodeId::random(&mut self.random);
            myself.config_epoch = 0;
            self.topology.current_epoch = 0;
            self.topology.last_vote_epoch = 0;
        }
        myself.flags -= Flags::REPLICA | Flags::MIGRATE_TO;
        myself.flags |= Flags::PRIMARY;
        myself.slots = SlotSet::default();
        self.topology.add(myself);
        self.topology.migrating.clear();
        self.topology.importing.clear();
        self.banned.clear();
        self.disowned = SlotSet::default();
        self.down_until = self.now.monotonic;
        self.end_failovers();
        self.note_change();
        self.update_state();
    }

    /// Accounts for the keys that a primary has loaded, but whose slots it does not own. It takes
    /// a slot without an owner, and marks any other as imported, for `redis-cli --cluster fix`.
    pub fn adopt_keys(&mut self, slots_with_keys: &SlotSet) {
        if !self.topology.myself().is(Flags::PRIMARY) {
            return;
        }
        let mut free = SlotSet::default();
        for slot in slots_with_keys.without(&self.topology.myself().slots).iter() {
            match self.topology.owner(slot).map(|owner| owner.id) {
                _ if self.topology.importing.contains_key(&slot) => continue,
                Some(owner) => _ = self.topology.importing.insert(slot, owner),
                None => _ = free.insert(slot),
            }
            self.note_change();
        }
        if !free.is_empty() {
            log::warn!("Taking {} slots that have keys here and no owner", free.len());
            self.add_slots(&free).expect("they have no owner");
        }
    }

    /// Has the next [`super::Output`] bring `nodes.conf`, although nothing has changed.
    pub fn request_save(&mut self) {
        self.is_unsaved = true;
    }
}
