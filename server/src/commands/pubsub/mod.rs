//! Publishing and subscribing. The control shard answers, and retirement delivers.

mod inspection;
mod subscribing;

use super::prelude::*;
use crate::engine::Effect;
use crate::messaging::{Kind, Notice};

pub(super) const GROUP: Group = Group {
    name: "pubsub",
    categories: Categories::empty(),
    files: &[COMMANDS, subscribing::COMMANDS, inspection::COMMANDS],
};

const COMMANDS: &[Command] = &[PUBLISH, SPUBLISH];

const PUBLISH: Command = Command {
    name: "publish",
    syntax: "channel message",
    summary: "Sends a message to a channel's subscribers, and counts them.",
    arity: Exactly(3),
    flags: &[PubSub, Loading, Stale, Fast, MayReplicate],
    reach: Reach::Control,
    run: |db, args, reply| publish(db, Kind::Channel, args, reply),
    ..Command::DEFAULT
};

const SPUBLISH: Command = Command {
    name: "spublish",
    syntax: "shardchannel message",
    summary: "Sends a message to a shard channel's subscribers, and counts them.",
    arity: Exactly(3),
    flags: &[PubSub, Loading, Stale, Fast, MayReplicate],
    keys: &[Keys::at(1, Access::NOT_KEY)],
    reach: Reach::Control,
    run: |db, args, reply| publish(db, Kind::ShardChannel, args, reply),
    ..Command::DEFAULT
};

fn publish(db: &mut Keyspace, kind: Kind, args: Args, reply: &mut Reply) -> Outcome {
    let audience = db.control().audience.subscriptions.audience(kind, &args[1]);
    let count = audience.map(|(_, subscribers)| subscribers.len()).sum();
    if count > 0 {
        db.emit(|effects| {
            let (channel, message) = (effects.keep(&args[1]), effects.keep(&args[2]));
            Effect::Notice(Notice::Publish { kind, channel, message })
        });
    }
    db.relay(args);
    reply.count(count);
    Ok(())
}
