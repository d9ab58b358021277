//! These commands change a server's role, wait for replicas, and serve replicas and coordinators.

mod member;
mod role;
mod waits;

pub use self::waits::parse_timeout_ms;
use crate::commands::{Allowed, Flags, Merge, Rights, Scope};
use crate::shard::ControlCommand;

pub static COMMANDS: &[ControlCommand] = &[
    ControlCommand::control("replicaof", -3, role::replicaof)
        .allowed(Allowed::WHILE_LOADING)
        .with(Flags::ADMIN.union(Flags::NO_MULTI))
        .about("Makes the server a replica of another server. NO ONE promotes it to primary."),
    ControlCommand::control("slaveof", -3, role::replicaof)
        .allowed(Allowed::WHILE_LOADING)
        .with(Flags::ADMIN.union(Flags::NO_MULTI))
        .about("Makes the server a replica, or promotes it. This is the older name of REPLICAOF."),
    ControlCommand::control("role", 1, role::role)
        .merged(Merge::Replies(role::merge))
        .allowed(Allowed::WHILE_LOADING)
        .fast()
        .acl_categories(&["admin", "dangerous"])
        .about("Returns the shard's role, its last record, and its replicas or its primary."),
    ControlCommand::control("wait", 3, waits::wait)
        .on(Scope::Server)
        .acl_categories(&["blocking", "connection"])
        .about("Waits until replicas have this connection's writes on disk."),
    ControlCommand::control("readonly", 1, role::readonly)
        .allowed(Allowed::WHILE_LOADING)
        .fast()
        .acl_categories(&["connection"])
        .about("Lets the connection read from a replica of a cluster, instead of being sent to the primary."),
    ControlCommand::control("readwrite", 1, role::readwrite)
        .allowed(Allowed::WHILE_LOADING)
        .fast()
        .acl_categories(&["connection"])
        .about("Undoes READONLY."),
    ControlCommand::control("waitaof", 4, waits::waitaof)
        .on(Scope::Server)
        .acl_categories(&["blocking", "connection"])
        .about("Waits until this connection's writes are on disk."),
    ControlCommand::control("client|durability", -4, waits::client_durability)
        .with(Flags::NO_MULTI)
        .about(
            "Delays the reply to each write until the given number of REPLICAS have it on disk.",
        ),
    ControlCommand::control("ruvio|follow", -4, member::follow)
        .allowed(Allowed::ON_REPLICA_PORT)
        .with(Flags::ADMIN.union(Flags::NO_MULTI))
        .needs(Rights::READ, Rights::READ)
        .about("Turns a connection from a replica into a replication link."),
    ControlCommand::control("ruvio|report", 2, member::report)
        .allowed(Allowed::WHILE_LOADING)
        .with(Flags::ADMIN)
        .about("Returns the server's role, history and log positions, as coordinators see them."),
    ControlCommand::control("ruvio|manage", 4, member::manage)
        .allowed(Allowed::WHILE_LOADING)
        .with(Flags::ADMIN.union(Flags::NO_MULTI))
        .about("Turns a connection from a coordinator into a link for pings and assignments."),
];
