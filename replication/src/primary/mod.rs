//! The sending end: the stream, and the replicas that follow it. A replica has one too, to pass its
//! primary's stream on.
//!
//! Invariant: a replica gets each byte after its starting offset once, in order. An online replica
//! gets it at once, and any other after its snapshot.

mod conf;
mod output;
pub mod probe;
mod replica;
mod resync;
mod timer;

pub use conf::{Psync, ReplicaConf};
pub use output::{Action, Connection, Transmit};
pub use replica::{Phase, Replica};
pub use resync::{Filtered, Missed};

use crate::backlog::{Backlog, random_replid};
use crate::framer::Framer;
use crate::resp::{KEEPALIVE, status};
use crate::snapshot::SnapshotEnd;
use crate::stock_filter::StockFilter;
use ostraca_buffers::{Chain, Part};
use ostraca_config::{Config, OutputLimit};
use ostraca_persistence::rdb::{Feature, Needs, Target};
use ostraca_runtime::Instant;
use std::collections::{HashMap, VecDeque};
use timer::Timer;

const PING: &[u8] = b"*1\r\n$4\r\nPING\r\n";
const GETACK: &[u8] = b"*3\r\n$8\r\nREPLCONF\r\n$6\r\nGETACK\r\n$1\r\n*\r\n";
/// After a snapshot that its replicas cannot hold, the next waits this many times its duration.
const BACKOFF: u32 = 10;

/// The counters of INFO's section on statistics.
#[derive(Default)]
pub struct Counts {
    pub full_syncs: u64,
    pub partial_syncs: u64,
    pub refused_partial_syncs: u64,
    pub failed_commands: u64,
    /// Links ended and full syncs refused, because a replica could not be given some data.
    pub unfit_for_replica: u64,
    pub bytes_in: u64,
    pub bytes_out: u64,
}

pub struct Primary<C: Connection> {
    backlog: Backlog,
    backlog_size: usize,
    /// Whether this server's own writes go into the stream.
    is_feeding: bool,
    framer: Framer,
    stock_filter: StockFilter,
    /// The stream may come from ostraca's first release, which does not announce that its Bloom
    /// filters have a hash of their own. So no stock replica is given any.
    pub relays_first_release: bool,
    /// What one kind of replica is being sent. It is empty between calls.
    outgoing: Chain,
    /// The offset after the last write. Pings and GETACKs may follow it.
    last_write: u64,
    /// What `last_write` was at the last GETACK.
    last_getack: u64,
    replicas: Vec<Replica<C>>,
    healthy_replicas: usize,
    is_full_sync_queued: bool,
    /// When to try again, for each kind of replica that could not hold the last snapshot.
    retry_at: HashMap<Target, Instant>,
    ping_timer: Timer,
    keepalive_timer: Timer,
    backlog_ttl_timer: Timer,
    actions: VecDeque<Action<C::Handle>>,
    last_unfit: Option<String>,
    pub counts: Counts,
}

impl<C: Connection> Default for Primary<C> {
    fn default() -> Self {
        Self {
            backlog: Backlog::default(),
            backlog_size: 0,
            is_feeding: false,
            framer: Framer::default(),
            stock_filter: StockFilter::default(),
            relays_first_release: false,
            outgoing: Chain::default(),
            last_write: 0,
            last_getack: 0,
            replicas: Vec::new(),
            healthy_replicas: 0,
            is_full_sync_queued: false,
            retry_at: HashMap::new(),
            ping_timer: Timer::default(),
            keepalive_timer: Timer::default(),
            backlog_ttl_timer: Timer::default(),
            actions: VecDeque::new(),
            last_unfit: None,
            counts: Counts::default(),
        }
    }
}

/// The stream.
impl<C: Connection> Primary<C> {
    /// The owner drains these after every call that takes `&mut self`.
    #[inline]
    pub fn poll_action(&mut self) -> Option<Action<C::Handle>> {
        self.actions.pop_front()
    }

