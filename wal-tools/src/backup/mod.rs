//! `wal-tools backup` copies a history into a backup: that of a data directory, in which a server
//! may be running, that of a server on the network, or that of another backup.

mod branches;
mod consumer;
mod destination;
mod merge;
mod prune;
mod records;
mod report;
mod retention;
mod run_state;
mod snapshots;
mod source;

use std::path::Path;
use std::time::{Duration, Instant};

use ruvio::backup::EXTENT_INTERVAL;

use self::consumer::Consumer;
pub(crate) use self::destination::Destination;
use self::merge::merge_small_segments;
use self::prune::Pruner;
use self::records::RecordCopier;
pub use self::report::BackupReport;
use self::retention::{JumpResistantClock, RetentionWindow};
use self::run_state::RunState;
use self::snapshots::SnapshotCopier;
pub(crate) use self::source::Source;
use self::source::{Freshness, SourceChain};
use crate::damage::DamageList;
use crate::error::{Error, Result};
use crate::history::{Catalog, StoredHistory, Time};
use crate::record_range::RecordRange;
use crate::tools::Tools;

/// How long a run waits for the second half of a slot migration to be committed.
const MIGRATION_TIMEOUT: Duration = Duration::from_secs(10);

/// A `Backup` is an open, locked backup directory. Each call of `run` brings it up to date.
pub struct Backup<'t> {
    tools: &'t Tools,
    source: Source,
    /// A data directory as the previous run saw it. Its files are still open.
    earlier_source: Option<StoredHistory>,
    destination: Destination,
    records: RecordCopier,
    snapshots: SnapshotCopier,
    pruner: Pruner,
    consumer: Consumer,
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
        source: &Path,
        root: &Path,
        keep: Option<Duration>,
        follows: bool,
    ) -> Result<Backup<'_>> {
        let source = Source::new(source)?;
        Ok(Backup {
            tools: self,
            destination: Destination::open(self, root, &source.open(self)?)?,
            source,
            earlier_source: None,
            records: RecordCopier::default(),
            snapshots: SnapshotCopier::default(),
            pruner: Pruner::default(),
            consumer: Consumer::of(root),
            keep,
            clock: JumpResistantClock::default(),
            follows,
            waits_for_threads: !follows,
        })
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
            takes_uncommitted: false,
            report: BackupReport::default(),
            damage_list: DamageList::default(),
        };
        // Pruning also happens before copying, since it may be what makes room.
        self.publish(self.destination.catalog.clone(), &mut run)?;

        let mut source = self.open_source(&mut run)?;
        if !self.follows && source.extent.is_some() {
            let freshness = self.source.await_freshness(self.tools, &source)?;
            source = self.source.open(self.tools)?;
            run.takes_uncommitted = freshness == Freshness::Stopped;
            run.report.source_is_behind = freshness == Freshness::Behind;
        }
        if let Some(fault) = &source.catalog_fault {
            run.damage_list.note::<()>(Err(fault.cause.clone()))?;
        }
        self.copy_new_records(&source, &mut run)?;
        self.copy_snapshots(&source, &mut run)?;

        let catalog = &self.destination.catalog;
        let generation = source.newest().manifest.generation();
        let mut report = run.report;
        let mut chains = catalog.chains.iter();
        let own = chains.rfind(|chain| chain.manifest.generation() == generation);
        if let (Source::Server(server), Some(chain)) = (&self.source, own) {
            report.consumer = self.consumer.report(server, chain);
            report.consumer_is_refused = self.consumer.is_refused;
        }
        let newest = catalog
            .chains
            .last()
            .expect("copying records starts a chain");
        report.source_is_default = own == Some(newest);
        let chain = own.unwrap_or(newest);
        let ends = chain.ends.iter().enumerate();
        report.shards = Vec::from_iter(ends.map(|(shard, end)| chain.recovery_point(shard, *end)));
        report.complete_until = Some(Time(chain.seen_until_micros)).filter(|time| time.0 > 0);
        for chain in &catalog.chains {
            let ends = chain.ends.iter().enumerate();
            report
                .restorable
                .extend(ends.map(|(shard, end)| chain.restorable_range(shard, *end)));
        }
        report.missing = RecordRange::gaps_in(catalog);
        report.damage = run.damage_list.0;
        self.earlier_source = Some(source).filter(|it| !it.is_backup && !it.is_remote);
        Ok(report)
    }

    /// Makes the next run the last, so that the run leaves no work for later.
    pub fn stop_following(&mut self) {
        self.follows = false;
        self.waits_for_threads = true;
    }

    fn open_source(&mut self, run: &mut RunState) -> Result<StoredHistory> {
        let mut source = self.source.open(self.tools);
        if let Some(earlier) = self.earlier_source.take() {
            match &mut source {
                Ok(now) if now.newest().manifest == earlier.newest().manifest => {
                    now.storage_dir = earlier.storage_dir;
                }
                // The earlier source's files may have been removed since, with records that have
                // not been copied.
                Ok(now) => {
                    let is_same = now.newest().manifest.generation()
                        == earlier.newest().manifest.generation();
                    let extent = if is_same {
                        &now.extent
                    } else {
                        &earlier.extent
                    }
                    .clone();
                    let is_served = false;
                    self.copy_new_records(
                        &StoredHistory {
                            extent,
                            is_served,
                            ..earlier
                        },
                        run,
                    )?
                }
                Err(_) => self.copy_new_records(&earlier, run)?,
            }
        }
        source
    }

    fn copy_new_records(&mut self, source: &StoredHistory, run: &mut RunState) -> Result {
        let mut catalog = self.destination.catalog.clone();
        let mut index = self.copy_chains(source, &mut catalog, run)?;
        let start = Instant::now();
        let mut previous_ends = Vec::new();
        while let Some(chain) = index.map(|index| &catalog.chains[index])
            && !source.is_backup
            && self.records.has_partial_migration(chain)
        {
            if std::mem::replace(&mut previous_ends, chain.ends.clone()) == chain.ends {
                // Without a commit point, a second look finds all that there will ever be.
                if source.extent.is_none() || run.takes_uncommitted {
                    break;
                }
                if start.elapsed() > MIGRATION_TIMEOUT {
                    let reason = "has committed only one half of a slot migration";
                    return Err(Error::unavailable(source.root(), reason));
                }
                std::thread::sleep(EXTENT_INTERVAL);
            }
            index = self.copy_chains(&self.source.open(self.tools)?, &mut catalog, run)?;
        }
        self.records.forget_migrations();
        if let Some(index) = index {
            let replaced =
                merge_small_segments(&self.destination.storage_dir, &mut catalog.chains[index])?;
            self.destination.note_unlisted(replaced);
        }
        self.publish(catalog, run)
    }

    /// Copies from each chain of the source, and returns where its last chain has gone.
    fn copy_chains(
        &mut self,
        source: &StoredHistory,
        catalog: &mut Catalog,
        run: &mut RunState,
    ) -> Result<Option<usize>> {
        let into = &self.destination.storage_dir;
        let mut index = None;
        for chain in SourceChain::all(source, run.takes_uncommitted) {
            index =
                self.records
                    .copy_new_records(&chain, into, catalog, &mut self.snapshots, run)?;
        }
        Ok(index)
    }

    /// Copies the snapshots that are worth it. Unless the run waits, that goes on in the background.
    fn copy_snapshots(&mut self, source: &StoredHistory, run: &mut RunState) -> Result {
        loop {
            let into = &self.destination.storage_dir;
            let mut catalog = self.destination.catalog.clone();
            self.snapshots.start(source, &catalog, into, run);
            let unneeded = self.snapshots.finish(&mut catalog, into, run)?;
            let has_added = catalog != self.destination.catalog;
            self.destination.note_unlisted(unneeded);
            self.publish(catalog, run)?;
            if !has_added || !run.waits {
                return Ok(());
            }
        }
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
            && (old.seen_until_micros..old.seen_until_micros + destination.idle_interval_micros())
                .contains(&new.seen_until_micros)
        {
            old.seen_until_micros = new.seen_until_micros;
            if old.in_use.len() == new.in_use.len() {
                old.in_use.clone_from(&new.in_use);
            }
        }
        let now_ms = self.tools.clock.elapsed_ms();
        if catalog != unchanged {
            destination.publish(&catalog, now_ms)?;
        }
        let removal_delay = if self.follows {
            let longest = destination.removal_delay();
            self.keep.map_or(longest, |keep| keep.min(longest))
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
