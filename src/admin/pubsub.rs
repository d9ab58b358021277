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
/// The most patterns of one connection that have the same literal start and end as another pattern.
/// No index tells such patterns apart, so a publisher may have to try them all.
const REPEATED_AFFIXES_MAX: usize = 1024;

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
        .about("Unsubscribes from the given channels, or from all channels."),
    subscription("punsubscribe", -1, |cx, args| {
        unsubscribe(cx, args, Pattern)
    })
    .about("Unsubscribes from the given patterns, or from all patterns."),
    subscription("sunsubscribe", -1, |cx, args| {
        unsubscribe(cx, args, ShardChannel)
    })
    .about("Unsubscribes from the given shard channels, or from all shard channels."),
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
    .about("Returns the channels that have subscribers. A pattern selects among them."),
    ControlCommand::control("pubsub|shardchannels", -2, |cx, args| {
        channels(cx, args, ShardChannel)
    })
    .about("Returns the shard channels that have subscribers. A pattern selects among them."),
    ControlCommand::control("pubsub|numsub", -2, |cx, args| {
        count_subscribers(cx, args, Channel)
    })
    .about("Counts the subscribers of each given channel."),
    ControlCommand::control("pubsub|shardnumsub", -2, |cx, args| {
        count_subscribers(cx, args, ShardChannel)
    })
    .about("Counts the subscribers of each given shard channel."),
    ControlCommand::control("pubsub|numpat", 2, count_patterns)
        .about("Counts the patterns that have subscribers."),
    ControlCommand::help("pubsub|help", 2),
];

/// Confirms a change of one subscription, and notes whether the client is still a subscriber.
fn confirm(cx: &mut Control, kind: SubscriptionKind, verb: &str, name: Option<&[u8]>) {
    let counts = cx.shard.server().broker.read().counts_of(cx.client.id);
    cx.client.is_subscriber = counts != NO_SUBSCRIPTIONS;
    write_confirmation(kind, verb, name, counts, cx.reply);
}

fn subscribe(cx: &mut Control, names: Args, kind: SubscriptionKind) -> Result {
    check_limits(cx, names.clone(), kind)?;
    if kind == ShardChannel && cx.shard.config().is_cluster() {
        redirect_to_owner(cx, names.clone())?;
    }
    let client_id = cx.client.id;
    for name in names {
        let broker = &cx.shard.server().broker;
        if kind == Pattern {
            let glob = Glob::new(name).expect("`check_limits` has parsed the pattern");
            broker.edit(|broker| broker.subscribe_to_pattern(client_id, name, glob));
        } else {
            broker.edit(|broker| broker.subscribe(client_id, kind, name));
        }
        confirm(cx, kind, "subscribe", Some(name));
    }
    Ok(())
}

/// Refuses the whole command if its new names would take the connection past a limit.
fn check_limits(cx: &Control, names: Args, kind: SubscriptionKind) -> Result {
    let broker = &cx.shard.server().broker;
    let client_id = cx.client.id;
    let count: usize = broker.read().counts_of(client_id).iter().sum();
    let mut bytes = broker.read().bytes_of(client_id);
    let mut added = HashSet::new();
    let mut affixes = Vec::new();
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

/// Fails with `MOVED` if another node owns the channels' slot. Cluster clients keep a connection to
/// each node for its shard channels, and rely on this redirection. The server port stands for all
/// shards of its server.
fn redirect_to_owner(cx: &Control, channels: Args) -> Result {
    let slot = one_slot(channels)?.unwrap_or(0);
    let topology = topology(cx.shard);
    cx.shard.routes.check_group_has(&cx.shard.context, slot)?;
    match topology.own_node_of(slot) {
        Some(owner) if owner != topology.own_node() && !cx.client.is_on_server_port => {
            Err(CommandError::moved(slot, owner))
        }
        _ => Ok(()),
    }
}

fn unsubscribe(cx: &mut Control, args: Args, kind: SubscriptionKind) -> Result {
    let names = if args.is_empty() {
        cx.shard.server().broker.read().names_of(cx.client.id, kind)
    } else {
        args.map(Box::from).collect()
    };
    if names.is_empty() {
        confirm(cx, kind, "unsubscribe", None);
    }
    for name in names {
        let broker = &cx.shard.server().broker;
        broker.edit(|broker| broker.unsubscribe(cx.client.id, kind, &name));
        confirm(cx, kind, "unsubscribe", Some(&name));
    }
    Ok(())
}

fn publish(cx: &mut Control, mut args: Args, kind: SubscriptionKind) -> Result {
    let message = Message {
        kind,
        channel: args.bytes()?.into(),
        payload: args.bytes()?.into(),
        is_local: false,
    };
    if kind == ShardChannel {
        let slot = hash_slot(&message.channel);
        cx.shard.routes.check_group_has(&cx.shard.context, slot)?;
    }
    let broker = cx.shard.server().broker.read();
    if broker.is_too_costly_to_match(&message) {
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
    let matching = Vec::from_iter(names.filter(|name| glob.matches(name)));
    cx.reply.bulks(matching);
    Ok(())
}

fn count_patterns(cx: &mut Control, _: Args) -> Result {
    let broker = cx.shard.server().broker.read();
    cx.reply.count(broker.names(Pattern).len());
    Ok(())
}

fn count_subscribers(cx: &mut Control, names: Args, kind: SubscriptionKind) -> Result {
    cx.reply.array(2 * names.len());
    for name in names {
        cx.reply.bulk(name);
        let broker = cx.shard.server().broker.read();
        cx.reply.count(broker.subscriber_count(kind, name));
    }
    Ok(())
}
