//! Copies a data directory's history into a backup while a server runs in it.

mod destination;
mod horizon;
mod keep;
mod merge;
mod snapshots;
mod take;

use std::path::{Path, PathBuf};
use std::time::Duration;

use destination::Destination;
use horizon::{Horizon, SteadyClock};
use keep::Keeper;
use serde::Serialize;
use snapshots::SnapshotCopier;
use take::Taker;

use super::catalog::Catalog;
use super::error::Findings;
use super::stored::Stored;
use super::{Coverage, Damage, Error, Place, Result, Tools};
use ruvio::log::{self, StorageDir};

/// How often a backup that follows an idle server notes that it is still up to date.
const IDLE_CATALOG_MICROS: u64 = 10_000_000;
/// How long it leaves a file that it no longer needs, for programs that are copying the backup.
const GRACE: Duration = Duration::from_secs(600);

#[derive(Debug, Default, Serialize)]
pub struct BackupReport {
    /// Where each shard's copy ends.
    pub shards: Vec<Place>,
    pub copied_records: u64,
    pub copied_snapshots: u64,
    pub copied_bytes: u64,
    pub gaps: Vec<Gap>,
    pub damage: Vec<Damage>,
    pub restorable: Vec<Coverage>,
}

/// Where one unbroken stretch of history ends and the next begins.
#[derive(Debug, Serialize)]
pub struct Gap {
    pub after: Place,
    pub resumes_at: Place,
    pub cause: &'static str,
}

pub struct Backup<'t> {
    tools: &'t Tools,
    source_root: PathBuf,
    /// As it was in the last run. Its files are still open.
    earlier_source: Option<Stored>,
    destination: Destination,
    taker: Taker,
    snapshots: SnapshotCopier,
    keeper: Keeper,
    keep: Option<Duration>,
    clock: SteadyClock,
    follows: bool,
    /// Whether a run waits for the threads that it starts. Tests set it to make runs repeatable.
    pub waits_for_threads: bool,
}

/// One run.
struct Pass {
    /// No restore to an earlier time is asked for.
    horizon: Option<Horizon>,
    /// Whether it waits for the threads that it starts, or leaves their results to a later run.
    waits: bool,
    report: BackupReport,
    findings: Findings,
}

impl Pass {
    /// Damage in the source is a finding. In the backup, `into`, it is an error.
    fn unless_source_is_damaged<T>(
        &mut self,
        result: log::Result<T>,
        into: &StorageDir,
    ) -> Result<Option<T>> {
        match result {
            Err(error) if into.holds(error.path()) => Err(error.into()),
            result => self.findings.note(result),
        }
    }
}

impl Tools {
    /// A backup that `follows` is run again and again.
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
            taker: Taker::default(),
            snapshots: SnapshotCopier::default(),
            keeper: Keeper::default(),
            keep,
            clock: SteadyClock::default(),
            follows,
            waits_for_threads: !follows,
        })
    }
}

fn open_source(tools: &Tools, root: &Path) -> Result<Stored> {
    let source = Stored::open(tools, root)?;
    match source.is_backup {
        true => Err(Error::refusing(root, "is a backup. Copy it as plain files")),
        false => Ok(source),
    }
}

impl Backup<'_> {
    /// Copies what is new. After an error, only `close` is left to call.
    pub fn run(&mut self) -> Result<BackupReport> {
        let (clock, catalog) = (&*self.tools.clock, &self.destination.catalog);
        let mut pass = Pass {
            horizon: self
                .keep
                .map(|keep| Horizon::new(keep, clock, &mut self.clock, catalog)),
            waits: self.waits_for_threads,
            report: BackupReport::default(),
            findings: Findings::default(),
        };
        // Dropping comes first too, since it may be what makes room.
        self.publish(self.destination.catalog.clone(), &mut pass)?;

        let mut source = open_source(self.tools, &self.source_root);
        if let Some(earlier) = self.earlier_source.take() {
            match &mut source {
                Ok(now) if now.newest().manifest == earlier.newest().manifest => {
                    now.storage_dir = earlier.storage_dir;
                }
                // Its files may have been removed since, with records that we have not seen.
                _ => self.take(&earlier, &mut pass)?,
            }
        }
        let source = source?;
        self.take(&source, &mut pass)?;
        let (into, mut catalog) = (
            &self.destination.storage_dir,
            self.destination.catalog.clone(),
        );
        let span = catalog.spans.last().expect("taking makes one");
        self.snapshots.start(&source, span, into, &pass);
        let unneeded = self.snapshots.finish(&mut catalog, into, &mut pass)?;
        self.destination.note_unlisted(unneeded);
        self.publish(catalog, &mut pass)?;
        self.earlier_source = Some(source);

        let mut report = pass.report;
        for span in &self.destination.catalog.spans {
            let ends = span.ends.iter().copied().enumerate();
            report.shards = Vec::from_iter(ends.clone().map(|(shard, end)| span.place(shard, end)));
            (report.restorable).extend(ends.map(|(shard, end)| span.coverage(shard, end)));
        }
        report.damage = pass.findings.0;
        Ok(report)
    }

    /// The next run is the last, so it leaves nothing for later.
    pub fn stop_following(&mut self) {
        (self.follows, self.waits_for_threads) = (false, true);
    }

    fn take(&mut self, source: &Stored, pass: &mut Pass) -> Result {
        let (into, mut catalog) = (
            &self.destination.storage_dir,
            self.destination.catalog.clone(),
        );
        (self.taker).take(source, into, &mut catalog, &mut self.snapshots, pass)?;
        while (self.taker).has_half_a_handover(catalog.spans.last().expect("taking makes one")) {
            let source = open_source(self.tools, &self.source_root)?;
            (self.taker).take(&source, into, &mut catalog, &mut self.snapshots, pass)?;
        }
        let span = catalog.spans.last_mut().expect("taking makes one");
        let replaced = merge::merge_pieces(into, span)?;
        self.destination.note_unlisted(replaced);
        self.publish(catalog, pass)
    }

    fn publish(&mut self, mut catalog: Catalog, pass: &mut Pass) -> Result {
        let destination = &mut self.destination;
        let dropped = (self.keeper).drop_older(&destination.storage_dir, &mut catalog, pass)?;
        destination.note_unlisted(dropped);
        let mut unchanged = destination.catalog.clone();
        if let Some((old, new)) = unchanged.spans.last_mut().zip(catalog.spans.last())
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
        let grace = match self.follows {
            true => self.keep.map_or(GRACE, |keep| keep.min(GRACE)),
            false => Duration::ZERO,
        };
        if let Some(due_ms) = now_ms.checked_sub(grace.as_millis() as u64) {
            destination.remove_retired(due_ms);
        }
        Ok(())
    }

    /// Removes the files that the backup does not need, such as those of a run that failed.
    pub fn close(mut self) -> Result {
        self.snapshots.abandon();
        self.destination.remove_strays()
    }
}
