//! From the command line to running threads, and the way out again.

use crate::access::load_users;
use crate::commands::Registry;
use crate::engine::{Keyspace, Regime};
use crate::logging;
use crate::net::{self, Listeners};
use crate::persistence;
use crate::server::Server;
use crate::service;
use mio::{Poll, Waker};
use ostraca_acl::Users;
use ostraca_config::{Config, Loaded, ShutdownOptions};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use std::ffi::OsString;
use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::Arc;

pub const VERSION: &str = env!("CARGO_PKG_VERSION");
/// The Redis whose behaviour this is. Libraries choose their features by it.
pub const REDIS_VERSION: &str = "8.8.0";

const MAX_DATABASES: usize = 65_536;
/// Enough for the deepest nesting that scripts may reach.
const WORKER_STACK: usize = 16 << 20;

const IGNORING: &str = "Ignoring settings that tune only Redis's internals";

const USAGE: &str = "\
Usage: ostraca [FILE.conf] [--directive value ...] [--workers N]
       ostraca --check-config FILE.conf [--directive value ...]
       ostraca export --dir DIR [--dbfilename NAME] [--for SERVER-VERSION] OUT.rdb
       ostraca check --dir DIR [--dbfilename NAME] [--repair]
       ostraca --help | --version

Flags override the file. `-` in place of the file reads standard input.
";

/// Runs the program with the process's arguments.
pub fn main() -> ExitCode {
    logging::init();
    let arguments: Vec<OsString> = std::env::args_os().skip(1).collect();
    let result = match arguments.first().and_then(|first| first.to_str()) {
        Some("-h" | "--help") => print(&format!("{USAGE}\n{}", ostraca_config::flags_summary())),
        Some("-v" | "--version") => print(&format!("ostraca {VERSION} (Redis {REDIS_VERSION})\n")),
        Some("--check-config") => check_config(&arguments[1..]),
        Some("export") => persistence::export(&arguments[1..]).map_err(text_of),
        Some("check") => persistence::check(&arguments[1..]).map_err(text_of),
        _ => serve(&arguments),
    };
    logging::finish(result.as_ref().err().map(String::as_str));
    if result.is_ok() { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

pub fn print(text: &str) -> Result<(), String> {
    std::io::Write::write_all(&mut std::io::stdout(), text.as_bytes()).map_err(text_of)
}

fn text_of(error: impl ToString) -> String {
    error.to_string()
}

/// Reads the settings, and all that can be judged without changing anything. Enters `dir`.
fn prepare(arguments: &[OsString]) -> Result<(Loaded, Registry, Users), String> {
    service::hide_secrets(arguments);
    let loaded = ostraca_config::load_command_line(arguments).map_err(text_of)?;
    let config = &loaded.config;
    if config.databases > MAX_DATABASES {
        return Err(format!("databases must be at most {MAX_DATABASES}"));
    }
    let commands = Registry::new(&loaded.renames).map_err(text_of)?;
    std::env::set_current_dir(&config.dir)
        .map_err(|error| format!("cannot enter dir {}: {error}", config.dir.display()))?;
    let users = load_users(config, &loaded.users)?;
    Ok((loaded, commands, users))
}

fn check_config(arguments: &[OsString]) -> Result<(), String> {
    if arguments.is_empty() {
        return Err("--check-config needs a file".into());
    }
    let (Loaded { config, ignored, .. }, ..) = prepare(arguments)?;
    net::Contexts::load(&config)?;
    if !ignored.is_empty() {
        print(&format!("{IGNORING}: {}\n", ignored.join(", ")))?;
    }
    print("The configuration is valid\n")
}

fn serve(arguments: &[OsString]) -> Result<(), String> {
    let (Loaded { mut config, file, ignored, .. }, commands, users) = prepare(arguments)?;
    logging::start(&config)?;
    abort_on_panic();
    if !ignored.is_empty() {
        log::info!("{IGNORING}: {}", ignored.join(", "));
    }
    match raise_file_limit(&config) {
        0 => return Err("the limit on open files leaves none for clients (see ulimit -n)".into()),
        allowed if allowed < config.maxclients => {
            log::warn!("maxclients is lowered to {allowed} by the limit on open files (ulimit -n)");
            config.maxclients = allowed;
        }
        _ => {}
    }

    let listener_poll = Poll::new().map_err(cannot_poll)?;
    let listeners = Listeners::open(&listener_poll, &config)?;
    service::settle(&config)?;
    let server = start_workers(Regime::new(config, users), file, commands, listeners)?;
    service::introduce(&server);
    // Otherwise a limit on the size of files would kill the process, not fail a write.
    signal_hook::flag::register(signal_hook::consts::SIGXFSZ, Arc::default())
        .map_err(|error| format!("cannot handle SIGXFSZ: {error}"))?;
    persistence::start(&server)?;
    crate::replication::start(&server);
    net::listen(&server, listener_poll).map_err(|error| format!("the listener failed: {error}"))
}

/// A server without listeners or housekeeping, which any folder fits.
pub fn offline_server() -> Result<Arc<Server>, String> {
    let mut config = Config::default();
    (config.databases, config.proto_max_bulk_len) = (MAX_DATABASES, u32::MAX as usize);
    logging::start(&config)?;
    abort_on_panic();
    let commands = Registry::new(&[]).map_err(text_of)?;
    let users = load_users(&config, &[])?;
    start_workers(
        Regime::new(config, users),
        None,
        commands,
        Listeners::none().map_err(cannot_poll)?,
    )
}

fn cannot_poll(error: std::io::Error) -> String {
    format!("cannot create an event loop: {error}")
}

fn start_workers(
    regime: Regime,
    file: Option<PathBuf>,
    commands: Registry,
    listeners: Listeners,
) -> Result<Arc<Server>, String> {
    let polls: Vec<_> = (0..regime.config.workers)
        .map(|_| Poll::new())
        .collect::<Result<_, _>>()
        .map_err(cannot_poll)?;
    let wakers = polls.iter().map(|poll| Waker::new(poll.registry(), net::WAKER));
    let wakers = wakers.collect::<Result<_, _>>().map_err(cannot_poll)?;
    let server = Server::new(regime, file, commands, listeners, wakers);
    // Workers end only with the process.
    let shared: &'static Server = Box::leak(Box::new(Arc::clone(&server)));
    for (index, poll) in polls.into_iter().enumerate() {
        spawn_worker(index, move || net::work(shared, index, poll))?;
    }
    Ok(server)
}

fn spawn_worker(index: usize, work: impl FnOnce() + Send + 'static) -> Result<(), String> {
    let thread = std::thread::Builder::new().name(format!("worker-{index}"));
    let started = thread.stack_size(WORKER_STACK).spawn(work);
    started.map(drop).map_err(|error| format!("cannot start worker {index}: {error}"))
}

/// A worker that unwound would keep its shard for ever, and the others would hang.
fn abort_on_panic() {
    let report = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        log::error!("ostraca has a bug, and stops: {panic}");
        report(panic);
        std::process::abort();
    }));
}

