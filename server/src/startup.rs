//! From the command line to running threads, and the way out again.

use crate::file_limit::raise_file_limit;
use crate::net::Listeners;
use crate::tools::print;
use crate::users::load_users;
use crate::version::{REDIS_VERSION, VERSION};
use crate::{
    assembly, cluster, crash, durability, listener, logging, net, repl, service, tier, tools,
};
use mio::Poll;
use ostraca_acl::Users;
use ostraca_commands::Registry;
use ostraca_config::Loaded;
use ostraca_keyspace::{MAX_DATABASES, RuntimeState};
use std::ffi::OsString;
use std::io;
use std::process::ExitCode;
use std::sync::Arc;

const IGNORING: &str = "Ignoring settings that tune only Redis's internals";

const USAGE: &str = "\
Usage: ostraca [FILE.conf] [--directive value ...] [--workers N]
       ostraca --check-config FILE.conf [--directive value ...]
       ostraca export --dir DIR [--dbfilename NAME] [--until UNIX_TIME] [--for SERVER-VERSION]
                      [--maxmemory BYTES --tier-dir DIR] OUT.rdb
       ostraca check --dir DIR [--dbfilename NAME] [--repair] [--maxmemory BYTES --tier-dir DIR]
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
        Some("export") => tools::export(&arguments[1..]).map_err(text_of),
        Some("check") => tools::check(&arguments[1..]).map_err(text_of),
        _ => serve(&arguments),
    };
    logging::finish(result.as_ref().err().map(String::as_str));
    if result.is_ok() { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

fn text_of(error: impl ToString) -> String {
    error.to_string()
}

/// Reads the settings, and makes the checks that change nothing. Changes directory to `dir`.
fn prepare(arguments: &[OsString]) -> Result<(Loaded, Registry, Users), String> {
    service::hide_secrets(arguments);
    let loaded = ostraca_config::load_command_line(arguments).map_err(text_of)?;
    let config = &loaded.config;
    if config.databases > MAX_DATABASES {
        return Err(format!("databases must be at most {MAX_DATABASES}"));
    }
    if config.memcached_database >= config.databases {
        return Err(format!("memcached-database must be below databases, {}", config.databases));
    }
    cluster::check(config)?;
    let commands = Registry::new(assembly::table(), &loaded.renames).map_err(text_of)?;
    std::env::set_current_dir(&config.dir)
        .map_err(|error| format!("cannot enter dir {}: {error}", config.dir.display()))?;
    let users = load_users(assembly::table().catalogue(), config, &loaded.users)?;
    Ok((loaded, commands, users))
}

fn check_config(arguments: &[OsString]) -> Result<(), String> {
    if arguments.is_empty() {
        return Err("--check-config needs a file".into());
    }
    let (Loaded { config, ignored, skipped_modules, .. }, ..) = prepare(arguments)?;
    net::Contexts::load(&config)?;
    for warning in service::check_paths(&config)? {
        print(&format!("The server would start, but {warning}\n"))?;
    }
    if !ignored.is_empty() {
        print(&format!("{IGNORING}: {}\n", ignored.join(", ")))?;
    }
    for module in skipped_modules {
        print(&format!("{}\n", skipping(module)))?;
    }
    print("The configuration is valid\n")
}

fn skipping(module: &str) -> String {
    format!(
        "Skipping the {module} module and its settings: ostraca lacks its commands and its data"
    )
}

fn serve(arguments: &[OsString]) -> Result<(), String> {
    let (Loaded { mut config, file, ignored, skipped_modules, .. }, commands, users) =
        prepare(arguments)?;
    logging::start(&config)?;
    crash::install(&config);
    if !ignored.is_empty() {
        log::info!("{IGNORING}: {}", ignored.join(", "));
    }
    for module in skipped_modules {
        log::warn!("{}", skipping(module));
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
    let prepared = cluster::prepare(&mut config)?;
    service::settle(&config)?;
    service::apply_policy(&config);
    let (server, polls) =
        assembly::assemble(RuntimeState::new(config, users), file, commands, listeners)
            .map_err(cannot_poll)?;
    tier::start(&server.engine)?;
    assembly::start_workers(&server, polls)
        .map_err(|error| format!("cannot start the workers: {error}"))?;
    service::introduce(&server.engine.state(), &server.acceptor.listeners);
    // Otherwise a limit on the size of files would kill the process, not fail a write.
    signal_hook::flag::register(signal_hook::consts::SIGXFSZ, Arc::default())
        .map_err(|error| format!("cannot handle SIGXFSZ: {error}"))?;
    durability::start(&server.durability)?;
    repl::start(&server.replication);
    if let Some(prepared) = prepared {
        let member = cluster::Member::start(
            prepared,
            &server.engine,
            &server.replication,
            &server.acceptor.listeners,
        )?;
        server.cluster.get_or_init(|| member);
    }
    listener::listen(&server, listener_poll)
        .map_err(|error| format!("the listener failed: {error}"))
}

fn cannot_poll(error: io::Error) -> String {
    format!("cannot create an event loop: {error}")
}
