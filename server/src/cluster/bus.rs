//! The bus thread: an event loop that feeds the state machine and does what it asks.
//!
//! Invariant: whatever a peer sends, or fails to read, costs at most its own link.

use super::apply::role_must_wait;
use super::link::Link;
use super::{MAX_QUEUED_BYTES, Member, size_of_publication};
use crate::net::{WAKER, is_kept_out};
use crate::pubsub;
use crate::repl::{self, Standing};
use mio::net::{TcpListener, TcpStream};
use mio::{Events, Interest, Poll, Token};
use ostraca_cluster::{
    Action, Flags, LinkId, Message, NodeId, Progress, Publication, TICK_MILLISECONDS,
};
use ostraca_keyspace::client::Peer;
use ostraca_runtime::{clock, lock, threads};
use std::collections::{BTreeSet, HashMap};
use std::io::{self, ErrorKind};
use std::net::{IpAddr, SocketAddr, ToSocketAddrs};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

/// The unsent bytes of a link, if `cluster-link-sendbuf-limit` is 0.
const MAX_UNSENT: usize = 1 << 30;
/// The same for an inbound link, which carries nothing but pongs.
const MAX_UNSENT_PONGS: usize = 1 << 20;
/// The reads of one link, and the connections accepted, before the others get their turn.
const TURN: usize = 16;
/// Hostnames that are being looked up at once, each on its own thread.
const MAX_LOOKUPS: usize = 16;

struct Bus<'m> {
    member: &'m Arc<Member>,
    poll: Poll,
    sockets: Vec<TcpListener>,
    /// A link's token is its id.
    links: HashMap<LinkId, Link>,
    /// The links that may have more to read, although no event will say so.
    ready: BTreeSet<LinkId>,
    lookups: usize,
    /// The primary that this replica last heard from while in step, and when.
    heard: Option<(NodeId, i64)>,
}

pub fn run(member: &Arc<Member>, poll: Poll, sockets: Vec<TcpListener>) {
    let (links, ready) = Default::default();
    let mut bus = Bus { member, poll, sockets, links, ready, lookups: 0, heard: None };
    let mut events = Events::with_capacity(1024);
    let (mut next_tick, mut was_stalled) = (clock::monotonic(), false);
    loop {
        let wait = if bus.ready.is_empty() { (next_tick - clock::monotonic()).max(0) } else { 0 };
        if let Err(error) = bus.poll.poll(&mut events, Some(Duration::from_millis(wait as u64))) {
            assert_eq!(error.kind(), ErrorKind::Interrupted, "the event loop failed: {error}");
        }
        let polled = clock::monotonic();
        bus.note_progress();
        let tokens = events.iter().map(|event| event.token()).filter(|token| *token != WAKER);
        bus.ready.extend(tokens.map(|token| token.0 as LinkId));
        for id in std::mem::take(&mut bus.ready) {
            bus.serve(id);
        }
        bus.take_mail();
        // After a stall, what has arrived meanwhile is read before any node is blamed for silence.
        let is_stalled = !was_stalled && clock::monotonic() - polled > TICK_MILLISECONDS;
        was_stalled = is_stalled;
        if polled >= next_tick && !is_stalled {
            next_tick = clock::monotonic() + TICK_MILLISECONDS;
            bus.tick();
        }
        bus.act();
    }
}

