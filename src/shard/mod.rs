//! One keyspace and its log. Everything here is synchronous: tokio or a simulator drives it.

mod commit;
mod dispatch;
mod host;
mod journal;
mod reclaim;
mod session;
mod transaction;
mod watch;

use std::net::SocketAddr;

pub use self::dispatch::Outcome;
use self::host::Surroundings;
pub use self::session::Session;
use self::watch::Watches;
use crate::clock::Clock;
use crate::commands::Draft;
use crate::config::Config;
use crate::record::OpBuffer;
use crate::store::{Keyspace, Sweep};

pub struct Shard {
    pub keyspace: Keyspace,
    /// All that control commands can reach.
    host: Surroundings,
    /// The record that the running command or transaction will become.
    draft: Draft,
    /// The record that goes ahead of it, with the expiries that it depends on or has met.
    expiries: OpBuffer,
    watches: Watches,
    sweep: Sweep,
    rng: fastrand::Rng,
    /// The time for the commands in hand.
    now_micros: u64,
}

impl Shard {
    pub fn new(config: Config, clock: Box<dyn Clock>, seed: u64) -> Self {
        Self {
            keyspace: Keyspace::default(),
            now_micros: clock.now_micros(),
            host: Surroundings {
                config,
                clock,
                journal: Default::default(),
                stats: Default::default(),
            },
            draft: Draft::default(),
            expiries: OpBuffer::default(),
            watches: Watches::default(),
            sweep: Sweep::default(),
            rng: fastrand::Rng::with_seed(seed),
        }
    }

    pub fn config(&self) -> &Config {
        &self.host.config
    }

    pub fn last_sequence(&self) -> u64 {
        self.host.journal.last_sequence()
    }

    #[cfg(test)]
    pub fn refuse_writes(&mut self, refuse: bool) {
        self.host.journal.refuse = refuse;
    }

    /// Sets the time for the commands that have just arrived.
    pub fn read_clock(&mut self) {
        self.now_micros = self.host.clock.now_micros();
    }

    fn now_ms(&self) -> u64 {
        self.now_micros / 1000
    }

    pub fn open_session(&mut self, address: SocketAddr, local_address: SocketAddr) -> Session {
        let stats = &mut self.host.stats;
        stats.last_client_id += 1;
        let authenticated = self.host.config.requirepass.is_none();
        Session::new(
            stats.last_client_id,
            address,
            local_address,
            self.host.clock.now_ms(),
            authenticated,
        )
    }
}
