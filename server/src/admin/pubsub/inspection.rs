//! PUBSUB: what all connections are subscribed to.

use crate::admin::prelude::*;
use crate::pubsub::{Kind, PubSubState};
use ostraca_text::glob_match;

pub(super) const COMMANDS: &[Command] = &[PUBSUB];

const PUBSUB: Command = Command {
    name: "pubsub",
    summary: "Inspects subscriptions.",
    arity: AtLeast(2),
    subcommands: &[
        PUBSUB_CHANNELS,
        PUBSUB_NUMSUB,
        PUBSUB_NUMPAT,
        PUBSUB_SHARDCHANNELS,
        PUBSUB_SHARDNUMSUB,
        HELP,
    ],
    ..Command::DEFAULT
};

const PUBSUB_CHANNELS: Command = Command {
    name: "channels",
    syntax: "[pattern]",
    summary: "Lists the channels that have subscribers.",
    arity: AtLeast(2),
    flags: &[PubSub, Loading, Stale],
    run: Run::Control(|_, db, args, reply| channels(db, Kind::Channel, args, reply)),
    ..Command::DEFAULT
};

const PUBSUB_SHARDCHANNELS: Command = Command {
    name: "shardchannels",
    syntax: "[pattern]",
    summary: "Lists the shard channels that have subscribers.",
    arity: AtLeast(2),
    flags: &[PubSub, Loading, Stale],
    run: Run::Control(|_, db, args, reply| channels(db, Kind::ShardChannel, args, reply)),
    ..Command::DEFAULT
};

fn channels(db: &mut ControlContext, kind: Kind, args: Args, reply: &mut Reply) -> Outcome {
    if args.len() > 3 {
        return Err(CommandError::subcommand_syntax(args));
    }
    let is_wanted = |name: &&[u8]| args.get(2).is_none_or(|pattern| glob_match(pattern, name));
    let names: Vec<_> =
        db.control::<PubSubState>().subscriptions.names(kind).filter(is_wanted).collect();
    reply.bulks(names.into_iter());
    Ok(())
}

const PUBSUB_NUMSUB: Command = Command {
    name: "numsub",
    syntax: "[channel ...]",
    summary: "Counts each channel's subscribers, without those of patterns.",
    arity: AtLeast(2),
    flags: &[PubSub, Loading, Stale],
    run: Run::Control(|_, db, args, reply| numsub(db, Kind::Channel, args, reply)),
    ..Command::DEFAULT
};

const PUBSUB_SHARDNUMSUB: Command = Command {
    name: "shardnumsub",
    syntax: "[shardchannel ...]",
    summary: "Counts each shard channel's subscribers.",
    arity: AtLeast(2),
    flags: &[PubSub, Loading, Stale],
    run: Run::Control(|_, db, args, reply| numsub(db, Kind::ShardChannel, args, reply)),
    ..Command::DEFAULT
};

fn numsub(db: &mut ControlContext, kind: Kind, args: Args, reply: &mut Reply) -> Outcome {
    reply.array(2 * (args.len() - 2));
    for name in args.from(2).iter() {
        reply.bulk(name);
        reply.count(db.control::<PubSubState>().subscriptions.subscriber_count(kind, name));
    }
    Ok(())
}

const PUBSUB_NUMPAT: Command = Command {
    name: "numpat",
    summary: "Counts the patterns that have subscribers.",
    arity: Exactly(2),
    flags: &[PubSub, Loading, Stale],
    run: Run::Control(pubsub_numpat),
    ..Command::DEFAULT
};

fn pubsub_numpat(_: &Server, db: &mut ControlContext, _: Args, reply: &mut Reply) -> Outcome {
    reply.count(db.control::<PubSubState>().subscriptions.names(Kind::Pattern).len());
    Ok(())
}
