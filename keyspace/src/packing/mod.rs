//! Decides which strings are *packed*: compressed, or moved to the disk tier.
//!
//! ```text
//!            cold, or memory is short           memory is still short
//!   plain ────────────────────────▶ compressed ───────────────────────▶ on disk
//!     ▲                                  │                                 │
//!     └──────── read again, or edited ───┴─────────────────────────────────┘
//! ```
//!
//! Packing comes before eviction. It keeps a little of `maxmemory` free for the values that come
//! back, and leaves as much to the hottest strings. When it falls behind, planners hold writes back.
//!
//! Invariant: no data changes here, so nothing passes the write hooks, and a replica packs for itself.

mod arrivals;
mod forced;
mod hand;
mod loading;
mod packer;
mod slices;

pub use arrivals::{promote_at_once, report_unreadable};
pub use forced::pack_everything;
pub use loading::{Loader, wait_for_room};
pub use slices::{adopt_settings, note_shards};

pub(crate) use arrivals::{Origin, Promotion};
pub(crate) use slices::{ShardPacking, cron, make_room, slice};

use crate::shared::Slices;
use crate::{Database, Job, RuntimeState, Shared, budget};
use arrivals::Inbox;
use crossbeam_utils::CachePadded;
use ostraca_order::ShardId;
use ostraca_packing::{Families, Tier};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU64, AtomicUsize};
use std::sync::{Arc, OnceLock};

/// Packing keeps one part in so many of `maxmemory` free, and leaves one to the hottest strings.
const SHARE: usize = 32;
/// The values that wait for the disk and the readers' buffers are not counted, so an eighth of
/// `maxmemory` is left for them, up to this.
const MOST_TIER_BUFFERS: usize = 64 << 20;
/// A load without `maxmemory` waits while the strings to compress take this, and an eighth of all.
const LOAD_BACKLOG: usize = 8 << 20;

pub type Work = Box<dyn FnOnce() + Send>;

/// Runs work on threads that hold no shard.
pub struct Helpers {
    pub compute: Box<dyn Fn(Work) + Send + Sync>,
    /// Has threads of its own, so that a slow disk delays nothing else.
    pub read: Box<dyn Fn(Work) + Send + Sync>,
}

/// What the shards and the helpers share.
pub struct Packing {
    pub families: Families,
    pub tier: OnceLock<Arc<Tier>>,
    pub helpers: OnceLock<Helpers>,
    /// The values that have come back to memory plain, because they were read again.
    pub compressed_promotions: AtomicU64,
    pub tier_promotions: AtomicU64,
    totals: CachePadded<Candidates>,
    /// By shard: its part of the totals, and what has arrived for it.
    shards: Box<[CachePadded<(Candidates, Inbox)>]>,
    /// The bytes of the long strings that helpers are compressing.
    in_progress: AtomicUsize,
    /// The length of the shortest string for which the tier has had no room since the last cron.
    shortest_refused: AtomicUsize,
    /// The bytes over the limit that do not hold writes back, since no write caused them.
    tolerated_excess: AtomicUsize,
    slices: Arc<Slices>,
}

/// About the bytes in memory of the strings that could be compressed, that could move to disk, and
/// that could do so while the tier refuses longer ones.
#[derive(Default)]
struct Candidates([AtomicUsize; 3]);

#[derive(Clone, Copy, PartialEq, Eq)]
enum Goal {
    Compress,
    Move,
}

/// The memory that eviction keeps free, so that a packed value can come back.
pub(crate) fn spare_bytes(maxmemory: u64) -> usize {
    maxmemory as usize / SHARE / 2
}

fn movable_in(databases: &[Database], too_long: usize) -> usize {
    databases.iter().map(|database| database.table.movable_bytes(too_long)).sum()
}

impl Packing {
    pub(crate) fn new(shards: usize, slices: &Arc<Slices>) -> Self {
        Self {
            families: Families::default(),
            tier: OnceLock::new(),
            helpers: OnceLock::new(),
            compressed_promotions: AtomicU64::new(0),
            tier_promotions: AtomicU64::new(0),
            totals: CachePadded::default(),
            shards: (0..shards).map(|_| CachePadded::default()).collect(),
            in_progress: AtomicUsize::new(0),
            shortest_refused: AtomicUsize::new(usize::MAX),
            tolerated_excess: AtomicUsize::new(0),
            slices: Arc::clone(slices),
        }
    }

    /// The length from which the tier has no room for now, if that is below its usual limit.
    fn refused_length(&self) -> Option<usize> {
        let (tier, refused) = (self.tier.get()?, self.shortest_refused.load(Relaxed));
        (refused < usize::MAX && !tier.has_room(refused)).then(|| 1 << refused.ilog2())
    }

    /// No string of this length or more can move now. It is a power of two, or 0.
    fn too_long(&self) -> usize {
        self.refused_length().or(self.tier.get().map(|tier| tier.too_long())).unwrap_or(0)
    }

    fn candidates_in(&self, databases: &[Database], goal: Goal) -> usize {
        match goal {
            Goal::Compress => databases.iter().map(|it| it.table.compressible_bytes()).sum(),
            Goal::Move => movable_in(databases, self.too_long()),
        }
    }