    pub fn backlog(&self) -> &Backlog {
        &self.backlog
    }

    pub fn last_write(&self) -> u64 {
        self.last_write
    }

    /// Takes a write. Consecutive writes with the same `request` become one transaction.
    #[inline]
    pub fn push(&mut self, request: u32, db: u32, command: Part<'_>) {
        if self.is_feeding {
            self.framer.push(request, db, command);
        }
    }

    /// Gives the writes so far their offsets, and sends them.
    pub fn flush(&mut self, out: &mut impl Transmit<C::Handle>) {
        let Some(bytes) = self.framer.finish() else { return };
        let offset = self.backlog.offset();
        self.backlog.append(bytes);
        self.framer.recycle();
        self.backlog.select(self.framer.selected.unwrap_or(0));
        self.last_write = self.backlog.offset();
        self.send_from(offset, out);
    }

    /// Passes on a part of the stream from this server's own primary, which ends in `database`.
    pub fn relay(&mut self, bytes: Part<'_>, database: u32, out: &mut impl Transmit<C::Handle>) {
        self.append(bytes, out);
        self.backlog.select(database);
        self.counts.bytes_in += bytes.len() as u64;
    }

    pub fn ping(&mut self, out: &mut impl Transmit<C::Handle>) {
        self.append(PING.into(), out);
    }

    /// Asks the replicas to acknowledge the writes so far, unless they have been asked already.
    pub fn request_acks(&mut self, out: &mut impl Transmit<C::Handle>) {
        if self.is_feeding && !self.replicas.is_empty() && self.last_getack != self.last_write {
            self.last_getack = self.last_write;
            self.append(GETACK.into(), out);
        }
    }

    fn append(&mut self, bytes: Part<'_>, out: &mut impl Transmit<C::Handle>) {
        let offset = self.backlog.offset();
        self.backlog.append(bytes);
        self.send_from(offset, out);
    }

    /// Gives the replicas what has been appended since `offset`, and then trims the backlog.
    fn send_from(&mut self, offset: u64, out: &mut impl Transmit<C::Handle>) {
        let stream = self.backlog.stream();
        // The filter runs once for each kind of stock replica. Without one, nothing is allocated.
        let mut filtered: Vec<(Target, Result<_, String>)> = Vec::new();
        let mut shared_for = None;
        let mut unfit = Vec::new();
        self.replicas.retain_mut(|replica| {
            if replica.phase == Phase::Waiting || replica.conf.wants_only_snapshot {
                return true;
            }
            let target = replica.target;
            let mut edits = &[][..];
            if target != Target::Ostraca {
                let known = filtered.iter().position(|(known, _)| *known == target);
                let index = known.unwrap_or(filtered.len());
                if known.is_none() {
                    filtered.push((target, self.stock_filter.edits(stream, offset, target)));
                }
                match &filtered[index].1 {
                    Ok(found) => edits = found,
                    Err(reason) => {
                        unfit.push(replica.explain("Dropping", reason));
                        self.actions.push_back(replica.disconnect());
                        return false;
                    }
                }
            }
            if shared_for.replace(target) != Some(target) {
                self.outgoing.truncate(0);
                stream.share(offset, edits, &mut self.outgoing);
            }
            self.counts.bytes_out += self.outgoing.len() as u64;
            if replica.phase == Phase::Online {
                out.transmit(replica.connection.handle(), self.outgoing.whole());
            } else {
                replica.pending.push(self.outgoing.whole());
            }
            true
        });
        self.outgoing.recycle();
        self.backlog.trim(self.backlog_size);
        for message in unfit {
            self.note_unfit(message);
        }
    }

    /// Lets this server's own writes into the stream, starting with a SELECT.
    pub fn begin_feeding(&mut self) {
        if !self.backlog.is_active() {
            self.backlog = Backlog::starting_at(random_replid(), self.backlog.offset(), 0);
        }
        self.is_feeding = true;
        self.framer.selected = None;
    }

    pub fn stop_feeding(&mut self) {
        self.is_feeding = false;
    }

