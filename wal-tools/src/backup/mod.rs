//! `wal-tools backup` copies a data directory's history into a backup, while a server may be
//! running in that directory.

mod destination;
mod merge;
mod prune;
mod records;
mod report;
mod retention;
mod run_state;
mod snapshots;

use std::path::{Path, PathBuf};
use std::time::Duration;

use self::destination::Destination;
use self::merge::merge_small_segments;
use self::prune::Pruner;
use self::records::RecordCopier;
pub use self::report::BackupReport;
use self::retention::{JumpResistantClock, RetentionWindow};
use self::run_state::RunState;
use self::snapshots::SnapshotCopier;
use crate::damage::DamageList;
use crate::error::{Error, Result};
use crate::history::{Catalog, StoredHistory};
use crate::tools::Tools;

/// How often a backup that follows an idle server records that it is still up to date.
const IDLE_CATALOG_MICROS: u64 = 10_000_000;
/// How long `--follow` keeps a file that the backup does not need any more, for programs that are
/// copying the backup.
const REMOVAL_DELAY: Duration = Duration::from_secs(600);

/// A `Backup` is an open, locked backup directory. Each call of `run` brings it up to date.
pub struct Backup<'t> {
    tools: &'t Tools,
    source_root: PathBuf,
    /// The source as the previous run saw it. Its files are still open.
    earlier_source: Option<StoredHistory>,
    destination: Destination,
    records: RecordCopier,
    snapshots: SnapshotCopier,
    pruner: Pruner,
    keep: Option<Duration>,
    clock: JumpResistantClock,
    follows: bool,
    /// Whether a run waits for the threads that it starts. Tests set it to make runs repeatable.
    pub waits_for_threads: bool,
}

impl Tools {
    /// Opens or creates the backup at `root`. `follows` says that it will be run repeatedly.
    pub fn open_backup(
        &self,
        source_root: &Path,
        root: &Path,
        keep: Option<Duration>,
        follows: bool,
    ) -> Result<Backup<'_>> {
        let source = open_source(self, source_root)?;
        Ok(Backup {
            tools: self,
            source_root: source_root.into(),
            earlier_source: None,
            destination: Destination::open(self, root, &source)?,
            records: RecordCopier::default(),
            snapshots: SnapshotCopier::default(),
            pruner: Pruner::default(),
            keep,
            clock: JumpResistantClock::default(),
            follows,
            waits_for_threads: !follows,
        })
    }
}

fn open_source(tools: &Tools, root: &Path) -> Result<StoredHistory> {
    let source = StoredHistory::open(tools, root)?;
    if source.is_backup {
        Err(Error::refusing(root, "is a backup. Copy it as plain files"))
    } else {
        Ok(source)
    }
}

impl Backup<'_> {
    /// Copies what is new. After an error, the caller may only call `close`.
    pub fn run(&mut self) -> Result<BackupReport> {
        let clock = &*self.tools.clock;
        let catalog = &self.destination.catalog;
        let mut run = RunState {
            window: self
                .keep
                .map(|keep| RetentionWindow::new(keep, clock, &mut self.clock, catalog)),
            waits: self.waits_for_threads,
            report: BackupReport::default(),
            damage_list: DamageList::default(),
        };
        // Pruning also happens before copying, since it may be what makes room.
        self.publish(self.destination.catalog.clone(), &mut run)?;

        let mut source = open_source(self.tools, &self.source_root);
        if let Some(earlier) = self.earlier_source.take() {
            match &mut source {
                Ok(now) if now.newest().manifest == earlier.newest().manifest => {
                    now.storage_dir = earlier.storage_dir;
                }
                // The earlier source's files may have been removed since, with records that have
                // not been copied.
                _ => self.copy_new_records(&earlier, &mut run)?,
            }
        }
        let source = source?;
        self.copy_new_records(&source, &mut run)?;
        let into = &self.destination.storage_dir;
        let mut catalog = self.destination.catalog.clone();
        let chain = catalog
            .chains
            .last()
            .expect("copying records starts a chain");
        self.snapshots.start(&source, chain, into, &run);
        let unneeded = self.snapshots.finish(&mut catalog, into, &mut run)?;
        self.destination.note_unlisted(unneeded);
        self.publish(catalog, &mut run)?;
        self.earlier_source = Some(source);

        let mut report = run.report;
        for chain in &self.destination.catalog.chains {
            let ends = chain.ends.iter().copied().enumerate();
            report.shards = Vec::from_iter(
                ends.clone()
                    .map(|(shard, end)| chain.recovery_point(shard, end)),
            );
            report
                .restorable
                .extend(ends.map(|(shard, end)| chain.restorable_range(shard, end)));
        }
        report.damage = run.damage_list.0;
        Ok(report)
    }

    /// Makes the next run the last, so that the run leaves no work for later.
    pub fn stop_following(&mut self) {
        self.follows = false;
        self.waits_for_threads = true;
    }

    fn copy_new_records(&mut self, source: &StoredHistory, run: &mut RunState) -> Result {
        let into = &self.destination.storage_dir;
        let mut catalog = self.destination.catalog.clone();
        self.records
            .copy_new_records(source, into, &mut catalog, &mut self.snapshots, run)?;
        while self.records.has_partial_migration(
            catalog
                .chains
                .last()
                .expect("copying records starts a chain"),
        ) {
            let source = open_source(self.tools, &self.source_root)?;
            self.records
                .copy_new_records(&source, into, &mut catalog, &mut self.snapshots, run)?;
        }
        let chain = catalog
            .chains
            .last_mut()
            .expect("copying records starts a chain");
        let replaced = merge_small_segments(into, chain)?;
        self.destination.note_unlisted(replaced);
        self.publish(catalog, run)
    }

    fn publish(&mut self, mut catalog: Catalog, run: &mut RunState) -> Result {
        let destination = &mut self.destination;
        let dropped = self
            .pruner
            .prune(&destination.storage_dir, &mut catalog, run)?;
        destination.note_unlisted(dropped);
        let mut unchanged = destination.catalog.clone();
        if let Some((old, new)) = unchanged.chains.last_mut().zip(catalog.chains.last())
            && self.follows
            && (old.seen_until_micros..old.seen_until_micros + IDLE_CATALOG_MICROS)
                .contains(&new.seen_until_micros)
        {
            old.seen_until_micros = new.seen_until_micros;
        }
        let now_ms = self.tools.clock.elapsed_ms();
        if catalog != unchanged {
            destination.publish(&catalog, now_ms)?;
        }
        let removal_delay = if self.follows {
            self.keep
                .map_or(REMOVAL_DELAY, |keep| keep.min(REMOVAL_DELAY))
        } else {
            Duration::ZERO
        };
        if let Some(due_ms) = now_ms.checked_sub(removal_delay.as_millis() as u64) {
            destination.remove_retired(due_ms);
        }
        Ok(())
    }

    /// Removes the files that the backup does not need, such as the files of a failed run.
    pub fn close(mut self) -> Result {
        self.snapshots.abandon();
        self.destination.remove_strays()
    }
}
