//! Turns a `CHANGES SUBSCRIBE` into an order for the connection, which reads the log.

use super::consumers::{self, ConsumerState};
use super::history::{Located, history, locate, once_synced, parse_cursor};
use crate::cluster::Role;
use crate::commands::admin::await_snapshot;
use crate::commands::{Args, CommandError, Control, Result};
use crate::glob::Glob;
use crate::record::{ChangeType, Cursor};
use crate::resp::excerpt;

#[derive(Clone, Default)]
pub enum Subscribing {
    #[default]
    No,
    /// Whoever takes the order also gives the reply.
    Ordered(Box<Subscription>),
    Active,
}

#[derive(Clone)]
pub struct Subscription {
    pub start: Start,
    pub filter: Filter,
    pub payload: Payload,
    /// Whether it gets only what replicas have confirmed.
    pub is_committed: bool,
    /// Whether it is told where each batch ends, and what it comes after on other shards.
    pub has_marks: bool,
}

#[derive(Clone, Copy)]
pub enum Start {
    After {
        sequence: u64,
        is_rewound: bool,
    },
    Snapshot,
    /// A named consumer that fell too far behind, at this record.
    Lost(u64),
}

#[derive(Clone, Copy, PartialEq)]
pub enum Payload {
    None,
    Values,
    Effects,
}

#[derive(Clone)]
pub struct Filter {
    /// The patterns of the keys that its user may read.
    readable: Vec<Glob>,
    pattern: Option<Glob>,
    types: Option<Vec<ChangeType>>,
}

impl Filter {
    /// It takes all that the client may read through `command`.
    pub(super) fn for_client(cx: &Control, command: &str) -> Self {
        let user = cx.host.users().get(cx.client.user);
        Self {
            readable: user.map_or(Vec::new(), |user| user.readable_through(command)),
            pattern: None,
            types: None,
        }
    }

    pub(super) fn may_read(&self, key: &[u8]) -> bool {
        self.readable.iter().any(|glob| glob.matches(key))
    }

    pub fn takes(&self, change_type: ChangeType, key: Option<&[u8]>) -> bool {
        (self.types.as_ref()).is_none_or(|types| types.contains(&change_type))
            && key.is_none_or(|key| self.may_read(key))
            && (self.pattern.as_ref().zip(key)).is_none_or(|(glob, key)| glob.matches(key))
    }
}

enum Origin<'a> {
    Now,
    Snapshot,
    Cursor(Cursor),
    Consumer(&'a [u8]),
}

pub fn subscribe(cx: &mut Control, mut args: Args) -> Result {
    let (mut origin, mut payload, mut filter) =
        (None, None, Filter::for_client(cx, "changes|subscribe"));
    let (mut is_committed, mut has_marks) = (false, false);
    while !args.is_empty() {
        let payloads = [("VALUES", Payload::Values), ("EFFECTS", Payload::Effects)];
        let is_repeated = if let Some(chosen) = take_origin(&mut args)? {
            origin.replace(chosen).is_some()
        } else if let Some(chosen) = args.one_of(&payloads) {
            payload.replace(chosen).is_some()
        } else if args.keyword("MATCH") {
            filter.pattern.replace(Glob::new(args.bytes()?)?).is_some()
        } else if args.keyword("TYPES") {
            filter.types.replace(parse_types(args.bytes()?)?).is_some()
        } else if args.keyword("MARKS") {
            std::mem::replace(&mut has_marks, true)
        } else {
            !args.keyword("COMMITTED") || std::mem::replace(&mut is_committed, true)
        };
        if is_repeated {
            return Err(CommandError::SYNTAX);
        }
    }
    let log = history(cx, "SUBSCRIBE")?;
    if cx.client.is_listening {
        let text = "ERR CHANGES SUBSCRIBE needs a connection that listens to no channel";
        return Err(CommandError::fixed(text));
    }
    if is_committed && *cx.host.role() == Role::Off {
        let text = "ERR CHANGES SUBSCRIBE COMMITTED needs replication on this server";
        return Err(CommandError::fixed(text));
    }
    let after = |sequence, is_rewound| Start::After {
        sequence,
        is_rewound,
    };
    let mut start = match origin.unwrap_or(Origin::Now) {
        Origin::Snapshot => Start::Snapshot,
        Origin::Cursor(cursor) => {
            let Located {
                sequence,
                is_rewound,
            } = locate(log, cursor)?;
            after(sequence, is_rewound)
        }
        Origin::Consumer(name) => {
            let position = consumers::position(cx, name)?;
            match ConsumerState::of(cx.host.config(), log, position).is_lost {
                true => Start::Lost(position.sequence),
                // It may have been sent records, after its last acknowledgement, that are now gone.
                false => after(
                    position.sequence,
                    Some(position.generation) != log.cursor(0).generation,
                ),
            }
        }
        Origin::Now => after(log.last_sequence(), false),
    };
    if let Start::After { sequence, .. } = &mut start {
        match once_synced(cx, *sequence)? {
            Some(synced) => *sequence = synced,
            None => return Ok(()),
        }
    }
    // The keys of moved slots are in the snapshot of the shard that had them when it was taken.
    if let Start::Snapshot = start
        && (cx.client.waiting.is_some()
            || cx.host.status().log.snapshot_sequence < cx.host.last_handover())
        && !await_snapshot(cx)?
    {
        return Ok(());
    }
    if !cx.host.has_room_for_a_follower() {
        return Err(CommandError::fixed("ERR max number of clients reached"));
    }
    cx.client.subscribing = Subscribing::Ordered(Box::new(Subscription {
        start,
        filter,
        payload: payload.unwrap_or(Payload::None),
        is_committed,
        has_marks,
    }));
    Ok(())
}

fn take_origin<'a>(args: &mut Args<'a>) -> Result<Option<Origin<'a>>> {
    let has_from = args.keyword("FROM");
    Ok(Some(match has_from {
        _ if args.keyword("NOW") => Origin::Now,
        true if args.keyword("SNAPSHOT") => Origin::Snapshot,
        true => Origin::Cursor(parse_cursor(args.bytes()?)?),
        false if args.keyword("CONSUMER") => Origin::Consumer(args.bytes()?),
        false => return Ok(None),
    }))
}

fn parse_types(list: &[u8]) -> Result<Vec<ChangeType>> {
    let mut types = Vec::new();
    for name in list.split(|byte| *byte == b',') {
        let unknown = || CommandError::new(format!("ERR unknown change type '{}'", excerpt(name)));
        let change_type = ChangeType::named(name).ok_or_else(unknown)?;
        if !types.contains(&change_type) {
            types.push(change_type);
        }
    }
    Ok(types)
}

pub fn unsubscribe(cx: &mut Control, _: Args) -> Result {
    cx.client.subscribing = Subscribing::No;
    cx.reply.ok();
    Ok(())
}
