//! `wal-tools backup` makes one run, or with `--follow` one run after another.

use std::collections::HashSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use wal_tools::{Backup, BackupReport, Result, Tools};

use crate::args::BackupArgs;
use crate::describe;
use crate::escape::line;
use crate::output::Output;
use crate::path_checks::{check_outside, check_owner};
use crate::signals::set_flag_on_signal;

/// The pause after a failed run doubles within these bounds.
const RETRY_PAUSE_MIN: Duration = Duration::from_millis(250);
const RETRY_PAUSE_MAX: Duration = Duration::from_secs(5);
/// A pause notices a signal within this time.
const SIGNAL_DELAY_MAX: Duration = Duration::from_millis(50);

/// Runs the subcommand, and returns whether the backup is whole and up to date.
pub fn backup(tools: &Tools, options: &BackupArgs, output: &mut Output) -> Result<bool> {
    let BackupArgs { source, dest, .. } = options;
    check_outside(source, dest)?;
    check_owner(dest)?;
    let open = || tools.open_backup(source, dest, options.keep, options.follow);
    let mut run_loop = RunLoop {
        interval: options.interval,
        should_stop: Arc::new((!options.follow).into()),
        ..RunLoop::default()
    };
    let mut pause = RETRY_PAUSE_MIN;
    loop {
        let was_stopping = run_loop.should_stop.load(Ordering::Relaxed);
        let runs = run_loop.runs;
        let outcome = open().and_then(|mut backup| {
            let outcome = run_loop.run_until_stopped(&mut backup, output);
            let closed = backup.close();
            outcome.and_then(|is_whole| closed.map(|()| is_whole))
        });
        // A backup that has never worked may have a mistyped address, which waiting does not mend.
        let error = match outcome {
            Err(error) if error.is_transient() && run_loop.runs > 0 && !was_stopping => error,
            outcome => return outcome,
        };
        pause = if run_loop.runs > runs {
            RETRY_PAUSE_MIN
        } else {
            RETRY_PAUSE_MAX.min(2 * pause)
        };
        let text = line(error);
        if run_loop.last_error.replace(text.clone()).as_ref() != Some(&text) {
            tracing::warn!("{text}. Trying again");
        }
        run_loop.sleep(pause);
    }
}

/// The run loop holds what lasts from one run to the next, also across an outage.
#[derive(Default)]
struct RunLoop {
    interval: Duration,
    should_stop: Arc<AtomicBool>,
    runs: u64,
    known_damage: HashSet<(String, u64)>,
    /// What has been copied since the last report.
    unreported: BackupReport,
    last_error: Option<String>,
}

impl RunLoop {
    /// Runs the backup until a signal comes. It reports the first run, the last run, the first after
    /// an outage, and those that take a new base or find new damage.
    fn run_until_stopped(&mut self, backup: &mut Backup, output: &mut Output) -> Result<bool> {
        loop {
            let start = Instant::now();
            let is_last = self.should_stop.load(Ordering::Relaxed);
            if is_last {
                backup.stop_following();
            }
            let mut report = backup.run()?;
            self.runs += 1;
            // The first run can be long, and a signal may end it as a kill would.
            if self.runs == 1 && !is_last {
                set_flag_on_signal(&self.should_stop);
            }
            report.damage.retain(|damage| {
                self.known_damage
                    .insert((damage.file.clone(), damage.offset))
            });
            report.copied_records += self.unreported.copied_records;
            report.copied_snapshots += self.unreported.copied_snapshots;
            report.copied_bytes += self.unreported.copied_bytes;
            let is_whole = self.known_damage.is_empty()
                && report.missing.is_empty()
                && !report.source_is_behind
                && !report.consumer_is_refused;
            let has_news = self.last_error.take().is_some()
                || !report.gaps.is_empty()
                || !report.damage.is_empty();
            if self.runs == 1 || is_last || has_news {
                output.report(&std::mem::take(&mut report), describe::backup)?;
            }
            self.unreported = report;
            if is_last {
                return Ok(is_whole);
            }
            // A write that has just missed this run waits for the rest of it, the pause and the next run.
            // A fifth of the interval is left for a next run that takes longer than this one.
            self.sleep(
                (self.interval * 4 / 5)
                    .saturating_sub(2 * start.elapsed())
                    .max(self.interval / 10),
            );
        }
    }

    fn sleep(&self, pause: Duration) {
        let start = Instant::now();
        while start.elapsed() < pause && !self.should_stop.load(Ordering::Relaxed) {
            std::thread::sleep(SIGNAL_DELAY_MAX.min(pause));
        }
    }
}