    /// Makes this server the stream's source, under a new replid. Replicas can still resume with
    /// the old one.
    pub fn promote(&mut self) {
        self.backlog.shift_replid(random_replid());
        self.relays_first_release = false;
        self.last_write = self.backlog.offset();
        self.begin_feeding();
        self.disconnect_replicas();
    }

    /// Follows a partial resync with this server's own primary, whose replid may be new.
    pub fn adopt_replid(&mut self, replid: String) {
        if self.backlog.replid() != replid {
            self.backlog.shift_replid(replid);
            self.disconnect_replicas();
        }
    }

    /// Follows a full sync with this server's own primary.
    pub fn replace_backlog(&mut self, backlog: Backlog) {
        self.backlog = backlog;
        self.disconnect_replicas();
    }

    pub fn drop_backlog(&mut self) {
        log::info!("Dropping the backlog, after repl-backlog-ttl without replicas");
        self.is_feeding = false;
        self.backlog.deactivate();
        self.disconnect_replicas();
    }
}

/// The replicas.
impl<C: Connection> Primary<C> {
    /// Answers PSYNC, or SYNC if `psync` is `None`.
    pub fn attach(
        &mut self,
        connection: C,
        conf: ReplicaConf,
        psync: Option<Psync>,
        config: &Config,
        now: Instant,
        out: &mut impl Transmit<C::Handle>,
    ) {
        let mut replica = Replica::new(connection, conf, psync.is_some(), config, now);
        if self.relays_first_release && replica.target != replica.target.without_sketches() {
            log::warn!(
                "Replica {} is taken to lack the Bloom module, since this server's primary may be \
                 ostraca's first release, whose filters cannot be converted",
                replica.name()
            );
            replica.target = replica.target.without_sketches();
        }
        let name = replica.name();
        let target = replica.target;
        if let Target::RedisFrom(_) = target {
            log::info!(
                "Replica {name} is taken for {target}, and gets nothing newer. Give its version in \
                 redis-replica-version"
            );
        }
        let resumed = match psync {
            _ if replica.conf.wants_only_snapshot => Err("it asks only for a snapshot".into()),
            Some(psync) if psync.replid != b"?" => self.resume(psync, target).inspect_err(|_| {
                self.counts.refused_partial_syncs += 1;
            }),
            _ => Err("it has no offset to resume from".into()),
        };
        match resumed {
            Ok((offset, edits)) => {
                let behind = self.backlog.offset() - offset;
                log::info!("Replica {name} resumes, {behind} bytes behind");
                let mut reply = Chain::from(if replica.conf.takes_new_replid {
                    status(&["CONTINUE", self.backlog.replid()])
                } else {
                    status(&["CONTINUE"])
                });
                self.backlog.stream().share(offset, &edits, &mut reply);
                out.transmit(replica.connection.handle(), reply.whole());
                replica.phase = Phase::Online;
                self.counts.partial_syncs += 1;
            }
            Err(reason) => {
                log::info!("Replica {name} needs a full sync: {reason}");
                self.counts.full_syncs += 1;
            }
        }
        self.replicas.push(replica);
        self.queue_full_sync_if_due(config, now);
    }

    /// Takes REPLCONF ACK from the connection `id`.
    pub fn acknowledge(&mut self, id: u64, offset: u64, durable: Option<u64>, now: Instant) {
        let Some(replica) = find(&mut self.replicas, id) else { return };
        if replica.phase == Phase::Loading {
            self.actions.push_back(replica.go_online(now));
        }
        replica.acknowledged = replica.acknowledged.max(offset);
        replica.durable = replica.durable.max(durable);
        replica.acknowledged_at = now;
    }

    pub fn forget_closed(&mut self, is_open: impl Fn(u64) -> bool) {
        for replica in self.replicas.extract_if(.., |it| !is_open(it.connection.id())) {
            log::info!("The connection with replica {} is lost", replica.name());
        }
    }

