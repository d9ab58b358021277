//! These commands change a server's role, wait for replicas, and serve replicas and coordinators.

mod member;
mod role;
mod waits;

pub use self::waits::timeout_ms;
use crate::commands::{Allowed, Flags, Rights, Scope};
use crate::shard::ControlCommand;

pub static COMMANDS: &[ControlCommand] = &[
    ControlCommand::control("replicaof", -3, role::replicaof)
        .allowed(Allowed::WHILE_LOADING)
        .with(Flags::ADMIN.union(Flags::NO_MULTI))
        .about("Makes the server follow another, or with NO ONE promotes it."),
    ControlCommand::control("slaveof", -3, role::replicaof)
        .allowed(Allowed::WHILE_LOADING)
        .with(Flags::ADMIN.union(Flags::NO_MULTI))
        .about("Does what REPLICAOF does."),
    ControlCommand::control("role", 1, role::role)
        .allowed(Allowed::WHILE_LOADING)
        .fast()
        .acl_categories(&["admin", "dangerous"])
        .about("Returns the shard's role, position and replicas or primary."),
    ControlCommand::control("wait", 3, waits::wait)
        .on(Scope::Server)
        .acl_categories(&["blocking", "connection"])
        .about("Waits until replicas have this connection's writes on disk."),
    ControlCommand::control("readonly", 1, role::accept)
        .allowed(Allowed::WHILE_LOADING)
        .fast()
        .acl_categories(&["connection"])
        .about("Is accepted for cluster clients. Replicas serve reads without it too."),
    ControlCommand::control("readwrite", 1, role::accept)
        .allowed(Allowed::WHILE_LOADING)
        .fast()
        .acl_categories(&["connection"])
        .about("Is accepted for cluster clients, and changes nothing."),
    ControlCommand::control("waitaof", 4, waits::waitaof)
        .on(Scope::Server)
        .acl_categories(&["blocking", "connection"])
        .about("Waits until this connection's writes are on disk."),
    ControlCommand::control("client|durability", -4, waits::client_durability)
        .with(Flags::NO_MULTI)
        .about("Makes the replies to writes wait until so many REPLICAS have them on disk."),
    ControlCommand::control("ruvio|follow", -4, member::follow)
        .allowed(Allowed::ON_REPLICA_PORT)
        .with(Flags::ADMIN.union(Flags::NO_MULTI))
        .needs(Rights::READ, Rights::READ)
        .about("Turns a replica's connection into its link."),
    ControlCommand::control("ruvio|report", 2, member::report)
        .allowed(Allowed::WHILE_LOADING)
        .with(Flags::ADMIN)
        .about("Tells a coordinator the server's role, history and positions."),
    ControlCommand::control("ruvio|assign", 3, member::assign)
        .allowed(Allowed::WHILE_LOADING)
        .with(Flags::ADMIN.union(Flags::NO_MULTI))
        .about("Takes a role from a coordinator."),
    ControlCommand::control("ruvio|renew", 3, member::renew)
        .allowed(Allowed::WHILE_LOADING)
        .with(Flags::ADMIN.union(Flags::NO_MULTI))
        .about("Takes a coordinator's share in the primary's lease."),
];
