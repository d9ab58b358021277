//! `wal-tools inspect` lists the files of a data directory or a backup, and what can be restored
//! from them.

mod stats;

use std::path::Path;

use ruvio::log::{FileKind, Generation};
use ruvio::record::Cursor;
use serde::Serialize;

pub use self::stats::{LogStats, Tally};
use crate::damage::{Damage, DamageList};
use crate::error::Result;
use crate::history::{LogChain, RecoveryPoint, RestorableRange, StoredHistory};
use crate::record_range::RecordRange;
use crate::tools::Tools;

/// An inspection describes a data directory or a backup as a whole.
#[derive(Debug, Serialize)]
pub struct InspectReport {
    /// The kind is `data` or `backup`.
    pub kind: &'static str,
    pub format_version: u32,
    pub identity: String,
    /// The generations of the newest log chain, oldest first.
    pub generations: Vec<Generation>,
    pub bytes: u64,
    pub shards: Vec<ShardInspection>,
    /// The records that a backup never got, although it has earlier and later ones.
    pub gaps: Vec<RecordRange>,
    /// The damage that the inspection happened to find. Only `verify` reads everything.
    pub damage: Vec<Damage>,
}

/// This part of the report lists one shard's files and restorable ranges.
#[derive(Debug, Default, Serialize)]
pub struct ShardInspection {
    pub shard: usize,
    pub restorable: Vec<RestorableRange>,
    pub snapshots: Vec<SnapshotInspection>,
    pub segments: Vec<SegmentInspection>,
    pub stats: Option<LogStats>,
}

/// This part of the report describes one snapshot file.
#[derive(Debug, Serialize)]
pub struct SnapshotInspection {
    pub file: String,
    pub bytes: u64,
    pub uncompressed_bytes: u64,
    #[serde(flatten)]
    pub point: RecoveryPoint,
}

/// This part of the report describes one segment file.
#[derive(Debug, Serialize)]
pub struct SegmentInspection {
    pub file: String,
    pub bytes: u64,
    /// `used_bytes` and `last` are `None` until the segment is sealed.
    pub used_bytes: Option<u64>,
    pub last: Option<Cursor>,
}

impl Tools {
    pub fn inspect(&self, root: &Path, with_stats: bool) -> Result<InspectReport> {
        let history = StoredHistory::open(self, root)?;
        let mut damage_list = DamageList::default();
        if let Some(fault) = &history.catalog_fault {
            damage_list.note::<()>(Err(fault.cause.clone()))?;
        }
        let mut bytes = 0;
        let mut shards = Vec::new();
        for shard in history.shards() {
            let mut found = ShardInspection {
                shard,
                ..ShardInspection::default()
            };
            for chain in history.chains() {
                let log = history.log(chain, shard);
                bytes += log.files.bytes();
                found.list_files(chain);
                for (kind, id) in log.files.files() {
                    damage_list.note(history.storage_dir.open_file(&log.path(kind, id)))?;
                }
                let end = damage_list.note(history.end(chain, shard))?;
                found
                    .restorable
                    .extend(end.map(|end| chain.restorable_range(shard, end)));
            }
            if with_stats {
                found.stats = damage_list.note(LogStats::count(&history, shard))?;
            }
            shards.push(found);
        }
        Ok(InspectReport {
            kind: if history.is_backup { "backup" } else { "data" },
            format_version: history.format_version,
            identity: format!("{:032x}", u128::from_be_bytes(history.storage_dir.identity)),
            generations: history.newest().manifest.generations.clone(),
            bytes,
            shards,
            gaps: RecordRange::gaps_in(&history.catalog),
            damage: damage_list.0,
        })
    }
}

impl ShardInspection {
    fn list_files(&mut self, chain: &LogChain) {
        let shard = self.shard;
        let files = &chain.manifest.shards[self.shard];
        let snapshots = files.snapshots.iter().map(|base| SnapshotInspection {
            file: FileKind::Snapshot.name(base.id),
            bytes: base.len,
            uncompressed_bytes: base.op_bytes,
            point: chain.recovery_point(shard, base.position),
        });
        self.snapshots.extend(snapshots);
        let segments = files.segments.iter().map(|listing| SegmentInspection {
            file: FileKind::Segment.name(listing.id),
            bytes: listing.len,
            used_bytes: listing.seal.map(|seal| seal.end),
            last: listing
                .seal
                .map(|seal| chain.cursor(shard, seal.last.sequence)),
        });
        self.segments.extend(segments);
    }
}