    /// Makes every replica reconnect, and so learn the new replid.
    fn disconnect_replicas(&mut self) {
        self.actions.extend(self.replicas.drain(..).map(|replica| replica.disconnect()));
    }

    pub fn replicas(&self) -> &[Replica<C>] {
        &self.replicas
    }

    pub fn online(&self) -> impl Iterator<Item = &Replica<C>> {
        self.replicas.iter().filter(|replica| replica.phase == Phase::Online)
    }

    /// The online replicas that are given the filters and sketches with these needs.
    fn meeting(&self, needs: Option<Needs>) -> impl Iterator<Item = &Replica<C>> {
        self.online().filter(move |replica| needs.is_none_or(|needs| replica.target.meets(needs)))
    }

    /// How many replicas have acknowledged `offset`, and were given the writes that have `needs`.
    pub fn replicas_with(&self, offset: u64, needs: Option<Needs>) -> usize {
        self.meeting(needs).filter(|replica| replica.acknowledged >= offset).count()
    }

    /// The same for those that have the stream up to `offset` in a synced AOF.
    pub fn replicas_with_durable(&self, offset: u64, needs: Option<Needs>) -> usize {
        self.meeting(needs).filter(|replica| replica.durable >= Some(offset)).count()
    }

    pub fn replicas_with_every_write(&self, needs: Option<Needs>) -> usize {
        self.replicas_with(self.last_write, needs)
    }

    pub fn replicas_with_every_write_durable(&self, needs: Option<Needs>) -> usize {
        self.replicas_with_durable(self.last_write, needs)
    }

    /// How many were within `min-replicas-max-lag` at the last [`Self::cron`].
    pub fn healthy_replicas(&self) -> usize {
        self.healthy_replicas
    }

    /// The reason for the latest of [`Counts::unfit_for_replica`].
    pub fn last_unfit(&self) -> Option<&str> {
        self.last_unfit.as_deref()
    }

    fn note_unfit(&mut self, message: String) {
        log::error!("{message}");
        self.counts.unfit_for_replica += 1;
        self.last_unfit = Some(message);
    }

    /// Applies timeouts and limits, and asks for whatever is due. Call it a few times a second.
    pub fn cron(&mut self, config: &Config, limit: OutputLimit, now: Instant) {
        self.backlog_size = config.repl_backlog_size;
        self.backlog.trim(self.backlog_size);
        self.replicas.retain_mut(|replica| {
            let Err(reason) = replica.check_limits(limit, config.repl_timeout, now) else {
                return true;
            };
            log::warn!("Dropping replica {}: {reason}", replica.name());
            self.actions.push_back(replica.disconnect());
            false
        });
        self.queue_full_sync_if_due(config, now);
        if self.keepalive_timer.is_due(1, now) {
            for replica in self.replicas.iter().filter(|it| it.phase == Phase::Waiting) {
                let keepalive = KEEPALIVE.to_vec().into();
                self.actions.push_back(Action::Send(replica.connection.handle(), keepalive));
            }
        }
        let max_lag = config.min_replicas_max_lag;
        let healthy = self.online().filter(|it| it.lag(now).as_secs() <= max_lag).count();
        if healthy != self.healthy_replicas {
            self.healthy_replicas = healthy;
            self.actions.push_back(Action::HealthChanged);
        }
        let ttl = config.repl_backlog_ttl;
        if !self.is_feeding || !self.replicas.is_empty() {
            self.backlog_ttl_timer.stop();
        } else if ttl > 0 && self.backlog_ttl_timer.is_due(ttl, now) {
            self.actions.push_back(Action::DropBacklog);
        }
        if self.replicas.is_empty() {
            self.ping_timer.stop();
        } else if self.ping_timer.is_due(config.repl_ping_replica_period, now) {
            self.actions.push_back(Action::Ping);
        }
    }
}

