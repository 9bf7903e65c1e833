//! The stream's end, and everyone who follows it.
//!
//! Invariant: a replica gets each byte after its starting offset once, in order: as a push of the
//! round that made it if it is online, and otherwise from `held`, after its snapshot.

use super::StreamContext;
use super::backlog::{Backlog, random_id};
use super::framer::Framer;
use super::link::LinkStatus;
use super::stock_filter::{REDIS_8, StockFilter};
use crate::repl::Replication;
use ostraca_config::{Config, RedisRelease};
use ostraca_engine::{Mail, Pushes};
use ostraca_keyspace::client::Client;
use ostraca_keyspace::{ReplicaCharge, recycle};
use ostraca_persistence::rdb::Target;
use std::sync::Arc;
use std::time::Instant;

const GET_ACK: &[u8] = b"*3\r\n$8\r\nREPLCONF\r\n$6\r\nGETACK\r\n$1\r\n*\r\n";

/// What a replica has said of itself with REPLCONF.
#[derive(Clone, Default)]
pub struct Handshake {
    pub port: u16,
    pub host: Option<String>,
    /// Takes a snapshot whose length is not known ahead.
    pub takes_end_mark: bool,
    /// Takes a new ID with a partial resync.
    pub takes_new_id: bool,
    pub is_ostraca: bool,
    pub wants_only_snapshot: bool,
    /// Valkey names its version, from 8.0 on.
    pub valkey: Option<Target>,
    /// Redis never does, but from 8.0 on it offers a second channel for the snapshot.
    pub is_redis_8: bool,
}

/// What a replica is taken for if nothing tells its version.
const OLDEST_REPLICA: Target = Target::Redis((6, 2));

impl Handshake {
    /// The server that the replica is, and whether that is only the oldest that it may be.
    fn target(&self, counts_offsets: bool, config: &Config) -> (Target, bool) {
        let is_tool = self.wants_only_snapshot || !counts_offsets;
        let declared = Target::parse(&format!("redis-{}", config.redis_replica_version.name()));
        let known = match self.valkey {
            _ if self.is_ostraca => Some(Target::Ostraca),
            Some(valkey) => Some(valkey),
            None if is_tool => Some(Target::NEWEST),
            None if self.is_redis_8 => {
                let is_possible =
                    |it: &Target| matches!(it, Target::Redis(release) if *release >= REDIS_8);
                declared.filter(is_possible).or(Some(Target::NEWEST))
            }
            None => declared,
        };
        (known.unwrap_or(OLDEST_REPLICA), known.is_none())
    }
}

/// The arguments of PSYNC: a stream's ID, and one more than the bytes of it that the replica has.
pub struct Resume {
    pub id: Vec<u8>,
    pub next: i64,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Phase {
    /// For a snapshot to begin.
    Waiting,
    Receiving,
    /// It finds the snapshot's end mark only if nothing follows, so the stream waits for its ACK.
    Loading,
    Online,
}

pub struct Replica {
    pub client: Arc<Client>,
    pub handshake: Handshake,
    /// Decides the encodings of its snapshot, and the commands of its stream.
    pub target: Target,
    /// It may be newer than `target`.
    pub is_target_assumed: bool,
    /// It came by PSYNC. With SYNC, it knows no offsets and never acknowledges.
    pub counts_offsets: bool,
    pub phase: Phase,
    pub held: Vec<u8>,
    charge: ReplicaCharge,
    pub over_soft_limit_since: Option<Instant>,
    pub acknowledged: u64,
    /// How much it has in a synced log, if it has a log.
    pub durable: Option<u64>,
    /// When it last acknowledged, or else when its phase began.
    pub acknowledged_at: Instant,
    /// How many bytes it had sent when that last changed.
    pub heard: (u64, Instant),
}

impl Replica {
    pub fn host(&self) -> &str {
        let address = &self.client.peer.address;
        let own = address.rsplit_once(':').map_or("?", |(host, _)| host.trim_matches(['[', ']']));
        self.handshake.host.as_deref().unwrap_or(own)
    }

    pub fn name(&self) -> String {
        format!("{}:{}", self.host(), self.handshake.port)
    }

    /// Says why it cannot be given some data, and what to do if it was taken for too old a server.
    pub fn explain(&self, action: &str, reason: &str) -> String {
        let hint = if self.is_target_assumed {
            ". If the replica is newer, give its version in redis-replica-version"
        } else {
            ""
        };
        format!("{action} replica {}: {reason}{hint}", self.name())
    }

