//! `wal-tools dump` shows the ops in a log, for a person to search or for a server to replay.

mod base;
mod deadlines;
mod dumper;
mod merge;
mod options;
mod ranges;
mod reader;
mod segment;

use std::path::Path;

use ruvio::glob::Glob;

use self::deadlines::DeferredDeadlines;
use self::dumper::Dumper;
pub use self::options::DumpOptions;
use crate::error::{Error, Result};
use crate::event::{Event, EventSink};
use crate::history::{RecoveryTarget, StoredHistory, Time};
use crate::tools::Tools;

impl Tools {
    /// Passes the ops that `options` select to `sink`.
    pub fn dump(&self, root: &Path, options: &DumpOptions, sink: &mut dyn EventSink) -> Result {
        let mut history = match self.open_segment(root)? {
            Some(_) if options.with_base || options.follows => {
                return Err(Error::refusing(
                    root,
                    "is one segment, with no base and nothing to follow",
                ));
            }
            Some(segment) => segment,
            None => StoredHistory::open(self, root)?,
        };
        let is_whole = options.from.is_none() && options.since.is_none();
        let deferred = (options.for_replay && is_whole).then(DeferredDeadlines::new);
        let glob = options.pattern.as_deref().map(Glob::new).transpose();
        let mut dump = Dumper {
            options,
            glob: glob.map_err(|error| Error::Refused(format!("--match: {error}")))?,
            sink,
            deferred: deferred.transpose()?,
            has_left_out: false,
            has_several_shards: history.shards().len() > 1,
        };
        let shards = options.shards(&history)?;
        let mut readers = match (options.with_base, dump.has_several_shards) {
            (true, true) => dump.show_final_state(&history, shards, self.cores)?,
            (true, false) => vec![dump.show_base_and_log(&history, 0, self.cores)?],
            (false, _) => dump.show_all_chains(&history, shards)?,
        };
        if let Some((deferred, last)) = dump.deferred.take().zip(readers.last()) {
            let point = history
                .newest()
                .recovery_point(last.shard, last.tail.position);
            deferred.release(|op| dump.emit(&Event::new(point, op)))?;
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
        Ok(())
    }
}
