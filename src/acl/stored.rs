//! Without an ACL file, the users are definitions in shard 0's log. This file converts between the two.
//!
//! A user is stored as its rules. The password of the setting `requirepass` is never stored, not
//! even as a hash, because it belongs to one machine's settings. The default user is stored as it
//! would be without that password, and [`KEEPS_REQUIREPASS`] says whether to add it again.

use std::collections::HashMap;

use super::user::{User, hash_password};
use super::users::{DEFAULT_NAME, DEFAULT_USER, UserId, Users};
use crate::config::Config;
use crate::record::DefinitionKind;
use crate::store::Definitions;

/// The first word of the default user's rules, unless `ACL SETUSER` has removed `requirepass`.
const KEEPS_REQUIREPASS: &str = "requirepass ";

/// Returns the body of the definition that stores `user`.
pub fn stored_rules(user: &User, config: &Config) -> String {
    if user.name != DEFAULT_NAME {
        return user.rules();
    }
    let mut user = user.clone();
    if let Some(password) = &config.requirepass {
        let hash = hash_password(password.as_bytes());
        if !user.passwords.contains(&hash) {
            return user.rules();
        }
        user.passwords.retain(|other| *other != hash);
        user.takes_any_password = user.passwords.is_empty();
    }
    format!("{KEEPS_REQUIREPASS}{}", user.rules())
}

/// A table of users that is being brought in line with the definitions in the log.
pub struct StoredUsers<'u> {
    users: &'u mut Users,
    config: &'u Config,
    ids: HashMap<Vec<u8>, UserId>,
}

impl<'u> StoredUsers<'u> {
    pub fn new(users: &'u mut Users, config: &'u Config) -> Self {
        let ids = users.ids().map(|(id, user)| (user.name.clone().into(), id));
        Self {
            ids: ids.collect(),
            users,
            config,
        }
    }

    /// Applies some changes in order. Each has a user's name, and its rules or `None` for a deletion.
    pub fn apply<'c>(mut self, changes: impl Iterator<Item = (&'c [u8], Option<&'c [u8]>)>) {
        for (name, rules) in changes {
            self.set(name, rules, false);
        }
    }

    /// Makes the users exactly those of `definitions`, as at start-up. A user who stays keeps its id,
    /// and so its connections.
    pub fn replace_all(mut self, definitions: &Definitions) {
        let stored = |name: &[u8]| definitions.get(DefinitionKind::User, name);
        let mut gone: Vec<_> = self.ids.keys().cloned().collect();
        gone.retain(|name| stored(name).is_none());
        for name in gone {
            self.set(&name, None, true);
        }
        for (name, rules) in definitions.iter(DefinitionKind::User) {
            let is_ignored =
                self.config.ignore_stored_default_user && name == DEFAULT_NAME.as_bytes();
            self.set(name, Some(&**rules).filter(|_| !is_ignored), true);
        }
    }

    /// With `adds_requirepass`, the default user gets that password whatever its rules say. A
    /// password in the settings must never be ignored at start-up.
    fn set(&mut self, name: &[u8], rules: Option<&[u8]>, adds_requirepass: bool) {
        if name == DEFAULT_NAME.as_bytes() {
            return self.set_default(rules, adds_requirepass);
        }
        let id = self.ids.remove(name);
        match (rules, id) {
            (Some(rules), _) => {
                let id = self.users.put(id, self.parse(name, rules));
                self.ids.insert(name.into(), id);
            }
            (None, Some(id)) => self.users.remove(id),
            (None, None) => {}
        }
    }

    fn set_default(&mut self, rules: Option<&[u8]>, adds_requirepass: bool) {
        let rules = rules.unwrap_or(b"requirepass on nopass ~* &* +@all");
        let kept = rules.strip_prefix(KEEPS_REQUIREPASS.as_bytes());
        let mut user = self.parse(DEFAULT_NAME.as_bytes(), kept.unwrap_or(rules));
        if let Some(password) = &self.config.requirepass
            && (adds_requirepass || kept.is_some())
        {
            user.add_password(hash_password(password.as_bytes()));
        }
        // The rules may come from a server that listens only on loopback, while this one does not.
        let needs_login = !(user.is_enabled && user.takes_any_password);
        match self.config.check_protected(needs_login) {
            Ok(()) => _ = self.users.put(Some(DEFAULT_USER), user),
            Err(cause) => tracing::warn!("the default user keeps its rules: {cause}"),
        }
    }

    /// A user whose rules this release cannot read is turned off, which denies rather than allows.
    fn parse(&self, name: &[u8], rules: &[u8]) -> User {
        let name = String::from_utf8_lossy(name);
        let mut user = User::named(&name);
        match user.apply_all(rules.split(|byte| *byte == b' '), self.users.table()) {
            Ok(()) => user,
            Err(cause) => {
                tracing::error!("the stored user {name:?} is turned off: {cause}");
                User::named(&name)
            }
        }
    }
}
