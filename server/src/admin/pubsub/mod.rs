//! Publishing and subscribing. The control shard answers, and commit delivers.

mod inspection;
mod subscribing;

use crate::admin::prelude::*;
use crate::pubsub::Kind;
use crate::pubsub::PubSubState;
use ostraca_keyspace::Effect;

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
    run: Run::Control(|_, db, args, reply| publish(db, Kind::Channel, args, reply)),
    ..Command::DEFAULT
};

const SPUBLISH: Command = Command {
    name: "spublish",
    syntax: "shardchannel message",
    summary: "Sends a message to a shard channel's subscribers, and counts them.",
    arity: Exactly(3),
    flags: &[PubSub, Loading, Stale, Fast, MayReplicate],
    keys: &[Keys::at(1, Access::NOT_KEY)],
    run: Run::Control(|_, db, args, reply| publish(db, Kind::ShardChannel, args, reply)),
    ..Command::DEFAULT
};

fn publish(db: &mut ControlContext, kind: Kind, args: Args, reply: &mut Reply) -> Outcome {
    let listeners = db.control::<PubSubState>().subscriptions.subscribers_of(kind, &args[1]);
    let count = listeners.map(|(_, subscribers)| subscribers.len()).sum();
    if count > 0 {
        db.emit(|effects| {
            let (channel, message) = (effects.keep(&args[1]), effects.keep(&args[2]));
            Effect::Publish { is_sharded: kind == Kind::ShardChannel, channel, message }
        });
    }
    db.relay(args);
    reply.count(count);
    Ok(())
}
