//! These commands subscribe to channels, publish to them and describe them.

use std::collections::HashSet;

use super::topology::topology;
use crate::commands::{Allowed, Args, Channels, CommandError, Flags, Result, Traits, one_slot};
use crate::glob::Glob;
use crate::pubsub::SubscriptionKind::{self, Channel, Pattern, ShardChannel};
use crate::pubsub::{Affixes, Message, NO_SUBSCRIPTIONS, pattern_bytes, write_confirmation};
use crate::resp::listed_bytes;
use crate::routing::hash_slot;
use crate::shard::{Control, ControlCommand, ControlHandler};

/// The most channels and patterns that one connection can have.
const SUBSCRIPTIONS_MAX: usize = 1 << 20;
/// The most patterns of one connection that have the same literal start and end as another. No
/// index tells these apart, so a publisher may have to try them all.
const REPEATED_AFFIXES_MAX: usize = 1024;
/// A longer channel is refused if the patterns would take more than `MATCHING_COST_MAX` steps on it.
const SHORT_CHANNEL_BYTES: usize = 1024;
const MATCHING_COST_MAX: usize = 1 << 26;

pub static COMMANDS: &[ControlCommand] = &[
    subscription("subscribe", -2, |cx, args| subscribe(cx, args, Channel))
        .channels(Channels::Subscribed)
        .about("Subscribes to channels."),
    subscription("psubscribe", -2, |cx, args| subscribe(cx, args, Pattern))
        .channels(Channels::Patterns)
        .about("Subscribes to the channels that match patterns."),
    subscription("ssubscribe", -2, |cx, args| {
        subscribe(cx, args, ShardChannel)
    })
    .channels(Channels::Subscribed)
    .about("Subscribes to shard channels."),
    subscription("unsubscribe", -1, |cx, args| unsubscribe(cx, args, Channel))
        .about("Unsubscribes from some channels, or from all."),
    subscription("punsubscribe", -1, |cx, args| {
        unsubscribe(cx, args, Pattern)
    })
    .about("Unsubscribes from some patterns, or from all."),
    subscription("sunsubscribe", -1, |cx, args| {
        unsubscribe(cx, args, ShardChannel)
    })
    .about("Unsubscribes from some shard channels, or from all."),
    publication("publish", |cx, args| publish(cx, args, Channel))
        .about("Sends a message to the subscribers of a channel."),
    publication("spublish", |cx, args| publish(cx, args, ShardChannel))
        .about("Sends a message to the subscribers of a shard channel."),
    ControlCommand::container("pubsub", -2, PUBSUB)
        .allowed(Allowed::WHILE_LOADING.union(Allowed::IN_SCRIPTS))
        .about("Describes the subscriptions."),
];

/// Declares a command that changes subscriptions. Its confirmations are pushes and not replies, so
/// `CLIENT REPLY` does not hold them back.
const fn subscription(name: &'static str, arity: i8, run: ControlHandler) -> ControlCommand {
    ControlCommand::control(name, arity, run)
        .with(Flags::NO_MULTI)
        .allowed(Allowed::WHILE_LOADING.union(Allowed::WHILE_SUBSCRIBED))
        .traits(Traits::CHANGES_SUBSCRIPTIONS.union(Traits::ALWAYS_REPLIES))
}

const fn publication(name: &'static str, run: ControlHandler) -> ControlCommand {
    ControlCommand::control(name, 3, run)
        .fast()
        .allowed(Allowed::WHILE_LOADING.union(Allowed::IN_SCRIPTS))
        .channels(Channels::Published)
}

static PUBSUB: &[ControlCommand] = &[
    ControlCommand::control("pubsub|channels", -2, |cx, args| {
        channels(cx, args, Channel)
    })
    .about("Returns the channels that have listeners, or those of them that match a pattern."),
    ControlCommand::control("pubsub|shardchannels", -2, |cx, args| {
        channels(cx, args, ShardChannel)
    })
    .about("Does the same for shard channels."),
    ControlCommand::control("pubsub|numsub", -2, |cx, args| {
        count_listeners(cx, args, Channel)
    })
    .about("Counts the listeners of channels."),
    ControlCommand::control("pubsub|shardnumsub", -2, |cx, args| {
        count_listeners(cx, args, ShardChannel)
    })
    .about("Counts the listeners of shard channels."),
    ControlCommand::control("pubsub|numpat", 2, |cx, _| {
        cx.reply
            .count(cx.shard.server().broker.read().names(Pattern).len());
        Ok(())
    })
    .about("Counts the patterns that have listeners."),
    ControlCommand::help("pubsub|help", 2),
];

fn confirm(cx: &mut Control, kind: SubscriptionKind, verb: &str, name: Option<&[u8]>) {
    let counts = cx.shard.server().broker.read().counts_of(cx.client.id);
    cx.client.is_subscriber = counts != NO_SUBSCRIPTIONS;
    write_confirmation(kind, verb, name, counts, cx.reply);
}

