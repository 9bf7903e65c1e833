//! A connection's own subscriptions. Each name gets a confirmation of its own.

use crate::admin::prelude::*;
use crate::pubsub;
use crate::pubsub::{Kind, PubSubOp, PubSubState, Subscriber};
use ostraca_keyspace::Effect;
use ostraca_keyspace::client::CallerFlags;

pub(super) const COMMANDS: &[Command] =
    &[SUBSCRIBE, PSUBSCRIBE, SSUBSCRIBE, UNSUBSCRIBE, PUNSUBSCRIBE, SUNSUBSCRIBE];

const SUBSCRIBE: Command = Command {
    name: "subscribe",
    syntax: "channel [channel ...]",
    summary: "Listens to channels.",
    arity: AtLeast(2),
    flags: &[DenyOom, PubSub, NoScript, Loading, Stale, Session, WhileSubscribed],
    run: Run::Control(|_, db, args, reply| subscribe(db, Kind::Channel, args, reply)),
    ..Command::DEFAULT
};

const PSUBSCRIBE: Command = Command {
    name: "psubscribe",
    syntax: "pattern [pattern ...]",
    summary: "Listens to the channels that match patterns.",
    arity: AtLeast(2),
    flags: &[DenyOom, PubSub, NoScript, Loading, Stale, Session, WhileSubscribed],
    run: Run::Control(|_, db, args, reply| subscribe(db, Kind::Pattern, args, reply)),
    ..Command::DEFAULT
};

const SSUBSCRIBE: Command = Command {
    name: "ssubscribe",
    syntax: "shardchannel [shardchannel ...]",
    summary: "Listens to shard channels.",
    arity: AtLeast(2),
    flags: &[DenyOom, PubSub, NoScript, Loading, Stale, Session, WhileSubscribed],
    keys: &[Keys::from(1, Access::NOT_KEY)],
    run: Run::Control(|_, db, args, reply| subscribe(db, Kind::ShardChannel, args, reply)),
    ..Command::DEFAULT
};

fn subscribe(db: &mut ControlContext, kind: Kind, args: Args, reply: &mut Reply) -> Outcome {
    if kind == Kind::ShardChannel && db.is_nested() {
        return Err("ERR SSUBSCRIBE isn't allowed for a DENY BLOCKING client".into());
    }
    let subscriber = Subscriber { client: db.client().reference, protocol: db.caller.protocol };
    for name in args.from(1).iter() {
        if db.control::<PubSubState>().subscriptions.add(subscriber, kind, name) {
            db.emit(|effects| {
                Effect::Control(Box::new(PubSubOp::Subscribe {
                    subscriber,
                    kind,
                    name: effects.keep(name),
                }))
            });
        }
        confirm(db, ["subscribe", "psubscribe", "ssubscribe"], kind, Some(name), reply);
    }
    Ok(())
}

const UNSUBSCRIBE: Command = Command {
    name: "unsubscribe",
    syntax: "[channel ...]",
    summary: "Stops listening to these channels, or to all.",
    arity: AtLeast(1),
    flags: &[PubSub, NoScript, Loading, Stale, Session, WhileSubscribed],
    run: Run::Control(|_, db, args, reply| unsubscribe(db, Kind::Channel, args, reply)),
    ..Command::DEFAULT
};

const PUNSUBSCRIBE: Command = Command {
    name: "punsubscribe",
    syntax: "[pattern ...]",
    summary: "Stops listening to these patterns, or to all.",
    arity: AtLeast(1),
    flags: &[PubSub, NoScript, Loading, Stale, Session, WhileSubscribed],
    run: Run::Control(|_, db, args, reply| unsubscribe(db, Kind::Pattern, args, reply)),
    ..Command::DEFAULT
};

const SUNSUBSCRIBE: Command = Command {
    name: "sunsubscribe",
    syntax: "[shardchannel ...]",
    summary: "Stops listening to these shard channels, or to all.",
    arity: AtLeast(1),
    flags: &[PubSub, NoScript, Loading, Stale, Session, WhileSubscribed],
    keys: &[Keys::from(1, Access::NOT_KEY)],
    run: Run::Control(|_, db, args, reply| unsubscribe(db, Kind::ShardChannel, args, reply)),
    ..Command::DEFAULT
};

fn unsubscribe(db: &mut ControlContext, kind: Kind, args: Args, reply: &mut Reply) -> Outcome {
    let (client, verbs) =
        (db.client().reference.id, ["unsubscribe", "punsubscribe", "sunsubscribe"]);
    let all = match args.len() {
        1 => db.control::<PubSubState>().subscriptions.names_of(client, kind),
        _ => Vec::new(),
    };
    if args.len() == 1 && all.is_empty() {
        confirm(db, verbs, kind, None, reply);
    }
    for name in args.from(1).iter().chain(all.iter().map(|name| &**name)) {
        pubsub::unsubscribe(db, client, kind, name);
        confirm(db, verbs, kind, Some(name), reply);
    }
    Ok(())
}

/// Brings the session up to date, and says how many subscriptions it has. `verbs` go by kind.
fn confirm(
    db: &mut ControlContext,
    verbs: [&str; 3],
    kind: Kind,
    name: Option<&[u8]>,
    reply: &mut Reply,
) {
    let client = db.client();
    let counts = db.control::<PubSubState>().subscriptions.counts_of(client.reference.id);
    let mut session = client.session();
    session.subscriptions = counts;
    session.flags.set(CallerFlags::SUBSCRIBED, counts != [0; 3]);
    drop(session);

    let ([channels, patterns, shard_channels], start) = (counts, reply.mark());
    reply.push(3);
    reply.bulk(verbs[kind as usize]);
    reply.bulk_or_null(name);
    reply.count(if kind == Kind::ShardChannel { shard_channels } else { channels + patterns });
    if db.caller.flags.contains(CallerFlags::SILENT) {
        db.emit(|effects| {
            let push = effects.keep(&reply.bytes()[start..]);
            Effect::Control(Box::new(PubSubOp::Direct { client: client.reference, push }))
        });
    }
}
