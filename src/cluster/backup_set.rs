//! A shard remembers what the backups that read it over the network have last reported.

use std::collections::BTreeMap;

use crate::log::Follower;

/// A backup that has reported nothing for this long is forgotten. That outlasts a daily schedule.
const ABSENCE_MS_MAX: u64 = 48 * 3_600_000;
/// Beyond this many backups, the one that has been silent for longest is forgotten.
const BACKUPS_MAX: usize = 64;

/// The backups of one shard, by name.
#[derive(Default)]
pub struct BackupSet(BTreeMap<String, BackupProgress>);

/// The last report of one backup.
pub struct BackupProgress {
    /// The backup holds every record that was written before this time.
    pub complete_until_micros: u64,
    pub reported_ms: u64,
    /// The pin keeps a replica's log for the backup. On a primary, a named consumer does that.
    pub pin: Option<Follower>,
}

impl BackupSet {
    pub fn note(&mut self, name: String, progress: BackupProgress) {
        self.0.insert(name, progress);
        if self.0.len() > BACKUPS_MAX {
            let oldest = self.0.iter().min_by_key(|(_, it)| it.reported_ms);
            let name = oldest.expect("the set is full").0.clone();
            self.0.remove(&name);
        }
    }

    /// Stops keeping the log for backups that seem to have ended.
    pub fn forget_long_absent(&mut self, now_ms: u64) {
        self.0
            .retain(|_, it| it.pin.is_none() || now_ms - it.reported_ms < ABSENCE_MS_MAX);
    }

    pub fn get(&self, name: &str) -> Option<&BackupProgress> {
        self.0.get(name)
    }

    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.0.keys().map(String::as_str)
    }
}
