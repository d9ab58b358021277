//! ACL rules about commands, keys and channels are parsed into `Grants`, which check requests.

use super::missing::MissingPermission;
use crate::commands::{CATEGORIES, Channels, Command, CommandTable, ExtraReads, Keys, Rights};
use crate::glob::Glob;
use crate::resp::Request;

/// The cause that is given for a rule that cannot be parsed.
pub const SYNTAX: &str = "Syntax error";

/// A set of commands, with the keys and channels on which they may be used. Redis calls this a
/// selector.
#[derive(Clone, Default, PartialEq)]
pub struct Grants {
    /// Whether `command_rules` start from all commands, and not from none.
    starts_with_all: bool,
    /// The `+` and `-` rules, in the order in which they were applied.
    command_rules: Vec<String>,
    /// The names of the commands that the rules allow.
    commands: foldhash::HashSet<&'static str>,
    keys: Vec<(Pattern, Rights)>,
    channels: Vec<Pattern>,
}

/// A pattern of keys or channels, both as it was written and in compiled form.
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
    /// Applies one rule. The error completes Redis's "Error in ACL SETUSER modifier".
    pub fn apply(&mut self, rule: &str, table: &CommandTable) -> Result<(), &'static str> {
        if rule.contains(|letter: char| letter.is_whitespace() || letter.is_control()) {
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
            (_, Some(("&", pattern))) => {
                if !self.channels.iter().any(|known| known.text == pattern) {
                    self.channels.push(Pattern::new(pattern)?);
                }
            }
            _ => return Err(SYNTAX),
        }
        Ok(())
    }

    fn reset_commands(&mut self, allows_all: bool, table: &CommandTable) {
        self.starts_with_all = allows_all;
        self.command_rules.clear();
        self.commands.clear();
        if allows_all {
            let all = table.runnable().into_iter();
            self.commands.extend(all.map(|command| command.name));
        }
    }

    fn apply_command_rule(
        &mut self,
        rule: String,
        table: &CommandTable,
    ) -> Result<(), &'static str> {
        let (sign, subject) = rule.split_at(1);
        let mut affected = table.runnable();
        let is_known = match subject.strip_prefix('@') {
            Some(category) => {
                affected.retain(|command| command.has_category(category));
                CATEGORIES.iter().any(|(name, _)| *name == category)
            }
            None => {
                let is_within = |rest: &str| rest.is_empty() || rest.starts_with('|');
                affected
                    .retain(|command| command.name.strip_prefix(subject).is_some_and(is_within));
                !affected.is_empty()
            }
        };
        if !is_known {
            return Err("Unknown command or category name in ACL");
        }
        for command in affected {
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

    /// Returns the patterns of the keys on which all of `rights` are granted.
    pub fn key_patterns(&self, rights: Rights) -> impl Iterator<Item = &Pattern> {
        self.keys
            .iter()
            .filter(move |(_, given)| given.contains(rights))
            .map(|(pattern, _)| pattern)
    }

    pub fn has_all_keys(&self, rights: Rights) -> bool {
        self.key_patterns(rights).any(|pattern| pattern.text == "*")
    }

    fn has_all_channels(&self) -> bool {
        matches!(&self.channels[..], [only] if only.text == "*")
    }

    /// Whether a channel or a pattern is allowed. A pattern must equal a granted pattern byte for
    /// byte.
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

    /// Checks a request, and fails with the first permission that is missing.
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
        if let ExtraReads::AnyKeyIf(applies) = command.extra_reads
            && applies(request)
            && !self.has_all_keys(Rights::READ)
        {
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
        let denied = channels
            .words()
            .find(|name| !self.has_channel(name, are_patterns));
        denied.map_or(Ok(()), |name| Err(MissingPermission::Channel(name)))
    }

    pub fn describe_commands(&self) -> String {
        let start = if self.starts_with_all {
            "+@all"
        } else {
            "-@all"
        };
        self.command_rules
            .iter()
            .fold(start.into(), |text, rule| text + " " + rule)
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
        let rule = |pattern: &Pattern| format!("&{}", pattern.text);
        Vec::from_iter(self.channels.iter().map(rule)).join(" ")
    }

    /// Returns rules that would build these grants.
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

/// Returns the rights that a request needs on its first key, and on its other keys.
fn needed_rights(command: &Command, request: Request) -> [Rights; 2] {
    if let ExtraReads::OwnKeysIf(applies) = command.extra_reads
        && applies(request)
    {
        return [Rights::all(); 2];
    }
    match command.rights {
        Some(declared) => declared,
        None if command.may_write() => [Rights::all(); 2],
        None => [Rights::READ; 2],
    }
}
