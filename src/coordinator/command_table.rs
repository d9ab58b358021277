//! This module lists the commands that a coordinator takes. The list drives the checks before a
//! command runs, and the command `COMMAND`.

use crate::resp::{Reply, quotable};

/// A command's entry says how it may be called.
pub struct CommandEntry {
    pub name: &'static str,
    /// The number of words, the name included. A negative number is a minimum, as in Redis.
    arity: i64,
    /// The flags that `COMMAND` shows.
    flags: &'static [&'static str],
}

const fn entry(name: &'static str, arity: i64, flags: &'static [&'static str]) -> CommandEntry {
    CommandEntry { name, arity, flags }
}

const COMMANDS: &[CommandEntry] = &[
    entry("auth", -2, &["fast", "no_auth"]),
    entry("client", -2, &[]),
    entry("command", -1, &[]),
    entry("coordinator", -2, &["admin"]),
    entry("hello", -1, &["fast", "no_auth"]),
    entry("info", -1, &[]),
    entry("ping", -1, &["fast"]),
    entry("psubscribe", -2, &["pubsub"]),
    entry("punsubscribe", -1, &["pubsub"]),
    entry("quit", -1, &["fast", "no_auth"]),
    entry("reset", 1, &["fast", "no_auth"]),
    entry("role", 1, &["fast"]),
    entry("sentinel", -2, &["admin"]),
    entry("subscribe", -2, &["pubsub"]),
    entry("unsubscribe", -1, &["pubsub"]),
];

impl CommandEntry {
    pub fn find(name: &str) -> Option<&'static Self> {
        let mut commands = COMMANDS.iter();
        commands.find(|command| command.name.eq_ignore_ascii_case(name))
    }

    /// Returns whether the command can have this many words, its name included.
    pub fn takes(&self, words: usize) -> bool {
        let words = words as i64;
        words == self.arity || self.arity < 0 && words >= -self.arity
    }

    pub fn needs_login(&self) -> bool {
        !self.flags.contains(&"no_auth")
    }

    /// Returns whether a subscribed RESP2 connection may send the command. Its client could mistake
    /// the replies of other commands for messages.
    pub fn is_for_subscribers(&self) -> bool {
        self.flags.contains(&"pubsub") || ["ping", "quit", "reset"].contains(&self.name)
    }

    fn describe(&self, reply: &mut Reply) {
        reply.array(10);
        reply.bulk(self.name);
        reply.integer(self.arity);
        reply.set(self.flags.len());
        for flag in self.flags {
            reply.simple(flag);
        }
        // No command has keys, so the first key, the last key and the step are 0.
        for _ in 0..3 {
            reply.integer(0);
        }
        // The ACL categories, the tips, the key specifications and the subcommands are empty.
        for _ in 0..4 {
            reply.set(0);
        }
    }
}

/// Runs `COMMAND <subcommand> <args>`. The subcommand is in lower case, and empty if there is none.
pub fn command_command(subcommand: &str, args: &[&str], reply: &mut Reply) -> Result<(), String> {
    match (subcommand, args) {
        ("" | "info", []) => {
            reply.array(COMMANDS.len());
            for command in COMMANDS {
                command.describe(reply);
            }
        }
        ("info", names) => {
            reply.array(names.len());
            for name in names {
                match CommandEntry::find(name) {
                    Some(command) => command.describe(reply),
                    None => reply.null(),
                }
            }
        }
        ("count", []) => reply.count(COMMANDS.len()),
        ("list", []) => reply.bulks(COMMANDS.iter().map(|command| command.name.as_bytes())),
        _ => {
            return Err(unknown_subcommand(
                subcommand,
                "COMMAND has COUNT, INFO and LIST",
            ));
        }
    }
    Ok(())
}

/// Returns the error for a subcommand that does not exist, or has the wrong arguments.
pub fn unknown_subcommand(subcommand: &str, usage: &str) -> String {
    format!(
        "ERR unknown subcommand or wrong number of arguments for '{}'. On a coordinator, {usage}",
        quotable(subcommand.as_bytes())
    )
}
