//! CONFIG: reading and changing settings while the server runs.

use crate::admin::prelude::*;
use crate::file_limit::raise_file_limit;

use crate::{crash, logging, service, users};
use ostraca_config::{Config, SetError};
use ostraca_keyspace::{eviction, hit_curve, packing};

pub(super) const COMMANDS: &[Command] = &[CONFIG];

const CONFIG: Command = Command {
    name: "config",
    summary: "Reads and changes settings.",
    arity: AtLeast(2),
    subcommands: &[CONFIG_GET, CONFIG_SET, CONFIG_RESETSTAT, CONFIG_REWRITE, HELP],
    ..Command::DEFAULT
};

const CONFIG_GET: Command = Command {
    name: "get",
    syntax: "parameter [parameter ...]",
    summary: "Shows the settings that match the patterns.",
    arity: AtLeast(3),
    flags: &[Admin, NoScript, Loading, Stale],
    run: Run::Control(config_get),
    ..Command::DEFAULT
};

fn config_get(_: &Server, db: &mut ControlContext, args: Args, reply: &mut Reply) -> Outcome {
    let settings = db.config().get(&args.from(2).iter().collect::<Vec<_>>());
    reply.map(settings.len());
    for (name, value) in settings {
        reply.bulk(name);
        reply.bulk(value);
    }
    Ok(())
}

const CONFIG_SET: Command = Command {
    name: "set",
    syntax: "parameter value [parameter value ...]",
    summary: "Changes settings, all or none.",
    arity: AtLeast(4),
    flags: &[Admin, NoScript, Loading, Stale, EndsBatch],
    run: Run::Global(config_set),
    ..Command::DEFAULT
};

fn config_set(server: &Server, db: &mut GlobalContext, args: Args, reply: &mut Reply) -> Outcome {
    if !args.len().is_multiple_of(2) {
        return Err(CommandError::Syntax);
    }
    let changes: Vec<_> = args.from(2).pairs().collect();
    let is_trusted = db.config().enable_protected_configs.permits(db.client().peer.is_local);
    let new = db.config().with_changes(&changes, is_trusted).map_err(|error| error!("{error}"))?;
    let mut names = changes.iter().map(|(name, _)| String::from_utf8_lossy(name).to_lowercase());
    let tls_setting = names.find(|name| name.starts_with("tls-"));
    apply(server, db, new, tls_setting).map_err(|error| error!("{error}"))?;
    reply.ok();
    Ok(())
}

/// Applies the settings whose change needs an action, such as rebinding a port. Actions that can
/// fail come first, so that a failure changes nothing.
fn apply(
    server: &Server,
    db: &mut GlobalContext,
    new: Config,
    tls_setting: Option<String>,
) -> Result<(), SetError> {
    let old = db.config();
    let failed = |name: &str, reason: String| SetError::Failed { name: name.into(), reason };
    if new.maxclients > old.maxclients {
        let allowed = raise_file_limit(&new);
        if allowed < new.maxclients {
            let reason =
                "The operating system is not able to handle the specified number of clients";
            return Err(failed("maxclients", format!("{reason}, try with {allowed}")));
        }
    }
    let oom_policy = |config: &Config| (config.oom_score_adj, config.oom_score_adj_values);
    if oom_policy(old) != oom_policy(&new) && service::adjust_oom_score(&new).is_err() {
        let reason = "Failed to set current oom_score_adj. Check server logs.";
        return Err(failed("oom-score-adj", reason.into()));
    }
    if let Err(error) = server.acceptor.listeners.follow(old, &new, tls_setting) {
        _ = service::adjust_oom_score(old);
        return Err(error);
    }
    if new.tracking_table_max_keys != old.tracking_table_max_keys {
        // Reads and cron evict the rest.
        db.trim_tracked(new.tracking_table_max_keys, 10_000);
    }
    logging::follow(&new);
    crash::follow(&new);
    let budget = |config: &Config| (config.maxmemory, config.maxmemory_policy);
    let starts_sampling = new.hit_curve && !db.config().hit_curve;
    let changes_budget = budget(&new) != budget(db.config());
    let packing_of = |it: &Config| (it.value_compression, it.debug_tier_delay);
    let changes_packing = packing_of(&new) != packing_of(db.config());
    db.change_state(|state| {
        users::follow_settings(&mut state.users, &state.config, &new);
        state.config = new;
    });
    if let Some(member) = server.cluster.get() {
        member.configure(db.config());
    }
    if changes_budget || changes_packing {
        packing::adopt_settings(db);
    }
    if changes_budget {
        eviction::adopt_settings(db);
    }
    if changes_budget || starts_sampling {
        hit_curve::restart(db);
    }
    Ok(())
}

const CONFIG_RESETSTAT: Command = Command {
    name: "resetstat",
    summary: "Sets the counters of INFO back to zero.",
    arity: Exactly(2),
    flags: &[Admin, NoScript, Loading, Stale, EndsBatch],
    run: Run::Global(config_resetstat),
    ..Command::DEFAULT
};

fn config_resetstat(
    server: &Server,
    db: &mut GlobalContext,
    _: Args,
    reply: &mut Reply,
) -> Outcome {
    ostraca_runtime::lock(&server.engine.observations.all_shards).clear();
    for stats in server.engine.shared.stats() {
        stats.reset();
    }
    hit_curve::restart(db);
    server.acceptor.rejected_connections.set(0);
    server.durability.aof().signals.delayed_fsyncs = 0;
    server.replication.primary().counts = Default::default();
    server.packing_baseline.reset(server);
    server.engine.shared.memory.reset_peak();
    server.engine.observations.reset_counts();
    server.engine.shared.lazyfree.counts.freed.store(0, std::sync::atomic::Ordering::Relaxed);
    reply.ok();
    Ok(())
}

const CONFIG_REWRITE: Command = Command {
    name: "rewrite",
    summary: "Brings the configuration file up to date.",
    arity: Exactly(2),
    flags: &[Admin, NoScript, Loading, Stale],
    run: Run::Control(config_rewrite),
    ..Command::DEFAULT
};

fn config_rewrite(server: &Server, db: &mut ControlContext, _: Args, reply: &mut Reply) -> Outcome {
    let path = server.process.config_file.as_ref();
    let path = path.ok_or("ERR The server is running without a config file")?;
    let users = db.state().users.iter().filter(|_| db.config().aclfile.is_none());
    let users: Vec<_> = users.map(|user| user.definition()).collect();
    let mut config = db.config().clone();
    if config.cluster_enabled {
        // The role is in nodes.conf, and a node refuses to start with it here.
        config.replicaof = None;
    }
    config.rewrite(path, &users).map_err(|error| {
        log::warn!("CONFIG REWRITE failed: {error}");
        error!("ERR Rewriting config file: {error}")
    })?;
    reply.ok();
    Ok(())
}
