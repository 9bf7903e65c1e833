//! Brings the shards in line with the cluster: the routes, the role and the pause of writes.
//!
//! Invariant: all three change at one position. So a write that a demoted primary had planned is
//! redirected on its shard, and none is accepted between the pause and the offset that is told.

use super::Member;
use crate::pubsub;
use crate::repl;
use ostraca_cluster::{Cluster, Flags, Node, NodeId, SLOTS, SlotSet, Topology};
use ostraca_config::{Config, Primary as PrimaryAddress};
use ostraca_engine::{GlobalContext, redirect_blocked};
use ostraca_keyspace::routes::{Endpoint, NodeIndex, Routes};
use ostraca_keyspace::{Failover, RuntimeState, slot_of};
use ostraca_runtime::{lock, threads};
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

/// What the shards have last been told.
#[derive(Clone, Default)]
pub struct Applied {
    pub version: u64,
    /// The primary that the replication link goes to.
    pub primary: Option<NodeId>,
    pause: Option<u64>,
    /// The slots of this node, or of its primary.
    slots: SlotSet,
    /// The role had to wait, and may still have to change.
    pub is_partial: bool,
    has_adopted_keys: bool,
}

/// A change of role would upset a load, and would cancel a shutdown that waits for the replicas.
pub fn role_must_wait(state: &RuntimeState) -> bool {
    state.loading || state.role.failover == Failover::Leaving
}

pub fn endpoint(node: &Node) -> Endpoint {
    let (port, tls_port) = (node.address.port, node.address.tls_port);
    Endpoint { ip: node.ip().into(), hostname: node.hostname.clone(), port, tls_port }
}

/// Where this node replicates from, if it is a replica. While its primary has no address, it keeps
/// the one that it had.
pub fn primary_address(topology: &Topology, config: &Config) -> Option<PrimaryAddress> {
    let known = topology.my_primary().filter(|primary| !primary.is(Flags::NOADDR));
    let address = known.map(|Node { address, .. }| PrimaryAddress {
        host: address.ip.clone(),
        port: address.client_port(config.tls_replication),
    });
    let nowhere = PrimaryAddress { host: String::new(), port: 0 };
    let is_replica = topology.myself().is(Flags::REPLICA);
    is_replica.then(|| address.or(config.replicaof.clone()).unwrap_or(nowhere))
}

impl Member {
    /// Has [`Self::apply`] run soon, unless it is queued already.
    pub(super) fn request_apply(self: &Arc<Self>) {
        if !self.is_apply_queued.swap(true, SeqCst) {
            let member = Arc::clone(self);
            self.engine.run_global(move |db| {
                member.is_apply_queued.store(false, SeqCst);
                member.apply(db);
            });
        }
    }

    pub fn apply(self: &Arc<Self>, db: &mut GlobalContext<'_, '_>) {
        let (before, must_wait) = (lock(&self.applied).clone(), role_must_wait(db.state()));
        let mut cluster = self.lock();
        if !must_wait && !before.has_adopted_keys {
            let groups = db.shards().filter_map(|shard| shard.table(0)).flat_map(|it| it.groups());
            cluster.adopt_keys(&groups.map(|(slot, _)| slot).collect());
        }
        let topology = cluster.topology();
        let address = primary_address(topology, db.config());
        let applied = Applied {
            version: cluster.version(),
            primary: if must_wait { before.primary } else { topology.myself().primary },
            pause: cluster.pause(),
            slots: topology.my_leader().slots.clone(),
            is_partial: must_wait,
            has_adopted_keys: before.has_adopted_keys || !must_wait,
        };
        let routes = Arc::new(self.routes(&cluster, db.state().fast.routes_version + 1));
        let lost = cluster.take_lost_slots();
        drop(cluster);

        let is_promoted = address.is_none() && db.state().is_replica();
        if is_promoted {
            // No write may be accepted under an epoch that a crash could take back.
            self.save();
        }
        let gone = before.slots.without(&applied.slots);
        if !gone.is_empty() {
            // Sessions change first, since a planner reads them again when it sees a new state.
            pubsub::end_shard_channels(db, |name| !routes.is_in_shard(slot_of(name)));
        }
        for slot in gone.iter() {
            self.traffic.reset(slot);
        }
        let old_routes = db.state().routes.as_ref();
        let ends_import = old_routes.is_some_and(|old| !old.importing.is_subset(&routes.importing));
        db.change_state(|state| state.routes = Some(Arc::clone(&routes)));
        if !gone.is_empty() || ends_import || !routes.is_up || applied.primary != before.primary {
            redirect_blocked(db);
        }
        match address {
            _ if must_wait => {}
            None if is_promoted => repl::promote(&self.replication, db),
            Some(address) if db.config().replicaof.as_ref() != Some(&address) => {
                repl::follow(&self.replication, db, address, Failover::None);
            }
            _ => {}
        }
        self.note_lost(db, &lost, &routes);
        if let Some(number) = applied.pause.filter(|_| applied.pause != before.pause) {
            self.remove_all_lost(db);
            self.report_pause(number);
        }
        *lock(&self.applied) = applied;
    }

    /// Tells the replica that is taking over where the stream ends, once that is known.
    fn report_pause(self: &Arc<Self>, number: u64) {
        let member = Arc::clone(self);
        let spawned = threads::spawn("failover", move || {
            let offset = repl::final_offset(&member.replication);
            member.lock().paused(number, offset);
            member.wake();
        });
        if let Err(error) = spawned {
            log::error!("Cannot start the failover thread: {error}");
        }
    }

    fn routes(&self, cluster: &Cluster, version: u64) -> Routes {
        let topology = cluster.topology();
        let index_of = |id| topology.index_of(id).map(|index| index as NodeIndex);
        let mut routes = Routes {
            version,
            is_up: cluster.is_up(),
            pauses_writes: cluster.pause().is_some(),
            nodes: topology.nodes().map(endpoint).collect(),
            owners: vec![None; SLOTS],
            leader: index_of(topology.my_leader().id).unwrap_or(Routes::MYSELF),
            migrating: Default::default(),
            importing: Default::default(),
            settled: [0; _],
            traffic: Arc::clone(&self.traffic),
        };
        for (node, index) in topology.nodes().zip(0..) {
            for range in node.slots.ranges() {
                routes.owners[usize::from(*range.start())..=usize::from(*range.end())]
                    .fill(Some(index));
            }
        }
        if topology.myself().is(Flags::PRIMARY) {
            let own = &topology.myself().slots;
            let migrating = topology.migrating.iter().filter(|(slot, _)| own.contains(**slot));
            routes.migrating =
                migrating.filter_map(|(slot, id)| Some((*slot, index_of(*id)?))).collect();
            routes.importing = topology.importing.keys().copied().collect();
        }
        if routes.is_up {
            let moving = routes.migrating.keys().chain(&routes.importing).copied().collect();
            routes.settled = *topology.myself().slots.without(&moving).words();
        }
        routes
    }
}
