//! Publish and subscribe.

mod broker;
mod events;
mod notifier;
mod patterns;

use std::collections::HashSet;

use self::broker::Kind::{Channel, Monitor, Pattern, ShardChannel};
use self::broker::{Counts, NONE, pattern_bytes};
pub use self::broker::{Kind, Message, SharedBroker};
pub use self::events::Run;
pub use self::notifier::Notifier;
use self::patterns::Affixes;
use super::acl::User;
use super::{
    Args, Command, CommandError, Control, Flags, Result, introspection, listed_bytes, one_slot,
};
use crate::glob::Glob;
use crate::resp::{Reply, Request};
use crate::routing::hash_slot;

/// The most channels and patterns that one connection can have.
const SUBSCRIPTIONS_MAX: usize = 1 << 20;
/// The most patterns of one connection that have the same literal start and end as another. No
/// index tells these apart, so a publisher may have to try them all.
const REPEATED_AFFIXES_MAX: usize = 1024;
/// A longer channel is refused if the patterns would take more than `MATCHING_COST_MAX` steps on it.
const SHORT_CHANNEL_BYTES: usize = 1024;
const MATCHING_COST_MAX: usize = 1 << 26;

/// What a connection that listens under RESP2 may send, since replies look like messages there.
pub const WHILE_LISTENING: &[&str] = &[
    "subscribe",
    "psubscribe",
    "ssubscribe",
    "unsubscribe",
    "punsubscribe",
    "sunsubscribe",
    "ping",
    "quit",
    "reset",
];

pub static COMMANDS: &[Command] = &[
    Command::control("subscribe", -2, |cx, args| subscribe(cx, args, Channel))
        .with(Flags::NO_MULTI)
        .about("Listens to channels."),
    Command::control("psubscribe", -2, |cx, args| subscribe(cx, args, Pattern))
        .with(Flags::NO_MULTI)
        .about("Listens to the channels that match patterns."),
    Command::control("ssubscribe", -2, |cx, args| {
        subscribe(cx, args, ShardChannel)
    })
    .with(Flags::NO_MULTI)
    .about("Listens to shard channels."),
    Command::control("unsubscribe", -1, |cx, args| unsubscribe(cx, args, Channel))
        .with(Flags::NO_MULTI)
        .about("Stops listening to some channels, or to all."),
    Command::control("punsubscribe", -1, |cx, args| {
        unsubscribe(cx, args, Pattern)
    })
    .with(Flags::NO_MULTI)
    .about("Stops listening to some patterns, or to all."),
    Command::control("sunsubscribe", -1, |cx, args| {
        unsubscribe(cx, args, ShardChannel)
    })
    .with(Flags::NO_MULTI)
    .about("Stops listening to some shard channels, or to all."),
    Command::control("publish", 3, |cx, args| publish(cx, args, Channel))
        .fast()
        .about("Sends a message to those who listen to a channel."),
    Command::control("spublish", 3, |cx, args| publish(cx, args, ShardChannel))
        .fast()
        .about("Sends a message to those who listen to a shard channel."),
    Command::container("pubsub", -2, PUBSUB).about("Tells what is being listened to."),
];

static PUBSUB: &[Command] = &[
    Command::control("pubsub|channels", -2, |cx, args| {
        channels(cx, args, Channel)
    })
    .about("Returns the channels that have listeners, or those of them that match a pattern."),
    Command::control("pubsub|shardchannels", -2, |cx, args| {
        channels(cx, args, ShardChannel)
    })
    .about("Does the same for shard channels."),
    Command::control("pubsub|numsub", -2, |cx, args| {
        count_listeners(cx, args, Channel)
    })
    .about("Counts the listeners of channels."),
    Command::control("pubsub|shardnumsub", -2, |cx, args| {
        count_listeners(cx, args, ShardChannel)
    })
    .about("Counts the listeners of shard channels."),
    Command::control("pubsub|numpat", 2, |cx, _| {
        cx.reply.count(cx.host.broker().read().names(Pattern).len());
        Ok(())
    })
    .about("Counts the patterns that have listeners."),
    Command::control("pubsub|help", 2, |cx, _| {
        introspection::help(cx.reply, "pubsub")
    })
    .about("Lists the subcommands."),
];

impl Kind {
    fn word(self, stem: &str) -> String {
        match self {
            Channel | Monitor => stem.into(),
            Pattern => format!("p{stem}"),
            ShardChannel => format!("s{stem}"),
        }
    }
}

impl Message {
    pub fn is_for_monitors(&self) -> bool {
        self.kind == Monitor
    }

    pub fn write(&self, pattern: Option<&[u8]>, out: &mut Reply) {
        if self.is_for_monitors() {
            return out.simple(str::from_utf8(&self.payload).expect("it is escaped"));
        }
        out.push(3 + usize::from(pattern.is_some()));
        out.bulk(pattern.map_or(self.kind, |_| Pattern).word("message"));
        pattern.into_iter().for_each(|pattern| out.bulk(pattern));
        out.bulk(&self.channel);
        out.bulk(&self.payload);
    }
}

