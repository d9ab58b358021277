//! A backup's catalog can be rebuilt from its files, since each segment names the one before it.
//! That is needed if the catalog is damaged, or lists files that a copy of the backup did not get.

use std::collections::{BTreeMap, HashMap};

use ruvio::log::{
    Access, FileKind, Generation, LogScan, Manifest, Position, Result, SegmentFile, SegmentHeaders,
    SegmentLink, ShardFiles, SnapshotFile, StorageDir, unless_damaged,
};
use ruvio::snapshot::SnapshotReader;

use super::catalog::Catalog;
use super::chain::LogChain;
use super::seek::position_after;

/// A segment that is in the backup, whether or not a catalog lists it.
struct FoundSegment {
    listing: SegmentFile,
    previous: SegmentLink,
    generation: u64,
}

/// A piece is a base and an unbroken log after it, for one shard.
#[derive(Clone)]
struct Piece {
    files: ShardFiles,
    end: Position,
    /// The generation in which its last segment was copied.
    generation: u64,
}

/// Returns the identity that most of shard 0's segments have.
pub fn find_identity(storage_dir: &StorageDir) -> Result<Option<[u8; 16]>> {
    let mut votes = BTreeMap::<_, usize>::new();
    for (_, id) in storage_dir
        .list(0)?
        .into_iter()
        .filter(|it| it.0 == FileKind::Segment)
    {
        if let Some(label) = read_headers(storage_dir, 0, id)?.and_then(|(it, _)| it.label) {
            *votes.entry(label.identity).or_default() += 1;
        }
    }
    Ok(votes
        .into_iter()
        .max_by_key(|(_, count)| *count)
        .map(|(identity, _)| identity))
}

/// Returns the chains that the files make up. `known` are the chains of the newest intact catalog,
/// which has the id `known_id`. They tell the generations, and spare the reading of the segments
/// that they list.
pub fn rebuild_catalog(
    storage_dir: &StorageDir,
    shards: usize,
    (known_id, known): (u64, &[LogChain]),
) -> Result<Catalog> {
    // The pieces are grouped by the known chain that they belong to, or else by their generation.
    let mut groups = BTreeMap::<(usize, u64), Vec<Vec<Piece>>>::new();
    for shard in 0..shards {
        let known_files = Vec::from_iter(known.iter().map(|chain| &chain.manifest.shards[shard]));
        for piece in find_pieces(storage_dir, shard, &known_files)? {
            let shares_a_segment = |files: &&ShardFiles| {
                files
                    .segments
                    .iter()
                    .any(|it| piece.files.segments.contains(it))
            };
            let has_generation = |chain: &LogChain| chain.manifest.generation() == piece.generation;
            let index = known_files.iter().rposition(shares_a_segment);
            let index = index.or_else(|| known.iter().rposition(has_generation));
            // That catalog has dropped this branch, whose files only wait for their removal.
            if index.is_none() && piece.files.segments.iter().all(|it| it.id < known_id) {
                continue;
            }
            let key = index.map_or((known.len(), piece.generation), |index| (index, 0));
            groups.entry(key).or_insert(vec![Vec::new(); shards])[shard].push(piece);
        }
    }
    let mut chains = Vec::new();
    for ((index, generation), mut pieces) in groups {
        pieces.iter_mut().for_each(drop_contained);
        if pieces.iter().any(Vec::is_empty) {
            continue;
        }
        // Each shard's last piece goes into the last chain, and a shard with fewer pieces repeats one.
        for from_end in (0..pieces.iter().map(Vec::len).max().unwrap_or(0)).rev() {
            let chosen = pieces
                .iter()
                .map(|all| all[all.len().saturating_sub(from_end + 1)].clone());
            chains.push(chain_of(
                storage_dir.identity,
                generation,
                known.get(index),
                chosen,
            ));
        }
    }
    let mut catalog = Catalog {
        identity: storage_dir.identity,
        chains,
    };
    if known.is_empty() {
        catalog.derive_gaps();
    }
    Ok(catalog)
}

