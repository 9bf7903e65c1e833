//! The registry of open connections, which any thread may read, and their lines in CLIENT LIST.

use dashmap::DashMap;
use ostraca_commands::Registry;
use ostraca_keyspace::client::{CallerFlags, Client, ClientRef, TrackingMode};
use ostraca_protocol::Protocol;
use ostraca_runtime::clock;
use std::io::Write;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

#[derive(Default)]
pub struct Clients {
    by_id: DashMap<u64, Arc<Client>>,
    last_id: AtomicU64,
}

impl Clients {
    /// Ids count from 1, and are never reused.
    pub fn next_id(&self) -> u64 {
        self.last_id.fetch_add(1, Relaxed) + 1
    }

    pub fn insert(&self, client: &Arc<Client>) {
        self.by_id.insert(client.reference.id, Arc::clone(client));
    }

    pub fn remove(&self, id: u64) {
        self.by_id.remove(&id);
    }

    pub fn contains(&self, id: u64) -> bool {
        self.by_id.contains_key(&id)
    }

    pub fn get(&self, id: u64) -> Option<Arc<Client>> {
        self.by_id.get(&id).map(|client| Arc::clone(&client))
    }

    /// The clients, in no order. Inserting or removing one while the iterator lives can deadlock.
    pub fn iter(&self) -> impl Iterator<Item = Arc<Client>> {
        self.by_id.iter().map(|client| Arc::clone(&client))
    }

    pub fn sorted(&self) -> Vec<Arc<Client>> {
        let mut clients: Vec<_> = self.iter().collect();
        clients.sort_unstable_by_key(|client| client.reference.id);
        clients
    }

    /// Counts a connection as blocked until it is answered.
    pub fn note_blocked(&self, client: ClientRef) {
        if let Some(client) = self.by_id.get(&client.id) {
            client.activity.blocked.set(1);
        }
    }

    /// A connection's line in CLIENT LIST, without the newline.
    pub fn describe(client: &Client, commands: &Registry) -> Vec<u8> {
        let now = clock::monotonic();
        let (session, activity, peer) = (client.session(), &client.activity, &client.peer);
        let has = |flag| session.flags.contains(flag);
        let tracking = session.tracking.as_deref();
        let letters = [
            (has(CallerFlags::MONITOR), 'O'),
            (has(CallerFlags::REPLICA), 'S'),
            (has(CallerFlags::REPLAY), 'M'),
            (has(CallerFlags::SUBSCRIBED), 'P'),
            (activity.transaction.get() > 0, 'x'),
            (activity.blocked.get() > 0, 'b'),
            (has(CallerFlags::TRACKING), 't'),
            (tracking.is_some_and(|it| it.is_broken.load(Relaxed)), 'R'),
            (tracking.is_some_and(|it| it.mode == TrackingMode::Broadcast), 'B'),
            (has(CallerFlags::CLOSING), 'c'),
            (peer.is_unix, 'U'),
            (session.reads_replica, 'r'),
            (has(CallerFlags::NO_EVICT), 'e'),
            (has(CallerFlags::NO_TOUCH), 'T'),
        ];
        let flags: String = letters.iter().filter(|(is_set, _)| *is_set).map(|it| it.1).collect();
        let command = activity.last_command.get().checked_sub(1);
        let command = command.map_or("NULL", |id| &commands.all()[id as usize].full_name);
        let seconds_since = |time: i64| (now - time).max(0) / 1000;
        let (input, output) = (activity.unparsed_bytes.get(), activity.unsent_bytes.get());
        let queued = activity.transaction_bytes.get();

        let mut line = Vec::new();
        macro_rules! fields {
            ($($name:literal = $value:expr),* $(,)?) => {$(
                _ = write!(line, concat!($name, "={} "), $value);
            )*};
        }
        fields! {
            "id" = client.reference.id,
            "addr" = peer.address,
            "laddr" = peer.local_address,
            "fd" = peer.descriptor,
            "name" = String::from_utf8_lossy(&session.name),
            "age" = seconds_since(client.created),
            "idle" = seconds_since(activity.last_active.get() as i64),
            "flags" = if flags.is_empty() { "N" } else { &flags },
            "db" = session.db,
            "sub" = session.subscriptions[0],
            "psub" = session.subscriptions[1],
            "ssub" = session.subscriptions[2],
            "multi" = activity.transaction.get() as i64 - 1,
            "watch" = activity.watched_keys.get(),
            "qbuf" = input,
            // Client libraries parse these fields. They are 0 because buffers belong to rounds
            // here.
            "qbuf-free" = 0,
            "argv-mem" = 0,
            "multi-mem" = queued,
            "rbs" = 0,
            "rbp" = 0,
            "obl" = 0,
            "oll" = u8::from(output > 0),
            "omem" = output,
            "tot-mem" = size_of::<Client>() as u64 + input + queued + output,
            "events" = if output > 0 { "rw" } else { "r" },
            "cmd" = command,
            "user" = String::from_utf8_lossy(session.user_name()),
            "redir" = session.redirect(),
            "resp" = if session.protocol == Protocol::Resp3 { 3 } else { 2 },
            "lib-name" = String::from_utf8_lossy(&session.library_name),
            "lib-ver" = String::from_utf8_lossy(&session.library_version),
            "io-thread" = client.reference.worker,
            "tot-net-in" = activity.bytes_in.get(),
            "tot-net-out" = activity.bytes_out.get(),
            "tot-cmds" = activity.commands.get(),
        }
        line.pop();
        line
    }
}
