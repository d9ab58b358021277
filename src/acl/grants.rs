//! One set of commands, keys and channels that go together. Redis calls it a selector.

use super::missing::MissingPermission;
use crate::commands::{CATEGORIES, Channels, Command, CommandTable, Keys, Rights};
use crate::glob::Glob;
use crate::resp::{Request, parse_i64};

pub const SYNTAX: &str = "Syntax error";

#[derive(Clone, Default, PartialEq)]
pub struct Grants {
    /// Whether `command_rules` start from all commands, and not from none.
    starts_with_all: bool,
    command_rules: Vec<String>,
    /// The names of those that the rules allow.
    commands: foldhash::HashSet<&'static str>,
    keys: Vec<(Pattern, Rights)>,
    channels: Vec<Pattern>,
}

/// A pattern of keys or channels, as it was written and compiled.
#[derive(Clone, PartialEq)]
pub struct Pattern {
    text: String,
    pub glob: Glob,
}

impl Pattern {
    fn new(text: &str) -> Result<Self, &'static str> {
        Ok(Self {
            text: text.into(),
            glob: Glob::new(text.as_bytes()).map_err(|error| error.0)?,
        })
    }
}

impl Grants {
    /// The error completes Redis's "Error in ACL SETUSER modifier".
    pub fn apply(&mut self, rule: &str, table: &CommandTable) -> Result<(), &'static str> {
        if rule.contains(|it: char| it.is_whitespace() || it.is_control()) {
            return Err(SYNTAX);
        }
        let lower = rule.to_ascii_lowercase();
        match (&*lower, rule.split_at_checked(1)) {
            ("allkeys", _) => return self.apply("~*", table),
            ("allchannels", _) => return self.apply("&*", table),
            ("resetkeys", _) => self.keys.clear(),
            ("resetchannels", _) => self.channels.clear(),
            ("allcommands" | "+@all", _) => self.reset_commands(true, table),
            ("nocommands" | "-@all", _) => self.reset_commands(false, table),
            (_, Some(("+" | "-", _))) => return self.apply_command_rule(lower, table),
            (_, Some(("~", pattern))) => return self.add_keys(pattern, Rights::all()),
            (_, Some(("%", rest))) => {
                let (letters, pattern) = rest.split_once('~').ok_or(SYNTAX)?;
                let rights = match &*letters.to_ascii_uppercase() {
                    "R" => Rights::READ,
                    "W" => Rights::WRITE,
                    "RW" | "WR" => Rights::all(),
                    _ => return Err(SYNTAX),
                };
                return self.add_keys(pattern, rights);
            }
            (_, Some(("&", "*"))) => self.channels = vec![Pattern::new("*")?],
            (_, Some(("&", _))) if self.has_all_channels() => {
                return Err(
                    "Adding a pattern after the * pattern (or the 'allchannels' flag) is not valid and does not \
                            have any effect. Try 'resetchannels' to start with an empty list of channels",
                );
            }
            (_, Some(("&", pattern))) if self.channels.iter().any(|it| it.text == pattern) => {}
            (_, Some(("&", pattern))) => self.channels.push(Pattern::new(pattern)?),
            _ => return Err(SYNTAX),
        }
        Ok(())
    }

    fn reset_commands(&mut self, allows_all: bool, table: &CommandTable) {
        let all = table.runnable().into_iter().map(|command| command.name);
        self.commands = all.filter(|_| allows_all).collect();
        (self.starts_with_all, self.command_rules) = (allows_all, Vec::new());
    }

    fn apply_command_rule(
        &mut self,
        rule: String,
        table: &CommandTable,
    ) -> Result<(), &'static str> {
        let (sign, subject) = rule.split_at(1);
        let mut meant = table.runnable();
        let is_known = match subject.strip_prefix('@') {
            Some(category) => {
                meant.retain(|command| command.has_category(category));
                CATEGORIES.iter().any(|(name, _)| *name == category)
            }
            None => {
                let is_within = |rest: &str| rest.is_empty() || rest.starts_with('|');
                meant.retain(|command| command.name.strip_prefix(subject).is_some_and(is_within));
                !meant.is_empty()
            }
        };
        if !is_known {
            return Err("Unknown command or category name in ACL");
        }
        for command in meant {
            match sign {
                "+" => self.commands.insert(command.name),
                _ => self.commands.remove(command.name),
            };
        }
        self.command_rules
            .retain(|earlier| earlier[1..] != *subject);
        self.command_rules.push(rule);
        Ok(())
    }

    fn add_keys(&mut self, pattern: &str, rights: Rights) -> Result<(), &'static str> {
        if (pattern, rights) == ("*", Rights::all()) {
            self.keys.clear();
        } else if self.has_all_keys(Rights::all()) {
            return Err(
                "Adding a pattern after the * pattern (or the 'allkeys' flag) is not valid and does not have \
                        any effect. Try 'resetkeys' to start with an empty list of patterns",
            );
        }
        match self
            .keys
            .iter_mut()
            .find(|(known, _)| known.text == pattern)
        {
            Some((_, known)) => *known |= rights,
            None => self.keys.push((Pattern::new(pattern)?, rights)),
        }
        Ok(())
    }

    pub fn is_unrestricted(&self) -> bool {
        self.starts_with_all
            && self.command_rules.iter().all(|rule| rule.starts_with('+'))
            && self.has_all_keys(Rights::all())
            && self.has_all_channels()
    }

    pub fn has_command(&self, name: &str) -> bool {
        self.commands.contains(name)
    }

    pub fn key_patterns(&self, rights: Rights) -> impl Iterator<Item = &Pattern> {
        let enough = self
            .keys
            .iter()
            .filter(move |(_, given)| given.contains(rights));
        enough.map(|(pattern, _)| pattern)
    }

    pub fn has_all_keys(&self, rights: Rights) -> bool {
        self.key_patterns(rights).any(|pattern| pattern.text == "*")
    }

    fn has_all_channels(&self) -> bool {
        matches!(&self.channels[..], [only] if only.text == "*")
    }

    /// A pattern must be one of those granted, letter for letter.
    pub fn has_channel(&self, name: &[u8], is_pattern: bool) -> bool {
        let allows = |granted: &Pattern| {
            if is_pattern {
                granted.text.as_bytes() == name
            } else {
                granted.glob.matches(name)
            }
        };
        self.has_all_channels() || self.channels.iter().any(allows)
    }

    pub fn check<'r>(
        &self,
        command: &Command,
        request: Request<'r>,
    ) -> Result<(), MissingPermission<'r>> {
        if !self.has_command(command.name) {
            return Err(MissingPermission::Command);
        }
        let rights = needed_rights(command, request);
        if command.keys == Keys::None && command.rights.is_some() && !self.has_all_keys(rights[0]) {
            return Err(MissingPermission::Key(b"*"));
        }
        if sorts_by_pattern(command, request) && !self.has_all_keys(Rights::READ) {
            return Err(MissingPermission::Key(b"*"));
        }
        for (index, key) in command.keys.of(request).enumerate() {
            let mut patterns = self.key_patterns(rights[index.min(1)]);
            if !patterns.any(|pattern| pattern.glob.matches(key)) {
                return Err(MissingPermission::Key(key));
            }
        }
        let channels = command.channels_of(request);
        let are_patterns = command.channels == Channels::Patterns;
        let lacking = channels
            .words()
            .find(|name| !self.has_channel(name, are_patterns));
        lacking.map_or(Ok(()), |name| Err(MissingPermission::Channel(name)))
    }

    pub fn describe_commands(&self) -> String {
        let start = if self.starts_with_all {
            "+@all"
        } else {
            "-@all"
        };
        (self.command_rules.iter()).fold(start.into(), |text, rule| text + " " + rule)
    }

    pub fn describe_keys(&self) -> String {
        let rule = |(Pattern { text, .. }, rights): &(Pattern, Rights)| match *rights {
            Rights::READ => format!("%R~{text}"),
            Rights::WRITE => format!("%W~{text}"),
            _ => format!("~{text}"),
        };
        Vec::from_iter(self.keys.iter().map(rule)).join(" ")
    }

    pub fn describe_channels(&self) -> String {
        Vec::from_iter(self.channels.iter().map(|it| format!("&{}", it.text))).join(" ")
    }

    /// The rules that make it.
    pub fn describe(&self) -> String {
        let reset = if self.has_all_channels() {
            ""
        } else {
            "resetchannels"
        };
        let parts = [
            self.describe_keys(),
            reset.into(),
            self.describe_channels(),
            self.describe_commands(),
        ];
        Vec::from_iter(parts.into_iter().filter(|part| !part.is_empty())).join(" ")
    }
}

