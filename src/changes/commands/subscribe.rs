//! `CHANGES SUBSCRIBE` checks its options, and leaves a request for the connection, which reads the log.

use super::consumers::{self, ConsumerState};
use super::cursors::{Located, history, locate, parse_cursor};
use crate::cluster::Role;
use crate::commands::{Args, CommandError, Result};
use crate::glob::Glob;
use crate::record::{ChangeType, Cursor};
use crate::resp::excerpt;
use crate::shard::{
    ChangeFeedState, ChangeFilter, ChangePayload, ChangeSubscription, Control, FeedStart,
};

/// Returns a filter that accepts all keys that the client may read through `command`.
pub fn filter_for_client(cx: &Control, command: &str) -> ChangeFilter {
    let user = cx.shard.context.users().get(cx.client.user);
    ChangeFilter {
        readable: user.map_or(Vec::new(), |user| user.readable_through(command)),
        pattern: None,
        types: None,
    }
}

/// The starting point that a client has asked for.
enum StartOption<'a> {
    Now,
    Snapshot,
    Cursor(Cursor),
    Consumer(&'a [u8]),
}

pub fn subscribe(cx: &mut Control, mut args: Args) -> Result {
    let (mut origin, mut payload, mut filter) =
        (None, None, filter_for_client(cx, "changes|subscribe"));
    let (mut is_committed, mut has_marks) = (false, false);
    while !args.is_empty() {
        let payloads = [
            ("VALUES", ChangePayload::Values),
            ("EFFECTS", ChangePayload::Effects),
        ];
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
    if cx.client.is_subscriber {
        let text = "ERR CHANGES SUBSCRIBE needs a connection that listens to no channel";
        return Err(CommandError::fixed(text));
    }
    if is_committed && cx.shard.role.state().role == Role::Off {
        let text = "ERR CHANGES SUBSCRIBE COMMITTED needs replication on this server";
        return Err(CommandError::fixed(text));
    }
    let after = |sequence, is_rewound| FeedStart::After {
        sequence,
        is_rewound,
    };
    let mut start = match origin.unwrap_or(StartOption::Now) {
        StartOption::Snapshot => FeedStart::Snapshot,
        StartOption::Cursor(cursor) => {
            let Located {
                sequence,
                is_rewound,
            } = locate(log, cursor)?;
            after(sequence, is_rewound)
        }
        StartOption::Consumer(name) => {
            let position = consumers::position(cx, name)?;
            match ConsumerState::of(cx.shard.config(), log, position).is_lost {
                true => FeedStart::Lost(position.sequence),
                // It may have been sent records, after its last acknowledgement, that are now gone.
                false => after(
                    position.sequence,
                    Some(position.generation) != log.cursor(0).generation,
                ),
            }
        }
        StartOption::Now => after(log.last_sequence(), false),
    };
    if let FeedStart::After { sequence, .. } = &mut start {
        // A cursor that a power cut could take back would later stand for other records.
        match cx.await_sync(*sequence)? {
            Some(synced) => *sequence = synced,
            None => return Ok(()),
        }
    }
    // The keys of moved slots are in the snapshot of the shard that had them when it was taken.
    if let FeedStart::Snapshot = start
        && (cx.client.waiting.is_some()
            || cx.shard.log().status().snapshot_sequence < cx.shard.db.last_ownership_change())
        && !cx.await_snapshot()?
    {
        return Ok(());
    }
    if !cx.shard.has_room_for_a_follower() {
        return Err(CommandError::fixed("ERR max number of clients reached"));
    }
    cx.client.change_feed = ChangeFeedState::Requested(Box::new(ChangeSubscription {
        start,
        filter,
        payload: payload.unwrap_or(ChangePayload::None),
        is_committed,
        has_marks,
    }));
    Ok(())
}

fn take_origin<'a>(args: &mut Args<'a>) -> Result<Option<StartOption<'a>>> {
    let has_from = args.keyword("FROM");
    Ok(Some(match has_from {
        _ if args.keyword("NOW") => StartOption::Now,
        true if args.keyword("SNAPSHOT") => StartOption::Snapshot,
        true => StartOption::Cursor(parse_cursor(args.bytes()?)?),
        false if args.keyword("CONSUMER") => StartOption::Consumer(args.bytes()?),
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
    cx.client.change_feed = ChangeFeedState::Off;
    cx.reply.ok();
    Ok(())
}
