//! Reads everything, and says what is damaged and what that affects.

use std::path::Path;

use serde::Serialize;

use super::error::Findings;
use super::repair::{RecordRange, unreadable_records};
use super::stored::Stored;
use super::{Cursor, Damage, Error, Result, Tools};
use ruvio::log::{
    self, FileKind, LogPoint, LogScan, Segment, SnapshotFile, StorageError, StoredShard,
};
use ruvio::snapshot::{Replay, check_base, digest_of};
use ruvio::store::Digest;

const OTHER_DATA: &str = "it holds other data than replaying the log gives";

#[derive(Debug, Default, Serialize)]
pub struct Verification {
    pub is_backup: bool,
    pub damage: Vec<Damage>,
    /// The records that the damage affects.
    pub unreadable: Vec<RecordRange>,
    /// Whether the newest data can be loaded, with the damage or without. A server starts if so.
    pub loads: bool,
    /// The newest snapshot passes its checksums, so a server would load it, but is not the data.
    pub loads_wrong_data: bool,
    /// Writes that a crash cut short. Nobody was promised them.
    pub torn_tails: Vec<TornTail>,
    /// The shards whose newest data can be loaded.
    pub shards: Vec<VerifiedShard>,
}

#[derive(Debug, Serialize)]
pub struct TornTail {
    pub file: String,
    pub offset: u64,
    pub bytes: u64,
}

#[derive(Debug, Serialize)]
pub struct VerifiedShard {
    pub shard: usize,
    pub cursor: Cursor,
    /// `None` if only the checksums were checked.
    pub digest: Option<String>,
}

/// One shard's log and snapshots, checked.
#[derive(Default)]
pub struct Checked {
    pub is_log_intact: bool,
    pub torn_tails: Vec<TornTail>,
    /// The last record and the digest there, if the data can be loaded.
    pub loaded: Option<(LogPoint, Option<Digest>)>,
}

impl Tools {
    /// Replaying loads the data as a starting server would, so it needs as much memory.
    pub fn verify(&self, root: &Path, replays: bool) -> Result<Verification> {
        match Stored::open(self, root) {
            Ok(stored) => self.verify_stored(&stored, replays),
            Err(Error::Storage(error)) => Ok(Verification {
                is_backup: matches!(self.layout_of(root)?, log::layout::DirLayout::Backup(_)),
                damage: vec![Damage::of(error)?],
                ..Verification::default()
            }),
            Err(error) => Err(error),
        }
    }

    pub(super) fn verify_stored(&self, stored: &Stored, replays: bool) -> Result<Verification> {
        let (mut findings, mut report) = (Findings::default(), Verification::default());
        for span in stored.spans() {
            report.shards.clear();
            for shard in 0..span.manifest.shards.len() {
                let log = stored.log(span, shard);
                let mut checked = self.check_shard(log, replays, &mut findings)?;
                if !checked.is_log_intact {
                    let ranges = unreadable_records(log, !stored.is_backup)?.into_iter();
                    let named = ranges.map(|range| RecordRange::of(span, shard, range));
                    report.unreadable.extend(named);
                }
                report.torn_tails.append(&mut checked.torn_tails);
                if let Some((last, digest)) = checked.loaded
                    && (findings.note(stored.check_strays(shard, last.sequence))?).is_some()
                {
                    report.shards.push(VerifiedShard {
                        shard,
                        cursor: span.cursor(shard, last.sequence),
                        digest: digest.map(|digest| digest.to_string()),
                    });
                }
            }
        }
        report.is_backup = stored.is_backup;
        report.loads = report.shards.len() == stored.shards().len();
        report.loads_wrong_data = stored.shards().any(|shard| {
            let log = stored.log(stored.newest(), shard);
            let paths =
                (log.files.snapshots.iter()).map(|base| log.path(FileKind::Snapshot, base.id));
            let mut causes = paths.rev().map(|path| findings.cause_in(&path));
            // A server passes over those whose damage it can see.
            causes.find(|cause| cause.is_none_or(|cause| cause == OTHER_DATA))
                == Some(Some(OTHER_DATA))
        });
        report.loads &= !report.loads_wrong_data;
        report.damage = findings.0;
        Ok(report)
    }

    pub(super) fn check_shard(
        &self,
        log: StoredShard,
        replays: bool,
        findings: &mut Findings,
    ) -> Result<Checked> {
        let scan = findings.note(LogScan::run_beside_server(log))?;
        if scan.is_none() {
            // The survey stops at the first damage.
            for listing in &log.files.segments {
                findings.note(Segment::open(log, *listing).and_then(|mut one| one.check()))?;
            }
        }
        let mut bases = Vec::new();
        for base in log.files.bases() {
            if findings.note(check_base(log, base))?.is_some() {
                bases.push(base);
            }
        }
        let Some(scan) = scan else {
            return Ok(Checked::default());
        };
        let torn_tails = scan.torn_ranges.iter().map(|junk| TornTail {
            file: (log.path(FileKind::Segment, junk.listing.id).display()).to_string(),
            offset: junk.range.start,
            bytes: junk.range.end - junk.range.start,
        });
        let last = scan.last();
        let loaded = match replays {
            true => self.replay(log, &bases, last, findings)?.map(Some),
            false => (!bases.is_empty()).then_some(None),
        };
        Ok(Checked {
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
        findings: &mut Findings,
    ) -> Result<Option<Digest>> {
        let mut running: Option<Replay> = None;
        for base in bases {
            if let Some((replay, base)) = running.as_mut().zip(*base) {
                match findings.note(replay.advance_to(base.position.point))? {
                    Some(()) => _ = findings.note(compare(log, base, replay.digest()))?,
                    None => running = None,
                }
            }
            if running.is_none() {
                running = findings.note(Replay::load(log, *base, self.cores))?;
            }
        }
        let Some(mut replay) = running else {
            return Ok(None);
        };
        let advanced = findings.note(replay.advance_to(last))?;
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
