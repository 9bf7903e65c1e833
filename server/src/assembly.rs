//! Puts a server together from its commands and services, and starts its workers.

use crate::durability::Durability;
use crate::host::{Handlers, Process, Run, Server};
use crate::memcached::MemcachedCommands;
use crate::net::{Acceptor, Listeners};
use crate::pubsub::PubSub;
use crate::repl::Replication;
use crate::scripts::Scripts;
use crate::waits::Waits;
use crate::{admin, memcached, net, repl};
use mio::{Poll, Waker};
use ostraca_commands::{Handler, Registry, Table, data};
use ostraca_engine::{Engine, Mailboxes, cron};
use ostraca_keyspace::RuntimeState;
use ostraca_runtime::processors::ThreadClock;
use ostraca_runtime::threads;
use std::io;
use std::path::PathBuf;
use std::sync::{Arc, LazyLock};
use std::time::Instant;

/// Enough for the deepest nesting that scripts may reach.
const WORKER_STACK: usize = 16 << 20;

struct Commands {
    table: Table,
    admin: Vec<Run>,
    memcached: MemcachedCommands,
}

static COMMANDS: LazyLock<Commands> = LazyLock::new(|| {
    let (mut table, mut handlers) = (data::TABLE.clone(), Vec::new());
    let mut resolve = |command: &admin::Command| {
        handlers.push(command.run);
        let handler = match command.run {
            Run::Help => Handler::Help,
            _ => Handler::Admin(handlers.len() - 1),
        };
        (command.run.routing(), handler)
    };
    for group in admin::GROUPS {
        table.add(group, &mut resolve);
    }
    let memcached = MemcachedCommands::new(&table, resolve);
    Commands { table, admin: handlers, memcached }
});

/// Every command.
pub fn table() -> &'static Table {
    &COMMANDS.table
}

/// Also returns each worker's event loop, for [`start_workers`].
pub fn assemble(
    state: RuntimeState,
    config_file: Option<PathBuf>,
    commands: Registry,
    listeners: Listeners,
) -> io::Result<(Arc<Server>, Vec<Poll>)> {
    let polls: Vec<_> = (0..state.config.workers).map(|_| Poll::new()).collect::<Result<_, _>>()?;
    let wakers: Vec<_> = polls
        .iter()
        .map(|poll| Waker::new(poll.registry(), net::WAKER))
        .collect::<Result<_, _>>()?;
    let mail = Mailboxes::new(wakers.into_iter().map(|waker| {
        Box::new(move || waker.wake().expect("an event counter accepts a write")) as _
    }));

    let engine = Arc::new(Engine::new(state, commands, mail));
    let (scripts, listeners) = (Arc::new(Scripts::default()), Arc::new(listeners));
    let durability = Durability::new(&engine, &scripts);
    let replication = Replication::new(&durability, &listeners);
    let server = Server {
        waits: Waits::new(&durability, &replication),
        acceptor: Arc::new(Acceptor::new(&engine, listeners)),
        pubsub: PubSub::default(),
        cluster: Default::default(),
        migrations: Default::default(),
        packing_baseline: Default::default(),
        process: Process {
            started: Instant::now(),
            run_id: (0..40).map(|_| fastrand::digit(16)).collect(),
            config_file,
        },
        handlers: Handlers {
            admin: &COMMANDS.admin,
            memcached: |request| memcached::translate(&COMMANDS.memcached, request),
        },
        engine,
        scripts,
        durability,
        replication,
    };
    Ok((Arc::new(server), polls))
}

pub fn start_workers(server: &Arc<Server>, polls: Vec<Poll>) -> io::Result<()> {
    server.engine.start_pool(Arc::<Server>::downgrade(server), WORKER_STACK);
    for (index, poll) in polls.into_iter().enumerate() {
        let server = Arc::clone(server);
        let thread =
            std::thread::Builder::new().name(format!("worker-{index}")).stack_size(WORKER_STACK);
        threads::spawn_with(thread, move || {
            server.engine.shared.stats[index].cpu_clock.get_or_init(ThreadClock::of_this_thread);
            net::work(&server.acceptor, &*server, index, poll)
        })?;
    }
    Ok(())
}

/// Runs the server's cron. It must be called every [`cron::PERIOD`].
pub fn tick(server: &Server) {
    if cron::tick(&server.engine) {
        memcached::flush_when_due(&server.engine);
        ostraca_engine::client_eviction::tick(&server.engine);
    }
    repl::tick(&server.replication);
    server.waits.answer_due();
    server.migrations.close_stale();
}
