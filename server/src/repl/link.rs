//! A replica's thread: connects to the primary, takes a full or partial sync, and hands over to
//! [`super::apply`] until the link breaks.
//!
//! Invariant: whatever it changes, it changes in a step that first checks its term. A full sync is
//! loaded aside and swapped in whole, so one that fails changes neither memory nor files.

use super::Takeover;
use super::apply::Applier;
use super::backlog::Backlog;
use super::role::await_committed;
use crate::durability::{Aside, Outcome};
use crate::net::Outbound;
use crate::repl::{Replication, at_commit};
use ostraca_config::{Config, Primary as PrimaryAddress};
use ostraca_engine::GlobalContext;
use ostraca_keyspace::Failover;
use ostraca_keyspace::client::{CallerFlags, Client, ClientRef, Peer, Session};
use ostraca_persistence::Input;
use ostraca_protocol::encode_command;
use ostraca_runtime::clock;
use std::io::{self, BufRead, BufReader, ErrorKind, Read, Write};
use std::os::fd::AsRawFd;
use std::sync::Arc;
use std::sync::mpsc::{RecvTimeoutError, channel};
use std::thread;
use std::time::{Duration, Instant};

/// How often a silent link looks up from its socket.
const POLL_PERIOD: Duration = Duration::from_millis(100);
const RETRY_PERIOD: Duration = Duration::from_secs(1);
const MAX_LINE: u64 = 4096;
const MARK_LENGTH: usize = 40;
/// Valkey refuses to send deadlines of hash fields to a replica that does not name a version.
const VALKEY_VERSION: &[u8] = b"9.1.0";

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Stage {
    #[default]
    Down,
    Greeting,
    Syncing,
    Up,
}

/// What INFO and ROLE say of the link.
#[derive(Default)]
pub struct LinkStatus {
    term: u64,
    pub stage: Stage,
    /// Stands for the primary in CLIENT LIST, and counts its traffic.
    pub client: Option<Arc<Client>>,
    /// None if it was never up in this term.
    pub changed: Option<Instant>,
    pub attempts: u64,
    pub last_failed_command: Option<String>,
}

impl LinkStatus {
    pub fn begin_term(&mut self, replication: &Replication, term: u64) {
        self.client.take().map(|client| replication.engine.clients.remove(client.reference.id));
        (self.term, self.stage, self.changed, self.attempts) = (term, Stage::Down, None, 0);
    }
}

/// Keeps the link up until the term ends.
pub fn keep(replication: &Replication, address: &PrimaryAddress, term: u64) {
    while replication.engine.state().role.term == term {
        let attempt = Instant::now();
        if replication.engine.state().loading {
            thread::sleep(POLL_PERIOD);
            continue;
        }
        report(replication, term, |status| status.attempts += 1);
        let Err(error) = Link::open(replication, address, term).and_then(Link::follow);
        let reason = format!("the link to {}:{} failed: {error}", address.host, address.port);
        in_term(replication, term, move |replication, db| {
            if db.state().role.failover == Failover::Switching {
                return Takeover::abort(replication, db, &reason);
            }
            log::warn!("Connecting again, since {reason}");
            db.change_state(|state| state.role.is_linked = false);
        });
        // The next attempt must ask for the offset after all that this one has applied.
        await_committed(replication);
        report(replication, term, |status| {
            if std::mem::take(&mut status.stage) == Stage::Up {
                status.changed = Some(Instant::now());
            }
        });
        thread::sleep(RETRY_PERIOD.saturating_sub(attempt.elapsed()));
    }
}

fn report(replication: &Replication, term: u64, change: impl FnOnce(&mut LinkStatus)) {
    let status = &mut replication.primary().link;
    if status.term == term {
        change(status);
    }
}

/// Runs `work` with everything on loan, unless the term is over.
fn in_term<T: Send + 'static>(
    replication: &Replication,
    term: u64,
    work: impl FnOnce(&Replication, &mut GlobalContext<'_, '_>) -> T + Send + 'static,
) -> Option<T> {
    replication.run_global_and_wait(move |replication, db| {
        (db.state().role.term == term).then(|| work(replication, db))
    })
}

pub struct Link<'s> {
    pub replication: &'s Replication,
    pub term: u64,
    pub client: Arc<Client>,
    stream: BufReader<Outbound>,
    heard: Instant,
}

impl Drop for Link<'_> {
    fn drop(&mut self) {
        self.replication.engine.clients.remove(self.client.reference.id);
    }
}

