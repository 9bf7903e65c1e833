//! The view that a command is written against: the shards on loan, as one database.
//!
//! Invariant: a command cannot tell how many shards it holds. Reads hide expired keys and change
//! nothing. Every change goes through the door (see [`door`]).

mod blocking;
mod calls;
mod databases;
mod door;
mod edit;
mod event;
mod leases;
mod recording;

pub use blocking::{Unblock, Wait};
pub use door::{Deadline, OpenKey};
pub use edit::{Edit, Editable};
pub use event::Event;
pub use leases::{Note, unique_number};
pub use recording::{Recording, describe};

use super::effects::{Effect, Effects};
use super::plan::{Parked, Round};
use super::shard::Control;
use super::waiters::Place;
use super::{Idle, Mail, Regime, Shard, usage};
use crate::client::{Caller, CallerFlags, Client};
use crate::commands::{CommandError, Registered};
use crate::server::Server;
use crate::stats::Stats;
use ostraca_config::{Config, KeyspaceEvents};
use ostraca_order::{Lane, LaneSet};
use ostraca_protocol::ArgBuffer;
use ostraca_storage::collections::Limits;
use ostraca_storage::{Entry, Object, PrefetchHint, Random, SlotId, Table};
use std::cell::RefCell;
use std::collections::VecDeque;
use std::sync::Arc;

/// What a thread keeps from one step to the next.
pub struct Workbench {
    pub regime: Arc<Regime>,
    random: RefCell<Random>,
    /// The keys that this step may have made ready for waiters.
    ready: VecDeque<(u32, Box<[u8]>)>,
    /// The keys that this command missed, if anybody listens for that.
    missed: RefCell<ArgBuffer>,
    parked: Option<Box<Parked>>,
}

impl Workbench {
    pub fn new(server: &Server) -> Self {
        Self {
            regime: server.regime.get(),
            random: RefCell::default(),
            ready: VecDeque::new(),
            missed: RefCell::default(),
            parked: None,
        }
    }

    #[inline]
    pub fn adopt_regime(&mut self, shard: &Shard) {
        if !Arc::ptr_eq(&self.regime, &shard.regime) {
            self.regime = Arc::clone(&shard.regime);
        }
    }
}

/// Where a key belongs.
#[derive(Clone, Copy)]
pub(super) struct Located {
    /// An index into the loan.
    pub shard: usize,
    pub hash: u64,
    /// The database to prefetch from. By default there is none.
    pub database: u32,
    pub hint: PrefetchHint,
}

impl Default for Located {
    fn default() -> Self {
        Self { shard: 0, hash: 0, database: Self::NOWHERE, hint: PrefetchHint::default() }
    }
}

impl Located {
    pub const NOWHERE: u32 = u32::MAX;

    #[inline(always)]
    pub fn of(key: &[u8], shard: usize, database: u32) -> Self {
        Self { shard, hash: ostraca_storage::hash(key), database, hint: PrefetchHint::default() }
    }

    #[inline(always)]
    fn find<'t>(
        &self,
        shards: &'t [Box<Shard>],
        db: u32,
        key: &[u8],
    ) -> Option<(SlotId, Entry<'t>)> {
        shards[self.shard].table(db)?.find_hinted(&self.hint, self.hash, key)
    }
}

/// How the running command came to run.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Origin {
    Client,
    /// Inside a transaction or a script.
    Nested,
    /// A blocked command is being tried again.
    Retry,
}

pub struct Keyspace<'a> {
    pub server: &'a Server,
    /// This thread's.
    pub stats: &'a Stats,
    /// Setting its `db` switches databases for the rest of the step.
    pub caller: Caller,
    pub idle: Option<&'a mut dyn Idle>,
    /// The step found `maxmemory` used up, and nothing to evict.
    pub is_out_of_memory: bool,
    /// The step was refused on its shard, and so is no call.
    pub(super) is_rejected: bool,
    pub(super) round: Option<&'a Round>,
    bench: &'a mut Workbench,
    effects: &'a mut Effects,
    /// In lane order.
    shards: &'a mut [Box<Shard>],
    client: Option<&'a Arc<Client>>,
    command: Option<&'static Registered>,
    now: i64,
    place: Place,
    /// A key that the executor has hashed already. It is recognised by its address.
    primed: (Option<&'a [u8]>, Located),
    origin: Origin,
    /// The running command has changed something.
    is_dirty: bool,
    /// The running command has said how it is to be logged.
    is_rewritten: bool,
    /// The running transaction or script has run FLUSHALL, under `save` rules.
    owes_save: bool,
}

impl<'a> Keyspace<'a> {
    #[inline]
    pub(super) fn new(
        server: &'a Server,
        stats: &'a Stats,
        bench: &'a mut Workbench,
        effects: &'a mut Effects,
        shards: &'a mut [Box<Shard>],
        now: i64,
    ) -> Self {
        Self {
            server,
            stats,
            caller: Caller::default(),
            idle: None,
            is_out_of_memory: false,
            is_rejected: false,
            round: None,
            bench,
            effects,
            shards,
            client: None,
            command: None,
            now,
            place: (0, 0),
            primed: (None, Located::default()),
            origin: Origin::Client,
            is_dirty: false,
            is_rewritten: false,
            owes_save: false,
        }
    }

