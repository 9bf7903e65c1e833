//! The subcommands of CLIENT for client-side caching.

use crate::admin::prelude::*;
use crate::pubsub::{Subscriber, start_tracking, stop_tracking};
use ostraca_keyspace::client::{CallerFlags, Tracking, TrackingMode};
use std::collections::BTreeSet;
use std::ops::Bound::{Included, Unbounded};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

#[derive(Default)]
struct Request<'a> {
    redirect: Option<u64>,
    prefixes: Vec<&'a [u8]>,
    broadcast: bool,
    opt_in: bool,
    opt_out: bool,
    no_loop: bool,
}

pub(super) const CLIENT_TRACKING: Command = Command {
    name: "tracking",
    syntax: "<ON | OFF> [REDIRECT client-id] [PREFIX prefix ...] [BCAST] [OPTIN] [OPTOUT] \
        [NOLOOP]",
    summary: "Starts or stops telling the connection when keys that it may cache change.",
    arity: AtLeast(3),
    flags: &[NoScript, Loading, Stale, Session],
    run: Run::Global(client_tracking),
    ..Command::DEFAULT
};

fn client_tracking(
    server: &Server,
    db: &mut GlobalContext,
    args: Args,
    reply: &mut Reply,
) -> Outcome {
    let (request, client) = (Request::parse(server, args)?, db.client());
    let old = client.session().tracking.clone();
    let tracking = match &*Word::new(&args[2]) {
        b"on" => Some(Arc::new(request.applied_to(old.as_deref())?)),
        b"off" => None,
        _ => return Err(CommandError::Syntax),
    };
    let mut session = client.session();
    session.flags -= CallerFlags::TRACKING | CallerFlags::CACHES_READS | CallerFlags::CACHING;
    session.flags |= tracking.as_ref().map_or(CallerFlags::empty(), |it| it.mode.flags());
    session.tracking.clone_from(&tracking);
    drop(session);
    if let Some(tracking) = tracking {
        let tracker = Subscriber { client: client.reference, protocol: db.caller.protocol };
        start_tracking(db, tracker, tracking);
    } else {
        stop_tracking(db, client.reference.id);
    }
    reply.ok();
    Ok(())
}

impl<'a> Request<'a> {
    fn parse(server: &Server, args: Args<'a>) -> Result<Self, CommandError> {
        let (mut request, mut options) = (Self::default(), Options::new(args, 3));
        while let Some(word) = options.word() {
            match &*word {
                b"redirect" => {
                    let id = options.value()?;
                    if request.redirect.is_some() {
                        return Err(
                            "ERR A client can only redirect to a single other client".into()
                        );
                    }
                    let id = integer(id)? as u64;
                    if !server.engine.clients.contains(id) {
                        return Err("ERR The client ID you want redirect to does not exist".into());
                    }
                    request.redirect = Some(id);
                }
                b"prefix" => request.prefixes.push(options.value()?),
                b"bcast" => request.broadcast = true,
                b"optin" => request.opt_in = true,
                b"optout" => request.opt_out = true,
                b"noloop" => request.no_loop = true,
                _ => return Err(CommandError::Syntax),
            }
        }
        Ok(request)
    }

    /// Prefixes add to those that the connection has. The other options replace its own.
    fn applied_to(self, old: Option<&Tracking>) -> Result<Tracking, CommandError> {
        if !self.broadcast && !self.prefixes.is_empty() {
            return Err("ERR PREFIX option requires BCAST mode to be enabled".into());
        }
        let switching = |what: &str| {
            error!(
                "ERR You can't switch {what} before disabling tracking for this client, and then \
                re-enabling it with a different mode."
            )
        };
        let old_mode = old.map(|old| old.mode);
        if old_mode.is_some_and(|mode| (mode == TrackingMode::Broadcast) != self.broadcast) {
            return Err(switching("BCAST mode on/off"));
        }
        let mode = match (self.broadcast, self.opt_in, self.opt_out) {
            (true, false, false) => TrackingMode::Broadcast,
            (true, ..) => return Err("ERR OPTIN and OPTOUT are not compatible with BCAST".into()),
            (_, true, true) => {
                return Err("ERR You can't specify both OPTIN mode and OPTOUT mode".into());
            }
            (_, true, _) if old_mode != Some(TrackingMode::OptOut) => TrackingMode::OptIn,
            (_, _, true) if old_mode != Some(TrackingMode::OptIn) => TrackingMode::OptOut,
            (_, false, false) => TrackingMode::EveryRead,
            _ => return Err(switching("OPTIN/OPTOUT mode")),
        };
        let mut prefixes = old.map(|old| old.prefixes.clone()).unwrap_or_default();
        let mut added = BTreeSet::new();
        for prefix in self.prefixes {
            if let Some(existing) = overlapping(&prefixes, prefix) {
                return Err(overlap(prefix, "an existing", existing));
            }
            if let Some(earlier) = overlapping(&added, prefix) {
                return Err(overlap(earlier, "another provided", prefix));
            }
            added.insert(prefix.to_vec());
        }
        if self.broadcast && added.is_empty() {
            added.insert(Vec::new());
        }
        prefixes.append(&mut added);
        Ok(Tracking {
            mode,
            no_loop: self.no_loop,
            redirect: self.redirect,
            is_broken: false.into(),
            prefixes,
        })
    }
}