fn subscribe(cx: &mut Control, names: Args, kind: SubscriptionKind) -> Result {
    check_room(cx, names.clone(), kind)?;
    if kind == ShardChannel && cx.shard.config().is_cluster() {
        redirect_to_owner(cx, names.clone())?;
    }
    let client_id = cx.client.id;
    for name in names {
        let broker = &cx.shard.server().broker;
        if kind == Pattern {
            let glob = Glob::new(name).expect("it has been checked");
            broker.edit(|broker| broker.subscribe_to_pattern(client_id, name, glob));
        } else {
            broker.edit(|broker| broker.subscribe(client_id, kind, name));
        }
        confirm(cx, kind, "subscribe", Some(name));
    }
    Ok(())
}

/// Refuses the whole command if its new names would take the connection past a limit.
fn check_room(cx: &Control, names: Args, kind: SubscriptionKind) -> Result {
    let (broker, client_id) = (&cx.shard.server().broker, cx.client.id);
    let count: usize = broker.read().counts_of(client_id).iter().sum();
    let mut bytes = broker.read().bytes_of(client_id);
    let (mut added, mut affixes) = (HashSet::new(), Vec::new());
    for name in names {
        if broker.read().is_subscribed(client_id, kind, name) || !added.insert(name) {
            continue;
        }
        if count + added.len() > SUBSCRIPTIONS_MAX {
            return Err(CommandError::new(format!(
                "ERR a connection can have at most {SUBSCRIPTIONS_MAX} subscriptions"
            )));
        }
        bytes += listed_bytes(name);
        if kind == Pattern {
            let glob = Glob::new(name)?;
            bytes += pattern_bytes(name, &glob);
            affixes.push(Affixes::of(&glob));
        }
        if bytes > cx.shard.config().max_request_bytes {
            return Err(CommandError::fixed(
                "ERR the subscriptions would take more than max-request-bytes",
            ));
        }
    }
    if broker.read().repeated_affixes(client_id, &affixes) > REPEATED_AFFIXES_MAX {
        return Err(CommandError::new(format!(
            "ERR at most {REPEATED_AFFIXES_MAX} patterns of a connection can have the same \
             literal start and end as another"
        )));
    }
    Ok(())
}

/// Cluster clients keep a connection for each node's shard channels, and count on this.
fn redirect_to_owner(cx: &Control, channels: Args) -> Result {
    let (slot, topology) = (one_slot(channels)?.unwrap_or(0), topology(cx.shard));
    cx.shard.routes.check_group_has(&cx.shard.context, slot)?;
    let owner = topology
        .own_node_of(slot)
        .filter(|it| *it != topology.own_node());
    owner.map_or(Ok(()), |owner| Err(CommandError::moved(slot, owner)))
}

fn unsubscribe(cx: &mut Control, args: Args, kind: SubscriptionKind) -> Result {
    let names = match args.is_empty() {
        true => cx.shard.server().broker.read().names_of(cx.client.id, kind),
        false => args.map(Box::from).collect(),
    };
    if names.is_empty() {
        confirm(cx, kind, "unsubscribe", None);
    }
    for name in names {
        (&cx.shard.server().broker).edit(|broker| broker.unsubscribe(cx.client.id, kind, &name));
        confirm(cx, kind, "unsubscribe", Some(&name));
    }
    Ok(())
}

fn publish(cx: &mut Control, mut args: Args, kind: SubscriptionKind) -> Result {
    let message = Message {
        kind,
        channel: args.bytes()?.into(),
        payload: args.bytes()?.into(),
    };
    if kind == ShardChannel {
        cx.shard
            .routes
            .check_group_has(&cx.shard.context, hash_slot(&message.channel))?;
    }
    let broker = cx.shard.server().broker.read();
    if kind == Channel
        && message.channel.len() > SHORT_CHANNEL_BYTES
        && broker.matching_cost(&message.channel) > MATCHING_COST_MAX
    {
        return Err(CommandError::fixed(
            "ERR the channel is too long to match against the subscribed patterns",
        ));
    }
    cx.reply.count(broker.receivers(&message).count());
    drop(broker);
    cx.publish(message);
    Ok(())
}

fn channels(cx: &mut Control, args: Args, kind: SubscriptionKind) -> Result {
    let glob = Glob::new(args.optional_count(Args::bytes)?.unwrap_or(b"*"))?;
    let broker = cx.shard.server().broker.read();
    let names = broker.names(kind);
    (cx.reply).bulks(Vec::from_iter(names.filter(|name| glob.matches(name))));
    Ok(())
}

fn count_listeners(cx: &mut Control, names: Args, kind: SubscriptionKind) -> Result {
    cx.reply.array(2 * names.len());
    for name in names {
        cx.reply.bulk(name);
        cx.reply
            .count(cx.shard.server().broker.read().listener_count(kind, name));
    }
    Ok(())
}