    fn published(&self, candidates: &Candidates, goal: Goal) -> usize {
        let is_limited = goal == Goal::Move && self.refused_length().is_some();
        candidates.0[goal as usize + usize::from(is_limited)].load(Relaxed)
    }

    /// Whether the settings and the disk allow it now.
    fn allows(&self, goal: Goal, state: &RuntimeState) -> bool {
        match goal {
            Goal::Compress => state.config.value_compression,
            Goal::Move => self.tier.get().is_some_and(|tier| tier.has_room(0)),
        }
    }

    /// The next way to free memory, among strings of which there are `candidates` bytes.
    fn goal_among(&self, state: &RuntimeState, candidates: impl Fn(Goal) -> usize) -> Option<Goal> {
        let left_alone = state.config.maxmemory as usize / SHARE;
        let is_open = |goal: &Goal| self.allows(*goal, state) && candidates(*goal) > left_alone;
        [Goal::Compress, Goal::Move].into_iter().find(is_open)
    }

    fn goal(&self, state: &RuntimeState) -> Option<Goal> {
        self.goal_among(state, |goal| self.published(&self.totals, goal))
    }

    /// Whether packing can still free memory. Until it cannot, no key is evicted and no write refused.
    pub(crate) fn can_free(&self, state: &RuntimeState) -> bool {
        self.in_progress.load(Relaxed) > 0 || self.goal(state).is_some()
    }

    /// The memory that data may take: `maxmemory`, less the tier's buffers while strings can move.
    pub(crate) fn limit(&self, state: &RuntimeState) -> usize {
        match state.config.maxmemory as usize {
            0 => usize::MAX,
            all if self.allows(Goal::Move, state) && self.goal(state).is_some() => {
                all - (all / 8).min(MOST_TIER_BUFFERS)
            }
            all => all,
        }
    }

    fn excess(&self, shared: &Shared, state: &RuntimeState) -> usize {
        budget::counted(shared).saturating_sub(self.limit(state))
    }

    /// The bytes that packing should free.
    fn surplus(&self, shared: &Shared, state: &RuntimeState) -> usize {
        let kept_free = budget::rss_headroom(shared) + state.config.maxmemory as usize / SHARE;
        (budget::counted(shared) + kept_free)
            .saturating_sub(self.limit(state).saturating_add(self.in_progress.load(Relaxed)))
    }

    /// Whether a write must wait for packing, which is then asked for. The writes before it in its
    /// batch may take `growth` bytes more.
    pub(crate) fn delays_writes(
        &self,
        state: &RuntimeState,
        counted: usize,
        growth: usize,
    ) -> bool {
        let most = self.limit(state).saturating_add(self.tolerated_excess.load(Relaxed));
        if counted > most {
            self.request_slices(self.goal(state));
        }
        counted > most
            || counted.saturating_add(growth) > most.saturating_add(budget::runaway(state))
    }

    /// Whether a shard has at least half its share of the candidates. Others leave the work to such
    /// shards, so that a key's chance to be packed depends little on its shard's traffic.
    fn has_share(&self, shard: ShardId, goal: Goal) -> bool {
        let own = self.published(&self.shards[shard].0, goal);
        own > 0 && 2 * own * self.shards.len() >= self.published(&self.totals, goal)
    }

    fn request_slices(&self, goal: Option<Goal>) {
        for shard in 0..self.shards.len() {
            if goal.is_some_and(|goal| self.has_share(shard, goal)) {
                self.slices.request(shard, Job::Pack);
            }
        }
    }

    /// Publishes a shard's candidates. Small changes are kept back, so that the totals stay in every
    /// core's cache.
    fn publish(&self, shard: ShardId, databases: &[Database], state: &RuntimeState) {
        let limit =
            if state.config.maxmemory > 0 { state.config.maxmemory as usize } else { LOAD_BACKLOG };
        let step = limit.min(SHARE * LOAD_BACKLOG) / SHARE / (4 * self.shards.len());
        let any_length = self.tier.get().map_or(0, |tier| tier.too_long());
        let movable = movable_in(databases, any_length);
        let short = self.refused_length().map_or(movable, |length| movable_in(databases, length));
        let candidates = [self.candidates_in(databases, Goal::Compress), movable, short];
        for (index, now) in candidates.into_iter().enumerate() {
            let published = &self.shards[shard].0.0[index];
            let before = published.load(Relaxed);
            if now.abs_diff(before) > step || now == 0 && before > 0 {
                published.store(now, Relaxed);
                self.totals.0[index].fetch_add(now.wrapping_sub(before), Relaxed);
            }
        }
    }

    /// Whether a load has got too far ahead of compression.
    fn is_behind_load(&self, state: &RuntimeState, counted: usize, slack: usize) -> bool {
        let backlog = self.published(&self.totals, Goal::Compress) + self.in_progress.load(Relaxed);
        state.loading
            && state.config.value_compression
            && slack * backlog > LOAD_BACKLOG.max(counted / 8)
    }

    fn compute(&self, work: impl FnOnce() + Send + 'static) {
        match self.helpers.get() {
            Some(helpers) => (helpers.compute)(Box::new(work)),
            None => work(),
        }
    }
}
