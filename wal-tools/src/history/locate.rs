//! These methods find the log chain and the positions that a recovery target stands for.

use ruvio::log::{self, Position, ReadLimit, Tail};
use ruvio::record::Cursor;

use super::chain::LogChain;
use super::open::StoredHistory;
use super::point::{RecoveryTarget, RestorableRange, Time};
use super::recover::CatalogFault;
use super::seek::{known_position, position_after, reaches_limit};
use crate::error::{Error, Result};

impl StoredHistory {
    /// Returns the position at which a shard's log ends in `chain`.
    pub fn end(&self, chain: &LogChain, shard: usize) -> log::Result<Position> {
        if let Some(end) = chain.ends.get(shard) {
            return Ok(*end);
        }
        let log = self.log(chain, shard);
        let mut before = u64::MAX;
        loop {
            let start = known_position(log, |position| position.point.sequence < before);
            let mut tail = Tail::after(start);
            reaches_limit(&mut tail, log, ReadLimit::NONE)?;
            let end = tail.position;
            // Only a record or a snapshot tells the time, so an empty segment is not enough.
            if end.time_micros > 0 || start == log.files.oldest() {
                self.check_strays(shard, end.point.sequence)?;
                return Ok(end);
            }
            before = start.point.sequence;
        }
    }

    pub fn restorable_ranges(&self) -> log::Result<Vec<RestorableRange>> {
        let mut all = Vec::new();
        for chain in self.chains() {
            for shard in 0..chain.manifest.shards.len() {
                all.push(chain.restorable_range(shard, self.end(chain, shard)?));
            }
        }
        Ok(all)
    }

    /// Returns whether damage to the source has kept the latest records from the backup.
    pub fn is_truncated(&self) -> bool {
        let mut shards = self.shards();
        shards.any(|shard| self.newest().lacks_latest(self.chains(), shard))
    }

    /// Fails if the backup lacks records that its catalog knows of. With `only_latest`, it fails only if
    /// the latest records are among those.
    pub fn check_is_whole(&self, only_latest: bool) -> Result {
        let lacks = |it: &&CatalogFault| it.lacks_latest || it.lacks_records && !only_latest;
        let cause = match self.catalog_fault.as_ref().filter(lacks) {
            Some(fault) => fault.cause.to_string(),
            None if self.is_truncated() => {
                "its source was damaged after the last record that it has".into()
            }
            None => return Ok(()),
        };
        let ranges = Vec::from_iter(self.restorable_ranges()?.iter().map(ToString::to_string));
        Err(Error::refusing(
            self.root(),
            format!(
                "is incomplete: {cause}. It still covers {}. Name a point in that with --to or --until, or run `wal-tools repair`",
                ranges.join(" and ")
            ),
        ))
    }

    pub fn check_shard(&self, shard: usize) -> Result {
        if self.shards().contains(&shard) {
            Ok(())
        } else {
            Err(Error::refusing(
                self.root(),
                format!("has no shard {shard}"),
            ))
        }
    }

    /// Returns whether the record that `cursor` names is among those that led to `chain`, or would
    /// be if it existed. A record that a restore discarded is not.
    pub fn is_on_timeline(&self, chain: &LogChain, cursor: Cursor) -> bool {
        let current = self.newest().manifest.generation();
        let generation = cursor.generation.unwrap_or(current);
        let shared = self.chains().iter().filter_map(|holder| {
            let kept = holder.manifest.kept_of(generation, cursor.shard)?;
            Some(kept.min(holder.manifest.shared_with(&chain.manifest, cursor.shard)?))
        });
        cursor.is_beginning() || shared.max() >= Some(cursor.sequence)
    }

    /// Returns the chain that holds the target, and each shard's position there.
    pub fn locate(&self, target: RecoveryTarget) -> Result<(&LogChain, Vec<Position>)> {
        let found = match target {
            RecoveryTarget::Latest => {
                self.check_is_whole(true)?;
                let chain = self.newest();
                let ends = self.shards().map(|shard| self.end(chain, shard));
                Some((chain, ends.collect::<log::Result<_>>()?))
            }
            RecoveryTarget::Until(time) => self.locate_time(time)?,
            RecoveryTarget::To(cursor) => self.locate_record(cursor, Some(cursor.sequence))?,
            RecoveryTarget::Before(cursor) => {
                self.locate_record(cursor, cursor.sequence.checked_sub(1))?
            }
        };
        found.ok_or_else(|| self.not_covered(target))
    }

    /// Returns the error for a target outside the history, which lists the restorable ranges.
    pub fn not_covered(&self, target: RecoveryTarget) -> Error {
        let target = match target {
            RecoveryTarget::Latest => "its end".into(),
            RecoveryTarget::Until(time) => time.to_string(),
            RecoveryTarget::To(cursor) => cursor.to_string(),
            RecoveryTarget::Before(cursor) => format!("the moment before {cursor}"),
        };
        let ranges = match self.restorable_ranges() {
            Ok(ranges) => {
                Vec::from_iter(ranges.iter().map(RestorableRange::to_string)).join(" and ")
            }
            Err(error) => return error.into(),
        };
        let reason = format!("does not cover {target}. It covers {ranges}");
        Error::refusing(self.root(), reason)
    }

    /// Returns the positions at which the shard of `named` stops after record `last`, in a chain
    /// that holds the record `named`.
    fn locate_record(
        &self,
        named: Cursor,
        last: Option<u64>,
    ) -> Result<Option<(&LogChain, Vec<Position>)>> {
        self.check_shard(named.shard)?;
        let Some(last) = last else { return Ok(None) };
        for chain in self.chains().iter().rev() {
            let log = self.log(chain, named.shard);
            if !self.is_on_timeline(chain, named) || last < log.files.retained_after {
                continue;
            }
            let Some(position) = position_after(log, last)? else {
                continue;
            };
            let mut tail = Tail::after(position);
            // The record itself may be the damaged one that the user wants to stop before.
            let is_there = match reaches_limit(&mut tail, log, ReadLimit::through(named.sequence)) {
                Err(log::StorageError::Damaged { .. }) => true,
                reached => reached? || named.sequence <= log.files.synced,
            };
            if !is_there {
                continue;
            }
            // The other shards keep what they wrote before the time of the record that is left out.
            let moment = if tail.sequence() > last {
                tail.position.time_micros.saturating_sub(1)
            } else {
                position.time_micros
            };
            let beside = self.align_shards(
                chain,
                named.shard,
                position,
                Time(moment),
                last < named.sequence,
            )?;
            if let Some(positions) = beside {
                return Ok(Some((chain, positions)));
            }
        }
        Ok(None)
    }
}
