//! The server's users are kept in one table, which all shards share. The table is filled from
//! the ACL file if there is one, and otherwise from the log.

use std::collections::{BTreeMap, HashSet};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};

use super::user::{PasswordHash, User, hash_password};
use crate::commands::CommandTable;
use crate::config::{Config, is_user_name};

/// The number that identifies a user. A deleted user's id is never given to another user.
pub type UserId = u64;
pub const DEFAULT_USER: UserId = 0;
pub(super) const DEFAULT_NAME: &str = "default";

/// One version of the table of all users. The default user is always in it.
#[derive(Clone)]
pub struct Users {
    /// The commands that rules can name.
    table: &'static CommandTable,
    by_id: BTreeMap<UserId, Arc<User>>,
    last_id: UserId,
    is_default_unrestricted: bool,
    /// Whether neither the ACL file nor `ACL SETUSER` has given the default user rules. That user
    /// may then do anything while `requirepass` is set, and is off otherwise.
    is_default_implied: bool,
    /// The `requirepass` that the server was started with, which `ACL SAVE` leaves to the settings.
    startup_password: Option<PasswordHash>,
    /// The number of edits so far, by which a shard sees that its copy is out of date.
    version: u64,
}

impl Users {
    /// Returns a table with only the default user, who may do anything.
    pub fn new(config: &Config, table: &'static CommandTable) -> Self {
        let password = config.requirepass.as_ref();
        let mut users = Self {
            table,
            by_id: [(DEFAULT_USER, unrestricted_default(table).into())].into(),
            last_id: DEFAULT_USER,
            is_default_unrestricted: true,
            is_default_implied: false,
            startup_password: password.map(|text| hash_password(text.as_bytes())),
            version: 0,
        };
        users.require_password(config.requirepass.as_deref());
        users
    }

    /// Returns the users of an ACL file, to replace this table. A user who is in both keeps its id.
    pub fn reread(&self, text: &str, config: &Config) -> Result<Self, String> {
        let mut users = Self {
            last_id: self.last_id,
            is_default_implied: true,
            startup_password: self.startup_password,
            ..Self::new(config, self.table)
        };
        let mut seen = HashSet::new();
        // A lone carriage return ends a line too, or a comment would swallow the users after it.
        let lines = text.lines().flat_map(|line| line.split('\r'));
        for (number, line) in (1..).zip(lines.map(str::trim)) {
            let line_error = |cause: &str| format!("line {number}: {cause}");
            let name = match Vec::from_iter(line.split_whitespace().take(2))[..] {
                _ if line.is_empty() || line.starts_with('#') => continue,
                ["user", name] if is_user_name(name) => name,
                _ => return Err(line_error("it must start with `user` and a name")),
            };
            if !seen.insert(name) {
                return Err(line_error(&format!("the user {name} is there twice")));
            }
            let mut user = User::named(name);
            let mut words_read = 0;
            let words = line.split_whitespace().inspect(|_| words_read += 1);
            // The error cannot quote a word that may be a password, so it gives the word's place.
            let applied = user.apply_all(words.skip(2).map(str::as_bytes), self.table);
            applied.map_err(|cause| format!("line {number}, word {words_read}: {cause}"))?;
            users.put(self.id_of(name.as_bytes()), user);
        }
        // A password that the file itself has may be written to it again.
        if !users.is_default_implied {
            let own = &users.by_id[&DEFAULT_USER].passwords;
            users.startup_password.take_if(|hash| own.contains(hash));
        }
        if config.requirepass.is_some() || users.is_default_implied {
            users.require_password(config.requirepass.as_deref());
        }
        Ok(users)
    }

    /// Returns the text of an ACL file that yields these users under the server's settings.
    pub fn file_text(&self) -> String {
        let mut text = String::new();
        for user in self.all() {
            let mut user = user.clone();
            if user.name == DEFAULT_NAME {
                if self.is_default_implied {
                    continue;
                }
                user.passwords
                    .retain(|hash| Some(*hash) != self.startup_password);
            }
            text += &(user.describe() + "\n");
        }
        text
    }

    /// Whether the default user is off only because the ACL file has no line for it.
    pub fn is_default_off_by_omission(&self) -> bool {
        self.is_default_implied && !self.by_id[&DEFAULT_USER].is_enabled
    }

    /// Makes `password` the default user's only password. With `None` that user needs no password,
    /// unless it is implied, in which case it is turned off.
    pub fn require_password(&mut self, password: Option<&str>) {
        if self.is_default_implied {
            if password.is_none() {
                return self.set_default(User::named(DEFAULT_NAME));
            }
            self.set_default(unrestricted_default(self.table));
        }
        let default = self.default_mut();
        default.takes_any_password = password.is_none();
        default.passwords = Vec::from_iter(password.map(|text| hash_password(text.as_bytes())));
    }