fn chain_of(
    identity: [u8; 16],
    number: u64,
    known: Option<&LogChain>,
    pieces: impl Iterator<Item = Piece>,
) -> LogChain {
    let (shards, ends): (Vec<_>, Vec<_>) = pieces.map(|piece| (piece.files, piece.end)).unzip();
    let forks = vec![0; shards.len()];
    let generations = known.map_or(vec![Generation { number, forks }], |it| {
        it.manifest.generations.clone()
    });
    let mut chain = LogChain::new(
        Manifest {
            identity,
            generations,
            shards,
        },
        ends,
    );
    if let Some(known) = known {
        chain.in_use.clone_from(&known.in_use);
        if chain.reaches(&known.ends) {
            chain.seen_until_micros = known.seen_until_micros;
            chain.seen_earlier.clone_from(&known.seen_earlier);
        }
        let is_same_start = |(shard, _): &(usize, u64)| {
            chain.manifest.shards[*shard].retained_after
                == known.manifest.shards[*shard].retained_after
        };
        chain.gaps = known.gaps.iter().copied().filter(is_same_start).collect();
    }
    chain
}

/// Drops the pieces that others contain, such as small segments that have been merged, and sorts
/// the rest by their ends.
fn drop_contained(pieces: &mut Vec<Piece>) {
    pieces.sort_by_key(|it| {
        (
            it.files.retained_after,
            std::cmp::Reverse(it.end.point.sequence),
        )
    });
    let mut reached = None;
    pieces.retain(|piece| {
        let is_new = Some(piece.end.point.sequence) > reached;
        reached = reached.max(Some(piece.end.point.sequence));
        is_new
    });
}

fn find_pieces(
    storage_dir: &StorageDir,
    shard: usize,
    known: &[&ShardFiles],
) -> Result<Vec<Piece>> {
    let listed = known.iter().flat_map(|files| &files.segments);
    let listed = HashMap::<_, _>::from_iter(listed.map(|listing| (listing.id, *listing)));
    let no_files = ShardFiles::default();
    let mut segments = Vec::new();
    let mut snapshots = Vec::new();
    for (kind, id) in storage_dir.list(shard)? {
        if kind == FileKind::Segment {
            segments.extend(read_segment(storage_dir, shard, id, listed.get(&id))?);
        } else if kind == FileKind::Snapshot {
            let opened =
                SnapshotReader::open_unlisted(storage_dir.shard(shard, &no_files), id, None);
            snapshots.extend(unless_damaged(opened)?.map(|reader| reader.listing));
        }
    }
    snapshots.sort_by_key(|base| base.position.point.sequence);
    let mut pieces = Vec::new();
    for path in longest_paths(&segments) {
        pieces.extend(unless_damaged(piece_of(storage_dir, shard, &path, &snapshots))?.flatten());
    }
    Ok(pieces)
}

/// Returns the longest run of linked segments from each segment whose predecessor is not there. A
/// segment's id is higher than its predecessor's, and `segments` is in order of id.
fn longest_paths(segments: &[FoundSegment]) -> Vec<Vec<&FoundSegment>> {
    // For each id, this is the last record of the longest run after it, and that run's first segment.
    let mut best = HashMap::<u64, (u64, &FoundSegment)>::new();
    let link_of = |segment: &FoundSegment| SegmentLink::after(&segment.listing).unwrap_or_default();
    for segment in segments.iter().rev() {
        let own = link_of(segment);
        let last = best
            .get(&own.id)
            .map_or(own.seal.last.sequence, |next| next.0);
        if segment.previous.id < own.id
            && best.get(&segment.previous.id).is_none_or(|it| it.0 < last)
        {
            best.insert(segment.previous.id, (last, segment));
        }
    }
    let is_first = |segment: &&FoundSegment| {
        segments
            .binary_search_by_key(&segment.previous.id, |it| it.listing.id)
            .is_err()
    };
    let next = |segment: &&FoundSegment| {
        let (_, next) = best.get(&segment.listing.id)?;
        Some(*next).filter(|next| next.previous == link_of(segment))
    };
    let firsts = segments.iter().filter(is_first);
    firsts
        .map(|first| std::iter::successors(Some(first), next).collect())
        .collect()
}

