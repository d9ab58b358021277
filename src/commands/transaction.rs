//! The commands that steer a connection's transaction. The shard carries them out.

use super::{Command, Flags, Keys};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TransactionVerb {
    Multi,
    Exec,
    Discard,
    Watch,
    Unwatch,
    Reset,
    Quit,
}

pub static COMMANDS: &[Command] = &[
    Command::transaction("multi", 1, Keys::None, TransactionVerb::Multi)
        .fast()
        .about("Starts queuing commands."),
    Command::transaction("exec", 1, Keys::None, TransactionVerb::Exec)
        .about("Runs the queued commands as one atomic write."),
    Command::transaction("discard", 1, Keys::None, TransactionVerb::Discard)
        .fast()
        .about("Drops the queued commands."),
    Command::transaction("watch", -2, Keys::ALL, TransactionVerb::Watch)
        .fast()
        .about("Makes the next EXEC depend on keys staying unchanged."),
    Command::transaction("unwatch", 1, Keys::None, TransactionVerb::Unwatch)
        .fast()
        .about("Stops watching all keys."),
];

/// These belong with the connection commands, but end a transaction instead of joining it.
pub static ENDINGS: &[Command] = &[
    Command::transaction("reset", 1, Keys::None, TransactionVerb::Reset)
        .fast()
        .with(Flags::NO_AUTH)
        .about("Makes the connection as it was when it opened."),
    Command::transaction("quit", -1, Keys::None, TransactionVerb::Quit)
        .fast()
        .with(Flags::NO_AUTH)
        .about("Closes the connection."),
];