/// Listeners, the server log, locks, manifests and the merge of a snapshot.
const RESERVED_FILES: u64 = 32;
/// Its poll, waker and ring. In a rewrite, its old AOF, new AOF and base, and a shutdown's snapshot.
const FILES_PER_WORKER: u64 = 7;
/// Loading opens every AOF at once, and an earlier server may have had many more workers.
const FILES_TO_LOAD: u64 = 4096;

/// Raises the limit on open files towards what `maxclients` needs. Returns the clients it allows.
pub fn raise_file_limit(config: &Config) -> usize {
    let reserved = RESERVED_FILES + FILES_PER_WORKER * config.workers as u64;
    let Rlimit { current, maximum } = getrlimit(Resource::Nofile);
    let current = current.unwrap_or(u64::MAX);
    let wanted =
        (config.maxclients as u64 + reserved).max(FILES_TO_LOAD).min(maximum.unwrap_or(u64::MAX));
    let raised = wanted > current
        && setrlimit(Resource::Nofile, Rlimit { current: Some(wanted), maximum }).is_ok();
    (if raised { wanted } else { current }).saturating_sub(reserved) as usize
}

/// Ends the process, unless saving fails. `db` holds everything, so no command is half done.
pub fn shut_down(db: &mut Keyspace<'_>, options: ShutdownOptions) {
    if service::during_final_save(&db.server.regime.get().config, || {
        persistence::before_exit(db, options)
    }) {
        exit(db.server);
    }
}

/// Ends the process, and saves nothing.
pub fn exit(server: &Server) -> ! {
    server.listeners.close();
    service::leave(&server.regime.get().config);
    log::warn!("ostraca is now ready to exit");
    std::process::exit(0)
}
