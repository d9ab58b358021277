//! `wal-tools dump` shows the ops in a log, for a person to search or for a server to replay.

mod base;
mod coverage;
mod deadlines;
mod dumper;
mod export;
mod final_state;
mod merge;
mod options;
mod ranges;
mod reader;
mod salvaged;
mod segment;

use std::path::Path;

use ruvio::glob::Glob;

use self::deadlines::DeferredDeadlines;
use self::dumper::Dumper;
pub use self::options::DumpOptions;
use crate::backup::Source;
use crate::error::{Error, Result};
use crate::event::EventSink;
use crate::history::{RecoveryTarget, StoredHistory, Time};
use crate::tools::Tools;

impl Tools {
    /// Passes the ops that `options` select to `sink`, and tells it what is missing from them.
    pub fn dump(&self, root: &Path, options: &DumpOptions, sink: &mut dyn EventSink) -> Result {
        let segment = self.open_segment(root)?;
        let is_one_segment = segment.is_some();
        let mut history = match segment {
            Some(_) if options.with_base || options.follows => {
                return Err(Error::refusing(
                    root,
                    "is one segment, with no base and nothing to follow",
                ));
            }
            Some(segment) => segment,
            None => StoredHistory::open(self, root)?,
        };
        // A server that replicates takes a moment to show that its log is complete up to now.
        let seen_until = Some(Time(history.newest().seen_until_micros));
        if history.extent.is_some() && options.until.or(options.since) > seen_until {
            Source::Files(root.into()).await_freshness(self, &history)?;
            history = StoredHistory::open(self, root)?;
        }
        let is_whole_log = options.from.is_none() && options.since.is_none() && !options.with_base;
        let deferred = (options.for_replay && is_whole_log).then(DeferredDeadlines::new);
        let glob = options.pattern.as_deref().map(Glob::new).transpose();
        let mut dump = Dumper {
            options,
            glob: glob.map_err(|error| Error::Refused(format!("--match: {error}")))?,
            sink,
            deferred: deferred.transpose()?,
            copied_stream: Default::default(),
            is_one_segment,
            now: history.now,
            has_several_shards: history.shards().len() > 1,
        };
        let shards = options.shards(&history)?;
        let needs_final_state = dump.has_several_shards || options.for_replay;
        let mut readers = match (options.with_base, needs_final_state) {
            (true, true) => dump.show_final_state(&history, shards)?,
            (true, false) => vec![dump.show_base_and_log(&history, 0)?],
            (false, _) => dump.show_all_chains(&history, shards)?,
        };
        if let Some((deferred, last)) = dump.deferred.take().zip(readers.last()) {
            let point = history
                .newest()
                .recovery_point(last.shard, last.tail.position);
            deferred.release(|op| dump.emit(point, op, false))?;
        }

        let is_over = |history: &StoredHistory| {
            let seen_until = Time(history.newest().seen_until_micros);
            options.until.is_some_and(|until| until < seen_until)
        };
        while options.follows
            && !readers.iter().all(|reader| reader.is_done)
            && !is_over(&history)
            && dump.sink.wait().map_err(Error::Output)?
        {
            // An object store charges for each look.
            if ruvio::log::is_url(root) {
                std::thread::sleep(std::time::Duration::from_secs(1));
            }
            let earlier = std::mem::replace(&mut history, StoredHistory::open(self, root)?);
            // What the server has dropped since may be in the files that are still held open.
            dump.show_merged(&earlier, earlier.newest(), &mut readers)?;
            for reader in &readers {
                let cursor = earlier
                    .newest()
                    .cursor(reader.shard, reader.tail.sequence());
                let files = history.log(history.newest(), reader.shard).files;
                if !history.is_on_timeline(history.newest(), cursor) {
                    let reason = format!("now holds a history that does not pass through {cursor}");
                    return Err(Error::refusing(root, reason));
                }
                if cursor.sequence < files.retained_after {
                    return Err(history.not_covered(RecoveryTarget::To(cursor)));
                }
            }
            dump.show_merged(&history, history.newest(), &mut readers)?;
        }
        history.check_is_whole(false)
    }
}
