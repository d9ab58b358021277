//! With `--base`, a dump starts with the whole data set, which is a snapshot and the log after it.

use ruvio::log::{Position, StoredShard, VisitResult};
use ruvio::record::{PARTITIONS, RawOp};
use ruvio::snapshot::{SnapshotReader, check_base, position_of, with_newest_intact};

use super::dumper::Dumper;
use super::reader::ShardReader;
use crate::damage::Damage;
use crate::error::{Error, Result};
use crate::history::{LogChain, RecoveryTarget, StoredHistory, Time, known_position};
use crate::omission::Omission;

/// A base is the snapshot from which a dump starts, unless it starts with the first record or no
/// snapshot can be opened.
pub struct Base {
    pub snapshot: Option<SnapshotReader>,
    /// Where the log goes on.
    pub position: Position,
}

impl Dumper<'_> {
    /// Shows the newest intact snapshot of a directory's only shard, and the log after the
    /// snapshot.
    pub fn show_base_and_log(
        &mut self,
        history: &StoredHistory,
        shard: usize,
    ) -> Result<ShardReader> {
        let located = match self.options.end() {
            Some(target) => self.unless_damaged(history.locate(target))?,
            None => None,
        };
        let chain = located.as_ref().map_or(history.newest(), |found| found.0);
        let last = located.map(|(_, positions)| positions[shard].point.sequence);
        let mut base = self.open_base(history, chain, shard, last)?;
        let point = chain.recovery_point(shard, base.position);
        if let Some(snapshot) = &mut base.snapshot {
            for partition in 0..PARTITIONS {
                self.read_partition(snapshot, partition, |dump, op| dump.show(point, op, true))?;
            }
        }
        let mut reader = ShardReader::new(shard, base.position, 0, last.unwrap_or(u64::MAX));
        self.salvage_if_damaged(history, chain, &mut reader)?;
        self.show_new_records(history, chain, &mut reader)?;
        Ok(reader)
    }

    /// Returns `None` in place of damage that the dump is to skip.
    pub fn unless_damaged<T>(&self, result: Result<T>) -> Result<Option<T>> {
        match result {
            Err(error) if error.is_damage() && self.options.skips_damage => Ok(None),
            result => result.map(Some),
        }
    }

    /// Opens the newest intact base up to record `last`, or up to the end that the options give. If
    /// there is none, `--skip-damage` takes the newest snapshot that can be opened.
    pub fn open_base(
        &mut self,
        history: &StoredHistory,
        chain: &LogChain,
        shard: usize,
        last: Option<u64>,
    ) -> Result<Base> {
        let log = history.log(chain, shard);
        let last = last.unwrap_or_else(|| self.estimate_last(log));
        if last < log.files.retained_after {
            return Err(history.not_covered(self.options.end().unwrap_or(RecoveryTarget::Latest)));
        }
        let open = |checks_chunks: bool| {
            let opened = with_newest_intact(log.files, last, |base| {
                check_base(log, base.filter(|_| checks_chunks))?;
                Ok(Base {
                    snapshot: base
                        .map(|base| SnapshotReader::open(log, base))
                        .transpose()?,
                    position: position_of(base),
                })
            });
            opened.map(|(base, _)| base)
        };
        // Nothing can be taken back once it is shown, so the snapshot is checked first.
        let opened = match open(true) {
            Err(error) if error.is_stored_damage() && self.options.skips_damage => open(false),
            opened => return Ok(opened?),
        };
        opened.or_else(|error| {
            self.omit(&Omission::Damage(Damage::of(error)?))?;
            let position = log.files.oldest();
            let cursor = chain.cursor(shard, position.point.sequence);
            self.omit(&Omission::NotCovered(format!("the data as of {cursor}")))?;
            Ok(Base {
                snapshot: None,
                position,
            })
        })
    }

    /// Returns a record that is no later than the end of the dump, without reading the log.
    fn estimate_last(&self, log: StoredShard) -> u64 {
        let last = self.options.until.map_or(u64::MAX, |until| {
            let is_in_time = |at: &Position| at.time_micros > 0 && Time(at.time_micros) <= until;
            Some(known_position(log, is_in_time))
                .filter(is_in_time)
                .map_or(0, |known| known.point.sequence)
        });
        self.options.last_through(last)
    }

    /// Visits the ops of a snapshot's partition. With `--skip-damage`, it reports a damaged chunk and
    /// goes on with the next.
    pub fn read_partition(
        &mut self,
        snapshot: &mut SnapshotReader,
        partition: usize,
        mut visit: impl FnMut(&mut Self, RawOp) -> VisitResult<Error>,
    ) -> Result {
        for chunk in snapshot.chunks_of(partition) {
            match snapshot.read_chunk(chunk, |op| visit(self, op)) {
                Err(Error::Storage(error)) if self.options.skips_damage => {
                    self.omit(&Omission::Damage(Damage::of(error)?))?;
                    let keys = "the keys in that chunk of the snapshot, whose names are unknown";
                    self.omit(&Omission::NotCovered(keys.into()))?;
                }
                read => read?,
            }
        }
        Ok(())
    }
}
