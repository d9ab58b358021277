//! These commands start slot migrations, and bring a server the cluster's map.

mod coordinated;
mod local;
mod map;

pub use self::map::check_first_map;
use crate::commands::{Allowed, Flags, Rights, Scope};
use crate::shard::ControlCommand;

pub static COMMANDS: &[ControlCommand] = &[
    ControlCommand::control("ruvio|moveslots", -3, local::moveslots)
        .with(Flags::ADMIN)
        .about("Starts to move a range of slots to another shard, or gives the STATUS of that."),
    ControlCommand::control("ruvio|map", -2, map::map)
        .allowed(Allowed::WHILE_LOADING)
        .on(Scope::Server)
        .with(Flags::ADMIN.union(Flags::NO_MULTI))
        .about("Returns the cluster's map, or takes a newer one from a coordinator."),
    ControlCommand::control("ruvio|transfer", 3, coordinated::transfer)
        .with(Flags::ADMIN.union(Flags::NO_MULTI))
        .about("Carries out a coordinator's move, and tells it how far that is."),
    ControlCommand::control("ruvio|import", 5, coordinated::import)
        .with(Flags::ADMIN.union(Flags::NO_MULTI))
        .needs(Rights::all(), Rights::all())
        .about("Turns the connection of a move's source into its link."),
];
