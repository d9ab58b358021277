//! The command table, in the shapes that Redis 7 gives it.

use crate::commands::table::FAMILIES;
use crate::commands::{Command, Flags, Handler, Keys};
use crate::resp::Reply;

/// A command or subcommand, with its group.
#[derive(Clone, Copy)]
pub struct Listing {
    pub command: &'static Command,
    pub group: &'static str,
    /// The nearest that it or a container of its has declared.
    topics: Option<&'static [&'static str]>,
}

/// The ACL categories, each with the group whose commands it has unless they say otherwise.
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

impl Listing {
    /// Without subcommands.
    pub fn all() -> impl Iterator<Item = Self> {
        FAMILIES.iter().flat_map(|family| {
            let group = family.group;
            let commands = family.commands.iter();
            commands.map(move |command| Self {
                command,
                group,
                topics: command.topics,
            })
        })
    }

    /// All that can be run: the commands and subcommands that are no containers.
    pub fn runnable() -> Vec<Self> {
        let (mut found, mut unopened) = (Vec::new(), Vec::from_iter(Self::all()));
        while let Some(listing) = unopened.pop() {
            match listing.choices() {
                [] => found.push(listing),
                choices => unopened.extend(choices.iter().map(|it| listing.inner(it))),
            }
        }
        found.reverse();
        found
    }

    pub fn inner(self, command: &'static Command) -> Self {
        let topics = command.topics.or(self.topics);
        Self {
            command,
            topics,
            ..self
        }
    }

    pub fn top_level(name: &[u8]) -> Option<Self> {
        Self::all().find(|listing| listing.is_called(name))
    }

    /// `name` is `command` or `container|subcommand`, in any case.
    pub fn named(name: &[u8]) -> Option<Self> {
        match memchr::memchr(b'|', name) {
            Some(bar) => Self::top_level(&name[..bar])?.subcommand(&name[bar + 1..]),
            None => Self::top_level(name),
        }
    }

    /// All that a container can run, the nameless subcommand too. Empty for other commands.
    pub fn choices(self) -> &'static [Command] {
        match self.command.handler {
            Handler::Container(choices) => choices,
            _ => &[],
        }
    }

    pub fn subcommands(self) -> impl Iterator<Item = Self> {
        let choices = self.choices().iter();
        let named = choices.filter(|command| !command.own_name().is_empty());
        named.map(move |command| self.inner(command))
    }

    pub fn subcommand(self, name: &[u8]) -> Option<Self> {
        self.subcommands().find(|listing| listing.is_called(name))
    }

    fn is_called(self, name: &[u8]) -> bool {
        name.eq_ignore_ascii_case(self.command.own_name().as_bytes())
    }

    /// Without their `@`.
    pub fn categories(self) -> impl Iterator<Item = &'static str> {
        let has = move |flag| self.command.flags.contains(flag);
        let is_filed_under = move |name| self.topics.is_some_and(|topics| topics.contains(&name));
        let follows_from_flags = move |name| match name {
            // Following the log is a permission of its own, which no broad category brings along.
            _ if is_filed_under("changes") => false,
            "read" => {
                has(Flags::READONLY)
                    && !has(Flags::ADMIN)
                    && !matches!(self.command.handler, Handler::Script(_))
            }
            "write" => has(Flags::WRITE),
            "admin" | "dangerous" => has(Flags::ADMIN),
            "fast" => has(Flags::FAST),
            "slow" => !has(Flags::FAST),
            "blocking" => has(Flags::BLOCKING),
            _ => false,
        };
        let applies = move |(name, group): &&(&'static str, Option<&str>)| {
            is_filed_under(*name)
                || follows_from_flags(*name)
                || (self.topics.is_none() && *group == Some(self.group))
        };
        CATEGORIES.iter().filter(applies).map(|(name, _)| *name)
    }

    /// One element of the reply to `COMMAND INFO`.
    pub fn write_info(self, reply: &mut Reply) {
        let command = self.command;
        let (fixed, count_at) = split_keys(command.keys);
        reply.array(10);
        reply.bulk(command.name);
        reply.integer(command.arity.into());

        let flags = command.flags.iter_names();
        let flags = flags.map(|(name, _)| name.to_lowercase());
        let is_movable = count_at.is_some()
            || matches!(command.keys, Keys::FirstAndAfter { .. } | Keys::Streams);
        let is_pubsub = self.categories().any(|name| name == "pubsub");
        let derived = [("pubsub", is_pubsub), ("movablekeys", is_movable)];
        let derived = derived.into_iter().filter(|(_, applies)| *applies);
        write_words(flags.chain(derived.map(|(name, _)| name.into())), reply);
        for position in fixed.unwrap_or_default() {
            reply.integer(position);
        }
        write_words(self.categories().map(|name| format!("@{name}")), reply);
        // No tips for proxies.
        reply.set(0);

        reply.set(usize::from(fixed.is_some()) + usize::from(count_at.is_some()));
        if let Some([first, last, step]) = fixed {
            // Here the last key is counted from the first, unless from the end.
            let last = if last < 0 { last } else { last - first };
            let range = [("lastkey", last), ("keystep", step), ("limit", 0)];
            self.write_key_spec(first, "range", &range, reply);
        }
        if let Some(count_at) = count_at {
            let counted = [("keynumidx", 0), ("firstkey", 1), ("keystep", 1)];
            self.write_key_spec(count_at, "keynum", &counted, reply);
        }

        match self.subcommands().count() {
            0 => reply.set(0),
            count => reply.array(count),
        }
        for subcommand in self.subcommands() {
            subcommand.write_info(reply);
        }
    }

    fn write_key_spec(self, start: i64, method: &str, fields: &[(&str, i64)], reply: &mut Reply) {
        reply.map(3);
        // The table does not tell one key's use from another's: this is the most done to any.
        let writes = self.command.may_write();
        reply.bulk("flags");
        reply.set(1);
        reply.simple(if writes { "RW" } else { "RO" });
        for (step, method, fields) in [
            ("begin_search", "index", &[("index", start)][..]),
            ("find_keys", method, fields),
        ] {
            reply.bulk(step);
            reply.map(2);
            reply.bulk("type");
            reply.bulk(method);
            reply.bulk("spec");
            reply.map(fields.len());
            for (name, value) in fields {
                reply.bulk(name);
                reply.integer(*value);
            }
        }
    }
}

