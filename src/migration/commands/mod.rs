//! These commands start slot migrations, and install the cluster's map on a server.

mod coordinated;
mod local;
mod map;
mod refusal;

pub use self::map::check_first_map;
use crate::commands::{Allowed, Flags, Rights, Scope};
use crate::shard::ControlCommand;

pub static COMMANDS: &[ControlCommand] = &[
    ControlCommand::control("ruvio|moveslots", -3, local::moveslots)
        .with(Flags::ADMIN)
        .about(
            "Migrates a range of slots to another shard. STATUS reports on the latest migration.",
        ),
    ControlCommand::control("ruvio|map", -2, map::map)
        .allowed(Allowed::WHILE_LOADING)
        .on(Scope::Server)
        .with(Flags::ADMIN.union(Flags::NO_MULTI))
        .about("Returns the cluster's map, or installs a newer map from a coordinator."),
    ControlCommand::control("ruvio|transfer", 3, coordinated::poll_migration)
        .with(Flags::ADMIN.union(Flags::NO_MULTI))
        .about("Starts a slot migration for a coordinator, and reports its progress."),
    ControlCommand::control("ruvio|import", 5, coordinated::import)
        .with(Flags::ADMIN.union(Flags::NO_MULTI))
        .needs(Rights::all(), Rights::all())
        .about("Turns a connection from the source of a slot migration into the migration's link."),
];
