//! A shard's plan chooses the base and the records that the repaired shard will have.

use ruvio::log::{FileKind, SalvageScan, SnapshotFile, StoredShard, unless_damaged};
use ruvio::snapshot::{SnapshotReader, check_base, position_of};

use crate::damage::Damage;
use crate::error::{Error, Result};
use crate::history::{LogChain, StoredHistory};
use crate::salvage::{MissingRecords, RecordRun, SalvageSource, Salvager};

/// A base is the state from which a repaired log starts, in one of the sources.
#[derive(Clone, Copy)]
pub struct Base {
    pub source: usize,
    /// `None` stands for the empty state before the first record.
    pub snapshot: Option<SnapshotFile>,
}

/// A shard is repaired to a base and the run of records after that base.
pub struct ShardPlan {
    pub base: Base,
    pub run: RecordRun,
    /// The directory's own intact snapshots after the base.
    pub snapshots: Vec<SnapshotFile>,
    /// The runs that can be read after the kept run, and so are lost.
    pub readable: Vec<RecordRun>,
    pub missing: Vec<MissingRecords>,
    /// The highest generation that the shard's segments name.
    pub generation: u64,
}

/// Returns the copies of a shard's log: the directory's own, then one for each chain of `other`.
/// Each copy comes with the last record that it can have in common with the directory's own.
pub fn copies<'a>(
    own: &'a StoredHistory,
    other: Option<&'a StoredHistory>,
    shard: usize,
) -> Vec<(StoredShard<'a>, u64)> {
    let mut all = vec![(own.log(own.newest(), shard), u64::MAX)];
    all.extend(
        other
            .iter()
            .flat_map(|other| other_copies(own.newest(), other, shard)),
    );
    all
}

/// Returns the copies that the chains of `other` have of a shard's log in `own`.
pub fn other_copies<'a>(
    own: &LogChain,
    other: &'a StoredHistory,
    shard: usize,
) -> Vec<(StoredShard<'a>, u64)> {
    let files = &own.manifest.shards[shard];
    let end = if files.is_closed {
        files.synced
    } else {
        u64::MAX
    };
    let copy = |chain: &'a LogChain| {
        let shared = own.manifest.shared_with(&chain.manifest, shard)?;
        Some((other.log(chain, shard), shared.min(end)))
    };
    let chains = other
        .chains()
        .iter()
        .filter(|chain| !std::ptr::eq(*chain, own));
    chains.filter_map(copy).collect()
}

impl Base {
    fn sequence(&self) -> u64 {
        position_of(self.snapshot).point.sequence
    }
}

impl ShardPlan {
    /// Chooses the base from which the records reach furthest. Of several such bases, it takes the
    /// one that keeps the most history. With `trusts_strays`, the directory's unlisted files count as its
    /// own. In a backup they belong to other chains.
    pub fn make(
        copies: &[(StoredShard, u64)],
        damage: &[Damage],
        trusts_strays: bool,
    ) -> Result<Self> {
        let own = copies[0].0;
        let is_intact = |base: &Base| -> Result<bool> {
            let (log, Some(snapshot)) = (copies[base.source].0, base.snapshot) else {
                return Ok(true);
            };
            let path = log
                .path(FileKind::Snapshot, snapshot.id)
                .display()
                .to_string();
            let is_reported_damaged = damage.iter().any(|found| found.file == path);
            Ok(!is_reported_damaged && unless_damaged(check_base(log, Some(snapshot)))?.is_some())
        };
        let bases = all_bases(copies, trusts_strays)?;
        let old_enough = bases.partition_point(|base| base.sequence() <= own.files.retained_after);
        let mut first = old_enough;
        for index in (0..old_enough).rev() {
            if is_intact(&bases[index])? {
                first = index;
                break;
            }
        }

        let mut salvager = Salvager::new(own, trusts_strays)?;
        for &(log, last) in &copies[1..] {
            // A backup may reach much further back than is of use here.
            let mut files = log.files.clone();
            let start = bases.get(first).map_or(u64::MAX, Base::sequence);
            files.segments = log.files.segments_after(start).copied().collect();
            let salvage = SalvageScan::run(log.storage_dir.shard(log.shard, &files), false)?;
            salvager.sources.push(SalvageSource {
                log,
                frame_runs: salvage.frame_runs,
                last,
            });
        }
        let mut best: Option<(Base, RecordRun)> = None;
        for base in &bases[first..] {
            let reached = best.as_ref().map(|(_, run)| run.end.point.sequence);
            if Some(base.sequence()) > reached && is_intact(base)? {
                let start = position_of(base.snapshot);
                if base.source > 0 && salvager.conflicts_with(start.point) {
                    return Err(salvager.other_history(base.source, base.sequence()).into());
                }
                best = Some((*base, salvager.longest_run(start, base.source)?));
            }
        }
        let Some((base, run)) = best else {
            let reason = "has no intact snapshot that its log could be replayed onto. \
                          Give a backup with --from";
            return Err(Error::refusing(&own.storage_dir.root, reason));
        };

        let mut snapshots = Vec::new();
        let within_run = base.sequence() + 1..=run.end.point.sequence;
        for own in bases.iter().filter(|base| base.source == 0) {
            if within_run.contains(&own.sequence()) && is_intact(own)? {
                snapshots.extend(own.snapshot);
            }
        }
        let (readable, missing) = salvager.beyond(&run)?;
        Ok(Self {
            base,
            run,
            snapshots,
            readable,
            missing,
            generation: salvager.generation,
        })
    }
}

/// Returns the bases of all copies, oldest first. The directory's own base is preferred among
/// several at one record. The search for the first base goes backwards and the search for later
/// bases forwards, so the own base is sorted last or first accordingly.
fn all_bases(copies: &[(StoredShard, u64)], trusts_strays: bool) -> Result<Vec<Base>> {
    let mut bases = Vec::new();
    for (source, (log, last)) in copies.iter().enumerate() {
        let all = log.files.bases().map(|snapshot| Base { source, snapshot });
        bases.extend(all.filter(|base| base.sequence() <= *last));
    }
    // An old manifest does not list the newer snapshots.
    let own = copies[0].0;
    for (kind, id) in own.strays()? {
        if kind == FileKind::Snapshot && trusts_strays {
            let opened = unless_damaged(SnapshotReader::open_unlisted(own, id, None))?;
            bases.extend(opened.map(|stray| Base {
                source: 0,
                snapshot: Some(stray.listing),
            }));
        }
    }
    bases.sort_by_key(|base| {
        let is_old_enough = base.sequence() <= own.files.retained_after;
        (base.sequence(), (base.source == 0) == is_old_enough)
    });
    Ok(bases)
}
