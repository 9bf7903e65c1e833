//! What the whole server may know of a connection. Its socket and buffers stay with its worker.
//!
//! Invariant: a [`Session`] changes only through its own connection's commands. The planner keeps a
//! [`Caller`] copied from it, and copies it again after any command that may have changed it.

use crate::Attachments;
use crate::stats::Counter;
use ostraca_acl::DEFAULT_USER;
use ostraca_protocol::Protocol;
use ostraca_runtime::lock;
use ostraca_runtime::redact::user_data;
use std::collections::BTreeSet;
use std::fmt;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, Mutex, MutexGuard};

/// Enough to reach a connection from any thread. It may have closed meanwhile.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ClientRef {
    /// What CLIENT ID answers. Never reused.
    pub id: u64,
    pub worker: u32,
    /// The connection's index in its worker's table.
    pub slot: u32,
}

/// The two ends of a connection, as CLIENT LIST shows them.
#[derive(Default)]
pub struct Peer {
    pub address: String,
    pub local_address: String,
    pub descriptor: i32,
    /// On loopback or a Unix socket.
    pub is_local: bool,
    pub is_unix: bool,
    /// The connection came to the memcached port.
    pub is_memcached: bool,
}

pub struct Client {
    pub reference: ClientRef,
    pub peer: Peer,
    /// Monotonic milliseconds.
    pub created: i64,
    pub activity: Activity,
    session: Mutex<Session>,
}

impl Client {
    pub fn new(reference: ClientRef, peer: Peer, session: Session, now: i64) -> Self {
        let activity = Activity::default();
        activity.last_active.set(now as u64);
        Self { reference, peer, created: now, activity, session: Mutex::new(session) }
    }

    /// Stands for the server itself, as the caller of tasks and replayed commands.
    pub fn internal(flags: CallerFlags) -> Self {
        let reference = ClientRef { id: u64::MAX, worker: 0, slot: u32::MAX };
        Self::new(reference, Peer::default(), Session { flags, ..Session::default() }, 0)
    }

    pub fn session(&self) -> MutexGuard<'_, Session> {
        lock(&self.session)
    }
}

/// Who it is, for the server log. This locks the session.
impl fmt::Display for Client {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let session = self.session();
        let [name, user] = [&session.name[..], session.user_name()]
            .map(|text| user_data(text[..text.len().min(200)].escape_ascii().to_string()));
        write!(out, "{} (id={} name={name} user={user})", self.peer.address, self.reference.id)
    }
}

/// The figures of CLIENT LIST, which the connection's worker publishes once a round.
#[derive(Default)]
pub struct Activity {
    /// Monotonic milliseconds.
    pub last_active: Counter,
    /// One more than the id of the last command, or 0.
    pub last_command: Counter,
    pub commands: Counter,
    pub bytes_in: Counter,
    pub bytes_out: Counter,
    pub unparsed_bytes: Counter,
    pub unsent_bytes: Counter,
    /// The large replies that its batch has built so far. Any thread that runs the batch adds to it.
    pub built_bytes: AtomicU64,
    /// What its pending replies keep alive, and 1 if its socket is full, so that they have to wait.
    pub pinned_bytes: AtomicU64,
    pub is_stalled: Counter,
    /// Until this monotonic time, its batches end at each command that may be a slow write.
    pub cautious_until: Counter,
    /// One more than the number of commands queued since MULTI, or 0.
    pub transaction: Counter,
    pub transaction_bytes: Counter,
    pub watched_keys: Counter,
    /// 1 while it waits in a blocking command or for the end of a pause.
    pub blocked: Counter,
    /// 1 if its last blocking command had a timeout.
    pub has_timeout: Counter,
    /// 1 once it has been chosen for closing under `maxmemory-clients`.
    pub is_evicted: Counter,
    /// One more than the ticket of its last propagated write, or 0. The thread that runs the write
    /// sets it.
    pub last_write: Counter,
    /// 0 until it writes a filter or a sketch, and then one more than the highest `Needs` of those.
    pub sketch_needs: Counter,
}

impl Activity {
    /// The memory that is pinned because the client is not reading.
    pub fn pinned_by_stall(&self) -> u64 {
        self.is_stalled.get() * self.pinned_bytes.load(std::sync::atomic::Ordering::Relaxed)
    }
}