    pub fn enter(&mut self, replication: &Replication, phase: Phase) {
        (self.phase, self.acknowledged_at) = (phase, Instant::now());
        self.heard.1 = self.acknowledged_at;
        if phase == Phase::Online {
            log::info!("Replica {} is in sync", self.name());
            send(replication, &self.client, std::mem::take(&mut self.held));
            self.charge.set(0);
        }
    }
}

/// Sends bytes to a replica that is not online, so that no push can be on its way to it.
pub fn send(replication: &Replication, client: &Client, bytes: Vec<u8>) {
    let to = client.reference;
    replication.engine.mail.send(to.worker as usize, Mail::Pushes(Pushes::single(to, bytes)));
}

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

#[derive(Default)]
pub struct Primary {
    pub(super) backlog: Backlog,
    /// The runtime state's `feeds`, as of the last committed round.
    pub(super) is_feeding: bool,
    framer: Framer,
    stock_filter: StockFilter,
    pub(super) backlog_size: usize,
    /// The offset after the last write, which pings and requests for ACKs may follow.
    pub(super) last_write: u64,
    /// The offset of the last write that replicas were asked to acknowledge.
    asked: u64,
    pub(super) replicas: Vec<Replica>,

    pub(super) cron: super::cron::Memory,
    pub(super) link: LinkStatus,
    /// The reason for the latest of `counts.unfit_for_replica`.
    pub(super) last_unfit: Option<String>,
    pub counts: Counts,
}

impl Primary {
    /// Takes a write of the request whose first step is `request`.
    #[inline]
    pub fn push(&mut self, request: u32, db: u32, command: &[u8]) {
        if self.is_feeding {
            self.framer.push(request, db, command);
        }
    }

    /// Gives the writes so far their offsets, and sends them.
    pub fn flush(&mut self, stream: &mut StreamContext<'_>) {
        if self.framer.bytes.is_empty() {
            return;
        }
        self.framer.end_request();
        self.backlog.database = self.framer.selected.unwrap_or(0);
        let mut bytes = std::mem::take(&mut self.framer.bytes);
        self.append(&bytes, stream);
        self.last_write = self.backlog.offset;
        recycle(&mut bytes);
        self.framer.bytes = bytes;
    }

    pub(super) fn append(&mut self, bytes: &[u8], stream: &mut StreamContext<'_>) {
        self.backlog.append(bytes, self.backlog_size);
        // Once for each kind of stock replica. This allocates only if there is one.
        let mut masked: Vec<(Target, Result<_, String>)> = Vec::new();
        let mut unfit = Vec::new();
        self.replicas.retain_mut(|replica| {
            if replica.phase == Phase::Waiting || replica.handshake.wants_only_snapshot {
                return true;
            }
            let (target, mut fitted) = (replica.target, bytes);
            if target != Target::Ostraca {
                let index =
                    masked.iter().position(|(known, _)| *known == target).unwrap_or_else(|| {
                        masked.push((target, self.stock_filter.apply(bytes, target)));
                        masked.len() - 1
                    });
                match &masked[index].1 {
                    Ok(masked) => fitted = masked,
                    Err(reason) => {
                        unfit.push(replica.explain("Dropping", reason));
                        stream.replication.engine.mail.disconnect(replica.client.reference);
                        return false;
                    }
                }
            }
            self.counts.bytes_out += fitted.len() as u64;
            match replica.phase {
                Phase::Online => stream.outbox.push(replica.client.reference, stream.op, fitted),
                _ => replica.charge.extend(&mut replica.held, fitted),
            }
            true
        });
        for message in unfit {
            self.note_unfit(message);
        }
    }

    pub(super) fn note_unfit(&mut self, message: String) {
        log::error!("{message}");
        self.counts.unfit_for_replica += 1;
        self.last_unfit = Some(message);
    }

    /// Lets this server's own writes into the stream, from a SELECT on.
    pub(super) fn begin_feeding(&mut self) {
        if self.backlog.recent.is_none() {
            self.backlog = Backlog::starting_at(random_id(), self.backlog.offset, 0);
        }
        (self.is_feeding, self.framer.selected) = (true, None);
    }

