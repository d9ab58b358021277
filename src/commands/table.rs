//! All commands, and the way from a request to one of them.

use std::collections::HashMap;
use std::sync::LazyLock;

use super::watching::redaction::unknown_arguments;
use super::{Args, Command, CommandError, Handler, Result};
use crate::resp::{Request, parse_i64, quotable};

const NAME_BYTES_MAX: usize = 24;

/// The commands of one file, under the name that Redis gives their group.
pub struct Family {
    pub group: &'static str,
    pub commands: &'static [Command],
}

const fn family(group: &'static str, commands: &'static [Command]) -> Family {
    Family { group, commands }
}

pub static FAMILIES: &[Family] = &[
    family("generic", super::keys::COMMANDS),
    family("generic", super::sort::COMMANDS),
    family("string", super::string::COMMANDS),
    family("list", super::list::COMMANDS),
    family("hash", super::hash::COMMANDS),
    family("set", super::set::COMMANDS),
    family("sorted-set", super::zset::COMMANDS),
    family("geo", super::zset::geo::COMMANDS),
    family("bitmap", super::bitmap::COMMANDS),
    family("hyperloglog", super::hyperloglog::COMMANDS),
    family("stream", super::stream::COMMANDS),
    family("json", super::json::COMMANDS),
    family("bf", super::bloom::COMMANDS),
    family("coordination", super::coordination::COMMANDS),
    family("pubsub", super::pubsub::COMMANDS),
    family("scripting", super::scripting::COMMANDS),
    family("transactions", super::transaction::COMMANDS),
    family("connection", super::connection::COMMANDS),
    family("connection", super::transaction::ENDINGS),
    family("server", super::keys::DATABASE_COMMANDS),
    family("server", super::admin::COMMANDS),
    family("server", super::acl::COMMANDS),
    family("server", super::watching::COMMANDS),
    family("server", super::changes::COMMANDS),
    family("server", super::info::COMMANDS),
    family("server", super::introspection::COMMANDS),
    family("server", super::settings::COMMANDS),
    family("server", super::replication::COMMANDS),
    family("cluster", super::cluster::COMMANDS),
];

static BY_DIGEST: LazyLock<HashMap<u64, &Command, foldhash::fast::FixedState>> =
    LazyLock::new(|| {
        let commands = FAMILIES.iter().flat_map(|family| family.commands);
        commands
            .map(|command| (digest(command.name.as_bytes()), command))
            .collect()
    });

/// The same in any case, and different for each command.
#[inline]
fn digest(name: &[u8]) -> u64 {
    (name.iter()).fold(0, |digest, byte| {
        digest.rotate_left(7) ^ u64::from(byte | 0x20)
    })
}

/// The top-level command called `name`, in any case.
#[inline]
pub fn by_name(name: &[u8]) -> Option<&'static Command> {
    if name.len() > NAME_BYTES_MAX {
        return None;
    }
    let command = BY_DIGEST.get(&digest(name))?;
    (name.eq_ignore_ascii_case(command.name.as_bytes())).then_some(command)
}

/// Finds the command or subcommand that `request` names, checks its arity and gives its arguments.
#[inline(always)]
pub fn lookup(request: Request<'_>) -> Result<(&'static Command, Args<'_>)> {
    let mut args = Args::new(request, 0);
    let name = args.next().unwrap_or_default();
    let command = match by_name(name) {
        None => return Err(unknown_command(name, request)),
        Some(command) if matches!(command.handler, Handler::Container(_)) => {
            descend(command, request, &mut args)?
        }
        Some(command) => command,
    };
    match command.accepts_word_count(request.len()) {
        true => Ok((command, args)),
        false => Err(CommandError::wrong_arity(command.name)),
    }
}

#[cold]
fn descend(
    mut command: &'static Command,
    request: Request,
    args: &mut Args,
) -> Result<&'static Command> {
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
                quotable(name.unwrap_or_default()),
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
    Ok(command)
}

#[cold]
fn unknown_command(name: &[u8], request: Request) -> CommandError {
    let mut text = format!("ERR unknown command '{}'", quotable(name));
    for (index, arg) in unknown_arguments(request).enumerate() {
        let opening = if index == 0 {
            ", with args beginning with: "
        } else {
            ""
        };
        text += &format!("{opening}'{arg}' ");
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
