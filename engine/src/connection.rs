//! What the planner keeps of a connection between its batches.

use crate::Batch;
use crate::gate::LinkHold;
use crate::transaction::Transaction;
use crate::{Offloaded, Withdrawn};
use ostraca_acl::User;
use ostraca_commands::{Registered, Routing, Verb};
use ostraca_keyspace::RuntimeState;
use ostraca_keyspace::client::{Caller, CallerFlags, Client};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

/// One connection's batch ends at this many ops.
const BATCH_OPS: usize = 1024;
/// Batches are cut to build about this many bytes of replies.
const BATCH_REPLY_BYTES: usize = 1 << 20;

/// Ending a batch costs a round and a write, so a connection does that for at most this many removals
/// in so many milliseconds, unless one has been slow.
const MOST_PAUSES: (u32, i64) = (64, 100);

pub struct ConnectionState {
    pub client: Arc<Client>,
    pub caller: Caller,
    /// The connection's user as of `epoch`, or `None` if the user has been deleted.
    pub(crate) user: Option<Arc<User>>,
    /// The epoch of the runtime state in which `user` was looked up. `None` forces a new lookup.
    pub(crate) epoch: Option<u64>,
    pub transaction: Transaction,
    /// Keeps shards linked while this connection may be blocked on several of them.
    pub link: Option<LinkHold>,
    /// The bytes still to come of a memcached item that was refused.
    pub skip: usize,
    pub(crate) script_wait: Option<u64>,
    /// The ops at which its next batch ends.
    pub(crate) most_ops: usize,
    /// A slow write that has run ahead. It is planned before any other request.
    pub offloaded: Option<Box<Offloaded>>,
    /// Some keys are held for slow writes, so its own writes may have to wait.
    pub(crate) may_be_held: bool,
    /// Its next request is a script that has missed, and now gets every shard.
    pub(crate) is_restarting: bool,
    /// When it last began to end batches at removals from large keys, and how many it has since.
    pauses: (i64, u32),
}

impl ConnectionState {
    pub fn new(client: Arc<Client>) -> Self {
        let caller = client.session().caller();
        Self {
            client,
            caller,
            user: None,
            epoch: None,
            transaction: Transaction::default(),
            link: None,
            skip: 0,
            script_wait: None,
            most_ops: BATCH_OPS,
            offloaded: None,
            may_be_held: false,
            is_restarting: false,
            pauses: (0, 0),
        }
    }

    /// Takes note that a batch was answered with this many copied bytes. After large replies the next
    /// batch is shorter, so that the connection can be held before it has built many more.
    #[inline]
    pub fn note_replies(&mut self, batch: &Batch, bytes: usize) {
        self.client.activity.built_bytes.store(0, Relaxed);
        self.most_ops = if bytes > BATCH_REPLY_BYTES {
            (batch.ops.len() * BATCH_REPLY_BYTES / bytes).clamp(1, BATCH_OPS)
        } else {
            BATCH_OPS.min(2 * self.most_ops)
        };
    }

    /// Whether its batch may end at one more removal that may be slow. `now` is monotonic.
    pub(crate) fn may_pause(&mut self, now: i64) -> bool {
        let ((since, count), (most, period)) = (&mut self.pauses, MOST_PAUSES);
        if now - *since >= period {
            *since = now;
            *count = 0;
        }
        *count += 1;
        *count <= most
    }

    /// Takes note that these requests come again. The caller puts them back in its input.
    pub fn note_withdrawn(&mut self, withdrawn: &Withdrawn<'_>) {
        let commands = &self.client.activity.commands;
        commands.set(commands.get() - withdrawn.requests);
        self.is_restarting = true;
    }

    /// Clears CLIENT CACHING and ASKING once they are used up. Each covers one whole transaction or one
    /// command, which for CLIENT CACHING is one other than CLIENT.
    pub(crate) fn spend_caching(&mut self, command: Option<&Registered>) {
        let mut spent = self.caller.flags & (CallerFlags::CACHING | CallerFlags::ASKING);
        if spent.is_empty() {
            return;
        }
        match command.map(|command| command.routing) {
            Some(Routing::Transaction(Verb::Exec | Verb::Discard)) => {}
            Some(Routing::Transaction(Verb::Multi)) => return,
            _ if self.transaction.is_open() => return,
            _ if command.is_some_and(|it| it.full_name.starts_with("client|")) => {
                spent -= CallerFlags::CACHING
            }
            _ => {}
        }
        self.caller.flags -= spent;
        self.client.session().flags -= spent;
    }

    /// Reloads `caller` after a command that may have changed the session.
    pub fn refresh(&mut self) {
        self.caller = self.client.session().caller();
        self.epoch = None;
    }

    /// Reloads `caller` from the session, and looks its user up in `state`.
    pub(crate) fn identify(&mut self, state: &RuntimeState) {
        let session = self.client.session();
        self.caller = session.caller();
        self.user = state.user_of(&session).cloned();
        let is_free = self.user.as_deref().is_some_and(User::is_unrestricted);
        self.caller.flags.set(CallerFlags::LIMITED, !is_free);
        if !state.requires_login() {
            self.caller.flags -= CallerFlags::UNAUTHENTICATED;
        }
    }

    /// Counts a request against CLIENT REPLY SKIP.
    #[cold]
    pub(crate) fn count_skipped(&mut self) {
        let mut session = self.client.session();
        session.skipped_requests = session.skipped_requests.saturating_sub(1);
        if session.skipped_requests == 0 {
            session.flags -= CallerFlags::SILENT | CallerFlags::SKIPPING;
        }
        drop(session);
        self.refresh();
    }
}
