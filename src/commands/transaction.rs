//! These commands control a connection's transaction. The shard carries them out.

use super::{Allowed, Command, Flags, Keys, Traits, TransactionVerb};

pub static COMMANDS: &[Command] = &[
    Command::transaction("multi", 1, Keys::None, TransactionVerb::Multi)
        .fast()
        .about("Starts queuing commands."),
    Command::transaction("exec", 1, Keys::None, TransactionVerb::Exec)
        .about("Runs the queued commands as one atomic write."),
    Command::transaction("discard", 1, Keys::None, TransactionVerb::Discard)
        .fast()
        .allowed(Allowed::WHILE_LOADING)
        .about("Drops the queued commands."),
    Command::transaction("watch", -2, Keys::ALL, TransactionVerb::Watch)
        .fast()
        .about("Makes the next EXEC depend on keys staying unchanged."),
    Command::transaction("unwatch", 1, Keys::None, TransactionVerb::Unwatch)
        .fast()
        .about("Stops watching all keys."),
];

/// These commands belong to the connection group, but end a transaction instead of joining it.
pub static CONNECTION_COMMANDS: &[Command] = &[
    Command::transaction("reset", 1, Keys::None, TransactionVerb::Reset)
        .fast()
        .with(Flags::NO_AUTH)
        .allowed(Allowed::WHILE_LOADING.union(Allowed::WHILE_SUBSCRIBED))
        .traits(Traits::ALWAYS_REPLIES)
        .about("Makes the connection as it was when it opened."),
    Command::transaction("quit", -1, Keys::None, TransactionVerb::Quit)
        .fast()
        .with(Flags::NO_AUTH)
        .allowed(Allowed::all().difference(Allowed::IN_SCRIPTS))
        .about("Closes the connection."),
];
