//! Chooses the base and the records that a repaired shard will have.

use super::trace::{Chain, Hole, Supply, Tracer};
use crate::stored::Stored;
use crate::{Damage, Error, Result};
use ruvio::log::{FileKind, SalvageScan, SnapshotFile, StoredShard, unless_damaged};
use ruvio::snapshot::{SnapshotReader, check_base, position_of};

#[derive(Clone, Copy)]
pub struct Base {
    pub supply: usize,
    /// `None` is the very beginning.
    pub snapshot: Option<SnapshotFile>,
}

pub struct ShardPlan {
    pub base: Base,
    pub chain: Chain,
    /// The directory's own intact snapshots after the base.
    pub snapshots: Vec<SnapshotFile>,
    /// What comes after the chain, and so is lost.
    pub readable: Vec<Chain>,
    pub holes: Vec<Hole>,
    /// The highest that the shard's segments name.
    pub generation: u64,
}

/// The copies of a shard's log: the directory's own, then the other's spans. Each has the last
/// record that it can have in common with the first.
pub fn copies<'a>(
    own: &'a Stored,
    other: Option<&'a Stored>,
    shard: usize,
) -> Vec<(StoredShard<'a>, u64)> {
    let mut all = vec![(own.log(own.newest(), shard), u64::MAX)];
    let files = all[0].0.files;
    let end = if files.is_closed {
        files.synced
    } else {
        u64::MAX
    };
    for (other, span) in other
        .iter()
        .flat_map(|other| other.spans().iter().map(move |span| (other, span)))
    {
        let shared = own.newest().manifest.shared_with(&span.manifest, shard);
        all.extend(shared.map(|shared| (other.log(span, shard), shared.min(end))));
    }
    all
}

impl Base {
    fn sequence(&self) -> u64 {
        position_of(self.snapshot).point.sequence
    }
}

impl ShardPlan {
    /// Gets as far as any base can, and among those that do, keeps the most history.
    pub fn make(copies: &[(StoredShard, u64)], damage: &[Damage]) -> Result<Self> {
        let own = copies[0].0;
        let is_intact = |base: &Base| -> Result<bool> {
            let (log, Some(snapshot)) = (copies[base.supply].0, base.snapshot) else {
                return Ok(true);
            };
            let path = log
                .path(FileKind::Snapshot, snapshot.id)
                .display()
                .to_string();
            let is_blamed = damage.iter().any(|one| one.file == path);
            Ok(!is_blamed && unless_damaged(check_base(log, Some(snapshot)))?.is_some())
        };
        let bases = all_bases(copies)?;
        let old_enough = bases.partition_point(|base| base.sequence() <= own.files.retained_after);
        let mut first = old_enough;
        for index in (0..old_enough).rev() {
            if is_intact(&bases[index])? {
                first = index;
                break;
            }
        }

        let mut tracer = Tracer::new(own, true)?;
        for &(log, last) in &copies[1..] {
            // A backup may reach much further back than is of use here.
            let mut files = log.files.clone();
            let start = bases.get(first).map_or(u64::MAX, Base::sequence);
            files.segments = log.files.segments_after(start).copied().collect();
            let salvage = SalvageScan::run(log.storage_dir.shard(log.shard, &files), false)?;
            tracer.supplies.push(Supply {
                log,
                frame_runs: salvage.frame_runs,
                last,
            });
        }
        let mut best: Option<(Base, Chain)> = None;
        for base in &bases[first..] {
            let reached = best.as_ref().map(|(_, chain)| chain.end.point.sequence);
            if Some(base.sequence()) > reached && is_intact(base)? {
                let start = position_of(base.snapshot);
                if base.supply > 0 && tracer.is_at_odds(start.point) {
                    return Err(tracer.other_history(base.supply, base.sequence()).into());
                }
                best = Some((*base, tracer.trace(start, base.supply)?));
            }
        }
        let Some((base, chain)) = best else {
            let reason = "has no intact snapshot that its log could be replayed onto. \
                          Give a backup with --from";
            return Err(Error::refusing(&own.storage_dir.root, reason));
        };

        let mut snapshots = Vec::new();
        let on_chain = base.sequence() + 1..=chain.end.point.sequence;
        for own in bases.iter().filter(|base| base.supply == 0) {
            if on_chain.contains(&own.sequence()) && is_intact(own)? {
                snapshots.extend(own.snapshot);
            }
        }
        let (readable, holes) = tracer.beyond(&chain)?;
        Ok(Self {
            base,
            chain,
            snapshots,
            readable,
            holes,
            generation: tracer.generation,
        })
    }
}

/// Oldest first. Of several at one record, the search for the first base goes backwards and the
/// one for later bases forwards, so the directory's own comes last or first accordingly.
fn all_bases(copies: &[(StoredShard, u64)]) -> Result<Vec<Base>> {
    let mut bases = Vec::new();
    for (supply, (log, last)) in copies.iter().enumerate() {
        let all = log.files.bases().map(|snapshot| Base { supply, snapshot });
        bases.extend(all.filter(|base| base.sequence() <= *last));
    }
    // An old manifest does not list the newer snapshots.
    let own = copies[0].0;
    for (kind, id) in own.strays()? {
        if kind == FileKind::Snapshot {
            let opened = unless_damaged(SnapshotReader::open_unlisted(own, id, None))?;
            bases.extend(opened.map(|stray| Base {
                supply: 0,
                snapshot: Some(stray.listing),
            }));
        }
    }
    bases.sort_by_key(|base| {
        let is_old_enough = base.sequence() <= own.files.retained_after;
        (base.sequence(), (base.supply == 0) == is_old_enough)
    });
    Ok(bases)
}