impl<'s> Link<'s> {
    fn open(replication: &'s Replication, address: &PrimaryAddress, term: u64) -> Outcome<Self> {
        let timeout = Duration::from_secs(replication.engine.state().config.repl_timeout);
        let stream = Outbound::connect(
            &replication.engine.state().config,
            &replication.listeners,
            &address.host,
            address.port,
            timeout,
        )?;
        let socket = &stream.socket;
        socket.set_read_timeout(Some(POLL_PERIOD))?;
        let peer = Peer {
            address: socket.peer_addr()?.to_string(),
            local_address: socket.local_addr()?.to_string(),
            descriptor: socket.as_raw_fd(),
            ..Peer::default()
        };
        let id = replication.engine.clients.next_id();
        let reference = ClientRef { id, worker: 0, slot: u32::MAX };
        let session = Session { flags: CallerFlags::REPLAY, ..Session::default() };
        let client = Arc::new(Client::new(reference, peer, session, clock::monotonic()));
        report(replication, term, |status| {
            replication.engine.clients.insert(&client);
            (status.stage, status.client) = (Stage::Greeting, Some(Arc::clone(&client)));
        });
        Ok(Self {
            replication,
            term,
            client,
            stream: BufReader::new(stream),
            heard: Instant::now(),
        })
    }

    fn follow(mut self) -> Outcome<std::convert::Infallible> {
        let (replication, term, state) =
            (self.replication, self.term, self.replication.engine.state());
        self.greet(&state.config)?;
        let primary = replication.primary();
        let (id, next) = match primary.backlog.recent {
            Some(_) => (primary.backlog.id.clone(), (primary.backlog.offset + 1).to_string()),
            None => ("?".into(), "-1".into()),
        };
        drop(primary);
        let mut request = vec![b"PSYNC", id.as_bytes(), next.as_bytes()];
        request.extend((state.role.failover == Failover::Switching).then_some(&b"FAILOVER"[..]));
        let reply = self.call(&request)?;
        let words: Vec<_> = reply.split(' ').collect();
        let is_id = |id: &str| id.len() == 40 && id.bytes().all(|it| it.is_ascii_alphanumeric());
        let (id, full_sync) = match words[..] {
            ["+CONTINUE"] if is_id(&id) => (id, None),
            ["+CONTINUE", new] if is_id(&id) && is_id(new) => (new.into(), None),
            ["+FULLRESYNC", id, offset] if is_id(id) => (id.into(), Some(offset.parse::<i64>()?)),
            _ => return Err(format!("PSYNC was answered {reply}").into()),
        };
        in_term(replication, term, |_, db| {
            db.change_state(|state| state.role.failover = Failover::None)
        });
        if let Some(offset) = full_sync {
            self.take_snapshot(id.clone(), offset.try_into()?)?;
        }
        let (committed, wait) = channel();
        in_term(replication, term, move |_, db| {
            db.change_state(|state| state.role.is_linked = true);
            at_commit(db, move |primary, stream| {
                if primary.backlog.id != id {
                    primary.backlog.rename(id);
                    primary.drop_replicas(stream.replication);
                }
                _ = committed.send(primary.backlog.database);
            });
        });
        let database = wait.recv().or(Err("the role has changed"))?;
        let kind = if full_sync.is_some() { "full sync" } else { "partial resync" };
        log::info!("In step with the primary, after a {kind}");
        report(replication, term, |status| {
            (status.stage, status.changed) = (Stage::Up, Some(Instant::now()));
        });
        Applier::new(self, database).run()
    }

    fn greet(&mut self, config: &Config) -> Outcome {
        if let Some(password) = &config.masterauth {
            let words = [Some(&b"AUTH"[..]), config.masteruser.as_deref(), Some(password)];
            let reply = self.call(&words.into_iter().flatten().collect::<Vec<_>>())?;
            if reply.starts_with('-') {
                return Err(format!("masterauth was refused: {reply}").into());
            }
        }
        let listening = if config.tls_replication { config.tls_port } else { 0 };
        let ports = [config.replica_announce_port, listening, config.port];
        let port = ports.into_iter().find(|port| *port != 0).unwrap_or(0).to_string();
        // A primary may not know an option, and whatever else is wrong, PSYNC's reply says it.
        self.call(&[b"REPLCONF", b"listening-port", port.as_bytes()])?;
        if let Some(host) = &config.replica_announce_ip {
            self.call(&[b"REPLCONF", b"ip-address", host.as_bytes()])?;
        }
        self.call(&[b"REPLCONF", b"capa", b"eof", b"capa", b"psync2", b"capa", b"ostraca"])?;
        self.call(&[b"REPLCONF", b"version", VALKEY_VERSION]).map(drop)
    }

