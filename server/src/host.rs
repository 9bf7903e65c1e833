//! The server's services, joined to the engine.
//!
//! Only admin commands and the main thread see a whole [`Server`]. Each service holds the few
//! others that it needs.

use crate::admin::PackingBaseline;
use crate::cluster::Member;
use crate::durability::{AofControl, Durability, Frames};
use crate::net::{Acceptor, IdleConnections};
use crate::pubsub::{Matches, PubSub, PushContext};
use crate::repl::{Replication, StreamContext, StreamOp};
use crate::scripts::Scripts;
use crate::shutdown;
use crate::waits::{AckWait, Waits};
use ostraca_buffers::Chain;
use ostraca_cluster::Publication;
use ostraca_commands::{Merge, Registered, Routing, ShardScope, Unset, Verb};
use ostraca_engine::{
    AckPosition, Context, ControlContext, Encoded, Engine, GlobalContext, Host, MemcachedRequest,
    OrderedEffect, Outbox, ScriptFlags, ScriptPlan, Sink, Translation,
};
use ostraca_keyspace::{Call, CommandError, Effect, Outcome};
use ostraca_protocol::{Args, Reply};
use std::any::Any;
use std::path::PathBuf;
use std::sync::{Arc, OnceLock};
use std::time::Instant;

pub struct Server {
    pub engine: Arc<Engine>,
    pub scripts: Arc<Scripts>,
    pub pubsub: PubSub,
    pub durability: Arc<Durability>,
    pub replication: Arc<Replication>,
    /// Set in cluster mode, before any client is accepted.
    pub cluster: OnceLock<Arc<Member>>,
    pub migrations: IdleConnections,
    pub waits: Arc<Waits>,
    pub acceptor: Arc<Acceptor>,
    pub process: Process,
    pub packing_baseline: PackingBaseline,
    pub handlers: Handlers,
}

/// What INFO and CONFIG REWRITE know of this run of the program.
pub struct Process {
    pub started: Instant,
    pub run_id: String,
    pub config_file: Option<PathBuf>,
}

