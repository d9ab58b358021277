//! A backup over the network tells the server how far it has got. The server then keeps the rest of
//! the log for it, and shows its lag and its age.

use std::io::ErrorKind;
use std::path::Path;

use ruvio::backup::{NAME_PREFIX, ShardExtent};
use ruvio::log::Position;

use crate::history::LogChain;
use crate::remote::RemoteServer;

/// A name has this much of the end of the destination, which fits the limit for a consumer's name.
const DESTINATION_CHARS_MAX: usize = 120;

/// The consumer is the backup as the server knows it.
pub struct Consumer {
    name: String,
    has_failed: bool,
    /// Whether the server has denied the last report, so that trying again cannot help.
    pub is_refused: bool,
}

impl Consumer {
    /// Names the consumer after the destination, so that every run of one backup finds it again.
    pub fn of(destination: &Path) -> Self {
        let is_url = ruvio::log::is_url(destination);
        let absolute = std::path::absolute(destination).ok().filter(|_| !is_url);
        let text = absolute.as_deref().unwrap_or(destination).to_string_lossy();
        let is_plain = |it: char| it.is_ascii_alphanumeric() || "/:._-".contains(it);
        let plain = text.trim_end_matches('/').replace(|it| !is_plain(it), "_");
        let end = &plain[plain.len().saturating_sub(DESTINATION_CHARS_MAX)..];
        Self {
            name: format!("{NAME_PREFIX}{end}"),
            has_failed: false,
            is_refused: false,
        }
    }

    /// Reports what `chain` holds durably, and returns the name of the consumer if the server has one.
    /// A failure leaves the backup whole, so it only gets a warning.
    pub fn report(&mut self, server: &RemoteServer, chain: &LogChain) -> Option<String> {
        let stored = |end: &Position| ShardExtent {
            last: end.point.sequence,
            complete_until_micros: chain.seen_until_micros,
        };
        let shards = chain.ends.iter().map(stored).collect();
        let reported = server
            .client()
            .report(&self.name, chain.manifest.generation(), shards);
        if let (false, Err(error)) = (self.has_failed, &reported) {
            tracing::warn!(
                "cannot have {} keep its log for this backup: {error}",
                server.root.display()
            );
        }
        self.has_failed = reported.is_err();
        self.is_refused =
            matches!(&reported, Err(error) if error.kind() == ErrorKind::PermissionDenied);
        reported
            .is_ok_and(|has_consumer| has_consumer)
            .then(|| self.name.clone())
    }
}
