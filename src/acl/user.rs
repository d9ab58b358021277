//! A user has passwords and permissions, which the rules of `ACL SETUSER` change.

use aws_lc_rs::digest::{SHA256, digest};
use subtle::ConstantTimeEq;

use super::grants::{Grants, SYNTAX};
use super::missing::MissingPermission;
use crate::commands::{Command, CommandTable, Rights};
use crate::glob::Glob;
use crate::pubsub::{SharedBroker, SubscriptionKind};
use crate::resp::{Request, excerpt};

/// A password of this size fits, with a user name, into the largest request that a client may send
/// before it has authenticated.
const PASSWORD_BYTES_MAX: usize = 2 << 10;

/// The SHA-256 hash of a password.
pub type PasswordHash = [u8; 32];

pub fn hash_password(password: &[u8]) -> PasswordHash {
    let hash = digest(&SHA256, password);
    hash.as_ref().try_into().expect("SHA-256 has 32 bytes")
}

/// An ACL user, with its passwords and permissions.
#[derive(Clone)]
pub struct User {
    pub name: String,
    pub is_enabled: bool,
    pub takes_any_password: bool,
    pub passwords: Vec<PasswordHash>,
    /// The user's own grants, followed by its selectors. A request is allowed only if a single one
    /// of these allows all of it.
    pub grants: Vec<Grants>,
}

impl User {
    /// Returns a user that is disabled and has no permissions.
    pub fn named(name: &str) -> Self {
        Self {
            name: name.into(),
            is_enabled: false,
            takes_any_password: false,
            passwords: Vec::new(),
            grants: vec![Grants::default()],
        }
    }

    /// Whether the user can log in with this password. Every hash is compared, in constant time, so
    /// the duration reveals nothing about the passwords.
    pub fn accepts(&self, given: &PasswordHash) -> bool {
        let matches = |known: &&PasswordHash| known.ct_eq(given).into();
        self.is_enabled
            && (self.takes_any_password || self.passwords.iter().filter(matches).count() > 0)
    }