/// The commands that the server adds to the engine's.
#[derive(Clone, Copy)]
pub struct Handlers {
    /// The handlers, indexed by the number that the engine passes to [`Host::call`].
    pub admin: &'static [Run],
    pub memcached: fn(MemcachedRequest<'_>) -> Translation,
}

/// The handler of an admin command. Its variant decides both which shards the command gets and what
/// the handler may do with them, so the two cannot disagree.
#[derive(Clone, Copy)]
pub enum Run {
    /// No shard. It runs while it is planned, so it must depend on nothing but its connection.
    Connection(fn(&Server, &mut Call<'_>, Args<'_>, &mut Reply) -> Outcome),
    /// The shards of its keys, or any one if it has none.
    Keys(fn(&Server, &mut Context<'_>, Args<'_>, &mut Reply) -> Outcome),
    /// The shards of its keys, or all if its script may touch others.
    Script(fn(&Server, &mut Context<'_>, Args<'_>, &mut Reply) -> Outcome),
    /// Every shard that has keys.
    Shards(fn(&Server, &mut Context<'_>, Args<'_>, &mut Reply) -> Outcome),
    /// Each shard in turn, or all together in a transaction or script. The handler must hand what it
    /// reads to [`Context::gather`], and do nothing else unless that returns the whole.
    EachShard(fn(&Server, &mut Context<'_>, Args<'_>, &mut Reply) -> Outcome),
    /// Any one shard, once all have run what comes before it.
    AfterShards(fn(&Server, &mut Context<'_>, Args<'_>, &mut Reply) -> Outcome),
    /// The control shard, and those of its keys.
    Control(fn(&Server, &mut ControlContext<'_, '_>, Args<'_>, &mut Reply) -> Outcome),
    /// Every shard.
    Global(fn(&Server, &mut GlobalContext<'_, '_>, Args<'_>, &mut Reply) -> Outcome),
    /// Every shard, after the planner has discarded the connection's transaction.
    Reset(fn(&Server, &mut GlobalContext<'_, '_>, Args<'_>, &mut Reply) -> Outcome),
    Help,
}

impl Run {
    pub fn routing(self) -> Routing {
        match self {
            Self::Connection(_) | Self::Help => Routing::Connection,
            Self::Keys(_) => Routing::Held(ShardScope::Keys),
            Self::Script(_) => Routing::Script,
            Self::EachShard(_) | Self::AfterShards(_) => Routing::EachShard(Merge::Last),
            Self::Shards(_) => Routing::Held(ShardScope::Shards),
            Self::Control(_) => Routing::Held(ShardScope::KeysAndControl),
            Self::Global(_) => Routing::Held(ShardScope::Everything),
            Self::Reset(_) => Routing::Transaction(Verb::Reset),
        }
    }
}

impl Unset for Run {
    const UNSET: Self = Self::Keys(|_, _, _, _| Err(CommandError::Arity));
}

impl Host for Server {
    fn call(
        &self,
        handler: usize,
        db: &mut Context<'_>,
        args: Args<'_>,
        reply: &mut Reply,
    ) -> Outcome {
        const NOT_HELD: &str = "ERR the command does not hold the shards that it needs";
        match self.handlers.admin[handler] {
            Run::Connection(run) => run(self, db, args, reply),
            Run::AfterShards(run) => db.gather(()).map_or(Ok(()), |_| run(self, db, args, reply)),
            Run::Keys(run) | Run::Script(run) | Run::Shards(run) | Run::EachShard(run) => {
                run(self, db, args, reply)
            }
            Run::Control(run) => run(self, &mut db.as_control().ok_or(NOT_HELD)?, args, reply),
            Run::Global(run) | Run::Reset(run) => {
                run(self, &mut db.as_global().ok_or(NOT_HELD)?, args, reply)
            }
            Run::Help => Err(CommandError::Syntax),
        }
    }

    fn script_plan(&self, command: &Registered, args: Args<'_>) -> ScriptPlan {
        self.scripts.plan(&self.engine, command, args)
    }

    fn script_flags(&self, command: &Registered, args: Args<'_>) -> Option<ScriptFlags> {
        self.scripts.flags(command, args)
    }

    fn scripts_have_yielded(&self, wait: &mut Option<u64>) -> bool {
        self.scripts.have_yielded(&self.engine, wait)
    }

    fn unblock(&self, client: u64, error: Option<&str>) -> bool {
        self.waits.unblock(client, error)
    }

    fn translate(&self, request: MemcachedRequest<'_>) -> Translation {
        (self.handlers.memcached)(request)
    }

    fn exit(&self) -> ! {
        shutdown::exit(&self.acceptor.listeners, &self.engine.state().config)
    }
}

/// What is made of a round before its turn to commit.
struct Prepared {
    frames: Option<Frames>,
    matches: Option<Matches>,
}

impl Sink for Server {
    fn encode(&self, effects: &[(&Effect, &Chain)], has_aof: bool) -> Encoded {
        let frames = has_aof.then(|| Frames::encode(effects));
        Box::new(Prepared { frames, matches: self.pubsub.match_ahead(effects) })
    }

    /// Hands each effect of a round to the service that it is for, in order. The locks are taken
    /// once per round.
    fn commit(
        &self,
        mut effects: Vec<OrderedEffect<'_>>,
        encoded: Encoded,
        outbox: &mut Outbox,
    ) -> Option<u64> {
        let Prepared { frames, matches } = unbox(encoded);
        let last_op = effects.last().map_or(0, |it| it.op);
        let controls = effects.extract_if(.., |it| AofControl::is_in(&it.effect));
        let controls = controls.filter_map(|it| match it.effect {
            Effect::Control(control) => Some(unbox(control)),
            _ => None,
        });
        let position = self.durability.commit(frames, controls);

        let replication = &*self.replication;
        let mut router = self.pubsub.router();
        router.begin_round(matches);
        let mut primary = replication.primary();

        let mut waits = Vec::new();
        for OrderedEffect { effect, bytes, op, request } in effects {
            match effect {
                Effect::Write { targets, db, command, .. } => {
                    if targets.replicas {
                        primary.push(request, db, bytes.part(command));
                    }
                }
                Effect::Relay { db, command } => primary.push(op, db, bytes.part(command)),

                Effect::Control(control) if control.is::<StreamOp>() => {
                    let stream = &mut StreamContext { replication, outbox, op };
                    primary.flush(stream);
                    unbox::<StreamOp>(control)(&mut primary, stream);
                }
                Effect::Control(control) if control.is::<AckWait>() => {
                    let stream = &mut StreamContext { replication, outbox, op };
                    primary.flush(stream);
                    waits.push(self.waits.begin(unbox(control), &mut primary, stream));
                }
                Effect::Control(control) if control.is::<Publication>() => {
                    self.cluster
                        .get()
                        .expect("only cluster mode has these")
                        .publish(unbox(control));
                }
                push => router.apply(
                    push,
                    bytes.copied(),
                    &mut PushContext::new(&self.engine, &self.pubsub, outbox, op),
                ),
            }
        }
        primary.flush(&mut StreamContext { replication, outbox, op: last_op });
        drop(primary);

        router.end_round(&mut PushContext::new(&self.engine, &self.pubsub, outbox, u32::MAX));
        self.waits.add(waits);
        position
    }

    fn ack_position(&self) -> AckPosition {
        self.durability.ack_position()
    }

    fn write_aof(&self) {
        self.durability.write_aof();
    }
}

/// Takes the payload out of an [`Effect::Control`] or an [`Encoded`] whose type the caller knows.
fn unbox<T: Any>(control: Box<dyn Any + Send>) -> T {
    *control.downcast().expect("the caller checked the type")
}
