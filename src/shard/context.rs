//! Every part of a shard needs the same few things: its identity, settings, users and clock.

use std::sync::Arc;

use super::clients::ClientInfo;
use super::process::Process;
use super::server_state::{ServerState, ShardStatus};
use super::stats::{Stats, SyncHistograms};
use crate::acl::Users;
use crate::clock::Clock;
use crate::config::{Config, Endpoint};

/// The environment in which the parts of a shard work. It holds no stored data.
pub struct ShardContext {
    pub stats: Stats,
    index: usize,
    server: Arc<ServerState>,
    config: Config,
    /// The shard's own copy of the users, which it replaces between requests.
    users: Arc<Users>,
    clock: Box<dyn Clock>,
    process: Box<dyn Process>,
    sync_histograms: SyncHistograms,
    started_at_seconds: u64,
    now_micros: u64,
    has_unstalled_requests: bool,
    incarnation: Option<u32>,
    /// The last record that replies could reflect when the previous incarnation ended, if they could
    /// be sent at all.
    released_before: Option<u64>,
}

/// The settings and users from before a transaction that may run `CONFIG SET`.
pub struct SavedSettings {
    config: Config,
    users: Arc<Users>,
}

impl ShardContext {
    pub(super) fn new(
        index: usize,
        server: Arc<ServerState>,
        config: Config,
        clock: Box<dyn Clock>,
        process: Box<dyn Process>,
    ) -> Self {
        let context = Self {
            stats: Stats::default(),
            index,
            users: server.users.latest(),
            server,
            config,
            started_at_seconds: clock.now_ms() / 1000,
            now_micros: clock.now_micros(),
            clock,
            process,
            sync_histograms: SyncHistograms::new(index),
            has_unstalled_requests: false,
            incarnation: None,
            released_before: None,
        };
        context.share_buffer_limit();
        context
    }

    #[inline]
    pub fn index(&self) -> usize {
        self.index
    }

    #[inline]
    pub fn server(&self) -> &Arc<ServerState> {
        &self.server
    }

    /// Returns the status that this shard publishes to the others.
    #[inline]
    pub fn status(&self) -> &ShardStatus {
        &self.server.shards[self.index]
    }

    #[inline]
    pub fn config(&self) -> &Config {
        &self.config
    }

    /// Returns the users as the current batch of requests sees them.
    #[inline]
    pub fn users(&self) -> &Users {
        &self.users
    }

    #[inline]
    pub fn clock(&self) -> &dyn Clock {
        &*self.clock
    }

    pub fn process(&self) -> &dyn Process {
        &*self.process
    }

    pub fn sync_histograms(&self) -> &SyncHistograms {
        &self.sync_histograms
    }

    pub fn run_id(&self) -> &str {
        self.server.run_id()
    }

    /// Returns the Unix time at which the shard began to serve.
    pub fn started_at_seconds(&self) -> u64 {
        self.started_at_seconds
    }

    /// Returns the Unix time of the current batch of requests. It stands still while they run.
    #[inline]
    pub fn now_micros(&self) -> u64 {
        self.now_micros
    }

    #[inline]
    pub fn now_ms(&self) -> u64 {
        self.now_micros / 1000
    }

    /// Reads the monotonic clock.
    #[inline]
    pub fn elapsed_ms(&self) -> u64 {
        self.clock.elapsed_ms()
    }

    #[inline]
    pub(super) fn update_time(&mut self) {
        self.now_micros = self.clock.now_micros();
    }

    /// Returns the address of the server port.
    pub fn own_address(&self) -> Endpoint {
        Endpoint {
            host: self.config.advertised_host.clone(),
            port: self.server.port,
        }
    }

    /// Returns a number that rises when a managed shard ceases to be a primary or replaces its log.
    /// A reply that was still waiting then must not be sent. This is `None` on other shards.
    #[inline]
    pub fn incarnation(&self) -> Option<u32> {
        self.incarnation
    }

    pub(super) fn begin_incarnation(&mut self, released: Option<u64>) {
        self.incarnation = Some(self.incarnation.map_or(0, |last| last + 1));
        self.released_before = released;
    }

    /// Returns whether a reply that reflects record `sequence` of an earlier incarnation could have
    /// been sent when that ended.
    pub(super) fn was_released(&self, incarnation: Option<u32>, sequence: u64) -> bool {
        incarnation.map(|earlier| earlier + 1) == self.incarnation
            && self
                .released_before
                .is_some_and(|released| sequence <= released)
    }

    /// Returns a client's line in `CLIENT LIST`.
    pub fn describe_client(&self, client: &ClientInfo) -> String {
        client.line(&self.server.broker, &self.users, self.clock.now_ms())
    }

    /// Notes that requests which were stalled by something other than the log may now run.
    pub fn retry_stalled_requests(&mut self) {
        self.has_unstalled_requests = true;
    }

    #[inline]
    pub(super) fn take_unstalled_requests(&mut self) -> bool {
        std::mem::take(&mut self.has_unstalled_requests)
    }

    /// Takes the server's latest users if they have changed, and returns the previous ones.
    #[inline]
    pub(super) fn refresh_users(&mut self) -> Option<Arc<Users>> {
        let has_changed = self.server.users.is_newer_than(&self.users);
        has_changed.then(|| std::mem::replace(&mut self.users, self.server.users.latest()))
    }

    /// Puts changed settings into effect.
    pub fn set_config(&mut self, config: Config) {
        self.replace_config(config, |config, users| {
            users.require_password(config.requirepass.as_deref());
        });
    }

    pub(super) fn save_settings(&self) -> SavedSettings {
        SavedSettings {
            config: self.config.clone(),
            users: self.users.clone(),
        }
    }

    /// Takes back the `CONFIG SET` commands of a transaction that has failed.
    pub(super) fn restore_settings(&mut self, saved: SavedSettings) {
        self.replace_config(saved.config, |_, users| {
            users.restore_default_passwords(&saved.users);
        });
    }

    /// Replaces the settings, and runs `change_password` if `requirepass` differs.
    fn replace_config(
        &mut self,
        config: Config,
        change_password: impl FnOnce(&Config, &mut Users),
    ) {
        if config.requirepass != self.config.requirepass {
            let edited = self.server.users.edit(&config, |users| {
                change_password(&config, users);
                Ok(())
            });
            // This fails only if another client changes the default user at the same moment.
            if let Err(cause) = edited {
                tracing::warn!("the default user keeps its password: {cause}");
            }
        }
        self.config = config;
        self.share_buffer_limit();
    }

    /// Puts `maxmemory-clients` into force for all shards.
    fn share_buffer_limit(&self) {
        let limit = Some(self.config.client_budget_bytes()).filter(|bytes| *bytes > 0);
        self.server.buffer_budget.set_limit(limit);
    }
}
