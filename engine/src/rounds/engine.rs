//! The state that all workers share, and the ways to run a task on the shards.

use super::commit::Commit;
use super::{
    AckPosition, Context, ControlContext, GlobalContext, Mail, Mailboxes, Plan, Sink, Task, Trace,
};
use crate::Clients;
use crate::Host;
use crate::gate::Gate;
use crate::observe::Observations;
use crate::offload::{Holds, Pool};
use arc_swap::ArcSwap;
use crossbeam_utils::CachePadded;
use ostraca_commands::Registry;
use ostraca_keyspace::client::{CallerFlags, Client};
use ostraca_keyspace::offload::Clones;
use ostraca_keyspace::{Job, RuntimeState, Shard, Sharding, Shared, cron, packing};
use ostraca_order::{Sequencer, ShardId, ShardSet};
use std::ops::Deref;
use std::sync::Weak;
use std::sync::{Arc, OnceLock};

pub struct Engine {
    pub commands: Registry,
    pub shared: Shared,
    pub mail: Arc<Mailboxes>,
    pub clients: Clients,
    pub(crate) is_clustered: bool,
    pub(crate) client_eviction: crate::client_eviction::State,
    pub observations: Observations,
    /// The newest state, for threads that hold no shard.
    pub(crate) state: ArcSwap<RuntimeState>,
    pub(crate) sequencer: Sequencer<Plan, Gate>,
    pub(crate) commit: CachePadded<Commit>,
    /// The client on whose behalf tasks run.
    pub(crate) internal_client: Arc<Client>,
    pub(crate) trace: OnceLock<Box<dyn Trace>>,
    pub(crate) pool: OnceLock<Arc<Pool>>,
    /// The threads that wait for the disk tier.
    pub(crate) readers: OnceLock<Arc<Pool>>,
    pub(crate) holds: Arc<Holds>,
}

impl Engine {
    /// There is a worker, and a shard with keys, for each of the mailboxes.
    pub fn new(state: RuntimeState, commands: Registry, mail: Mailboxes) -> Self {
        let (state, mail) = (Arc::new(state), Arc::new(mail));
        let outgoing = Arc::clone(&mail);
        let data_shards: ShardSet = (0..mail.workers()).collect();
        let schedule = move |shard, job: Job| {
            // A round takes memory for each shard, and its worker keeps it for a while. Jobs that
            // run when memory is short would cost keys if every worker made rounds for them.
            let task =
                |shards| Task::new(shards, move |db| cron::run_slice(db, job)).named(job.name());
            match job {
                Job::Expire | Job::Walk | Job::Purge | Job::Pack => {
                    outgoing.send_task(task(ShardSet::of(shard)))
                }
                Job::Evict => outgoing.send_task(task(data_shards)),
                Job::Defragment => {
                    _ = outgoing.send(0, Mail::Tasks(vec![task(ShardSet::of(shard))]))
                }
            }
        };
        let shared = Shared::new(
            mail.workers(),
            commands.all().len(),
            state.config.maxmemory,
            Box::new(schedule),
        );
        let shards =
            shared.sharding.everything().iter().map(|id| Shard::new(id, &shared.sharding, &state));
        Self {
            sequencer: Sequencer::new(shards, Gate::default()),
            commands,
            shared,
            mail,
            clients: Clients::default(),
            is_clustered: state.config.cluster_enabled,
            client_eviction: Default::default(),
            observations: Observations::default(),
            state: ArcSwap::new(state),
            commit: CachePadded::default(),
            internal_client: Arc::new(Client::internal(CallerFlags::empty())),
            trace: OnceLock::new(),
            pool: OnceLock::new(),
            readers: OnceLock::new(),
            holds: Arc::default(),
        }
    }

    /// Lets slow commands run on a pool, whose threads have stacks of this size.
    pub fn start_pool(self: &Arc<Self>, host: Weak<dyn Host + Send>, stack_size: usize) {
        let pool = self.pool.get_or_init(|| Pool::for_commands(self, host.clone(), stack_size));
        let readers = self.readers.get_or_init(|| Pool::for_tier(self, host, stack_size));
        let helper = |pool: &Arc<Pool>| {
            let pool = Arc::clone(pool);
            Box::new(move |work: packing::Work| pool.submit(move |_, _| work()))
        };
        let helpers = packing::Helpers { compute: helper(pool), read: helper(readers) };
        self.shared.packing.helpers.get_or_init(|| helpers);
        let mail = Arc::clone(&self.mail);
        self.shared.waker.get_or_init(|| {
            Arc::new(move |client| _ = mail.send(client.worker as usize, Mail::MoreOutput(client)))
        });
    }