    #[inline]
    pub(super) fn begin_step(
        &mut self,
        place: Place,
        client: Option<&'a Arc<Client>>,
        caller: Caller,
    ) {
        (self.place, self.client, self.caller) = (place, client, caller);
        self.is_out_of_memory = false;
    }

    #[inline(always)]
    pub(super) fn prime(&mut self, key: Option<&'a [u8]>, located: Located) {
        self.primed = (key, located);
    }

    /// This view, with only one of its shards.
    #[inline]
    pub(super) fn narrowed(&mut self, shard: usize) -> Keyspace<'_> {
        let loan = &mut self.shards[shard..=shard];
        let mut db =
            Keyspace::new(self.server, self.stats, self.bench, self.effects, loan, self.now);
        db.round = self.round;
        if let Some(idle) = &mut self.idle {
            db.idle = Some(&mut **idle);
        }
        db
    }

    #[inline(always)]
    pub(super) fn loan(&self) -> &[Box<Shard>] {
        self.shards
    }

    /// The round's time, in Unix milliseconds.
    #[inline]
    pub fn now(&self) -> i64 {
        self.now
    }

    /// Whether a key given this deadline must be removed instead. A replay leaves that to its source.
    #[inline]
    pub fn has_passed(&self, deadline: i64) -> bool {
        deadline <= self.now && !self.is_replay()
    }

    #[inline]
    pub fn is_replay(&self) -> bool {
        self.caller.flags.contains(CallerFlags::REPLAY)
    }

    #[inline]
    pub fn regime(&self) -> &Regime {
        &self.bench.regime
    }

    #[inline]
    pub fn config(&self) -> &Config {
        &self.bench.regime.config
    }

    #[inline]
    pub fn limits(&self) -> Limits {
        self.bench.regime.derived.limits
    }

    /// Changes the regime from this place on. The step must hold everything.
    pub fn change_regime(&mut self, change: impl FnOnce(&mut Regime)) {
        assert!(self.holds_everything());
        let mut regime = Regime::clone(self.regime());
        change(&mut regime);
        regime.derive();
        self.bench.regime = Arc::new(regime);
        self.shards.iter_mut().for_each(|shard| shard.regime = Arc::clone(&self.bench.regime));
        self.server.regime.set(Arc::clone(&self.bench.regime));
        for worker in 0..self.server.workers.len() {
            self.server.send(worker, Mail::RegimeChanged);
        }
    }

    /// The connection that sent the command. A task has none.
    pub fn client(&self) -> &'a Arc<Client> {
        self.client.expect("a command has a connection")
    }

    pub fn random(&self) -> Random {
        self.bench.random.borrow_mut().fork()
    }

    /// Leaves something for retirement to do, at this step's place.
    pub fn emit(&mut self, effect: impl FnOnce(&mut Effects) -> Effect) {
        let effect = effect(self.effects);
        self.effects.items.push((self.place.1, effect));
    }

    /// How many things this part has left for retirement so far.
    pub fn effect_count(&self) -> usize {
        self.effects.items.len()
    }

    pub fn holds(&self, lanes: LaneSet) -> bool {
        lanes.iter().all(|lane| self.shards.binary_search_by_key(&lane, |shard| shard.lane).is_ok())
    }

    pub fn holds_everything(&self) -> bool {
        self.shards.len() > self.server.sharding.shards()
    }

    /// The running round, and this step's index in it.
    pub(super) fn own_step(&self) -> Option<(&'a Round, usize)> {
        self.round.map(|round| (round, self.place.1 as usize))
    }

    pub(super) fn lanes(&self) -> impl Iterator<Item = Lane> {
        self.shards.iter().map(|shard| shard.lane)
    }

    /// The shards on loan that hold keys.
    pub fn shards(&self) -> impl Iterator<Item = &Shard> + Clone {
        self.shards.iter().map(|shard| &**shard).filter(|shard| shard.control.is_none())
    }

    /// For work on whole shards. It bypasses the door.
    pub fn shards_mut(&mut self) -> impl Iterator<Item = &mut Shard> {
        self.shards.iter_mut().map(|shard| &mut **shard).filter(|shard| shard.control.is_none())
    }

    /// One of [`Self::shards_mut`].
    #[inline]
    pub fn shard_mut(&mut self, index: usize) -> &mut Shard {
        &mut self.shards[index]
    }

    /// The lowest shard on loan.
    pub fn home(&mut self) -> &mut Shard {
        &mut self.shards[0]
    }

    /// The selected database's tables on loan. They show expired keys too: see [`Self::is_live`].
    pub fn tables(&self) -> impl Iterator<Item = &Table> + Clone {
        self.shards().filter_map(|shard| shard.table(self.caller.db))
    }

    pub fn control(&mut self) -> &mut Control {
        let control = self.shards.last_mut().and_then(|shard| shard.control.as_deref_mut());
        control.expect("the command's reach includes the control shard")
    }

    #[inline(always)]
    fn locate(&self, key: &[u8]) -> Located {
        match self.primed {
            (Some(primed), located) if std::ptr::eq(primed, key) => located,
            _ => self.locate_anew(key),
        }
    }

    #[inline(never)]
    fn locate_anew(&self, key: &[u8]) -> Located {
        let lane = self.server.sharding.lane(key);
        let shard = self.shards.binary_search_by_key(&lane, |shard| shard.lane);
        let shard = shard.expect("a command touches only the keys that it declares");
        Located::of(key, shard, self.caller.db)
    }

    #[inline(always)]
    pub fn is_live(&self, entry: Entry<'_>) -> bool {
        entry.deadline().is_none_or(|deadline| deadline >= self.now || self.is_replay())
    }

    /// The key's entry, expired or not.
    #[inline(always)]
    fn stored(&self, db: u32, key: &[u8]) -> Option<Entry<'_>> {
        match &self.primed {
            (Some(primed), Located { shard, hash, hint, .. }) if std::ptr::eq(*primed, key) => {
                self.shards[*shard].table(db)?.get_hinted(hint, *hash, key)
            }
            _ => self.stored_anew(db, key),
        }
    }

    #[inline(never)]
    fn stored_anew(&self, db: u32, key: &[u8]) -> Option<Entry<'_>> {
        let Located { shard, hash, .. } = self.locate_anew(key);
        self.shards[shard].table(db)?.find(hash, key).map(|(_, entry)| entry)
    }

    /// Looks at a key without leaving a trace, as a write does before it decides.
    #[inline(always)]
    pub fn peek(&self, key: &[u8]) -> Option<Entry<'_>> {
        self.stored(self.caller.db, key).filter(|entry| self.is_live(*entry))
    }

    /// Like [`Self::peek`], for a key that must be a `T`.
    #[inline]
    pub fn peek_as<T: Object>(&self, key: &[u8]) -> Result<Option<&T>, CommandError> {
        self.peek(key).map(|entry| entry.object().ok_or(CommandError::WrongType)).transpose()
    }

    /// Looks at a key and counts the hit or miss, but not as a use of the key.
    #[inline(always)]
    pub fn inspect(&self, key: &[u8]) -> Option<Entry<'_>> {
        let entry = self.peek(key);
        let counters = &self.stats.counters;
        if entry.is_some() {
            counters.keyspace_hits.add(1);
        } else {
            counters.keyspace_misses.add(1);
            if self.regime().derived.events.contains(KeyspaceEvents::KEY_MISS) {
                self.bench.missed.borrow_mut().push(key);
            }
        }
        entry
    }

    /// Like [`Self::inspect`], without an event for a miss.
    pub fn inspect_quietly(&self, key: &[u8]) -> Option<Entry<'_>> {
        let entry = self.inspect(key);
        self.bench.missed.take();
        entry
    }

    /// Reads a key of any type.
    #[inline(always)]
    pub fn read(&self, key: &[u8]) -> Option<Entry<'_>> {
        self.inspect(key).inspect(|entry| self.touch(*entry))
    }

    /// Reads a key that must be a `T`.
    #[inline]
    pub fn get<T: Object>(&self, key: &[u8]) -> Result<Option<&T>, CommandError> {
        self.read(key).map(|entry| entry.object().ok_or(CommandError::WrongType)).transpose()
    }

    /// Reads a key that must be a string.
    #[inline(always)]
    pub fn string(&self, key: &[u8]) -> Result<Option<&[u8]>, CommandError> {
        let Some(entry) = self.inspect(key) else { return Ok(None) };
        // Before the header is written to, so that it need be decoded only once.
        let string = entry.string();
        self.touch(entry);
        string.map(Some).ok_or(CommandError::WrongType)
    }

    /// Records a use of the key, for eviction.
    #[inline(always)]
    pub fn touch(&self, entry: Entry<'_>) {
        if !self.caller.flags.contains(CallerFlags::NO_TOUCH) {
            entry.set_usage(self.usage_after_read(entry.usage()));
        }
    }

    pub fn idle_seconds(&self, entry: Entry<'_>) -> i64 {
        usage::idle_seconds(entry.usage(), self.now)
    }

    pub fn watch(&mut self, key: &[u8]) {
        let (db, client) = (self.caller.db, self.client().reference.id);
        let is_expired = self.stored(db, key).is_some_and(|entry| !self.is_live(entry));
        let shard = self.locate(key).shard;
        self.shards[shard].watches.add(db, key, client, is_expired);
    }

    /// Returns whether the key stayed as it was while it was watched.
    pub(super) fn unwatch(&mut self, db: u32, key: &[u8], client: u64) -> bool {
        let is_expired = self.stored(db, key).is_some_and(|entry| !self.is_live(entry));
        let shard = self.locate(key).shard;
        self.shards[shard].watches.remove(db, key, client, is_expired)
    }
}