    /// Applies the rules in `words`. After an error the user is partly changed, and must be
    /// dropped. No error quotes a word that may be a password.
    pub fn apply_all<'w>(
        &mut self,
        mut words: impl Iterator<Item = &'w [u8]>,
        table: &CommandTable,
    ) -> Result<(), String> {
        while let Some(word) = words.next() {
            let mut rule = word.to_vec();
            while rule.starts_with(b"(") && !rule.ends_with(b")") {
                let unmatched = || {
                    format!(
                        "Unmatched parenthesis in acl selector starting at '{}'.",
                        quoted(word)
                    )
                };
                rule.push(b' ');
                rule.extend(words.next().ok_or_else(unmatched)?);
            }
            let error =
                |cause| format!("Error in ACL SETUSER modifier '{}': {cause}", quoted(&rule));
            self.apply(&rule, table).map_err(error)?;
        }
        Ok(())
    }

    fn apply(&mut self, rule: &[u8], table: &CommandTable) -> Result<(), &'static str> {
        let text = |bytes| str::from_utf8(bytes).map_err(|_| "It is not UTF-8");
        match (&rule.to_ascii_lowercase()[..], rule) {
            (b"on", _) => self.is_enabled = true,
            (b"off", _) => self.is_enabled = false,
            (b"nopass", _) => {
                self.takes_any_password = true;
                self.passwords.clear();
            }
            (b"resetpass", _) => {
                self.takes_any_password = false;
                self.passwords.clear();
            }
            (b"reset", _) => *self = Self::named(&self.name),
            (b"clearselectors", _) => self.grants.truncate(1),
            // Redis writes `sanitize-payload` into its ACL files. The rule changes nothing here,
            // because `RESTORE` always checks its payload.
            (b"sanitize-payload" | b"", _) => {}
            (_, [b'>', password @ ..]) if password.len() > PASSWORD_BYTES_MAX => {
                return Err("A password can have at most 2048 bytes");
            }
            (_, [b'>', password @ ..]) => self.add_password(hash_password(password)),
            (_, [b'#', hash @ ..]) => self.add_password(parse_hash(hash)?),
            (_, [b'<', password @ ..]) => self.remove_password(hash_password(password))?,
            (_, [b'!', hash @ ..]) => self.remove_password(parse_hash(hash)?)?,
            (_, [b'(', rules @ .., b')']) => {
                let rules = text(rules)?.split_whitespace();
                if rules.clone().any(|rule| rule.ends_with(')')) {
                    return Err(
                        "In a selector, a pattern cannot end with a parenthesis: write [)]",
                    );
                }
                let mut selector = Grants::default();
                for rule in rules {
                    selector.apply(rule, table)?;
                }
                self.grants.push(selector);
            }
            _ => self.grants[0].apply(text(rule).or(Err(SYNTAX))?, table)?,
        }
        Ok(())
    }

    pub(super) fn add_password(&mut self, hash: PasswordHash) {
        self.takes_any_password = false;
        if !self.passwords.contains(&hash) {
            self.passwords.push(hash);
        }
    }

    fn remove_password(&mut self, hash: PasswordHash) -> Result<(), &'static str> {
        let index = self.passwords.iter().position(|known| *known == hash);
        let missing = "The password you are trying to remove from the user does not exist";
        self.passwords.remove(index.ok_or(missing)?);
        Ok(())
    }

    /// Checks a request. If it is denied, the error comes from the grants that came nearest to
    /// allowing it.
    pub fn check<'r>(
        &self,
        command: &Command,
        request: Request<'r>,
    ) -> Result<(), MissingPermission<'r>> {
        let mut nearest = MissingPermission::Command;
        for grants in &self.grants {
            match grants.check(command, request) {
                Ok(()) => return Ok(()),
                Err(missing) => nearest = nearest.max(missing),
            }
        }
        Err(nearest)
    }

    /// Returns the patterns of the keys that the user may read through a command.
    pub fn readable_through(&self, command: &str) -> Vec<Glob> {
        let grants = self
            .grants
            .iter()
            .filter(|grants| grants.has_command(command));
        let patterns = grants.flat_map(|grants| grants.key_patterns(Rights::READ));
        patterns.map(|pattern| pattern.glob.clone()).collect()
    }

    pub fn flags(&self) -> impl Iterator<Item = &'static str> {
        let state = if self.is_enabled { "on" } else { "off" };
        [state]
            .into_iter()
            .chain(self.takes_any_password.then_some("nopass"))
    }

    /// Returns the user's line in `ACL LIST` and in the ACL file.
    pub fn describe(&self) -> String {
        format!("user {} {}", self.name, self.rules())
    }

    /// Returns the rules that make this user out of a new one, separated by spaces.
    pub(super) fn rules(&self) -> String {
        let mut parts: Vec<_> = self.flags().map(String::from).collect();
        parts.extend(
            self.passwords
                .iter()
                .map(|hash| format!("#{}", hex::encode(hash))),
        );
        parts.push(self.grants[0].describe());
        parts.extend(
            self.grants[1..]
                .iter()
                .map(|selector| format!("({})", selector.describe())),
        );
        parts.join(" ")
    }
}

/// Whether `user` may have all the subscriptions that a client has. A `MONITOR` never stays.
pub fn may_stay_subscribed(broker: &SharedBroker, client_id: u64, user: &User) -> bool {
    if broker.read().counts_of(client_id)[SubscriptionKind::Monitor as usize] > 0 {
        return false;
    }
    let kinds = [
        SubscriptionKind::Channel,
        SubscriptionKind::Pattern,
        SubscriptionKind::ShardChannel,
    ];
    kinds.into_iter().all(|kind| {
        let is_pattern = kind == SubscriptionKind::Pattern;
        let is_allowed = |name: &[u8]| {
            user.grants
                .iter()
                .any(|grants| grants.has_channel(name, is_pattern))
        };
        let names = broker.read().names_of(client_id, kind);
        names.iter().all(|name| is_allowed(name))
    })
}

fn parse_hash(text: &[u8]) -> Result<PasswordHash, &'static str> {
    let hash = hex::FromHex::from_hex(text).ok();
    hash.filter(|_| !text.iter().any(u8::is_ascii_uppercase)).ok_or(
        "The password hash must be exactly 64 characters and contain only lowercase hexadecimal characters",
    )
}

/// Returns a rule as an error may quote it. A word that is no known kind of rule is hidden, because
/// it may be a password that lacks its `>`.
fn quoted(rule: &[u8]) -> String {
    match rule {
        [b'+' | b'-' | b'~' | b'%' | b'&' | b'(', ..]
            if !rule.iter().any(|byte| b"><".contains(byte)) =>
        {
            excerpt(rule).into()
        }
        _ => "(redacted)".into(),
    }
}
