//! The context of a running command: its client, time, position and effects. It has no access to
//! keys.

use crate::client::{Caller, CallerFlags, Client, ClientRef};
use crate::offload::{SandboxLimits, WriteOffload};
use crate::packing::Promotion;
use crate::stats::Stats;
use crate::view::Journal;
use crate::{Effect, Effects, Position, RuntimeState, Targets};
use ostraca_buffers::Blob;
use ostraca_config::Config;
use ostraca_protocol::{ArgBuffer, Args, Names};
use ostraca_storage::collections::Limits;
use ostraca_storage::{Kind, Random};
use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::sync::Arc;

/// What a thread keeps from one op to the next.
pub struct Scratch {
    pub state: Arc<RuntimeState>,
    pub(crate) random: RefCell<Random>,
    /// The keys that this op may have made ready for waiters.
    pub(crate) ready: VecDeque<(u32, Box<[u8]>)>,
    /// The keys that this command missed, collected only while `keymiss` events are on.
    pub(crate) missed: RefCell<Names>,
    suspension: Option<Box<Suspension>>,
    /// Set if commands run on clones of their keys.
    pub(crate) sandbox: Option<Box<SandboxLimits>>,
    /// Only a sandbox asks.
    pub(crate) has_read_clock: Cell<bool>,
    pub(crate) journal: Journal,
    pub(crate) promotion: Cell<Option<Box<Promotion>>>,
}

impl Scratch {
    pub fn new(state: Arc<RuntimeState>) -> Self {
        Self {
            state,
            random: RefCell::default(),
            ready: VecDeque::new(),
            missed: RefCell::default(),
            suspension: None,
            sandbox: None,
            has_read_clock: Cell::new(false),
            journal: Journal::default(),
            promotion: Cell::new(None),
        }
    }

    #[inline]
    pub fn adopt_state(&mut self, state: &Arc<RuntimeState>) {
        if !Arc::ptr_eq(&self.state, state) {
            self.state = Arc::clone(state);
        }
    }
}

/// How the running command came to run.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Origin {
    Client,
    /// Inside a transaction or a script, where nothing may block.
    Nested,
    /// A blocked command is being tried again.
    Retry,
}

/// What a blocking command waits for.
pub struct Wait<Words> {
    /// The request to run again, which is usually the one that came.
    pub request: Words,
    pub keys: Words,
    pub kind: Kind,
    /// Run it again also when a key goes away or changes its type.
    pub wakes_on_removal: bool,
    /// Unix milliseconds, as of the round's time. At the deadline, the reply is a null array.
    pub deadline: Option<i64>,
}

/// Why a command wrote no reply.
pub enum Suspension {
    Blocked(Wait<ArgBuffer>),
    /// A blocked command was tried again, and keeps waiting.
    StillBlocked,
    /// The reply comes later, from whoever was given the [`ClientRef`].
    Deferred,
}

pub struct Call<'a> {
    /// The counters of the worker that runs the command.
    pub stats: &'a Stats,
    /// Setting its `db` switches databases for the rest of the op.
    pub caller: Caller,
    pub origin: Origin,
    pub targets: Targets,
    /// The id of the running command.
    pub command: usize,
    /// The op found `maxmemory` used up, and nothing to evict.
    pub is_out_of_memory: bool,
    pub write_offload: WriteOffload,
    /// The buffer of the running request, if it is a large one that has a buffer to itself. A value
    /// in it can be stored and propagated without a copy.
    pub large_request: Option<&'a Arc<Blob>>,
    pub(crate) client: &'a Arc<Client>,
    pub(crate) scratch: &'a mut Scratch,
    pub(crate) effects: &'a mut Effects,
    pub(crate) now: i64,
    pub(crate) position: Position,
    /// The running command has changed something.
    pub(crate) is_dirty: bool,
    /// The running command has said how it is to be propagated.
    pub(crate) is_rewritten: bool,
    /// The running command has asked for a key that it did not declare.
    pub(crate) used_undeclared_key: Cell<bool>,
}

impl<'a> Call<'a> {
    /// `now` is the round's time.
    #[inline]
    pub fn new(
        stats: &'a Stats,
        scratch: &'a mut Scratch,
        effects: &'a mut Effects,
        client: &'a Arc<Client>,
        now: i64,
    ) -> Self {
        Self {
            stats,
            caller: Caller::default(),
            origin: Origin::Client,
            targets: Targets::ALL,
            command: 0,
            is_out_of_memory: false,
            write_offload: WriteOffload::Never,
            large_request: None,
            client,
            scratch,
            effects,
            now,
            position: (0, 0),
            is_dirty: false,
            is_rewritten: false,
            used_undeclared_key: Cell::new(false),
        }
    }

