//! A lost manifest is rebuilt from the headers of the segments and snapshots.

use std::collections::BTreeMap;
use std::path::Path;

use ruvio::log::layout::MANIFEST;
use ruvio::log::{
    Access, FileKind, Generation, IoContext, Manifest, SegmentFile, SegmentHeaders, ShardFiles,
    StorageDir, unless_damaged,
};
use ruvio::snapshot::SnapshotReader;

use crate::error::{Error, Result};
use crate::history::StoredHistory;
use crate::tools::Tools;

struct FoundSegment {
    id: u64,
    len: u64,
    headers: SegmentHeaders,
}

/// Returns a manifest that lists every file that may hold a part of the history, intact or not.
pub fn rebuild_manifest(
    tools: &Tools,
    root: &Path,
    other: Option<&StoredHistory>,
) -> Result<Manifest> {
    let names = tools.disk.list(root).trying_to("list", root)?;
    let count = (0..).take_while(|shard| names.contains(&format!("shard-{shard}")));
    let mut storage_dir = tools.storage_dir(root, MANIFEST, [0; 16]);
    let found = count.map(|shard| segments_of(&storage_dir, shard));
    let found = found.collect::<Result<Vec<_>>>()?;

    let mut votes = BTreeMap::new();
    for label in found
        .iter()
        .flatten()
        .filter_map(|segment| segment.headers.label)
    {
        *votes.entry(label.identity).or_insert(0) += 1;
    }
    let most = votes.values().copied().max();
    votes.retain(|_, count| Some(*count) == most);
    let others = other.map(|other| other.storage_dir.identity);
    storage_dir.identity = match Vec::from_iter(votes.into_keys())[..] {
        [identity] => identity,
        ref tied => others
            .filter(|others| tied.contains(others))
            .ok_or_else(|| {
                let reason = "has no manifest, and its segments do not tell which history it held. \
                              Restore a backup";
                Error::refusing(root, reason)
            })?,
    };

    let mut shards = Vec::new();
    let mut newest = None;
    for (shard, mut segments) in found.into_iter().enumerate() {
        for FoundSegment { headers, .. } in &mut segments {
            if headers
                .label
                .is_some_and(|label| label.identity != storage_dir.identity)
            {
                *headers = SegmentHeaders::default();
            }
            newest = newest.max(headers.opening.map(|opening| opening.generation));
        }
        shards.push(files_of(&storage_dir, shard, &segments)?);
    }
    // Only the newest generation is certain. Cursors of earlier generations are refused unless
    // `other` knows them.
    let number = newest.unwrap_or(tools.clock.now_ms());
    let mut chains = other.into_iter().flat_map(StoredHistory::chains);
    let known = chains.find_map(|chain| {
        let generations = &chain.manifest.generations;
        let index = generations
            .iter()
            .position(|generation| generation.number == number)?;
        Some(generations[..=index].to_vec())
    });
    let forks = vec![0; shards.len()];
    let is_same = others == Some(storage_dir.identity);
    Ok(Manifest {
        identity: storage_dir.identity,
        generations: known
            .filter(|known| is_same && known[0].forks.len() == shards.len())
            .unwrap_or(vec![Generation { number, forks }]),
        shards,
    })
}

fn segments_of(storage_dir: &StorageDir, shard: usize) -> Result<Vec<FoundSegment>> {
    let mut found = Vec::new();
    for (kind, id) in storage_dir.list(shard)? {
        if kind == FileKind::Segment {
            let mut source =
                storage_dir.open(storage_dir.path(shard, kind, id), 0, Access::Read)?;
            let headers = unless_damaged(SegmentHeaders::read(&mut source))?;
            found.push(FoundSegment {
                id,
                len: source.len,
                headers: headers.unwrap_or_default(),
            });
        }
    }
    Ok(found)
}

fn files_of(storage_dir: &StorageDir, shard: usize, found: &[FoundSegment]) -> Result<ShardFiles> {
    let openings = found.iter().filter_map(|segment| segment.headers.opening);
    let links = Vec::from_iter(openings.map(|opening| opening.previous));
    let listing = |segment: &FoundSegment| {
        let SegmentHeaders { label, opening, .. } = segment.headers;
        let own_id = label.map_or(segment.id, |label| label.id);
        let salt = label.map(|label| label.salt);
        SegmentFile {
            id: segment.id,
            len: segment.len,
            salt: salt
                .or(opening.map(|opening| opening.salt))
                .unwrap_or(segment.id),
            seal: links
                .iter()
                .rfind(|link| link.id == own_id)
                .map(|link| link.seal),
        }
    };
    let mut files = ShardFiles {
        segments: found.iter().map(listing).collect(),
        ..ShardFiles::default()
    };
    let starts = links.iter().map(|link| link.seal.last.sequence);
    let log_start = starts.min().unwrap_or(0);
    let mut snapshots = Vec::new();
    for (kind, id) in storage_dir.list(shard)? {
        if kind == FileKind::Snapshot {
            let opened = SnapshotReader::open_unlisted(storage_dir.shard(shard, &files), id, None);
            snapshots.extend(unless_damaged(opened)?.map(|reader| reader.listing));
        }
    }
    snapshots.retain(|base| base.position.point.sequence >= log_start);
    snapshots.sort_by_key(|base| base.position.point.sequence);
    let mut sequences = snapshots.iter().map(|base| base.position.point.sequence);
    files.synced = sequences.clone().next_back().unwrap_or(0);
    files.retained_after = sequences
        .next()
        .filter(|_| log_start > 0)
        .unwrap_or(log_start);
    files.snapshots = snapshots;
    Ok(files)
}
