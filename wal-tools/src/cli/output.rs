//! Standard output, and the progress line on a terminal.

use std::io::{self, BufWriter, ErrorKind, StdoutLock, Write};
use std::time::{Duration, Instant};

use indicatif::{ProgressBar, ProgressStyle};
use serde::Serialize;
use wal_tools::{Error, Result};

use crate::escape::{line, write_json_line};

const LINE_INTERVAL: Duration = Duration::from_secs(5);

pub type Stdout = BufWriter<StdoutLock<'static>>;

pub struct Output {
    pub out: Stdout,
    pub is_json: bool,
    /// It draws nothing unless standard error is a terminal.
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

    /// For the keys done and their total. Without a terminal it gives a line now and then.
    pub fn count_keys(&self) -> impl FnMut(u64, u64) + use<> {
        let (progress, mut last_line) = (self.progress.clone(), Instant::now());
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
        (self.progress).set_draw_target(indicatif::ProgressDrawTarget::hidden());
    }

    /// Prints a report as JSON, or else as the lines that `describe` gives.
    pub fn report<R: Serialize>(
        &mut self,
        report: &R,
        describe: impl FnOnce(&R) -> Vec<String>,
    ) -> Result {
        self.hide_progress();
        let written = match self.is_json {
            true => write_json_line(&mut self.out, report),
            false => {
                (describe(report).iter()).try_for_each(|text| writeln!(self.out, "{}", line(text)))
            }
        };
        unless_closed(
            written
                .and_then(|()| self.out.flush())
                .map_err(Error::Output),
        )
    }
}

/// A reader that has seen enough is no fault, and leaves the exit status as it would have been.
pub fn unless_closed(result: Result) -> Result {
    match result {
        Err(Error::Output(error)) if error.kind() == ErrorKind::BrokenPipe => Ok(()),
        result => result,
    }
}
