//! Which files `--keep` lets go.

use std::collections::HashSet;

use crate::log::Folder;
use crate::snapshot::SnapshotReader;
use crate::tools::Result;
use crate::tools::catalog::{Catalog, StoredFile};
use crate::tools::error::Findings;

/// Takes what no restore to `horizon` or later needs off the catalog, and gives that.
pub fn drop_older(
    folder: &Folder,
    catalog: &mut Catalog,
    horizon: u64,
    findings: &mut Findings,
) -> Result<Vec<StoredFile>> {
    let mut trimmed = catalog.clone();
    let newest = trimmed.spans.pop();
    trimmed.spans.retain(|span| {
        span.seen_until_micros >= horizon || span.ends.iter().any(|end| end.time_micros >= horizon)
    });
    trimmed.spans.extend(newest);
    for span in &mut trimmed.spans {
        for files in &mut span.manifest.shards {
            let mut snapshots = files.snapshots.iter();
            if let Some(base) = snapshots.rposition(|base| base.position.time_micros <= horizon) {
                files.drop_before_snapshot(base);
            }
        }
    }
    if trimmed == *catalog {
        return Ok(Vec::new());
    }

    // The older files are the way past a base that has rotted since it was copied.
    for span in &trimmed.spans {
        for (shard, files) in span.manifest.shards.iter().enumerate() {
            let check =
                |base| SnapshotReader::open(folder.shard(shard, files), base)?.check_checksums();
            let base = files.bases().next().flatten();
            if findings.note(base.map(check).transpose())?.is_none() {
                return Ok(Vec::new());
            }
        }
    }
    let kept = HashSet::<_>::from_iter(trimmed.files());
    let all = std::mem::replace(catalog, trimmed).files().into_iter();
    Ok(all.filter(|file| !kept.contains(file)).collect())
}