impl Bus<'_> {
    /// No link has this id, and the listening sockets have it as their token.
    const LISTENERS: LinkId = 0;

    fn note_progress(&mut self) {
        let member = self.member;
        let (is_replica, primary) = {
            let cluster = member.lock();
            (cluster.topology().myself().is(Flags::REPLICA), cluster.topology().myself().primary)
        };
        // Until the link goes to the new primary, its figures are about the old one.
        let followed = primary.filter(|_| primary == lock(&member.applied).primary);
        let (offset, standing) = repl::progress(&member.replication);
        if let (Some(primary), Standing::Linked(at)) = (followed, &standing) {
            self.heard = Some((primary, *at));
        }
        let is_emptied = member.engine.peek_state().role.is_emptied;
        self.heard.take_if(|(id, _)| Some(*id) != followed || is_emptied);
        let has_data =
            !is_replica || self.heard.is_some() && !matches!(standing, Standing::Syncing);
        let heard = self.heard.map(|(_, at)| at);
        let is_linked = heard.is_some() && matches!(standing, Standing::Linked(_));
        *lock(&member.progress) =
            Progress { offset: if has_data { offset } else { 0 }, heard, is_linked };
    }

    fn tick(&mut self) {
        self.member.lock().tick();
        // When descriptors run out, connections stay in the backlog with no further event.
        self.accept();
        let backed_up = self.links.iter().filter(|(_, link)| link.unsent > 0);
        *lock(&self.member.unsent) = backed_up.map(|(id, link)| (*id, link.unsent)).collect();
        self.member.request_slice();
    }

    fn serve(&mut self, id: LinkId) {
        if id == Self::LISTENERS {
            self.accept();
        } else if let Err(error) = self.exchange(id) {
            self.fail(id, &error);
        }
    }

    fn fail(&mut self, id: LinkId, error: &io::Error) {
        let is_bad = error.kind() == ErrorKind::InvalidData;
        self.member.bad_links.add(is_bad.into());
        log::debug!("Dropping a link of the cluster bus: {error}");
        self.links.remove(&id);
        self.member.lock().closed(id);
    }

    fn accept(&mut self) {
        for index in 0..self.sockets.len() {
            for turn in 1..=TURN {
                let Ok((socket, peer)) = self.sockets[index].accept() else { break };
                if let Err(error) = self.admit(socket, peer) {
                    log::debug!("Refusing {peer} on the cluster bus: {error}");
                }
                if turn == TURN {
                    self.ready.insert(Self::LISTENERS);
                }
            }
        }
    }

    fn admit(&mut self, socket: TcpStream, peer: SocketAddr) -> io::Result<()> {
        let is_local = peer.ip().to_canonical().is_loopback();
        if is_kept_out(&self.member.engine.state(), &Peer { is_local, ..Peer::default() }) {
            return Err(io::Error::other("protected-mode is on, and there is no password"));
        }
        let local = socket.local_addr()?;
        let link = Link::accepted(socket, self.tls()?.as_ref().map(|contexts| &contexts.server))?;
        let id = self.member.lock().accept(peer.ip(), local.ip());
        self.add(id, Ok(link));
        Ok(())
    }

    fn tls(&self) -> io::Result<Option<crate::net::Contexts>> {
        if !self.member.engine.peek_state().config.tls_cluster {
            return Ok(None);
        }
        self.member.listeners.tls().map(Some).ok_or(ErrorKind::ConnectionAborted.into())
    }

    fn add(&mut self, id: LinkId, link: io::Result<Link>) {
        let registered = link.and_then(|mut link| {
            let interest = Interest::READABLE | Interest::WRITABLE;
            self.poll.registry().register(link.stream.source(), Token(id as usize), interest)?;
            Ok(link)
        });
        match registered {
            Ok(link) => _ = self.links.insert(id, link),
            Err(error) => self.fail(id, &error),
        }
    }

    fn dial(&mut self, id: LinkId, address: SocketAddr) {
        let source = self.member.engine.state().config.bind_source_addr.clone();
        let source = source.and_then(|text| text.parse().ok());
        let link = self
            .tls()
            .and_then(|tls| Link::dial(address, source, tls.as_ref().map(|it| &it.client)));
        self.add(id, link);
    }

    /// `cluster-announce-ip` may be a hostname, and looking one up blocks.
    fn look_up(&mut self, id: LinkId, host: String, port: u16) {
        let member = Arc::clone(self.member);
        let lookup = move || {
            let address = (host, port)
                .to_socket_addrs()
                .ok()
                .and_then(|it| it.min_by_key(SocketAddr::is_ipv6));
            lock(&member.mail).resolved.push((id, address));
            member.wake();
        };
        if self.lookups < MAX_LOOKUPS && threads::spawn("lookup", lookup).is_ok() {
            self.lookups += 1;
        } else {
            self.member.lock().closed(id);
        }
    }

    fn exchange(&mut self, id: LinkId) -> io::Result<()> {
        let Some(link) = self.links.get_mut(&id) else { return Ok(()) };
        if !link.is_open() {
            link.open()?;
            if !link.is_open() {
                return Ok(());
            }
            if link.is_outbound {
                self.member.lock().connected(id);
            }
        }
        link.flush()?;
        let bad = |error| io::Error::new(ErrorKind::InvalidData, error);
        for _ in 0..TURN {
            if !link.read()? {
                return Ok(());
            }
            let (mut cluster, mut rest) = (self.member.lock(), &link.input[..]);
            while let Some(length) = Message::length(rest, |id| cluster.knows(id)).map_err(bad)?
                && let Some(packet) = rest.split_off(..length)
            {
                cluster.receive(id, packet).map_err(bad)?;
            }
            link.consume(link.input.len() - rest.len());
        }
        self.ready.insert(id);
        Ok(())
    }

    fn take_mail(&mut self) {
        let mut mail = lock(&self.member.mail);
        let (publications, resolved) =
            (std::mem::take(&mut mail.publications), std::mem::take(&mut mail.resolved));
        mail.publication_bytes = 0;
        drop(mail);
        for publication in publications {
            self.member.lock().publish(publication);
        }
        for (id, address) in resolved {
            self.lookups -= 1;
            let is_wanted = self.member.lock().link(id).is_some();
            match address.filter(|_| is_wanted) {
                Some(address) => self.dial(id, address),
                None => self.member.lock().closed(id),
            }
        }
    }

    /// Saves `nodes.conf` if need be, and only then lets anyone know of what has changed.
    fn act(&mut self) {
        let member = self.member;
        let answers = std::mem::take(&mut lock(&member.mail).answers);
        let file = lock(&member.file);
        let (output, version) = {
            let mut cluster = member.lock();
            (cluster.take_output(), cluster.version())
        };
        file.write(output.file);
        drop(file);
        for (client, status) in answers {
            member.engine.mail.answer(client, |reply| reply.status(&status));
        }
        let (applied, is_partial) = {
            let applied = lock(&member.applied);
            (applied.version, applied.is_partial)
        };
        if applied < version || is_partial && !role_must_wait(&member.engine.peek_state()) {
            member.request_apply();
        }
        let (mut written, mut publications) = (BTreeSet::new(), Vec::new());
        for action in output.actions {
            match action {
                Action::Connect { link, host, port } => match host.parse::<IpAddr>() {
                    Ok(ip) => self.dial(link, SocketAddr::new(ip, port)),
                    Err(_) => self.look_up(link, host, port),
                },
                Action::Send(id, packet) => {
                    if let Some(link) = self.links.get_mut(&id) {
                        link.queue(packet);
                        written.insert(id);
                    }
                }
                Action::Close(id) => _ = self.links.remove(&id),
                Action::Deliver(publication) => publications.push(publication),
            }
        }
        for id in written {
            if let Err(error) = self.flush(id) {
                self.fail(id, &error);
            }
        }
        if !publications.is_empty() {
            self.deliver(publications);
        }
    }

    fn flush(&mut self, id: LinkId) -> io::Result<()> {
        let Some(link) = self.links.get_mut(&id) else { return Ok(()) };
        link.flush()?;
        let limit = match self.member.engine.peek_state().config.cluster_link_sendbuf_limit {
            _ if !link.is_outbound => MAX_UNSENT_PONGS,
            0 => MAX_UNSENT,
            limit => limit,
        };
        if link.unsent > limit {
            self.member.overflowed_links.add(1);
            if link.is_outbound {
                log::warn!(
                    "Dropping a link of the cluster bus, which has {} unsent bytes",
                    link.unsent
                );
            }
            return Err(io::Error::other("its peer does not read"));
        }
        Ok(())
    }

    fn deliver(&self, publications: Vec<Publication>) {
        let member = Arc::clone(self.member);
        if member.undelivered.load(Relaxed) > MAX_QUEUED_BYTES {
            return member.dropped_messages.add_shared(publications.len() as u64);
        }
        let bytes = publications.iter().map(size_of_publication).sum();
        member.undelivered.fetch_add(bytes, Relaxed);
        self.member.engine.run_control(move |db| {
            for Publication { is_sharded, channel, message } in &publications {
                let kind =
                    if *is_sharded { pubsub::Kind::ShardChannel } else { pubsub::Kind::Channel };
                pubsub::publish(db, kind, channel, message);
            }
            member.undelivered.fetch_sub(bytes, Relaxed);
        });
    }
}