    fn take_snapshot(&mut self, id: String, offset: u64) -> Outcome {
        let (replication, term) = (self.replication, self.term);
        report(replication, term, |status| status.stage = Stage::Syncing);
        let header = self.line()?;
        let end = match (header.strip_prefix("$EOF:"), header.strip_prefix('$')) {
            (Some(mark), _) if mark.len() == MARK_LENGTH => End::Mark(mark.into(), Vec::new()),
            (None, Some(length)) => End::After(length.parse()?),
            _ => return Err(format!("a snapshot was due, and {header} came").into()),
        };
        log::info!("Loading a snapshot from the primary");
        let mut snapshot = Snapshot { link: self, end, spoke: Instant::now() };
        let mut input = Input::new("the primary's snapshot", Box::new(&mut snapshot), u64::MAX);
        let aside = Aside::read(&replication.durability, &mut input)?;
        drop(input);
        io::copy(&mut snapshot, &mut io::sink())?;

        let (sender, swapped) = channel();
        let backlog = Backlog::starting_at(id, offset, aside.stream_database);
        replication.run_alone(move |replication| {
            Aside::prepare(&replication.durability);
            let outcome = in_term(replication, term, |replication, db| -> Outcome {
                aside.swap_in(&replication.durability, db)?;
                at_commit(db, |primary, stream| {
                    primary.backlog = backlog;
                    primary.drop_replicas(stream.replication);
                });
                Ok(())
            });
            _ = sender.send(outcome.unwrap_or(Ok(())));
        });
        loop {
            match swapped.recv_timeout(RETRY_PERIOD) {
                // A failure shows at the next read. Until the swap, no other sync may begin.
                Err(RecvTimeoutError::Timeout) => _ = self.write(b"\n"),
                outcome => return outcome?,
            }
        }
    }

    fn call(&mut self, words: &[&[u8]]) -> Outcome<String> {
        self.send(words)?;
        self.line()
    }

    pub fn send(&mut self, words: &[&[u8]]) -> io::Result<()> {
        let mut bytes = Vec::new();
        encode_command(&mut bytes, words.iter());
        self.write(&bytes)
    }

    fn write(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.client.activity.bytes_out.add(bytes.len() as u64);
        self.stream.get_mut().write_all(bytes)?;
        self.stream.get_mut().flush()
    }

    /// The next line that is not empty. Empty ones only say that the primary is there.
    fn line(&mut self) -> Outcome<String> {
        let mut line = Vec::new();
        while !line.ends_with(b"\n") || line.trim_ascii().is_empty() {
            if line.ends_with(b"\n") {
                line.clear();
            }
            let room = MAX_LINE - line.len() as u64;
            if room == 0 {
                return Err("the primary sent an overlong line".into());
            }
            self.poll(|stream| stream.take(room).read_until(b'\n', &mut line))?;
        }
        Ok(String::from_utf8_lossy(line.trim_ascii()).into())
    }

    /// Returns 0 if nothing has come for a moment.
    pub fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.poll(|stream| stream.read(buffer))
    }

    fn poll(
        &mut self,
        read: impl FnOnce(&mut BufReader<Outbound>) -> io::Result<usize>,
    ) -> io::Result<usize> {
        let outcome = read(&mut self.stream);
        if !self.replication.engine.clients.contains(self.client.reference.id) {
            return Err(io::Error::other("it was closed on request"));
        }
        match outcome {
            Ok(0) => Err(io::Error::other("the primary closed it")),
            Ok(count) => {
                self.heard = Instant::now();
                self.client.activity.bytes_in.add(count as u64);
                self.client.activity.last_active.set(clock::monotonic() as u64);
                Ok(count)
            }
            Err(error)
                if matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted) =>
            {
                let is_silent = error.kind() == ErrorKind::WouldBlock
                    && self.heard.elapsed().as_secs()
                        > self.replication.engine.state().config.repl_timeout;
                if is_silent {
                    Err(io::Error::other("it was silent for repl-timeout"))
                } else {
                    Ok(0)
                }
            }
            Err(error) => Err(error),
        }
    }
}

enum End {
    /// So many more bytes.
    After(u64),
    /// The mark, and the latest bytes.
    Mark(Vec<u8>, Vec<u8>),
}

/// The part of the link's input that is a snapshot.
struct Snapshot<'l, 's> {
    link: &'l mut Link<'s>,
    end: End,
    spoke: Instant,
}

impl Read for Snapshot<'_, '_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let room = match &self.end {
            End::After(left) => (*left).min(buffer.len() as u64) as usize,
            End::Mark(mark, latest) if mark == latest => 0,
            End::Mark(..) => buffer.len(),
        };
        let mut count = 0;
        while count == 0 && room > 0 {
            if self.spoke.elapsed() >= RETRY_PERIOD {
                self.spoke = Instant::now();
                self.link.write(b"\n")?;
            }
            count = self.link.read(&mut buffer[..room])?;
        }
        match &mut self.end {
            End::After(left) => *left -= count as u64,
            End::Mark(_, latest) => {
                latest.extend_from_slice(&buffer[count.saturating_sub(MARK_LENGTH)..count]);
                latest.drain(..latest.len().saturating_sub(MARK_LENGTH));
            }
        }
        self.link.replication.primary().counts.bytes_in += count as u64;
        Ok(count)
    }
}