/// One of `prefixes` that starts `new`, or starts with it. Apart from the empty one they do not
/// overlap each other, so it can only be a neighbour.
fn overlapping<'a>(prefixes: &'a BTreeSet<Vec<u8>>, new: &[u8]) -> Option<&'a [u8]> {
    let before = prefixes.range::<[u8], _>((Unbounded, Included(new))).next_back();
    let after = prefixes.range::<[u8], _>((Included(new), Unbounded)).next();
    let candidates = [prefixes.first(), before, after].into_iter().flatten();
    candidates.map(Vec::as_slice).find(|old| old.starts_with(new) || new.starts_with(old))
}

fn overlap(prefix: &[u8], which: &str, other: &[u8]) -> CommandError {
    let start = CommandError::quoting("ERR Prefix '", prefix, &format!("' overlaps with {which}"));
    let end = CommandError::quoting(
        " prefix '",
        other,
        "'. Prefixes for a single client must not overlap.",
    );
    CommandError::Text([start.text(""), end.text("")].concat())
}

pub(super) const CLIENT_CACHING: Command = Command {
    name: "caching",
    syntax: "<YES | NO>",
    summary: "Makes the next command's reads an exception to OPTIN or OPTOUT.",
    arity: Exactly(3),
    flags: &[NoScript, Loading, Stale, Session],
    run: Run::Connection(client_caching),
    ..Command::DEFAULT
};

fn client_caching(_: &Server, db: &mut Call, args: Args, reply: &mut Reply) -> Outcome {
    let mut session = db.client().session();
    let mode = session.tracking.as_ref().map(|tracking| tracking.mode).ok_or(
        "ERR CLIENT CACHING can be called only when the client is in tracking mode with OPTIN or \
        OPTOUT mode enabled",
    )?;
    match (&*Word::new(&args[2]), mode) {
        (b"yes", TrackingMode::OptIn) | (b"no", TrackingMode::OptOut) => {
            session.flags |= CallerFlags::CACHING
        }
        (b"yes", _) => {
            return Err(
                "ERR CLIENT CACHING YES is only valid when tracking is enabled in OPTIN mode."
                    .into(),
            );
        }
        (b"no", _) => {
            return Err(
                "ERR CLIENT CACHING NO is only valid when tracking is enabled in OPTOUT mode."
                    .into(),
            );
        }
        _ => return Err(CommandError::Syntax),
    }
    reply.ok();
    Ok(())
}

pub(super) const CLIENT_GETREDIR: Command = Command {
    name: "getredir",
    summary: "Tells which connection gets the invalidations: 0 is this one, -1 none.",
    arity: Exactly(2),
    flags: &[NoScript, Loading, Stale, Session],
    run: Run::Connection(client_getredir),
    ..Command::DEFAULT
};

fn client_getredir(_: &Server, db: &mut Call, _: Args, reply: &mut Reply) -> Outcome {
    reply.integer(db.client().session().redirect());
    Ok(())
}

pub(super) const CLIENT_TRACKINGINFO: Command = Command {
    name: "trackinginfo",
    summary: "Shows the connection's options for tracking.",
    arity: Exactly(2),
    flags: &[NoScript, Loading, Stale, Session],
    run: Run::Connection(client_trackinginfo),
    ..Command::DEFAULT
};

fn client_trackinginfo(_: &Server, db: &mut Call, _: Args, reply: &mut Reply) -> Outcome {
    let session = db.client().session();
    let (tracking, is_caching) =
        (session.tracking.as_deref(), session.flags.contains(CallerFlags::CACHING));
    let mode = tracking.map(|tracking| tracking.mode);
    let flags = [
        (mode.is_none(), "off"),
        (mode.is_some(), "on"),
        (mode == Some(TrackingMode::Broadcast), "bcast"),
        (mode == Some(TrackingMode::OptIn), "optin"),
        (mode == Some(TrackingMode::OptIn) && is_caching, "caching-yes"),
        (mode == Some(TrackingMode::OptOut), "optout"),
        (mode == Some(TrackingMode::OptOut) && is_caching, "caching-no"),
        (tracking.is_some_and(|it| it.no_loop), "noloop"),
        (tracking.is_some_and(|it| it.is_broken.load(Relaxed)), "broken_redirect"),
    ];
    let flags = flags.iter().filter(|(is_set, _)| *is_set);
    reply.map(3);
    reply.bulk("flags");
    reply.set(flags.clone().count());
    for (_, name) in flags {
        reply.bulk(name);
    }
    reply.bulk("redirect");
    reply.integer(session.redirect());
    reply.bulk("prefixes");
    reply.bulks(tracking.map_or(&BTreeSet::new(), |it| &it.prefixes).iter());
    Ok(())
}
