//! The options of a dump select its shards, records and keys.

use ruvio::record::Cursor;

use crate::error::{Error, Result};
use crate::history::{RecoveryTarget, StoredHistory, Time};

/// The options select what a dump shows. The default is every op of every shard.
#[derive(Default)]
pub struct DumpOptions {
    pub shard: Option<usize>,
    /// The dump starts with the record after this cursor.
    pub from: Option<Cursor>,
    pub to: Option<Cursor>,
    pub since: Option<Time>,
    pub until: Option<Time>,
    /// A glob pattern for keys. Ops that have no key always match.
    pub pattern: Option<Vec<u8>>,
    /// Whether the dump starts with a snapshot, in place of the records that the snapshot covers.
    pub with_base: bool,
    /// Whether the output is for a server to replay, and not for a person to search.
    pub for_replay: bool,
    pub follows: bool,
    /// Whether the dump goes on after records that are damaged or missing.
    pub skips_damage: bool,
}

impl DumpOptions {
    pub(super) fn shards(&self, history: &StoredHistory) -> Result<std::ops::Range<usize>> {
        let cursors = [self.from, self.to].into_iter().flatten();
        let mut named = cursors.map(|cursor| cursor.shard).chain(self.shard);
        let Some(shard) = named.next() else {
            return Ok(history.shards());
        };
        if named.any(|other| other != shard) {
            return Err(Error::Refused("the options name different shards".into()));
        }
        history.check_shard(shard)?;
        Ok(shard..shard + 1)
    }

    pub(super) fn end(&self) -> Option<RecoveryTarget> {
        self.to
            .map(RecoveryTarget::To)
            .or(self.until.map(RecoveryTarget::Until))
    }

    /// Returns the earlier of `last` and `--to`.
    pub(super) fn last_through(&self, last: u64) -> u64 {
        self.to.map_or(last, |to| to.sequence.min(last))
    }
}
