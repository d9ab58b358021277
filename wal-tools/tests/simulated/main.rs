//! These tests run the tools on the simulated disk. `tests/program` drives the real program.

mod backup;
mod change_feeds;
mod clock;
mod damage;
mod disk_space;
mod dump;
mod fencing;
mod format;
mod fuzz;
mod interrupted;
mod repair;
mod restore;
mod rewind;
mod shards;

use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use ruvio::clock::{Clock, TestClock};
use ruvio::config::{Config, Durability};
use ruvio::log::Disk;
use ruvio::testing::rig::{Rig, config};
use ruvio::testing::sim_disk::SimDisk;
use wal_tools::{
    BackupReport, Cursor, DumpOptions, Event, EventSink, RecoveryTarget, Result, Time, Tools,
};

const DATA: &str = "/srv/data";
const BACKUP: &str = "/mnt/backup";
const RESTORED: &str = "/srv/restored";
const YEAR_MS: i64 = 365 * 86_400_000;

fn settings(retain_bytes: u64) -> Config {
    Config {
        wal_segment_bytes: 4096,
        cdc_retain_bytes: retain_bytes,
        ..config(Durability::Always)
    }
}

/// Returns a server whose compactions drop all the log that they may.
fn without_retention() -> Rig {
    Rig::new(settings(0))
}

fn with_retention() -> Rig {
    Rig::new(settings(1 << 30))
}

/// Writes one record for each number, a millisecond apart. A missing or repeated record changes the
/// digest.
fn write(rig: &mut Rig, numbers: Range<u32>) {
    for number in numbers {
        rig.clock.advance_ms(1);
        let reply = rig.ask(&format!("RPUSH list:{} item:{number}", number % 7));
        assert!(!reply.starts_with('-'), "{reply}");
    }
}

fn save(rig: &mut Rig) {
    assert_eq!(rig.ask("SAVE"), "OK");
}

fn now(rig: &Rig) -> Time {
    Time(rig.clock.now_micros())
}

fn record(sequence: u64) -> Cursor {
    format!("0:{sequence}").parse().unwrap()
}

fn tools_on(disk: &SimDisk, clock: &TestClock) -> Tools {
    Tools::on(Arc::new(disk.clone()), Box::new(clock.clone()), 0)
}

/// Returns the cursor of each event that a dump of `path` shows.
fn dump_cursors(tools: &Tools, path: &str, options: &DumpOptions) -> Result<Vec<Cursor>> {
    struct Cursors(Vec<Cursor>);

    impl EventSink for Cursors {
        fn event(&mut self, event: &Event) -> std::io::Result<()> {
            self.0.push(event.point.cursor);
            Ok(())
        }

        fn omission(&mut self, _: &wal_tools::Omission) -> std::io::Result<()> {
            Ok(())
        }

        fn wait(&mut self) -> std::io::Result<bool> {
            Ok(false)
        }
    }

    let mut cursors = Cursors(Vec::new());
    tools.dump(path.as_ref(), options, &mut cursors)?;
    Ok(cursors.0)
}

/// A fixture runs the tools on one simulated disk.
struct Fixture {
    disk: SimDisk,
    clock: TestClock,
    tools: Tools,
}

impl Fixture {
    fn beside(rig: &Rig) -> Self {
        Self::new(rig.disk.clone(), &rig.clock)
    }

    fn new(disk: SimDisk, clock: &TestClock) -> Self {
        let seed = disk.state().calls;
        Self {
            tools: Tools::on(Arc::new(disk.clone()), Box::new(clock.clone()), seed),
            disk,
            clock: clock.clone(),
        }
    }

    fn after_stop(mut rig: Rig) -> Self {
        Self::new(rig.stop().unwrap(), &rig.clock)
    }

    /// Returns a fixture on a copy of the disk.
    fn copy(&self) -> Self {
        Self::new(self.disk.after_kill(), &self.clock)
    }

    fn back_up_from(&self, source: &str, keep_ms: Option<u64>) -> Result<BackupReport> {
        let keep = keep_ms.map(std::time::Duration::from_millis);
        let mut backup = self
            .tools
            .open_backup(source.as_ref(), BACKUP.as_ref(), keep, false)?;
        let report = backup.run();
        backup.close().and(report)
    }

    fn back_up(&self) -> Result<BackupReport> {
        self.back_up_from(DATA, None)
    }

    fn start_in(&self, dir: &str) -> ruvio::log::Result<Rig> {
        let config = Config {
            data_dir: dir.into(),
            ..settings(0)
        };
        Rig::open(config, self.disk.clone(), self.clock.clone())
    }

    /// Returns the digest that a server finds in `dir`.
    fn served(&self, dir: &str) -> ruvio::log::Result<String> {
        Ok(self.copy().start_in(dir)?.digest())
    }

    /// Returns the digest that a server finds after a restore.
    fn restored(&self, source: &str, target: RecoveryTarget) -> Result<String> {
        let copy = self.copy();
        let report = copy
            .tools
            .restore(source.as_ref(), RESTORED.as_ref(), target)?;
        assert_eq!(copy.served(RESTORED)?, report.shards[0].digest);
        copy.assert_healthy(RESTORED);
        Ok(report.shards[0].digest.clone())
    }

    #[track_caller]
    fn assert_healthy(&self, dir: &str) {
        let report = self.tools.verify(dir.as_ref(), true).unwrap();
        assert!(report.damage.is_empty() && report.loads, "{report:?}");
    }

    /// Applies a repair that loses nothing, or any repair if `accepts_loss`. Returns whether it was
    /// applied.
    fn repair(&self, other: Option<&str>, accepts_loss: bool) -> Result<bool> {
        let mut repair = self
            .tools
            .plan_repair(DATA.as_ref(), other.map(Path::new))?;
        repair.apply(accepts_loss)
    }

    /// Returns the files under `dir` with that ending, oldest first.
    fn paths(&self, dir: &str, ending: &str) -> Vec<PathBuf> {
        let is_live =
            |path: &PathBuf| path.starts_with(dir) && !path.to_string_lossy().contains("set-aside");
        self.disk
            .paths(ending)
            .into_iter()
            .filter(is_live)
            .collect()
    }

    fn remove_all(&self, dir: &str) {
        self.disk.remove_reserves();
        for path in self
            .disk
            .paths("")
            .iter()
            .filter(|path| path.starts_with(dir))
        {
            self.disk.remove(path).unwrap();
        }
    }

    /// Flips a bit in the record that holds `text`.
    fn damage_record(&self, dir: &str, text: &str) {
        let files = self.disk.files();
        let find = |path: &PathBuf| memchr::memmem::find(&files[path], text.as_bytes());
        let paths = self.paths(dir, ".wal");
        let (path, offset) = paths
            .iter()
            .find_map(|path| Some((path, find(path)?)))
            .unwrap();
        self.disk.edit(path, |bytes| bytes[offset] ^= 1);
    }
}

#[track_caller]
fn assert_refused<T>(result: Result<T>, cause: &str) {
    let message = result.err().expect("it was not refused").to_string();
    assert!(message.contains(cause), "{message}");
}
