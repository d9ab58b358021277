//! Works out a lost manifest from what the files say about themselves.

use std::collections::BTreeMap;
use std::path::Path;

use crate::stored::Stored;
use crate::{Error, Result, Tools};
use ruvio::log::layout::MANIFEST;
use ruvio::log::{
    Access, FileKind, Generation, IoContext, Manifest, SegmentFile, SegmentHeaders, ShardFiles,
    StorageDir, unless_damaged,
};
use ruvio::snapshot::SnapshotReader;

struct Found {
    id: u64,
    len: u64,
    provenance: SegmentHeaders,
}

/// The result lists every file that may hold a part of the history, intact or not.
pub fn relist(tools: &Tools, root: &Path, other: Option<&Stored>) -> Result<Manifest> {
    let names = tools.disk.list(root).trying_to("list", root)?;
    let count = (0..).take_while(|shard| names.contains(&format!("shard-{shard}")));
    let mut storage_dir = tools.storage_dir(root, MANIFEST, [0; 16]);
    let found = count.map(|shard| segments_of(&storage_dir, shard));
    let found = found.collect::<Result<Vec<_>>>()?;

    let mut votes = BTreeMap::new();
    for label in (found.iter().flatten()).filter_map(|one| one.provenance.label) {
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

    let (mut shards, mut newest) = (Vec::new(), None);
    for (shard, mut segments) in found.into_iter().enumerate() {
        for Found { provenance, .. } in &mut segments {
            if (provenance.label).is_some_and(|label| label.identity != storage_dir.identity) {
                *provenance = SegmentHeaders::default();
            }
            newest = newest.max(provenance.opening.map(|opening| opening.generation));
        }
        shards.push(files_of(&storage_dir, shard, &segments)?);
    }
    // Only the newest generation is sure. Cursors of earlier ones are refused unless `other` has them.
    let number = newest.unwrap_or(tools.clock.now_ms());
    let mut spans = other.into_iter().flat_map(Stored::spans);
    let known = spans.find_map(|span| {
        let generations = &span.manifest.generations;
        let index = generations.iter().position(|one| one.number == number)?;
        Some(generations[..=index].to_vec())
    });
    let forks = vec![0; shards.len()];
    let is_same = others == Some(storage_dir.identity);
    Ok(Manifest {
        identity: storage_dir.identity,
        generations: (known.filter(|known| is_same && known[0].forks.len() == shards.len()))
            .unwrap_or(vec![Generation { number, forks }]),
        shards,
    })
}

fn segments_of(storage_dir: &StorageDir, shard: usize) -> Result<Vec<Found>> {
    let mut found = Vec::new();
    for (kind, id) in storage_dir.list(shard)? {
        if kind == FileKind::Segment {
            let mut source =
                storage_dir.open(storage_dir.path(shard, kind, id), 0, Access::Read)?;
            let provenance = unless_damaged(SegmentHeaders::read(&mut source))?;
            found.push(Found {
                id,
                len: source.len,
                provenance: provenance.unwrap_or_default(),
            });
        }
    }
    Ok(found)
}

fn files_of(storage_dir: &StorageDir, shard: usize, found: &[Found]) -> Result<ShardFiles> {
    let openings = found.iter().filter_map(|one| one.provenance.opening);
    let links = Vec::from_iter(openings.map(|opening| opening.previous));
    let listing = |one: &Found| {
        let SegmentHeaders { label, opening, .. } = one.provenance;
        let own_id = label.map_or(one.id, |label| label.id);
        let salt = label.map(|label| label.salt);
        SegmentFile {
            id: one.id,
            len: one.len,
            salt: salt
                .or(opening.map(|opening| opening.salt))
                .unwrap_or(one.id),
            seal: (links.iter().rfind(|link| link.id == own_id)).map(|link| link.seal),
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
            snapshots.extend(unless_damaged(opened)?.map(|one| one.listing));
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
