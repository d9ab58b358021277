//! `CHANGES SUBSCRIBE` checks its options, and stores the subscription in the client. The connection
//! then starts a feed, which reads the log.

use super::consumers::{self, ConsumerState};
use super::cursors::{history, locate, parse_cursor};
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
    let mut start_option = None;
    let mut payload = None;
    let mut filter = filter_for_client(cx, "changes|subscribe");
    let mut wants_committed = false;
    let mut has_marks = false;
    while !args.is_empty() {
        let payloads = [
            ("VALUES", ChangePayload::Values),
            ("EFFECTS", ChangePayload::Effects),
        ];
        let is_repeated = if let Some(chosen) = parse_start_option(cx, &mut args)? {
            start_option.replace(chosen).is_some()
        } else if let Some(chosen) = args.one_of(&payloads) {
            payload.replace(chosen).is_some()
        } else if args.keyword("MATCH") {
            filter.pattern.replace(Glob::new(args.bytes()?)?).is_some()
        } else if args.keyword("TYPES") {
            filter.types.replace(parse_types(args.bytes()?)?).is_some()
        } else if args.keyword("MARKS") {
            std::mem::replace(&mut has_marks, true)
        } else if args.keyword("COMMITTED") {
            std::mem::replace(&mut wants_committed, true)
        } else {
            return Err(CommandError::SYNTAX);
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
    if wants_committed && cx.shard.role.state().role == Role::Off {
        let text = "ERR CHANGES SUBSCRIBE COMMITTED needs replication on this server";
        return Err(CommandError::fixed(text));
    }
    let after = |sequence, is_rewound| FeedStart::After {
        sequence,
        is_rewound,
    };
    let is_fresh = matches!(
        start_option,
        None | Some(StartOption::Now | StartOption::Snapshot)
    );
    let mut start = match start_option.unwrap_or(StartOption::Now) {
        StartOption::Snapshot => FeedStart::Snapshot,
        StartOption::Cursor(cursor) => {
            let location = locate(log, cursor)?;
            after(location.sequence, location.is_rewound)
        }
        StartOption::Consumer(name) => {
            let position = consumers::position(cx, name)?;
            if ConsumerState::of(cx.shard.config(), log, position).is_lost {
                FeedStart::Lost(position.sequence)
            } else {
                // After its last acknowledgement, the consumer may have been sent records that a
                // new generation has discarded.
                let is_rewound = Some(position.generation) != log.cursor(0).generation;
                after(position.sequence, is_rewound)
            }
        }
        StartOption::Now => after(log.last_sequence(), false),
    };
    if let FeedStart::After { sequence, .. } = &mut start {
        // The record must be synced first. If a power cut lost it, its cursor would later name
        // another record.
        match cx.await_sync(*sequence)? {
            Some(synced) => *sequence = synced,
            None => return Ok(()),
        }
    }
    // A snapshot has the keys of the slots that the shard owned when it was taken. So after a
    // migration, the feed needs a new snapshot.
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
        is_fresh,
        filter,
        payload: payload.unwrap_or(ChangePayload::None),
        wants_committed,
        has_marks,
    }));
    Ok(())
}

fn parse_start_option<'a>(cx: &Control, args: &mut Args<'a>) -> Result<Option<StartOption<'a>>> {
    let has_from = args.keyword("FROM");
    let option = if args.keyword("NOW") {
        StartOption::Now
    } else if has_from && args.keyword("SNAPSHOT") {
        StartOption::Snapshot
    } else if has_from {
        StartOption::Cursor(parse_cursor(cx, args.bytes()?)?)
    } else if args.keyword("CONSUMER") {
        StartOption::Consumer(args.bytes()?)
    } else {
        return Ok(None);
    };
    Ok(Some(option))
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
