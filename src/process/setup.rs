//! These functions set up logging, panics and the limit on open files, and notify systemd.

use std::io::{self, IsTerminal};

use sd_notify::NotifyState;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

use crate::config::LogFormat;
use crate::log::raise_open_files_limit;

/// Sets up logging, and makes a panic abort the process.
pub fn prepare_process(level: tracing::Level, format: LogFormat) {
    // A panic must stop the process in a debug build too, or a half-made record could be logged.
    let report = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        report(panic);
        std::process::abort();
    }));
    let lines = tracing_subscriber::fmt::layer()
        .with_writer(io::stderr)
        .with_target(false)
        // Otherwise a failure to write to stderr would be reported on stderr, which panics.
        .log_internal_errors(false);
    let lines = match format {
        LogFormat::Text => lines.with_ansi(io::stderr().is_terminal()).boxed(),
        LogFormat::Json => lines.json().flatten_event(true).boxed(),
    };
    // openraft reports every failed attempt to reach a peer, several times a second.
    let ours = Targets::new().with_target("ruvio", level);
    tracing_subscriber::registry().with(lines).with(ours).init();
}

/// Reports a change of state to systemd. Does nothing unless systemd has started the process and
/// has asked for notifications.
pub fn notify_systemd(state: NotifyState) {
    if let Err(error) = sd_notify::notify(false, &[state]) {
        tracing::warn!("cannot notify systemd: {error}");
    }
}

/// Raises the limit on open files as far as possible. Returns how many connections then fit beside
/// the `reserved` descriptors.
pub fn allow_connections(wanted: usize, reserved: usize) -> usize {
    let (limit, raised) = raise_open_files_limit();
    if let Err(error) = raised {
        tracing::warn!("cannot raise the limit on open files: {error}");
    }
    let allowed = limit.saturating_sub(reserved).max(1);
    if allowed < wanted {
        tracing::warn!(
            "only {allowed} clients can connect, since the limit on open files is {limit}"
        );
    }
    allowed
}
