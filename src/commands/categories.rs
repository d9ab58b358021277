//! A command's ACL categories follow from its group and its flags, unless it declares its own.

use super::command::{Command, Handler};
use super::flags::Flags;

/// The ACL categories, each with the group whose commands it has by default.
pub const CATEGORIES: &[(&str, Option<&str>)] = &[
    ("keyspace", Some("generic")),
    ("read", None),
    ("write", None),
    ("set", Some("set")),
    ("sortedset", Some("sorted-set")),
    ("list", Some("list")),
    ("hash", Some("hash")),
    ("string", Some("string")),
    ("bitmap", Some("bitmap")),
    ("hyperloglog", Some("hyperloglog")),
    ("json", Some("json")),
    ("bloom", Some("bf")),
    ("scripting", Some("scripting")),
    ("geo", Some("geo")),
    ("stream", Some("stream")),
    ("pubsub", Some("pubsub")),
    ("admin", None),
    ("fast", None),
    ("slow", None),
    ("blocking", None),
    ("dangerous", None),
    ("connection", Some("connection")),
    ("transaction", Some("transactions")),
    ("coordination", Some("coordination")),
    ("changes", None),
];

impl Command {
    /// Returns the command's ACL categories, without their `@`.
    pub fn categories(&self) -> impl Iterator<Item = &'static str> {
        let applies = |(name, group): &&(&str, Option<&str>)| {
            self.declares_category(name)
                || self.has_category_by_flags(name)
                || (self.own_categories.is_none() && *group == Some(self.group))
        };
        CATEGORIES.iter().filter(applies).map(|(name, _)| *name)
    }

    pub fn has_category(&self, name: &str) -> bool {
        self.categories().any(|category| category == name)
    }

    fn declares_category(&self, name: &str) -> bool {
        self.own_categories.is_some_and(|own| own.contains(&name))
    }

    fn has_category_by_flags(&self, name: &str) -> bool {
        let has = |flag| self.flags.contains(flag);
        let is_script = matches!(self.handler, Handler::Script(_));
        match name {
            // Following the log is a permission of its own, which no broad category brings along.
            _ if self.declares_category("changes") => false,
            "read" => has(Flags::READONLY) && !has(Flags::ADMIN) && !is_script,
            "write" => has(Flags::WRITE),
            "admin" | "dangerous" => has(Flags::ADMIN),
            "fast" => has(Flags::FAST),
            "slow" => !has(Flags::FAST),
            "blocking" => has(Flags::BLOCKING),
            _ => false,
        }
    }
}