    /// Answers PSYNC, or SYNC without `resume`.
    pub fn attach(
        &mut self,
        client: Arc<Client>,
        handshake: Handshake,
        resume: Option<Resume>,
        stream: &mut StreamContext<'_>,
    ) {
        let config = &stream.replication.engine.state().config;
        let (target, is_target_assumed) = handshake.target(resume.is_some(), config);
        self.stock_filter.has_guessed_release |=
            handshake.is_redis_8 && config.redis_replica_version != RedisRelease::V8_8;
        let mut replica = Replica {
            client,
            handshake,
            target,
            is_target_assumed,
            counts_offsets: resume.is_some(),
            phase: Phase::Waiting,
            held: Vec::new(),
            charge: ReplicaCharge::default(),
            over_soft_limit_since: None,
            acknowledged: 0,
            durable: None,
            acknowledged_at: Instant::now(),
            heard: (0, Instant::now()),
        };
        if is_target_assumed {
            log::info!(
                "Replica {} does not tell its version, and is taken for {target}. Give a later one in \
        redis-replica-version. An earlier one cannot follow this server",
                replica.name()
            );
        }
        let resume = resume.filter(|it| it.id != b"?" && !replica.handshake.wants_only_snapshot);
        let missing = resume.as_ref().and_then(|Resume { id, next }| {
            self.backlog.since(id, u64::try_from(*next).ok()?.checked_sub(1)?)
        });
        // A write that the stream cannot give it may still have a result that a snapshot can.
        if let Some(missing) =
            missing.as_ref().and_then(|it| self.stock_filter.apply(it, target).ok())
        {
            log::info!("Replica {} resumes, {} bytes behind", replica.name(), missing.len());
            let id = if replica.handshake.takes_new_id {
                format!(" {}", self.backlog.id)
            } else {
                String::new()
            };

            let reply = [format!("+CONTINUE{id}\r\n").as_bytes(), &missing].concat();
            stream.outbox.push(replica.client.reference, stream.op, &reply);
            replica.phase = Phase::Online;
            self.counts.partial_syncs += 1;
        } else {
            log::info!("Replica {} needs a full sync", replica.name());
            self.counts.refused_partial_syncs += u64::from(resume.is_some());
            self.counts.full_syncs += 1;
        }
        self.replicas.push(replica);
        self.start_sync_if_due(stream.replication);
    }

    pub fn has_id(&self, id: &[u8]) -> bool {
        self.backlog.id.as_bytes().eq_ignore_ascii_case(id)
    }

    pub(super) fn replica(&mut self, client: u64) -> Option<&mut Replica> {
        self.replicas.iter_mut().find(|replica| replica.client.reference.id == client)
    }

    pub(super) fn online(&self) -> impl Iterator<Item = &Replica> {
        self.replicas.iter().filter(|replica| replica.phase == Phase::Online)
    }

    /// Forgets those whose connections have closed.
    pub fn forget_lost(&mut self, replication: &Replication) {
        let is_lost =
            |it: &mut Replica| !replication.engine.clients.contains(it.client.reference.id);
        for replica in self.replicas.extract_if(.., is_lost) {
            log::info!("The connection with replica {} is lost", replica.name());
        }
    }

    /// Makes every replica come again, and so learn of a new history.
    pub(super) fn drop_replicas(&mut self, replication: &Replication) {
        self.replicas
            .drain(..)
            .for_each(|replica| replication.engine.mail.disconnect(replica.client.reference));
    }

    /// Takes REPLCONF ACK.
    pub fn acknowledge(
        &mut self,
        replication: &Replication,
        client: u64,
        offset: u64,
        durable: Option<u64>,
    ) {
        let Some(replica) = self.replica(client) else { return };
        if replica.phase == Phase::Loading {
            replica.enter(replication, Phase::Online);
        }
        replica.acknowledged = replica.acknowledged.max(offset);
        (replica.durable, replica.acknowledged_at) = (replica.durable.max(durable), Instant::now());
    }

    /// Has the replicas acknowledge the writes so far at once. Returns the offset after those.
    pub fn ask_for_acknowledgements(&mut self, stream: &mut StreamContext<'_>) -> u64 {
        if self.is_feeding && !self.replicas.is_empty() && self.asked != self.last_write {
            self.asked = self.last_write;
            self.append(GET_ACK, stream);
        }
        self.last_write
    }

    pub fn last_write(&self) -> u64 {
        self.last_write
    }

    pub fn replicas_with(&self, offset: u64) -> usize {
        self.online().filter(|replica| replica.acknowledged >= offset).count()
    }

    pub fn replicas_with_every_write(&self) -> usize {
        self.replicas_with(self.last_write)
    }

    pub fn replicas_with_every_write_durable(&self) -> usize {
        self.replicas_with_durable(self.last_write)
    }

    /// How many replicas have the stream up to `offset` in a synced log.
    pub fn replicas_with_durable(&self, offset: u64) -> usize {
        self.online().filter(|replica| replica.durable >= Some(offset)).count()
    }
}
