//! Reports go to standard output, and a progress line goes to the terminal.

use std::io::{self, BufWriter, ErrorKind, StdoutLock, Write};
use std::time::{Duration, Instant};

use indicatif::{ProgressBar, ProgressStyle};
use serde::Serialize;
use wal_tools::{Error, Result};

use crate::escape::{line, write_json_line};

const LINE_INTERVAL: Duration = Duration::from_secs(5);

/// Standard output is locked and buffered for the whole run.
pub type Stdout = BufWriter<StdoutLock<'static>>;

/// `Output` prints reports as text or as JSON, and keeps the progress line out of their way.
pub struct Output {
    pub out: Stdout,
    pub is_json: bool,
    /// The progress line, which is drawn only if standard error is a terminal.
    pub progress: ProgressBar,
}

impl Output {
    pub fn new(is_json: bool) -> Self {
        let style =
            ProgressStyle::with_template("{spinner} {elapsed}: {msg}read {bytes}, {bytes_per_sec}");
        Self {
            out: BufWriter::with_capacity(64 << 10, io::stdout().lock()),
            is_json,
            progress: ProgressBar::no_length().with_style(style.expect("the template is valid")),
        }
    }

    /// Returns a callback that shows the number of keys copied and their total. Without a terminal,
    /// it prints a line every few seconds.
    pub fn count_keys(&self) -> impl FnMut(u64, u64) + use<> {
        let progress = self.progress.clone();
        let mut last_line = Instant::now();
        move |done, total| {
            let text = format!("copied {done} of {total} keys");
            if progress.is_hidden() && last_line.elapsed() >= LINE_INTERVAL {
                last_line = Instant::now();
                // The import does not depend on anyone reading this.
                _ = writeln!(io::stderr(), "{text}");
            }
            progress.set_message(text + ", ");
        }
    }

    pub fn hide_progress(&self) {
        self.progress.finish_and_clear();
        self.progress
            .set_draw_target(indicatif::ProgressDrawTarget::hidden());
    }

    /// Prints a report as JSON, or else as the lines that `describe` returns.
    pub fn report<R: Serialize>(
        &mut self,
        report: &R,
        describe: impl FnOnce(&R) -> Vec<String>,
    ) -> Result {
        self.hide_progress();
        let written = if self.is_json {
            write_json_line(&mut self.out, report)
        } else {
            describe(report)
                .iter()
                .try_for_each(|text| writeln!(self.out, "{}", line(text)))
        };
        ignore_broken_pipe(
            written
                .and_then(|()| self.out.flush())
                .map_err(Error::Output),
        )
    }
}

/// Ignores a closed pipe. A reader that has seen enough is no fault, and does not change the exit
/// status.
pub fn ignore_broken_pipe(result: Result) -> Result {
    match result {
        Err(Error::Output(error)) if error.kind() == ErrorKind::BrokenPipe => Ok(()),
        result => result,
    }
}
