//! Publishing and subscribing. The control shard answers, and commit delivers.

mod inspection;
mod subscribing;

use crate::admin::prelude::*;
use crate::pubsub::Kind;
use ostraca_cluster::Publication;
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
    let count = crate::pubsub::publish(db, kind, &args[1], &args[2]);
    if db.state().routes.is_none() {
        db.relay(args);
    } else if !db.is_replay() {
        // The bus reaches the replicas too.
        let (is_sharded, channel, message) =
            (kind == Kind::ShardChannel, args[1].into(), args[2].into());
        db.emit(|_| Effect::Control(Box::new(Publication { is_sharded, channel, message })));
    }
    reply.count(count);
    Ok(())
}