/// On the first key, and on the others.
fn needed_rights(command: &Command, request: Request) -> [Rights; 2] {
    match command.rights {
        Some(_) if command.name == "set" && !only_sets(request) => [Rights::all(); 2],
        Some(_)
            if command.name == "zadd"
                && request.words().skip(2).take(5).any(|it| is(it, "INCR")) =>
        {
            [Rights::all(); 2]
        }
        Some(declared) => declared,
        None if command.may_write() => [Rights::all(); 2],
        None => [Rights::READ; 2],
    }
}

fn is(word: &[u8], keyword: &str) -> bool {
    word.eq_ignore_ascii_case(keyword.as_bytes())
}

/// Such a `SORT` can read any key.
fn sorts_by_pattern(command: &Command, request: Request) -> bool {
    let mut pairs = request.words().skip(2).zip(request.words().skip(3));
    matches!(command.name, "sort" | "sort_ro")
        && pairs
            .any(|(option, word)| (is(option, "BY") || is(option, "GET")) && word.contains(&b'*'))
}

/// Whether a `SET` has no option that returns the old value or tests it.
fn only_sets(request: Request) -> bool {
    const PLAIN: [&str; 7] = ["NX", "XX", "EX", "PX", "EXAT", "PXAT", "KEEPTTL"];
    let is_plain = |word: &[u8]| PLAIN.iter().any(|it| is(word, it));
    (request.words().skip(3)).all(|word| is_plain(word) || parse_i64(word).is_some())
}
