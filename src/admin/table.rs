//! The server's command table is the data commands together with these control families.

use std::sync::LazyLock;

use crate::commands::Family;
use crate::shard::{Commands, ControlFamily};

static CONTROL_FAMILIES: &[ControlFamily] = &[
    Family::new("scripting", super::scripts::COMMANDS),
    Family::new("connection", super::login::COMMANDS),
    Family::new("connection", super::connection::COMMANDS),
    Family::new("connection", super::clients::COMMANDS),
    Family::new("server", super::persistence::COMMANDS),
    Family::new("server", super::shutdown::COMMANDS),
    Family::new("server", super::ruvio::COMMANDS),
    Family::new("server", super::acl::COMMANDS),
    Family::new("server", super::monitoring::COMMANDS),
    Family::new("server", crate::changes::COMMANDS),
    Family::new("server", super::info::COMMANDS),
    Family::new("server", super::introspection::COMMANDS),
    Family::new("server", super::time::COMMANDS),
    Family::new("server", super::settings::COMMANDS),
    Family::new("server", crate::replication::COMMANDS),
    Family::new("server", crate::backup::COMMANDS),
    Family::new("server", crate::migration::COMMANDS),
    Family::new("pubsub", super::pubsub::COMMANDS),
    Family::new("cluster", super::cluster::COMMANDS),
];

/// Returns all commands of the server.
pub fn commands() -> &'static Commands {
    static COMMANDS: LazyLock<Commands> = LazyLock::new(|| Commands::new(CONTROL_FAMILIES));
    &COMMANDS
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::resp::OwnedRequest;

    #[test]
    fn an_empty_word_names_no_subcommand() {
        let request: OwnedRequest = ["COMMAND", ""].into_iter().collect();
        let error = commands().table.lookup(request.borrow()).err().unwrap();
        assert_eq!(error.text(), "ERR unknown subcommand ''. Try COMMAND HELP.");
    }

    #[test]
    fn every_command_is_declared_once_and_described() {
        let table = &commands().table;
        for command in table.top_level() {
            let found = table.by_name(command.name.to_uppercase().as_bytes());
            assert!(
                found.is_some_and(|found| std::ptr::eq(found, command)),
                "{}",
                command.name
            );
        }
        let mut names = std::collections::HashSet::new();
        for command in table.runnable().into_iter().chain(table.top_level()) {
            assert!(command.summary.ends_with('.'), "{}", command.name);
        }
        for command in table.runnable() {
            assert!(names.insert(command.name), "{}", command.name);
        }
    }

    #[test]
    fn every_separately_declared_subcommand_is_attached_to_its_container() {
        let declared = CONTROL_FAMILIES.iter().flat_map(|family| family.commands);
        for command in declared {
            let found = commands().table.by_full_name(command.name.as_bytes());
            assert!(found.is_some(), "{}", command.name);
        }
    }
}