/// Returns the piece that a run of segments makes with its snapshots, unless the run has no base.
fn piece_of(
    storage_dir: &StorageDir,
    shard: usize,
    path: &[&FoundSegment],
    snapshots: &[SnapshotFile],
) -> Result<Option<Piece>> {
    let start = path[0].previous.seal.last;
    let last = path[path.len() - 1];
    let end = last.listing.seal.unwrap_or_default().last;
    let mut files = ShardFiles {
        synced: end.sequence,
        retained_after: start.sequence,
        snapshots: Vec::new(),
        segments: path.iter().map(|segment| segment.listing).collect(),
        is_closed: true,
    };
    // A search begins at a snapshot, so a placeholder snapshot marks the start of the run.
    let position = Position {
        point: start,
        time_micros: 0,
    };
    let searched = ShardFiles {
        snapshots: vec![SnapshotFile {
            id: 0,
            len: 0,
            op_bytes: 0,
            position,
        }],
        ..files.clone()
    };
    for base in snapshots {
        let point = base.position.point;
        // Another branch can have a snapshot with the same number, and then has another checksum.
        let is_on_path = point == start
            || (start.sequence + 1..=end.sequence).contains(&point.sequence)
                && unless_damaged(position_after(
                    storage_dir.shard(shard, &searched),
                    point.sequence,
                ))?
                .flatten()
                .is_some_and(|it| it.point == point);
        if is_on_path
            && files
                .snapshots
                .last()
                .is_none_or(|it| it.position.point != point)
        {
            files.snapshots.push(*base);
        }
    }
    match (start.sequence, files.snapshots.first()) {
        (0, _) => {}
        (_, Some(_)) => files.drop_before_snapshot(0),
        (_, None) => return Ok(None),
    }
    let end = position_after(storage_dir.shard(shard, &files), end.sequence)?;
    let generation = last.generation;
    Ok(end.map(|end| Piece {
        files,
        end,
        generation,
    }))
}

fn read_headers(
    storage_dir: &StorageDir,
    shard: usize,
    id: u64,
) -> Result<Option<(SegmentHeaders, u64)>> {
    let opened = storage_dir.open(
        storage_dir.path(shard, FileKind::Segment, id),
        0,
        Access::Read,
    );
    unless_damaged(opened.and_then(|mut file| Ok((SegmentHeaders::read(&mut file)?, file.len))))
}

/// Returns a segment with its seal, or `None` if it is damaged, cut short or not the backup's own.
fn read_segment(
    storage_dir: &StorageDir,
    shard: usize,
    id: u64,
    listed: Option<&SegmentFile>,
) -> Result<Option<FoundSegment>> {
    let Some((
        SegmentHeaders {
            label: Some(label),
            opening: Some(opening),
            ..
        },
        len,
    )) = read_headers(storage_dir, shard, id)?
    else {
        return Ok(None);
    };
    let mut listing = SegmentFile {
        id,
        len,
        salt: label.salt,
        seal: None,
    };
    listing.seal = match listed {
        Some(listed) if listed.salt == label.salt => listed.seal,
        _ => {
            let files = ShardFiles {
                segments: vec![listing],
                ..ShardFiles::default()
            };
            let scan = unless_damaged(LogScan::run(storage_dir.shard(shard, &files)))?;
            scan.and_then(|scan| Some(scan.segments.first()?.end))
        }
    };
    let is_whole = listing.seal.is_some_and(|seal| seal.end == len);
    Ok(is_whole.then_some(FoundSegment {
        listing,
        previous: opening.previous,
        generation: opening.generation,
    }))
}
