//! `wal-tools verify` reads every file, and reports what is damaged and what the damage affects.

use std::path::Path;

use ruvio::log::{
    self, FileKind, LogPoint, LogScan, Segment, SnapshotFile, StorageError, StoredShard,
};
use ruvio::record::Cursor;
use ruvio::snapshot::{Replay, check_base, digest_of};
use ruvio::store::Digest;
use serde::Serialize;

use crate::damage::{Damage, DamageList};
use crate::error::{Error, Result};
use crate::history::{KeyOwners, StoredHistory, check_spare_catalog};
use crate::record_range::RecordRange;
use crate::salvage::{MissingRecords, unreadable_records};
use crate::tools::Tools;

const OTHER_DATA: &str = "it holds other data than replaying the log gives";

/// A verification reports all damage, and whether the data can still be loaded.
#[derive(Debug, Default, Serialize)]
pub struct VerifyReport {
    pub is_backup: bool,
    pub damage: Vec<Damage>,
    /// The records that the damage affects.
    pub unreadable: Vec<RecordRange>,
    /// The records that a backup never got, although its source once had them.
    pub gaps: Vec<RecordRange>,
    /// Whether the newest data can be loaded in spite of any damage. If so, a server starts.
    pub loads: bool,
    /// Whether the newest snapshot passes its checksums, so that a server would load it, although
    /// it holds other data than the log.
    pub loads_wrong_data: bool,
    /// The writes that a crash cut short. None of them was acknowledged as durable.
    pub torn_tails: Vec<TornTail>,
    /// The shards whose newest data can be loaded.
    pub shards: Vec<VerifiedShard>,
}

/// A torn tail is the remains of a write that a crash cut short at the end of the log.
#[derive(Debug, Serialize)]
pub struct TornTail {
    pub file: String,
    pub offset: u64,
    pub bytes: u64,
}

/// A verified shard can be loaded up to `cursor`.
#[derive(Debug, Serialize)]
pub struct VerifiedShard {
    pub shard: usize,
    pub cursor: Cursor,
    /// The digest is `None` if only the checksums were checked.
    pub digest: Option<String>,
}

/// This is the result of checking one shard's log and snapshots.
#[derive(Default)]
pub struct ShardCheck {
    pub is_log_intact: bool,
    pub torn_tails: Vec<TornTail>,
    /// The last record and the digest there, if the data can be loaded.
    pub loaded: Option<(LogPoint, Option<Digest>)>,
}

impl Tools {
    /// Checks every checksum. With `replays`, this also loads the data as a starting server would,
    /// and needs as much memory.
    pub fn verify(&self, root: &Path, replays: bool) -> Result<VerifyReport> {
        match StoredHistory::open(self, root) {
            Ok(history) => self.verify_history(&history, replays),
            Err(Error::Storage(error)) => Ok(VerifyReport {
                is_backup: matches!(self.layout_of(root)?, log::layout::DirLayout::Backup(_)),
                damage: vec![Damage::of(error)?],
                ..VerifyReport::default()
            }),
            Err(error) => Err(error),
        }
    }

    pub(crate) fn verify_history(
        &self,
        history: &StoredHistory,
        replays: bool,
    ) -> Result<VerifyReport> {
        let mut damage_list = DamageList::default();
        let mut report = VerifyReport {
            gaps: RecordRange::gaps_in(&history.catalog),
            ..VerifyReport::default()
        };
        let fault = history.catalog_fault.as_ref();
        damage_list.note(fault.map_or(Ok(()), |fault| Err(fault.cause.clone())))?;
        if history.is_backup {
            damage_list.note(check_spare_catalog(&history.storage_dir))?;
        }
        for chain in history.chains() {
            report.shards.clear();
            for shard in 0..chain.manifest.shards.len() {
                let log = history.log(chain, shard);
                let mut checked = self.check_shard(log, replays, &mut damage_list)?;
                if !checked.is_log_intact {
                    let ranges = unreadable_records(log, !history.is_backup)?.into_iter();
                    let named = ranges.map(|range| RecordRange::of(chain, shard, range));
                    report.unreadable.extend(named);
                }
                report.torn_tails.append(&mut checked.torn_tails);
                if let Some((last, digest)) = checked.loaded
                    && damage_list
                        .note(history.check_strays(shard, last.sequence))?
                        .is_some()
                {
                    report.shards.push(VerifiedShard {
                        shard,
                        cursor: chain.cursor(shard, last.sequence),
                        digest: digest.map(|digest| digest.to_string()),
                    });
                }
            }
        }
        report.is_backup = history.is_backup;
        report.loads = report.shards.len() == history.shards().len();
        report.loads_wrong_data = history.shards().any(|shard| {
            let log = history.log(history.newest(), shard);
            let paths = log
                .files
                .snapshots
                .iter()
                .map(|base| log.path(FileKind::Snapshot, base.id));
            let mut causes = paths.rev().map(|path| damage_list.cause_in(&path));
            // A server skips the snapshots whose damage it can detect.
            causes.find(|cause| cause.is_none_or(|cause| cause == OTHER_DATA))
                == Some(Some(OTHER_DATA))
        });
        report.loads &= !report.loads_wrong_data && fault.is_none_or(|fault| !fault.lacks_latest);
        report.loads &= !history.is_truncated();
        if report.loads && history.is_backup && damage_list.0.is_empty() {
            let lost = lost_migration(history)?;
            report.loads = lost.is_none();
            report.gaps.extend(lost);
        }
        report.damage = damage_list.0;
        Ok(report)
    }

