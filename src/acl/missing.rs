//! A refused request names the permission that its user lacks.

use crate::commands::{Command, CommandError};
use crate::resp::excerpt;

/// The place from which a command was called.
#[derive(Clone, Copy, PartialEq)]
pub enum AccessContext {
    TopLevel,
    Transaction,
    Script,
}

impl AccessContext {
    /// Returns the word that `ACL LOG` shows.
    pub fn name(self) -> &'static str {
        match self {
            Self::TopLevel => "toplevel",
            Self::Transaction => "multi",
            Self::Script => "lua",
        }
    }
}

/// A permission that a user lacks. The variants sort in the order in which a request is checked.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum MissingPermission<'r> {
    Command,
    Key(&'r [u8]),
    Channel(&'r [u8]),
}

impl MissingPermission<'_> {
    /// Returns the kind of object that was refused, and its name.
    pub fn describe(self, command: &Command) -> (&'static str, String) {
        match self {
            Self::Command => ("command", command.name.trim_end_matches('|').into()),
            Self::Key(key) => ("key", excerpt(key).into()),
            Self::Channel(channel) => ("channel", excerpt(channel).into()),
        }
    }

    /// Returns the sentence with which `ACL DRYRUN` replies.
    pub fn explain(self, command: &Command, user: &str) -> String {
        let verb = if self == Self::Command {
            "run"
        } else {
            "access"
        };
        let (kind, object) = self.describe(command);
        format!("User {user} has no permissions to {verb} the '{object}' {kind}")
    }

    /// Returns the client's error. As in Redis, it does not name a key or a channel.
    pub fn to_error(self, context: AccessContext, command: &Command, user: &str) -> CommandError {
        let text = match self {
            Self::Command => self.explain(command, user),
            _ => format!("No permissions to access a {}", self.describe(command).0),
        };
        CommandError::new(match context {
            AccessContext::Script => format!("ERR ACL failure in script: {text}"),
            _ => format!("NOPERM {text}"),
        })
    }
}
