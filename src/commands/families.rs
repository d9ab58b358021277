//! Commands are declared in families, one for each file. This file lists the data families.

use super::command::{Command, ControlId};

/// The commands of one file, under the name that Redis gives their group.
///
/// A family may also declare a subcommand by itself, such as `ruvio|follow`. The table adds that to
/// its container, so a feature can declare its subcommands in its own folder.
pub struct Family<C: 'static = ControlId> {
    pub group: &'static str,
    pub commands: &'static [Command<C>],
}

impl<C> Family<C> {
    pub const fn new(group: &'static str, commands: &'static [Command<C>]) -> Self {
        Self { group, commands }
    }
}

/// The families that need nothing but a keyspace. `admin` lists those of the control commands.
pub(super) static DATA_FAMILIES: &[Family] = &[
    Family::new("generic", super::keys::COMMANDS),
    Family::new("generic", super::sort::COMMANDS),
    Family::new("string", super::string::COMMANDS),
    Family::new("list", super::list::COMMANDS),
    Family::new("hash", super::hash::COMMANDS),
    Family::new("set", super::set::COMMANDS),
    Family::new("sorted-set", super::zset::COMMANDS),
    Family::new("geo", super::zset::geo::COMMANDS),
    Family::new("bitmap", super::bitmap::COMMANDS),
    Family::new("hyperloglog", super::hyperloglog::COMMANDS),
    Family::new("stream", super::stream::COMMANDS),
    Family::new("json", super::json::COMMANDS),
    Family::new("bf", super::bloom::COMMANDS),
    Family::new("coordination", super::coordination::COMMANDS),
    Family::new("scripting", super::scripting::COMMANDS),
    Family::new("transactions", super::transaction::COMMANDS),
    Family::new("connection", super::transaction::CONNECTION_COMMANDS),
    Family::new("server", super::keys::DATABASE_COMMANDS),
];