/// What a connection's commands have set.
#[derive(Default)]
pub struct Session {
    pub db: u32,
    pub protocol: Protocol,
    pub flags: CallerFlags,
    /// It has said READONLY.
    pub reads_replica: bool,
    /// None is the default user.
    pub user: Option<Box<[u8]>>,
    /// While it is `SKIPPING`, the requests that are still to go unanswered.
    pub skipped_requests: u8,
    pub name: Vec<u8>,
    pub library_name: Vec<u8>,
    pub library_version: Vec<u8>,
    /// How many channels, patterns and shard channels it is subscribed to.
    pub subscriptions: [usize; 3],
    pub tracking: Option<Arc<Tracking>>,
    pub attachments: Attachments,
}

impl Session {
    /// The connection that gets its invalidations: 0 is itself, and -1 means that tracking is off.
    pub fn redirect(&self) -> i64 {
        self.tracking.as_ref().map_or(-1, |tracking| tracking.redirect.unwrap_or(0) as i64)
    }

    pub fn user_name(&self) -> &[u8] {
        self.user.as_deref().unwrap_or(DEFAULT_USER)
    }

    pub fn caller(&self) -> Caller {
        Caller {
            db: self.db,
            protocol: self.protocol,
            flags: self.flags,
            reads_replica: self.reads_replica,
        }
    }
}

/// The part of a session that each command carries to its shard.
#[derive(Clone, Copy, Debug, Default)]
pub struct Caller {
    pub db: u32,
    pub protocol: Protocol,
    pub flags: CallerFlags,
    pub reads_replica: bool,
}

bitflags::bitflags! {
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    pub struct CallerFlags: u16 {
        /// Replies are thrown away.
        const SILENT = 1;
        /// Replays the AOF or a primary's stream: nothing is refused, and no key looks expired.
        const REPLAY = 1 << 1;
        /// Closes once its replies are sent.
        const CLOSING = 1 << 2;
        /// Its reads do not count as uses of a key.
        const NO_TOUCH = 1 << 3;
        /// Has subscriptions.
        const SUBSCRIBED = 1 << 4;
        /// Caches keys, and is told when they change.
        const TRACKING = 1 << 5;
        const MONITOR = 1 << 6;
        /// Must authenticate before anything else.
        const UNAUTHENTICATED = 1 << 7;
        /// Takes the stream of writes.
        const REPLICA = 1 << 8;
        /// `maxmemory-clients` spares it.
        const NO_EVICT = 1 << 9;
        /// Is `SILENT` only for its next request.
        const SKIPPING = 1 << 10;
        /// Its user may not do everything. Only the planner sets this, and never in the session.
        const LIMITED = 1 << 11;
        /// The keys that it reads are remembered for it, unless `CACHING` says otherwise.
        const CACHES_READS = 1 << 12;
        /// CLIENT CACHING has made an exception of its next command or transaction.
        const CACHING = 1 << 13;
        /// The command is a script's.
        const SCRIPT = 1 << 14;
        /// Its next command or transaction may use a slot that this node is importing.
        const ASKING = 1 << 15;

    }
}

const _: () = assert!(
    CallerFlags::all().bits().count_ones() as usize
        == <CallerFlags as bitflags::Flags>::FLAGS.len(),
    "each flag needs a bit of its own"
);

impl CallerFlags {
    /// A connection with any of these receives pushes, so its replies wait for commit.
    pub const LISTENING: Self = Self::SUBSCRIBED.union(Self::TRACKING).union(Self::MONITOR);
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum TrackingMode {
    EveryRead,
    OptIn,
    OptOut,
    Broadcast,
}

impl TrackingMode {
    /// What a connection's commands must carry for their reads to be remembered or not.
    pub fn flags(self) -> CallerFlags {
        match self {
            Self::EveryRead | Self::OptOut => CallerFlags::TRACKING | CallerFlags::CACHES_READS,
            Self::OptIn | Self::Broadcast => CallerFlags::TRACKING,
        }
    }
}

/// The options of CLIENT TRACKING ON.
pub struct Tracking {
    pub mode: TrackingMode,
    /// The connection is not told of its own changes.
    pub no_loop: bool,
    pub redirect: Option<u64>,
    /// An invalidation found the connection of `redirect` gone.
    pub is_broken: AtomicBool,
    pub prefixes: BTreeSet<Vec<u8>>,
}
