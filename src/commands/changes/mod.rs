//! `CHANGES`: subscriptions to the log, named consumers, and the notes kept in memory.

mod consumers;
mod history;
mod notes;
mod subscribe;

pub use consumers::ConsumerState;
pub use history::{History, Lag};
pub use notes::Notes;
pub use subscribe::{Filter, Payload, Start, Subscribing, Subscription};

use super::{Command, Flags, introspection};

pub static COMMANDS: &[Command] = &[Command::container("changes", -2, CHANGES)
    .filed_under(&["changes", "dangerous"])
    .about("Follows the changes to the data.")];

static CHANGES: &[Command] = &[
    Command::control("changes|subscribe", -2, subscribe::subscribe)
        .with(Flags::NO_MULTI)
        .about("Sends each change: [FROM cursor|NOW|SNAPSHOT | CONSUMER name] [MATCH glob] [TYPES list] [VALUES|EFFECTS]."),
    Command::control("changes|unsubscribe", 2, subscribe::unsubscribe)
        .about("Ends the subscription."),
    Command::control("changes|ack", 4, consumers::ack)
        .with(Flags::WRITE)
        .fast()
        .about("Moves a named consumer forward to a cursor."),
    Command::container("changes|consumer", -3, CONSUMER)
        .about("Groups the commands for named consumers: CREATE, DELETE and LIST."),
    Command::control("changes|start", 2, notes::start)
        .about("Starts to note string writes in memory, and returns the latest note's number."),
    Command::control("changes|", 2, notes::after)
        .with(Flags::READONLY)
        .about("With a number, returns the notes after it."),
    Command::control("changes|help", 2, |cx, _| introspection::help(cx.reply, "changes"))
        .about("Lists the subcommands."),
];

static CONSUMER: &[Command] = &[
    Command::control("changes|consumer|create", -4, consumers::create)
        .with(Flags::WRITE.union(Flags::NO_MULTI))
        .about("Makes a consumer that holds the log back: name [FROM cursor|NOW]."),
    Command::control("changes|consumer|delete", 4, consumers::delete)
        .with(Flags::WRITE)
        .about("Removes a consumer, and lets its log go."),
    Command::control("changes|consumer|list", 3, consumers::list)
        .with(Flags::READONLY)
        .about("Returns each consumer's cursor, lag and state."),
    Command::control("changes|consumer|help", 3, |cx, _| {
        introspection::help(cx.reply, "changes|consumer")
    })
    .about("Lists the subcommands."),
];

/// The commands that a subscribed connection may send.
pub const WHILE_SUBSCRIBED: &[&str] = &["changes|ack", "changes|unsubscribe", "ping", "quit"];
