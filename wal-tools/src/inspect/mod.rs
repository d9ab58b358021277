//! Describes a data directory or a backup.

mod stats;

use std::path::Path;

use serde::Serialize;
pub use stats::{Stats, Tally};

use super::catalog::Span;
use super::error::Findings;
use super::stored::Stored;
use super::{Coverage, Cursor, Damage, Place, Result, Tools};
use ruvio::log::{FileKind, Generation};

#[derive(Debug, Serialize)]
pub struct Inspection {
    /// `data` or `backup`.
    pub kind: &'static str,
    pub format_version: u32,
    pub identity: String,
    /// Those of the newest history, oldest first.
    pub generations: Vec<Generation>,
    pub bytes: u64,
    pub shards: Vec<ShardInspection>,
    /// What came to light on the way. Only `verify` reads everything.
    pub damage: Vec<Damage>,
}

#[derive(Debug, Default, Serialize)]
pub struct ShardInspection {
    pub shard: usize,
    pub restorable: Vec<Coverage>,
    pub snapshots: Vec<SnapshotInspection>,
    pub segments: Vec<SegmentInspection>,
    pub stats: Option<Stats>,
}

#[derive(Debug, Serialize)]
pub struct SnapshotInspection {
    pub file: String,
    pub bytes: u64,
    pub uncompressed_bytes: u64,
    #[serde(flatten)]
    pub place: Place,
}

#[derive(Debug, Serialize)]
pub struct SegmentInspection {
    pub file: String,
    pub bytes: u64,
    /// Both are `None` until the segment is sealed.
    pub used_bytes: Option<u64>,
    pub last: Option<Cursor>,
}

impl Tools {
    pub fn inspect(&self, root: &Path, with_stats: bool) -> Result<Inspection> {
        let stored = Stored::open(self, root)?;
        let (mut findings, mut bytes, mut shards) = (Findings::default(), 0, Vec::new());
        for shard in stored.shards() {
            let mut found = ShardInspection {
                shard,
                ..ShardInspection::default()
            };
            for span in stored.spans() {
                let log = stored.log(span, shard);
                bytes += log.files.bytes();
                found.list_files(span);
                for (kind, id) in log.files.files() {
                    findings.note(stored.storage_dir.open_file(&log.path(kind, id)))?;
                }
                let end = findings.note(stored.end(span, shard))?;
                (found.restorable).extend(end.map(|end| span.coverage(shard, end)));
            }
            if with_stats {
                found.stats = findings.note(Stats::count(&stored, shard))?;
            }
            shards.push(found);
        }
        Ok(Inspection {
            kind: if stored.is_backup { "backup" } else { "data" },
            format_version: stored.format_version,
            identity: format!("{:032x}", u128::from_be_bytes(stored.storage_dir.identity)),
            generations: stored.newest().manifest.generations.clone(),
            bytes,
            shards,
            damage: findings.0,
        })
    }
}

impl ShardInspection {
    fn list_files(&mut self, span: &Span) {
        let (shard, files) = (self.shard, &span.manifest.shards[self.shard]);
        let snapshots = files.snapshots.iter().map(|base| SnapshotInspection {
            file: FileKind::Snapshot.name(base.id),
            bytes: base.len,
            uncompressed_bytes: base.op_bytes,
            place: span.place(shard, base.position),
        });
        self.snapshots.extend(snapshots);
        let segments = files.segments.iter().map(|listing| SegmentInspection {
            file: FileKind::Segment.name(listing.id),
            bytes: listing.len,
            used_bytes: listing.seal.map(|seal| seal.end),
            last: (listing.seal).map(|seal| span.cursor(shard, seal.last.sequence)),
        });
        self.segments.extend(segments);
    }
}