/// The channels that a request needs a permission for, and whether they are patterns.
pub fn channels_of<'r>(command: &Command, request: Request<'r>) -> (Request<'r>, bool) {
    let end = match command.name {
        "subscribe" | "ssubscribe" | "psubscribe" => request.len(),
        _ if command.publishes() => 2,
        _ => 0,
    };
    (request.slice(1..end), command.name == "psubscribe")
}

pub fn may_stay_subscribed(broker: &SharedBroker, client_id: u64, user: &User) -> bool {
    let monitors = broker.read().counts_of(client_id)[Monitor as usize] > 0;
    !monitors
        && [Channel, Pattern, ShardChannel].into_iter().all(|kind| {
            let is_allowed = |name: &[u8]| {
                user.grants
                    .iter()
                    .any(|it| it.has_channel(name, kind == Pattern))
            };
            (broker.read().names_of(client_id, kind).iter()).all(|name| is_allowed(name))
        })
}

fn confirm(cx: &mut Control, kind: Kind, verb: &str, name: Option<&[u8]>) {
    let counts = cx.host.broker().read().counts_of(cx.client.id);
    cx.client.is_listening = counts != NONE;
    write_confirmation(kind, verb, name, counts, cx.reply);
}

fn write_confirmation(
    kind: Kind,
    verb: &str,
    name: Option<&[u8]>,
    counts: Counts,
    out: &mut Reply,
) {
    let [channels, patterns, shard_channels, _] = counts;
    out.push(3);
    out.bulk(kind.word(verb));
    out.bulk_or_null(name);
    out.count(match kind {
        ShardChannel => shard_channels,
        _ => channels + patterns,
    });
}

fn subscribe(cx: &mut Control, names: Args, kind: Kind) -> Result {
    check_room(cx, names.clone(), kind)?;
    if kind == ShardChannel && cx.host.config().is_cluster() {
        redirect_to_owner(cx, names.clone())?;
    }
    let client_id = cx.client.id;
    for name in names {
        let broker = cx.host.broker();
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
fn check_room(cx: &Control, names: Args, kind: Kind) -> Result {
    let (broker, client_id) = (cx.host.broker(), cx.client.id);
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
        if bytes > cx.host.config().max_request_bytes {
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
    let (slot, topology) = (one_slot(channels)?.unwrap_or(0), cx.host.topology());
    cx.host.check_group_has(slot)?;
    let owner = topology
        .own_node_of(slot)
        .filter(|it| *it != topology.own_node());
    owner.map_or(Ok(()), |owner| Err(CommandError::moved(slot, owner)))
}

/// Says whether the client has any subscription left.
pub fn end_shard_channels(
    broker: &SharedBroker,
    client_id: u64,
    is_affected: impl Fn(&[u8]) -> bool,
    out: &mut Reply,
) -> bool {
    let counts = || broker.read().counts_of(client_id);
    let names = broker.read().names_of(client_id, ShardChannel);
    for name in names.into_iter().filter(|name| is_affected(name)) {
        broker.edit(|broker| broker.unsubscribe(client_id, ShardChannel, &name));
        write_confirmation(ShardChannel, "unsubscribe", Some(&name), counts(), out);
    }
    counts() != NONE
}

fn unsubscribe(cx: &mut Control, args: Args, kind: Kind) -> Result {
    let names = match args.is_empty() {
        true => cx.host.broker().read().names_of(cx.client.id, kind),
        false => args.map(Box::from).collect(),
    };
    if names.is_empty() {
        confirm(cx, kind, "unsubscribe", None);
    }
    for name in names {
        (cx.host.broker()).edit(|broker| broker.unsubscribe(cx.client.id, kind, &name));
        confirm(cx, kind, "unsubscribe", Some(&name));
    }
    Ok(())
}

fn publish(cx: &mut Control, mut args: Args, kind: Kind) -> Result {
    let message = Message {
        kind,
        channel: args.bytes()?.into(),
        payload: args.bytes()?.into(),
    };
    if kind == ShardChannel {
        cx.host.check_group_has(hash_slot(&message.channel))?;
    }
    let broker = cx.host.broker().read();
    if kind == Channel
        && message.channel.len() > SHORT_CHANNEL_BYTES
        && broker.matching_cost(&message.channel) > MATCHING_COST_MAX
    {
        return Err(CommandError::fixed(
            "ERR the channel is too long to match against the subscribed patterns",
        ));
    }
    cx.reply.count(broker.receivers(&message).count());
    cx.draft.messages.push(message);
    Ok(())
}

fn channels(cx: &mut Control, args: Args, kind: Kind) -> Result {
    let glob = Glob::new(args.optional_count(Args::bytes)?.unwrap_or(b"*"))?;
    let broker = cx.host.broker().read();
    let names = broker.names(kind);
    (cx.reply).bulks(Vec::from_iter(names.filter(|name| glob.matches(name))));
    Ok(())
}

fn count_listeners(cx: &mut Control, names: Args, kind: Kind) -> Result {
    cx.reply.array(2 * names.len());
    for name in names {
        cx.reply.bulk(name);
        cx.reply
            .count(cx.host.broker().read().listener_count(kind, name));
    }
    Ok(())
}
