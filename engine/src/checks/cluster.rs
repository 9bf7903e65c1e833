//! In cluster mode, whether a request may run on this node, and where its client should go if not.
//!
//! Invariant: what decides is the routes at the op's position, and while a slot migrates, which of
//! its keys are here at that position. The planner's check only refuses sooner. A plain op skips the
//! check on its shard if its slot was settled when it was planned, and the routes are still the same.

use crate::Host;
use crate::rounds::{Op, Plan, Work};
use crate::{Context, Engine};
use ostraca_commands::{Access, Flag, Registered};
use ostraca_keyspace::client::{Caller, CallerFlags, Client};
use ostraca_keyspace::routes::{NodeIndex, Routes};
use ostraca_keyspace::{CommandError, RuntimeState, error, slot_of};
use ostraca_protocol::Args;

#[derive(Clone, Copy)]
pub(crate) enum Redirect {
    CrossSlot,
    Unassigned,
    Down,
    OnlyReads,
    Moved(u16, NodeIndex),
    Ask(u16, NodeIndex),
    /// Some of the keys have migrated, and some have not.
    TryAgain,
}

impl Redirect {
    #[cold]
    fn error(self, state: &RuntimeState, routes: &Routes, client: &Client) -> CommandError {
        let (code, slot, node) = match self {
            Self::CrossSlot => {
                return "CROSSSLOT Keys in request don't hash to the same slot".into();
            }
            Self::Unassigned => return "CLUSTERDOWN Hash slot not served".into(),
            Self::Down => return "CLUSTERDOWN The cluster is down".into(),
            Self::OnlyReads => {
                return "CLUSTERDOWN The cluster is down and only accepts read commands".into();
            }
            Self::TryAgain => {
                return "TRYAGAIN Multiple keys request during rehashing of slot".into();
            }
            Self::Moved(slot, node) => ("MOVED", slot, node),
            Self::Ask(slot, node) => ("ASK", slot, node),
        };
        let (node, config) = (&routes.nodes[usize::from(node)], &state.config);
        let (host, port) = (node.host(config).unwrap_or_default(), node.port_for(client, config));
        error!("{code} {slot} {host}:{port}")
    }

    pub(super) fn in_script(self, command: &Registered) -> CommandError {
        let name = &command.full_name;
        match self {
            Self::CrossSlot => error!(
                "ERR Command '{name}' in script attempted to access keys that don't hash to the \
                 same slot"
            ),
            Self::Unassigned => "ERR Script attempted to access a slot not served".into(),
            Self::Down => "ERR Script attempted to access a key while the cluster is down".into(),
            Self::OnlyReads => "ERR Script attempted to execute a write command while the cluster \
                                is down and readonly"
                .into(),
            Self::TryAgain => error!(
                "ERR Unable to execute multiple-key command '{name}' in script because hash slot is \
                 being migrated"
            ),
            Self::Moved(..) | Self::Ask(..) => {
                "ERR Script attempted to access a non local key in a cluster node".into()
            }
        }
    }
}

/// Whether an error tells a cluster client what to do, so that EXEC must pass it on as it is.
pub(crate) fn is_redirect(error: &[u8]) -> bool {
    let code = error.split(|byte| *byte == b' ').next().unwrap_or_default();
    matches!(code, b"MOVED" | b"ASK" | b"TRYAGAIN" | b"CROSSSLOT" | b"CLUSTERDOWN")
}

/// A command, or the commands of a transaction.
pub(crate) trait Requests<'a>: Iterator<Item = (&'a Registered, Args<'a>)> + Clone {}

impl<'a, I: Iterator<Item = (&'a Registered, Args<'a>)> + Clone> Requests<'a> for I {}

/// Visits the names that decide a request's slot: its keys, or its shard channels.
pub(crate) fn for_each_name<'a>(
    command: &Registered,
    args: Args<'a>,
    mut visit: impl FnMut(&'a [u8]),
) {
    command.for_each_key(args, |index, _| visit(args.at(index)));
    for keys in command.keys.iter().filter(|keys| keys.access.contains(Access::NOT_KEY)) {
        for index in keys.indexes(args) {
            visit(args.at(index));
        }
    }
}

pub(crate) struct Router<'a> {
    pub state: &'a RuntimeState,
    pub routes: &'a Routes,
    pub host: &'a dyn Host,
    pub caller: Caller,
}

impl<'a> Router<'a> {
    /// `None` outside cluster mode, and for a replay, which is never redirected.
    #[inline]
    pub fn new(state: &'a RuntimeState, host: &'a dyn Host, caller: Caller) -> Option<Self> {
        let routes =
            state.routes.as_deref().filter(|_| !caller.flags.contains(CallerFlags::REPLAY))?;
        Some(Self { state, routes, host, caller })
    }

    pub fn error(&self, redirect: Redirect, client: &Client) -> CommandError {
        redirect.error(self.state, self.routes, client)
    }

