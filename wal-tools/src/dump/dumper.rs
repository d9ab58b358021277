//! The dumper reads records, filters their ops, and passes the rest to the sink.

use std::collections::BTreeMap;
use std::ops::Range;

use ruvio::glob::Glob;
use ruvio::log::{ReadLimit, VisitResult};
use ruvio::record::{self, Cause, Change, RawOp, ShardEdit, SlotEdit};

use super::deadlines::DeferredDeadlines;
use super::options::DumpOptions;
use super::ranges::{ChainRange, chain_ranges};
use super::reader::ShardReader;
use crate::error::{Error, Result};
use crate::event::{Event, EventSink};
use crate::history::{LogChain, RecoveryPoint, StoredHistory, known_position};

/// The dumper holds the state that all shards of a dump share.
pub struct Dumper<'a> {
    pub options: &'a DumpOptions,
    /// The compiled pattern of `--match`.
    pub glob: Option<Glob>,
    pub sink: &'a mut dyn EventSink,
    pub deferred: Option<DeferredDeadlines>,
    /// Whether the warning about values that Redis cannot hold has been given.
    pub has_left_out: bool,
    pub has_several_shards: bool,
}

impl Dumper<'_> {
    /// Shows the records of `shards` in one chain after the other. Returns each shard's last reader.
    pub fn show_all_chains(
        &mut self,
        history: &StoredHistory,
        shards: Range<usize>,
    ) -> Result<Vec<ShardReader>> {
        let mut ranges = Vec::new();
        for shard in shards {
            let own = chain_ranges(history, shard, self.options)?;
            ranges.extend(own.into_iter().map(|range| (shard, range)));
        }
        let mut last_readers = BTreeMap::new();
        for chain in history.chains() {
            let mut readers = Vec::new();
            for &(
                shard,
                ChainRange {
                    chain: own,
                    after,
                    last,
                },
            ) in &ranges
            {
                if !std::ptr::eq(own, chain) {
                    continue;
                }
                let start = known_position(history.log(chain, shard), |known| {
                    known.point.sequence <= after
                });
                let mut reader = ShardReader::new(shard, start, after, last);
                reader.skip_to_since(self.options, history, chain)?;
                readers.push(reader);
            }
            self.show_merged(history, chain, &mut readers)?;
            last_readers.extend(readers.into_iter().map(|reader| (reader.shard, reader)));
        }
        Ok(last_readers.into_values().collect())
    }

    pub fn show_new_records(
        &mut self,
        history: &StoredHistory,
        chain: &LogChain,
        reader: &mut ShardReader,
    ) -> Result {
        let options = self.options;
        let limit = ReadLimit::through(reader.last_to_show(options, history, chain)?);
        reader.read(options, history, chain, limit, |point, record, _| {
            for op in record::ops(record.ops) {
                let shown = match op {
                    Ok(op) => self.show(point, op, false)?,
                    Err(error) => Err(error.to_string()),
                };
                if shown.is_err() {
                    return Ok(shown);
                }
            }
            Ok(Ok(()))
        })?;
        Ok(())
    }

    pub fn show(&mut self, point: RecoveryPoint, op: RawOp, is_base: bool) -> VisitResult<Error> {
        if self.options.for_replay && !self.may_replay(point, op)? {
            return Ok(Ok(()));
        }
        let wants_data_only = self.options.for_replay || self.options.pattern.is_some();
        if wants_data_only
            && op
                .envelope()
                .is_ok_and(|envelope| envelope.is_bookkeeping())
        {
            return Ok(Ok(()));
        }
        if let (Some(glob), Ok(envelope)) = (&self.glob, op.envelope()) {
            if envelope.is_shard_wide() && self.options.for_replay {
                return Err(Error::Refused(format!(
                    "stopped at the flush or swap {}, which would touch more than the keys of \
                     --match. Restore first, and export from the result",
                    point.cursor
                )));
            }
            if !envelope.is_shard_wide() && !glob.matches(envelope.key) {
                return Ok(Ok(()));
            }
        }
        let op = match (op.decode(), &mut self.deferred) {
            (Err(error), _) => return Ok(Err(error.to_string())),
            (Ok(op), Some(deferred)) => deferred.defer_deadline(op)?,
            (Ok(op), None) => Some(op),
        };
        if let Some(op) = op {
            let mut event = Event::new(point, &op);
            if is_base {
                event.cause = "snapshot";
            }
            if self.options.for_replay
                && matches!(
                    op.change,
                    Change::Bloom(_) | Change::Coordination(_) | Change::Semaphore(_)
                )
                && !std::mem::replace(&mut self.has_left_out, true)
            {
                tracing::warn!(
                    "Bloom filters, leases, semaphores, limiters and ONCE keys are left out. The first is '{}'",
                    op.key.escape_ascii()
                );
            }
            self.emit(&event)?;
        }
        Ok(Ok(()))
    }

    pub fn emit(&mut self, event: &Event) -> Result {
        self.sink.event(event).map_err(Error::Output)
    }

    /// Returns whether the op belongs in a replay, or fails if the dump must stop at it. The
    /// record of a flush or a migration concerns only its own shard's keys, which no command to
    /// another server can express.
    fn may_replay(&self, point: RecoveryPoint, op: RawOp) -> Result<bool> {
        let Ok(envelope) = op.envelope() else {
            return Ok(true);
        };
        let Some(Ok(op)) = envelope.is_shard_wide().then(|| op.decode()) else {
            return Ok(envelope.cause != Cause::Import);
        };
        let options = self.options;
        let is_one_shard = options.shard.is_some() || options.from.or(options.to).is_some();
        let obstacle = match op.change {
            Change::Shard(ShardEdit::Slots(
                SlotEdit::BeginImport(_)
                | SlotEdit::AbortImport(_)
                | SlotEdit::Freeze(_)
                | SlotEdit::Thaw(_)
                | SlotEdit::CompleteImport(_),
            )) => {
                return Ok(false);
            }
            Change::Shard(ShardEdit::Slots(_)) => "migration",
            Change::Shard(_) if self.has_several_shards && !is_one_shard => "flush",
            _ => return Ok(true),
        };
        Err(Error::Refused(format!(
            "stopped at the {obstacle} {}, which cannot be replayed shard by shard. Export the \
             data as it is now, with --base",
            point.cursor
        )))
    }
}
