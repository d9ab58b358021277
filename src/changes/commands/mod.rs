//! `CHANGES` subscribes to the log, manages named consumers, and reads the recent writes in memory.

mod consumers;
mod cursors;
mod merge;
mod recent_writes;
mod subscribe;

pub use self::consumers::{ConsumerState, is_consumer_name};
use crate::commands::{Allowed, Flags, Merge, Traits};
use crate::shard::ControlCommand;

const SUBSCRIPTION: Traits = Traits::CHANGES_SUBSCRIPTIONS.union(Traits::ALWAYS_REPLIES);
const ONE_SHARD_ONLY: Merge = Merge::Refused("Use CHANGES SUBSCRIBE, or a shard's port");

pub static COMMANDS: &[ControlCommand] = &[ControlCommand::container("changes", -2, CHANGES)
    .acl_categories(&["changes", "dangerous"])
    .about("Subscribes to the changes to the data, and manages their consumers.")];

static CHANGES: &[ControlCommand] = &[
    ControlCommand::control("changes|subscribe", -2, subscribe::subscribe)
        .merged(Merge::Feed)
        .traits(SUBSCRIPTION)
        .with(Flags::NO_MULTI)
        .about(
            "Sends each change: [FROM cursor|NOW|SNAPSHOT | CONSUMER name] [MATCH glob] \
             [TYPES list] [VALUES|EFFECTS].",
        ),
    ControlCommand::control("changes|unsubscribe", 2, subscribe::unsubscribe)
        .allowed(Allowed::WHILE_FOLLOWING_CHANGES)
        .traits(SUBSCRIPTION)
        .about("Ends the connection's subscription to changes."),
    ControlCommand::control("changes|ack", 4, consumers::ack)
        .merged(Merge::Replies(merge::ack))
        .allowed(Allowed::WHILE_FOLLOWING_CHANGES)
        .with(Flags::WRITE)
        .fast()
        .about("Advances a named consumer to a cursor."),
    ControlCommand::container("changes|consumer", -3, CONSUMER)
        .about("Groups the commands for named consumers: CREATE, DELETE and LIST."),
    ControlCommand::control("changes|start", 2, recent_writes::start)
        .merged(ONE_SHARD_ONLY)
        .about("Starts to list string writes in memory, and returns the latest write's number."),
    ControlCommand::control("changes|", 2, recent_writes::after)
        .merged(ONE_SHARD_ONLY)
        .with(Flags::READONLY)
        .about("Given a number, returns the later writes from the list that CHANGES START began."),
    ControlCommand::help("changes|help", 2),
];

static CONSUMER: &[ControlCommand] = &[
    ControlCommand::control("changes|consumer|create", -4, consumers::create)
        .merged(Merge::Undoable(merge::create, merge::undo_create))
        .with(Flags::WRITE.union(Flags::NO_MULTI))
        .about("Creates a named consumer, for which the log is retained: name [FROM cursor|NOW]."),
    ControlCommand::control("changes|consumer|delete", 4, consumers::delete)
        .merged(Merge::Replies(merge::delete))
        .with(Flags::WRITE)
        .about("Removes a named consumer, and stops retaining the log for it."),
    ControlCommand::control("changes|consumer|list", 3, consumers::list)
        .merged(Merge::Replies(merge::list))
        .with(Flags::READONLY)
        .about("Returns each consumer's cursor, lag and state."),
    ControlCommand::help("changes|consumer|help", 3),
];