    /// The check that needs no keys. Returns the slot, if the requests name one.
    pub fn check<'r>(&self, requests: impl Requests<'r>) -> Result<Option<u16>, Redirect> {
        let (mut first, mut is_mixed) = (None, false);
        for (command, args) in requests.clone() {
            for_each_name(command, args, |name| {
                let slot = slot_of(name);
                is_mixed |= *first.get_or_insert(slot) != slot;
            });
        }
        let (Some(slot), routes) = (first, self.routes) else { return Ok(None) };
        if routes.is_settled(slot) && !is_mixed {
            return Ok(first);
        }
        let owner = routes.owner(slot).ok_or(Redirect::Unassigned)?;
        if is_mixed {
            return Err(Redirect::CrossSlot);
        }
        let has_keys = requests.clone().any(|(it, _)| !it.keys.is_empty() && !it.is(Flag::PubSub));
        let writes = requests.clone().any(|(command, args)| self.writes(command, args));
        let config = &self.state.config;
        match (routes.is_up, has_keys) {
            (true, _) => {}
            (false, false) if config.cluster_allow_pubsubshard_when_down => {}
            (false, true) if config.cluster_allow_reads_when_down && !writes => {}
            (false, true) if config.cluster_allow_reads_when_down => {
                return Err(Redirect::OnlyReads);
            }
            (false, _) => return Err(Redirect::Down),
        }
        let is_asking = self.caller.flags.contains(CallerFlags::ASKING)
            || requests.clone().any(|(command, _)| command.is(Flag::Asking));
        let is_imported =
            routes.importing.contains(&slot) && (is_asking || only_migrates(requests));
        let is_replica_read =
            owner == routes.leader && (self.caller.reads_replica || !has_keys) && !writes;
        if owner == Routes::MYSELF || is_imported || is_replica_read {
            Ok(first)
        } else {
            Err(Redirect::Moved(slot, owner))
        }
    }

    fn writes(&self, command: &Registered, args: Args<'_>) -> bool {
        command.is(Flag::Write)
            || command.is(Flag::MayReplicate)
                && self.host.script_flags(command, args).is_some_and(|flags| !flags.no_writes)
    }

    /// The whole check. `db` must hold the shards of the keys.
    pub fn check_with_keys<'r>(
        &self,
        db: &Context<'_>,
        requests: impl Requests<'r>,
    ) -> Result<Option<u16>, Redirect> {
        let Some(slot) = self.check(requests.clone())? else { return Ok(None) };
        let target = self.routes.migrating.get(&slot);
        let is_moving = target.is_some() || self.routes.importing.contains(&slot);
        if !is_moving || only_migrates(requests.clone()) {
            return Ok(Some(slot));
        }
        let (mut first, mut has_several, mut is_any_here, mut is_any_gone) =
            (None, false, false, false);
        for (command, args) in requests {
            command.for_each_key(args, |index, _| {
                let key = args.at(index);
                has_several |= *first.get_or_insert(key) != key;
                let is_here = db.peek(key).is_some();
                is_any_here |= is_here;
                is_any_gone |= !is_here;
            });
        }
        match target {
            _ if !is_any_gone => Ok(Some(slot)),
            Some(target) if !is_any_here => Err(Redirect::Ask(slot, *target)),
            None if !has_several => Ok(Some(slot)),
            _ => Err(Redirect::TryAgain),
        }
    }
}

/// MIGRATE is what moves the keys, and it skips those that have gone. So it runs on either side of a
/// move, but takes no other command of its transaction along.
fn only_migrates<'r>(mut requests: impl Requests<'r>) -> bool {
    requests.all(|(command, _)| command.is(Flag::External))
}

/// Has the shards check the plain ops from `first` on, unless their slots are settled.
pub(crate) fn mark_unsettled(engine: &Engine, routes: &Routes, plan: &mut Plan, first: usize) {
    plan.routed_by = plan.routed_by.min(routes.version);
    let (ops, input) = (&mut plan.ops[first..], &*plan.input);
    engine.sharding().in_bulk(
        #[inline(always)]
        move |sharding| {
            for op in ops {
                if op.key.is_some_and(|key| !routes.is_settled(sharding.slot_of(key.of(input)))) {
                    // A refused op must not count as a call, which only works if it is timed alone.
                    op.is_plain = false;
                    op.is_brief = false;
                }
            }
        },
    );
}

/// Checks an op just before it runs.
pub(super) fn admit(plan: &Plan, op: &Op, db: &Context<'_>) -> Result<(), CommandError> {
    if op.is_plain && plan.routed_by >= db.state().fast.routes_version {
        return Ok(());
    }
    match op.work {
        Work::Command(command) => admit_request(db, command, plan.args(&op.spans)),
        Work::Exec(_, exec) => {
            let queued = &plan.queued[plan.execs[exec as usize].commands.clone()];
            admit_requests(db, queued.iter().map(|(command, spans)| (*command, plan.args(spans))))
        }
        // Only commands without keys are scattered in cluster mode.
        _ => Ok(()),
    }
}

pub(crate) fn admit_request(
    db: &Context<'_>,
    command: &Registered,
    args: Args<'_>,
) -> Result<(), CommandError> {
    admit_requests(db, std::iter::once((command, args)))
}

fn admit_requests<'r>(db: &Context<'_>, requests: impl Requests<'r>) -> Result<(), CommandError> {
    let Some(router) = Router::new(db.state(), db.host, db.caller) else { return Ok(()) };
    let checked = router.check_with_keys(db, requests);
    checked.map(drop).map_err(|redirect| router.error(redirect, db.client()))
}

/// Under `cluster-emulation`, a replica sends a write to its primary. Cluster clients take no other
/// error as a sign that roles have changed.
pub(super) fn redirect_emulated(
    state: &RuntimeState,
    command: &Registered,
    args: Args<'_>,
) -> Result<(), CommandError> {
    let (Some(primary), mut slot) = (&state.config.replicaof, None) else { return Ok(()) };
    if state.is_read_only() && command.is(Flag::Write) && !state.role.holds_writes() {
        for_each_name(command, args, |name| _ = slot.get_or_insert_with(|| slot_of(name)));
    }
    slot.map_or(Ok(()), |slot| Err(error!("MOVED {slot} {}:{}", primary.host, primary.port)))
}
