//! A slow read: it clones its keys at its position, and leaves a pending reply.
//!
//! Invariant: the first call of the handler has counted the hits, touched the keys and left the
//! effects. The second, in the sandbox, only makes the reply.

use super::Pool;
use crate::{Context, Engine, Host};
use ostraca_buffers::Chain;
use ostraca_commands::Registered;
use ostraca_keyspace::Garbage;
use ostraca_keyspace::offload::{Clones, Consumer, Feed, Sandbox};
use ostraca_protocol::{ArgBuffer, Args, Protocol, Reply};
use ostraca_runtime::Instant;
use ostraca_storage::memory;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

struct Read {
    command: &'static Registered,
    request: ArgBuffer,
    /// A reply that is never sent may hold the last reference to a huge value.
    clones: Garbage<Clones>,
    protocol: Protocol,
    budget: usize,
    feed: Arc<Feed>,
}

/// The keys that a request declares.
pub(super) fn keys_of<'a>(command: &Registered, args: Args<'a>) -> Vec<&'a [u8]> {
    let mut keys = Vec::new();
    command.for_each_key(args, |index, _| keys.push(args.at(index)));
    keys
}

#[cold]
pub(crate) fn detach(
    db: &mut Context<'_>,
    command: &Registered,
    args: Args<'_>,
    reply: &mut Reply,
) {
    let (engine, shared) = (db.engine, &db.engine.shared);
    db.stats.counters.ostraca_offloaded_reads.add(1);
    let feed = Feed::new(db.client(), shared.waker());
    let read = Read {
        command: engine.commands.all()[command.id],
        request: args.iter().collect(),
        clones: shared.lazyfree.guard(Clones::take(db, keys_of(command, args).into_iter(), true)),
        protocol: reply.protocol(),
        budget: reply.output_budget(),
        feed: Arc::clone(&feed),
    };
    let pool = Arc::clone(engine.pool_for(&read.clones));
    let start = move || Arc::clone(&pool).submit(|engine, host| read.run(engine, host, pool));
    reply.add_pending(Consumer::of_reply(feed, start));
}

impl Read {
    fn run(self, engine: &Engine, host: &dyn Host, pool: Arc<Pool>) {
        let Self { command, request, clones, protocol, budget, feed } = self;
        if feed.is_cancelled() {
            return;
        }
        let (started, waited) = (Instant::now(), Arc::new(AtomicU64::new(0)));
        let _scratch = memory::Scratch::begin();
        let mut sandbox =
            Sandbox::new(clones.into_inner(), &engine.shared, engine.commands.all().len());
        let (sink, wait_time) = (Arc::clone(&feed), Arc::clone(&waited));
        let mut reply = Reply::streaming(move |chunk: Chain| {
            // Another thread frees the chunk, and it counts as in transit until then.
            memory::Scratch::hand_over(chunk.copied().capacity());
            let since = Instant::now();
            let is_wanted = sink.send(chunk, || !pool.is_backed_up());
            wait_time.fetch_add(Instant::now().nanoseconds_since(since), Relaxed);
            is_wanted
        });
        reply.begin(protocol, budget);
        Context::new(sandbox.keyspace(&engine.shared), engine, host).invoke(
            command,
            request.args(),
            &mut reply,
        );

        let nanoseconds =
            Instant::now().nanoseconds_since(started).saturating_sub(waited.load(Relaxed));
        engine.shared.note_offloaded(&keys_of(command, request.args()), nanoseconds);
        let (state, client) = (sandbox.clones().state(), sandbox.clones().client());
        // Under a threshold of zero, the command was reported at its position.
        if (1..=nanoseconds).contains(&state.fast.slow_from) {
            engine.observations.note_slow(state, client, command, request.args(), nanoseconds);
        }
        let error =
            (sandbox.stats.commands[command.id].failed.get() > 0).then(|| reply.bytes().to_vec());
        engine.run_on(client.reference.worker as usize, move |db| {
            db.stats.commands[command.id].nanoseconds.add(nanoseconds);
            if let Some(error) = error {
                db.stats.commands[command.id].failed.add(1);
                db.stats.count_error(&error);
            }
        });
        feed.finish((!reply.is_full()).then(|| std::mem::take(reply.chain_mut())));
    }
}
