//! All commands, and the way from a request to one of them.

use std::collections::HashMap;
use std::sync::LazyLock;

use super::error::excerpt;
use super::{Args, Command, CommandError, Handler, Result};
use crate::resp::{Request, parse_i64};

const NAME_BYTES_MAX: usize = 24;

/// The commands of one file, under the name that Redis gives their group.
pub struct Family {
    pub group: &'static str,
    pub commands: &'static [Command],
}

pub static FAMILIES: &[Family] = &[
    Family {
        group: "generic",
        commands: super::keys::COMMANDS,
    },
    Family {
        group: "string",
        commands: super::string::COMMANDS,
    },
    Family {
        group: "list",
        commands: super::list::COMMANDS,
    },
    Family {
        group: "hash",
        commands: super::hash::COMMANDS,
    },
    Family {
        group: "set",
        commands: super::set::COMMANDS,
    },
    Family {
        group: "sorted-set",
        commands: super::zset::COMMANDS,
    },
    Family {
        group: "geo",
        commands: super::zset::geo::COMMANDS,
    },
    Family {
        group: "bitmap",
        commands: super::bitmap::COMMANDS,
    },
    Family {
        group: "stream",
        commands: super::stream::COMMANDS,
    },
    Family {
        group: "pubsub",
        commands: super::pubsub::COMMANDS,
    },
    Family {
        group: "transactions",
        commands: super::transaction::COMMANDS,
    },
    Family {
        group: "connection",
        commands: super::connection::COMMANDS,
    },
    Family {
        group: "connection",
        commands: super::transaction::ENDINGS,
    },
    Family {
        group: "server",
        commands: super::keys::DATABASE_COMMANDS,
    },
    Family {
        group: "server",
        commands: super::admin::COMMANDS,
    },
    Family {
        group: "server",
        commands: super::changes::COMMANDS,
    },
    Family {
        group: "server",
        commands: super::info::COMMANDS,
    },
    Family {
        group: "server",
        commands: super::introspection::COMMANDS,
    },
    Family {
        group: "server",
        commands: super::settings::COMMANDS,
    },
];

static BY_NAME: LazyLock<HashMap<&[u8], &Command, foldhash::fast::FixedState>> =
    LazyLock::new(|| {
        let commands = FAMILIES.iter().flat_map(|family| family.commands);
        commands
            .map(|command| (command.name.as_bytes(), command))
            .collect()
    });

/// The top-level command called `name`, in any case.
#[inline]
pub fn by_name(name: &[u8]) -> Option<&'static Command> {
    let mut lower = [0; NAME_BYTES_MAX];
    let lower = lower.get_mut(..name.len())?;
    for (lower, byte) in lower.iter_mut().zip(name) {
        *lower = byte.to_ascii_lowercase();
    }
    BY_NAME.get(&*lower).copied()
}

/// Finds the command or subcommand that `request` names, checks its arity and gives its arguments.
#[inline]
pub fn lookup(request: Request<'_>) -> Result<(&'static Command, Args<'_>)> {
    let mut args = Args::new(request, 0);
    let name = args.next().unwrap_or_default();
    let mut command = by_name(name).ok_or_else(|| unknown_command(name, args.clone()))?;
    while let Handler::Container(subcommands) = command.handler
        && command.accepts_word_count(request.len())
    {
        // The subcommand with an empty name stands for the bare container, or for one with a number.
        let name = args.clone().next();
        let is_named = |sub: &&Command| match (sub.own_name(), name) {
            ("", None) => true,
            ("", Some(word)) => sub.arity > 1 && parse_i64(word).is_some(),
            (own, name) => name.is_some_and(|name| name.eq_ignore_ascii_case(own.as_bytes())),
        };
        command = subcommands.iter().find(is_named).ok_or_else(|| {
            let (name, container) = (
                excerpt(name.unwrap_or_default()),
                command.name.to_uppercase().replace('|', " "),
            );
            CommandError::new(format!(
                "ERR unknown subcommand '{name}'. Try {container} HELP."
            ))
        })?;
        if !command.own_name().is_empty() {
            args.next();
        }
    }
    if !command.accepts_word_count(request.len()) {
        return Err(CommandError::wrong_arity(command.name));
    }
    Ok((command, args))
}

#[cold]
fn unknown_command(name: &[u8], args: Args) -> CommandError {
    let mut text = format!("ERR unknown command '{}'", excerpt(name));
    for (index, arg) in args.take(4).enumerate() {
        let opening = if index == 0 {
            ", with args beginning with: "
        } else {
            ""
        };
        text += &format!("{opening}'{}' ", excerpt(arg));
    }
    CommandError::new(text)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::resp::OwnedRequest;

    #[test]
    fn an_empty_word_names_no_subcommand() {
        let request: OwnedRequest = ["COMMAND", ""].into_iter().collect();
        let error = lookup(request.borrow()).err().unwrap();
        assert_eq!(error.text(), "ERR unknown subcommand ''. Try COMMAND HELP.");
    }

    #[test]
    fn every_command_is_declared_once_and_described() {
        for command in FAMILIES.iter().flat_map(|family| family.commands) {
            let found = by_name(command.name.to_uppercase().as_bytes());
            assert!(
                found.is_some_and(|found| std::ptr::eq(found, command)),
                "{}",
                command.name
            );
            assert!(command.summary.ends_with('.'), "{}", command.name);
        }
    }
}