    /// Undoes `require_password`, given the table as it was before.
    pub fn restore_default_passwords(&mut self, earlier: &Self) {
        if self.is_default_implied && earlier.is_default_implied {
            return self.set_default(User::clone(&earlier.by_id[&DEFAULT_USER]));
        }
        let old = &earlier.by_id[&DEFAULT_USER];
        let default = self.default_mut();
        default.takes_any_password = old.takes_any_password;
        default.passwords.clone_from(&old.passwords);
    }

    fn set_default(&mut self, user: User) {
        self.is_default_unrestricted = user.grants[0].is_unrestricted();
        self.by_id.insert(DEFAULT_USER, user.into());
    }

    fn default_mut(&mut self) -> &mut User {
        let default = self.by_id.get_mut(&DEFAULT_USER);
        Arc::make_mut(default.expect("the default user is never removed"))
    }

    /// Replaces the user with this id, or adds a new user if there is no id. Returns the user's id.
    pub fn put(&mut self, id: Option<UserId>, user: User) -> UserId {
        if id == Some(DEFAULT_USER) {
            self.is_default_implied = false;
            self.set_default(user);
            return DEFAULT_USER;
        }
        let id = id.unwrap_or_else(|| {
            self.last_id += 1;
            self.last_id
        });
        self.by_id.insert(id, user.into());
        id
    }

    pub(super) fn table(&self) -> &'static CommandTable {
        self.table
    }

    pub(super) fn ids(&self) -> impl Iterator<Item = (UserId, &User)> {
        self.by_id.iter().map(|(id, user)| (*id, &**user))
    }

    pub fn remove(&mut self, id: UserId) {
        self.by_id.remove(&id);
    }

    pub fn get(&self, id: UserId) -> Option<&User> {
        self.by_id.get(&id).map(|user| &**user)
    }

    pub fn id_of(&self, name: &[u8]) -> Option<UserId> {
        let mut all = self.by_id.iter();
        all.find(|(_, user)| user.name.as_bytes() == name)
            .map(|(id, _)| *id)
    }

    /// Returns all users, sorted by name.
    pub fn all(&self) -> Vec<&User> {
        let mut all = Vec::from_iter(self.by_id.values().map(|user| &**user));
        all.sort_by_key(|user| &user.name);
        all
    }

    /// Whether a connection needs no login.
    pub fn is_open(&self) -> bool {
        self.get(DEFAULT_USER)
            .is_some_and(|user| user.is_enabled && user.takes_any_password)
    }

    /// Fails if the server listens beyond loopback while a connection needs no login.
    pub fn check_protected(&self, config: &Config) -> Result<(), String> {
        config
            .check_protected(!self.is_open())
            .map_err(|error| format!("{error} or the default user off"))
    }

    /// Whether a user's requests need no ACL checks. This is a fast path for an unrestricted
    /// default user: it returns false for every other user, however unrestricted.
    #[inline]
    pub fn skips_checks(&self, id: UserId) -> bool {
        id == DEFAULT_USER && self.is_default_unrestricted
    }
}

fn unrestricted_default(table: &CommandTable) -> User {
    let mut default = User::named(DEFAULT_NAME);
    let rules = ["on", "nopass", "~*", "&*", "+@all"].map(str::as_bytes);
    default
        .apply_all(rules.into_iter(), table)
        .expect("these rules are valid");
    default
}

/// The latest table of users. Each shard works with a copy, which it replaces between requests.
pub struct SharedUsers {
    latest: Mutex<Arc<Users>>,
    version: AtomicU64,
}

impl SharedUsers {
    pub fn new(users: Users) -> Self {
        Self {
            latest: Mutex::new(users.into()),
            version: AtomicU64::new(0),
        }
    }

    pub fn latest(&self) -> Arc<Users> {
        self.latest.lock().expect("no holder panics").clone()
    }

    #[inline]
    pub fn is_newer_than(&self, copy: &Users) -> bool {
        self.version.load(Ordering::Acquire) != copy.version
    }

    /// Edits a copy of the users, and publishes it. Nothing changes if `edit` fails, or if the
    /// result would open a server on the network to everyone.
    pub fn edit<T>(
        &self,
        config: &Config,
        edit: impl FnOnce(&mut Users) -> Result<T, String>,
    ) -> Result<T, String> {
        let mut latest = self.latest.lock().expect("no holder panics");
        let mut users = Users::clone(&latest);
        let outcome = edit(&mut users)?;
        users.check_protected(config)?;
        self.publish(&mut latest, users);
        Ok(outcome)
    }

    /// Edits and publishes the users, where the edit itself keeps the server protected.
    pub fn edit_unchecked(&self, edit: impl FnOnce(&mut Users)) {
        let mut latest = self.latest.lock().expect("no holder panics");
        let mut users = Users::clone(&latest);
        edit(&mut users);
        self.publish(&mut latest, users);
    }

    fn publish(&self, latest: &mut Arc<Users>, mut users: Users) {
        users.version = latest.version + 1;
        *latest = users.into();
        self.version.store(latest.version, Ordering::Release);
    }
}