/// The first, last and step of the keys at fixed positions, and the position of a count of more.
fn split_keys(keys: Keys) -> (Option<[i64; 3]>, Option<i64>) {
    match keys {
        Keys::None | Keys::Streams => (None, None),
        Keys::Range { first, last, step } => (Some([first.into(), last.into(), step.into()]), None),
        Keys::FirstAndAfter { .. } => (Some([1, 1, 1]), None),
        Keys::OnlyCounted { count_at } => (None, Some(count_at.into())),
        Keys::Counted { count_at } => {
            let at = i64::from(count_at);
            ((at > 1).then_some([1, at - 1, 1]), Some(at))
        }
    }
}

fn write_words(words: impl Iterator<Item = String>, reply: &mut Reply) {
    let words: Vec<_> = words.collect();
    reply.set(words.len());
    words.iter().for_each(|word| reply.simple(word));
}

/// The reply to `COMMAND DOCS`.
pub fn write_docs(listings: &[Listing], reply: &mut Reply) {
    reply.map(listings.len());
    for listing in listings {
        if reply.overflowed() {
            break;
        }
        let subcommands: Vec<_> = listing.subcommands().collect();
        reply.bulk(listing.command.name);
        reply.map(2 + usize::from(!subcommands.is_empty()));
        reply.bulk("summary");
        reply.bulk(listing.command.summary);
        reply.bulk("group");
        reply.bulk(listing.group);
        if !subcommands.is_empty() {
            reply.bulk("subcommands");
            write_docs(&subcommands, reply);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The strings and integers in the information on a write with these keys.
    fn info_words(keys: Keys) -> String {
        let command = Box::leak(Box::new(Command::write("x", -2, keys, |_, _| Ok(()))));
        let mut reply = Reply::default();
        Listing {
            command,
            group: "",
            topics: None,
        }
        .write_info(&mut reply);
        let lines = str::from_utf8(reply.bytes()).unwrap().lines();
        let words = lines.filter(|line| !line.starts_with(['*', '$']));
        words.collect::<Vec<_>>().join(" ").replace(['+', ':'], "")
    }

    #[test]
    fn a_range_of_keys_ends_relative_to_its_first() {
        assert_eq!(
            info_words(Keys::FIRST_TWO),
            "x -2 write 1 2 1 @write @slow flags RW begin_search type index spec index 1 \
             find_keys type range spec lastkey 1 keystep 1 limit 0"
        );
    }

    #[test]
    fn counted_keys_are_movable_and_only_those_before_the_count_have_positions() {
        let counted = "find_keys type keynum spec keynumidx 0 firstkey 1 keystep 1";
        assert_eq!(
            info_words(Keys::Counted { count_at: 1 }),
            format!(
                "x -2 write movablekeys 0 0 0 @write @slow \
                 flags RW begin_search type index spec index 1 {counted}"
            )
        );
        assert_eq!(
            info_words(Keys::Counted { count_at: 2 }),
            format!(
                "x -2 write movablekeys 1 1 1 @write @slow \
                 flags RW begin_search type index spec index 1 \
                 find_keys type range spec lastkey 0 keystep 1 limit 0 \
                 flags RW begin_search type index spec index 2 {counted}"
            )
        );
    }
}
