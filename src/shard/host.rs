use super::journal::Journal;
use crate::clock::Clock;
use crate::commands::Host;
use crate::config::Config;

#[derive(Default)]
pub struct Stats {
    pub last_client_id: u64,
    pub commands: u64,
    pub get_commands: u64,
    pub set_commands: u64,
    pub keyspace_hits: u64,
    pub keyspace_misses: u64,
    pub expired_on_access: u64,
    pub expired_by_sweep: u64,
}

pub struct Surroundings {
    pub config: Config,
    pub clock: Box<dyn Clock>,
    pub journal: Journal,
    pub stats: Stats,
}

impl Host for Surroundings {
    fn now_micros(&self) -> u64 {
        self.clock.now_micros()
    }

    fn config(&self) -> &Config {
        &self.config
    }

    fn set_config(&mut self, config: Config) {
        self.config = config;
    }

    fn rewrite_config(&mut self) -> Result<(), String> {
        Err("The server is running without a config file".into())
    }

    fn reset_stats(&mut self) {}
}