    pub(crate) fn pool(&self) -> &Arc<Pool> {
        self.pool.get().expect("nothing is offloaded without a pool")
    }

    /// The pool for a command on these keys.
    pub(crate) fn pool_for(&self, clones: &Clones) -> &Arc<Pool> {
        self.readers.get().filter(|_| clones.has_value_on_disk()).unwrap_or(self.pool())
    }

    /// Reports every later position to `trace`. Only the first call has an effect.
    pub fn trace_with(&self, trace: impl Trace + 'static) {
        self.trace.get_or_init(|| Box::new(trace));
    }

    #[inline]
    pub fn sharding(&self) -> &Sharding {
        &self.shared.sharding
    }

    pub fn state(&self) -> Arc<RuntimeState> {
        self.state.load_full()
    }

    /// Like [`Self::state`], but cheaper for a short look.
    #[inline]
    pub fn peek_state(&self) -> impl Deref<Target = Arc<RuntimeState>> {
        self.state.load()
    }

    /// Makes planners answer most commands with `error`, or stops that. A busy script holds a
    /// shard, so no op can change the runtime state meanwhile.
    pub fn set_busy(&self, error: Option<&'static str>) {
        self.state.store(Arc::new(self.state().changed(|state| state.busy = error)));
    }

    /// Runs `work` soon, at one position in the order, with these shards held.
    pub fn run(&self, shards: ShardSet, work: impl FnOnce(&mut Context<'_>) + Send + 'static) {
        self.mail.send_task(Task::new(shards, work));
    }

    pub fn run_on(&self, shard: ShardId, work: impl FnOnce(&mut Context<'_>) + Send + 'static) {
        self.run(ShardSet::of(shard), work);
    }

    /// Like [`Self::run`], with the control shard held.
    pub fn run_control(&self, work: impl FnOnce(&mut ControlContext<'_, '_>) + Send + 'static) {
        self.mail.send_task(Task::control(self.sharding(), work));
    }

    /// Like [`Self::run`], with every shard held.
    pub fn run_global(&self, work: impl FnOnce(&mut GlobalContext<'_, '_>) + Send + 'static) {
        self.mail.send_task(Task::global(self.sharding(), work));
    }

    /// Like [`Self::run_global`], and waits for the result. A worker that called this would hang.
    pub fn run_global_and_wait<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut GlobalContext<'_, '_>) -> T + Send + 'static,
    ) -> T {
        self.run_named_and_wait("task", work)
    }

    /// Like [`Self::run_global_and_wait`], with a [name](Task::named).
    pub fn run_named_and_wait<T: Send + 'static>(
        &self,
        name: &'static str,
        work: impl FnOnce(&mut GlobalContext<'_, '_>) -> T + Send + 'static,
    ) -> T {
        let (sender, result) = std::sync::mpsc::channel();
        let task = Task::global(self.sharding(), move |db| _ = sender.send(work(db)));
        self.mail.send_task(task.named(name));
        ostraca_runtime::threads::receive(&result).expect("every task runs")
    }

    /// How many rounds have committed, which is the lowest ticket that has not.
    #[inline]
    pub fn committed(&self) -> u64 {
        self.commit.committed()
    }

    /// Sends the replies that waited for the AOF, after it has made progress or has failed.
    pub fn release_replies(&self, ack_position: impl Fn() -> AckPosition) {
        self.commit.release(&self.mail, ack_position);
    }

    /// Serves [`Mail::Commit`].
    pub fn resume_commit(&self, sink: &dyn Sink) {
        self.commit.resume(&self.mail, sink);
    }

    /// Has `worker` take over the shards that have work and no thread.
    pub fn hand_over_neglected(&self, worker: usize) {
        for shard in self.sharding().everything().iter() {
            if self.sequencer.is_neglected(shard) {
                self.mail.send(worker, Mail::Drain(shard));
            }
        }
    }
}