/// Full syncs. One snapshot serves all the waiting replicas that have the same [`Target`].
impl<C: Connection> Primary<C> {
    /// The replicas that a snapshot may begin for, in the order in which they came.
    fn waiting(&self) -> impl Iterator<Item = &Replica<C>> {
        let replicas = self.replicas.iter();
        replicas.filter(|it| it.phase == Phase::Waiting && !self.retry_at.contains_key(&it.target))
    }

    fn queue_full_sync_if_due(&mut self, config: &Config, now: Instant) {
        self.retry_at.retain(|_, at| *at > now);
        let Some(first) = self.waiting().next() else { return };
        let is_due = !config.repl_diskless_sync
            || first.lag(now).as_secs() >= config.repl_diskless_sync_delay
            || (1..=self.waiting().count()).contains(&config.repl_diskless_sync_max_replicas)
            || self.waiting().any(|replica| !replica.conf.takes_end_mark);
        if is_due && !self.is_full_sync_queued {
            self.is_full_sync_queued = true;
            self.actions.push_back(Action::StartFullSync);
        }
    }

    /// The target of the replica that has waited longest. Replicas that cannot hold the server's
    /// functions are refused first.
    pub fn choose_full_sync(&mut self, has_functions: bool) -> Option<Target> {
        let mut unfit = Vec::new();
        self.replicas.retain_mut(|replica| {
            let target = replica.target;
            if replica.phase != Phase::Waiting || !has_functions || target.has(Feature::FUNCTIONS) {
                return true;
            }
            if let Target::RedisFrom(_) = target {
                // Trying is safe: a Redis without functions refuses the snapshot's version.
                replica.target = Target::RedisFrom(Feature::FUNCTIONS.redis);
                return true;
            }
            unfit.push(replica.explain("Refusing", &format!("{target} has no functions")));
            self.actions.push_back(replica.disconnect());
            false
        });
        for message in unfit {
            self.note_unfit(message);
        }
        let target = self.waiting().next().map(|replica| replica.target);
        self.is_full_sync_queued = target.is_some();
        target
    }

    /// Notes that a snapshot for `target` holds the data as of the current offset. Returns the
    /// replicas to send it to, each with the reply that goes before it.
    pub fn begin_full_sync(&mut self, target: Target, now: Instant) -> Vec<(&Replica<C>, Vec<u8>)> {
        self.is_full_sync_queued = false;
        let offset = self.backlog.offset().to_string();
        let fullresync = status(&["FULLRESYNC", self.backlog.replid(), &offset]);
        let mut served = Vec::new();
        for replica in &mut self.replicas {
            if replica.phase == Phase::Waiting && replica.target == target {
                replica.enter(Phase::Receiving, now);
                let reply = if replica.uses_psync { fullresync.clone() } else { Vec::new() };
                served.push((&*replica, reply));
            }
        }
        served
    }

    /// Notes that the connection `id` has been sent all of an RDB of `length` bytes.
    pub fn finish_full_sync(&mut self, id: u64, length: u64, end: &SnapshotEnd, now: Instant) {
        self.counts.bytes_out += length;
        let Some(replica) = find(&mut self.replicas, id) else { return };
        match end {
            SnapshotEnd::Mark(_) => replica.enter(Phase::Loading, now),
            SnapshotEnd::Length(_) => self.actions.push_back(replica.go_online(now)),
        }
    }

    /// Puts off the next snapshot for `target`, which could not hold the one begun at `started`.
    pub fn back_off_full_sync(&mut self, target: Target, started: Instant, now: Instant) {
        self.retry_at.insert(target, now + BACKOFF * (now - started));
    }

    /// Reports that the connection `id` cannot hold its snapshot. False if it is no replica.
    pub fn refuse_full_sync(&mut self, id: u64, reason: &str) -> bool {
        let Some(replica) = find(&mut self.replicas, id) else { return false };
        let message = replica.explain("Refusing", reason);
        self.note_unfit(message);
        true
    }
}

fn find<C: Connection>(replicas: &mut [Replica<C>], id: u64) -> Option<&mut Replica<C>> {
    replicas.iter_mut().find(|replica| replica.connection.id() == id)
}
