//! `CLIENT` manages connections. `own` has the subcommands for the caller's connection, and `all` has
//! the subcommands that use the registry of all connections.

mod all;
mod own;

pub use self::own::parse_name;
use crate::commands::{Allowed, Flags, Scope, Traits};
use crate::shard::ControlCommand;

pub static COMMANDS: &[ControlCommand] = &[ControlCommand::container("client", -2, CLIENT)
    .allowed(Allowed::WHILE_LOADING.union(Allowed::WHILE_PAUSED))
    .about("Describes, labels, pauses or closes connections.")];

static CLIENT: &[ControlCommand] = &[
    ControlCommand::control("client|id", 2, own::id).about("Returns the connection's number."),
    ControlCommand::control("client|getname", 2, own::getname)
        .about("Returns the connection's name."),
    ControlCommand::control("client|setname", 3, own::setname)
        .allowed(Allowed::ON_REPLICA_PORT)
        .about("Names the connection. An empty name removes the name."),
    ControlCommand::control("client|setinfo", 4, own::setinfo)
        .about("Records the client library's LIB-NAME or LIB-VER."),
    ControlCommand::control("client|info", 2, all::info)
        .about("Describes the connection on one line."),
    ControlCommand::control("client|list", -2, all::list)
        .with(Flags::ADMIN)
        .about("Describes the connections to all shards. TYPE or ID selects among them."),
    ControlCommand::control("client|kill", -3, all::kill)
        .with(Flags::ADMIN.union(Flags::NO_MULTI))
        .about("Closes connections, chosen by ID, ADDR, LADDR, USER, TYPE, MAXAGE and SKIPME."),
    ControlCommand::control("client|pause", -3, all::pause)
        .on(Scope::Server)
        .with(Flags::ADMIN)
        .about("Pauses ALL commands, or only those that WRITE, for some milliseconds."),
    ControlCommand::control("client|unpause", 2, all::unpause)
        .on(Scope::Server)
        .with(Flags::ADMIN)
        .about("Ends the pause that CLIENT PAUSE began."),
    ControlCommand::control("client|unblock", -3, all::unblock)
        .traits(Traits::GREATEST_REPLY_WINS)
        .on(Scope::Server)
        .with(Flags::ADMIN.union(Flags::NO_MULTI))
        .about("Ends another connection's wait for a key, as a TIMEOUT or with an ERROR."),
    ControlCommand::control("client|reply", 3, own::reply)
        .traits(Traits::ALWAYS_REPLIES)
        .with(Flags::NO_MULTI)
        .about("Turns replies ON or OFF, or makes the server SKIP the next one."),
    ControlCommand::help("client|help", 2),
];