    #[inline]
    pub fn begin_op(&mut self, position: Position, client: &'a Arc<Client>, caller: Caller) {
        self.position = position;
        self.client = client;
        self.caller = caller;
        self.is_out_of_memory = false;
    }

    /// The round's time, in Unix milliseconds.
    #[inline]
    pub fn now(&self) -> i64 {
        self.scratch.has_read_clock.set(true);
        self.now
    }

    /// The same time, only to turn a TTL into a key's deadline, which is then given to
    /// [`Self::note_deadline`].
    #[inline]
    pub fn deadline_base(&self) -> i64 {
        self.now
    }

    /// Drops the `keymiss` events of a command that will run again.
    pub fn forget_misses(&self) {
        self.scratch.missed.take();
    }

    #[inline]
    pub fn position(&self) -> Position {
        self.position
    }

    /// Whether a key given this deadline must be removed instead. Never so in a replay: the AOF or
    /// the primary sends its own DEL.
    #[inline]
    pub fn has_passed(&self, deadline: i64) -> bool {
        deadline <= self.now && !self.is_replay()
    }

    #[inline]
    pub fn is_replay(&self) -> bool {
        self.caller.flags.contains(CallerFlags::REPLAY)
    }

    #[inline]
    pub fn is_nested(&self) -> bool {
        self.origin == Origin::Nested
    }

    /// Whether the running command has blocked before.
    #[inline]
    pub fn is_retry(&self) -> bool {
        self.origin == Origin::Retry
    }

    /// Whether the AOF or a replica takes writes. Lets a handler skip building what it propagates.
    #[inline]
    pub fn is_propagating(&self) -> bool {
        self.state().fast.propagates
    }

    #[inline]
    pub fn state(&self) -> &RuntimeState {
        &self.scratch.state
    }

    #[inline]
    pub fn config(&self) -> &Config {
        &self.state().config
    }

    #[inline]
    pub fn limits(&self) -> Limits {
        self.state().fast.limits
    }

    /// The connection that sent the command. A task has [`Client::internal`].
    #[inline]
    pub fn client(&self) -> &'a Arc<Client> {
        self.client
    }

    pub fn random(&self) -> Random {
        self.scratch.random.borrow_mut().fork()
    }

    /// Counts the running command as failed, although it has written its own reply.
    pub fn count_failure(&self) {
        self.stats.commands[self.command].failed.add(1);
    }

    /// Records an effect, which commit applies at this op's position.
    #[inline]
    pub fn emit(&mut self, effect: impl FnOnce(&mut Effects) -> Effect) {
        let effect = effect(self.effects);
        self.effects.items.push((self.position.1, effect));
    }

    /// Blocks the connection; the command must then write no reply. Returns false in a transaction,
    /// a script or a replay, where the command must answer as if it had timed out.
    #[must_use]
    pub fn block(&mut self, wait: Wait<Args<'_>>) -> bool {
        if self.is_nested() || self.is_replay() {
            return false;
        }
        let Wait { request, keys, kind, wakes_on_removal, deadline } = wait;
        let suspension = if self.is_retry() {
            Suspension::StillBlocked
        } else {
            let (request, keys) = (request.iter().collect(), keys.iter().collect());
            Suspension::Blocked(Wait { request, keys, kind, wakes_on_removal, deadline })
        };
        self.scratch.suspension = Some(Box::new(suspension));
        true
    }

    /// Defers the reply until somebody answers the returned connection. Returns `None` where
    /// nothing may block. The command needs the flag `EndsBatch` or `Blocking`.
    pub fn defer(&mut self) -> Option<ClientRef> {
        if self.origin != Origin::Client || self.is_replay() {
            return None;
        }
        self.scratch.suspension = Some(Box::new(Suspension::Deferred));
        Some(self.client.reference)
    }

    #[inline]
    pub fn take_suspension(&mut self) -> Option<Box<Suspension>> {
        self.scratch.suspension.take()
    }

    /// Has the waiters on a key tried again at the end of this op.
    pub fn mark_ready(&mut self, db: u32, key: &[u8]) {
        let ready = &mut self.scratch.ready;
        if ready.back().is_none_or(|(last_db, last)| (*last_db, &**last) != (db, key)) {
            ready.push_back((db, key.into()));
        }
    }

    #[inline]
    pub fn next_ready_key(&mut self) -> Option<(u32, Box<[u8]>)> {
        self.scratch.ready.pop_front()
    }
}