    pub(crate) fn check_shard(
        &self,
        log: StoredShard,
        replays: bool,
        damage_list: &mut DamageList,
    ) -> Result<ShardCheck> {
        let scan = damage_list.note(LogScan::run_beside_server(log))?;
        if scan.is_none() {
            // The scan stops at the first damage, so each segment is also checked by itself.
            for listing in &log.files.segments {
                damage_list
                    .note(Segment::open(log, *listing).and_then(|mut segment| segment.check()))?;
            }
        }
        let mut bases = Vec::new();
        for base in log.files.bases() {
            if damage_list.note(check_base(log, base))?.is_some() {
                bases.push(base);
            }
        }
        let Some(scan) = scan else {
            return Ok(ShardCheck::default());
        };
        let torn_tails = scan.torn_ranges.iter().map(|torn| TornTail {
            file: log
                .path(FileKind::Segment, torn.listing.id)
                .display()
                .to_string(),
            offset: torn.range.start,
            bytes: torn.range.end - torn.range.start,
        });
        let last = scan.last();
        let loaded = if replays {
            self.replay(log, &bases, last, damage_list)?.map(Some)
        } else {
            (!bases.is_empty()).then_some(None)
        };
        Ok(ShardCheck {
            is_log_intact: true,
            torn_tails: torn_tails.collect(),
            loaded: loaded.map(|digest| (last, digest)),
        })
    }

    /// Replays the whole log, and compares the data with each snapshot on the way. After a fault it
    /// goes on from the next snapshot, as a server would.
    fn replay(
        &self,
        log: StoredShard,
        bases: &[Option<SnapshotFile>],
        last: LogPoint,
        damage_list: &mut DamageList,
    ) -> Result<Option<Digest>> {
        let mut running: Option<Replay> = None;
        for base in bases {
            if let Some((replay, base)) = running.as_mut().zip(*base) {
                match damage_list.note(replay.advance_to(base.position.point))? {
                    Some(()) => {
                        damage_list.note(compare(log, base, replay.digest()))?;
                    }
                    None => running = None,
                }
            }
            if running.is_none() {
                running = damage_list.note(Replay::load(log, *base, self.cores))?;
            }
        }
        let Some(mut replay) = running else {
            return Ok(None);
        };
        let advanced = damage_list.note(replay.advance_to(last))?;
        Ok(advanced.map(|()| replay.digest()))
    }
}

fn compare(log: StoredShard, snapshot: SnapshotFile, replayed: Digest) -> log::Result {
    if digest_of(log, snapshot, |_| true)? == replayed {
        return Ok(());
    }
    let path = log.path(FileKind::Snapshot, snapshot.id);
    Err(StorageError::damaged(&path, 0, OTHER_DATA))
}

/// Returns the records that a backup needs to complete a slot migration, and does not have.
fn lost_migration(history: &StoredHistory) -> Result<Option<RecordRange>> {
    let chain = history.newest();
    let owners = KeyOwners::at(history, chain, &chain.ends)?;
    Ok(owners.lost_migration(history, chain).map(|migration| {
        let first = chain.ends[migration.target].point.sequence + 1;
        RecordRange::of(
            chain,
            migration.target,
            MissingRecords { first, last: None },
        )
    }))
}
