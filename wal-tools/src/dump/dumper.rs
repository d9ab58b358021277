//! The dumper reads records, filters their ops, and passes the rest to the sink.

use std::collections::BTreeMap;
use std::ops::Range;

use ruvio::glob::Glob;
use ruvio::log::{ReadLimit, VisitResult};
use ruvio::record::{self, Cause, Change, Op, RawOp, ShardEdit, SlotEdit};

use super::coverage::{holes, missing_end};
use super::deadlines::DeferredDeadlines;
use super::export::{CopiedStream, function_command, left_out_of};
use super::options::DumpOptions;
use super::ranges::{ChainRange, chain_ranges, wanted_chains};
use super::reader::ShardReader;
use crate::error::{Error, Result};
use crate::event::{Event, EventSink};
use crate::history::{LogChain, RecoveryPoint, StoredHistory, Time, known_position};
use crate::omission::Omission;

/// The dumper holds the state that all shards of a dump share.
pub struct Dumper<'a> {
    pub options: &'a DumpOptions,
    /// The compiled pattern of `--match`.
    pub glob: Option<Glob>,
    pub sink: &'a mut dyn EventSink,
    pub deferred: Option<DeferredDeadlines>,
    pub copied_stream: CopiedStream,
    /// Whether the source is one segment, which is not expected to start at the first record.
    pub is_one_segment: bool,
    pub has_several_shards: bool,
    pub now: Time,
}

impl Dumper<'_> {
    /// Shows the records of `shards` in one chain after the other. Returns each shard's last reader.
    pub fn show_all_chains(
        &mut self,
        history: &StoredHistory,
        shards: Range<usize>,
    ) -> Result<Vec<ShardReader>> {
        let mut ranges = Vec::new();
        let mut last_chain = history.newest();
        for shard in shards {
            let chains = wanted_chains(history, shard, self.options)?;
            self.report_holes(history, shard, &chains)?;
            last_chain = chains.last().map_or(last_chain, |(chain, _)| *chain);
            let own = chain_ranges(&chains, shard, self.options.from);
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
                self.salvage_if_damaged(history, chain, &mut reader)?;
                reader.skip_to_since(self.options, history, chain)?;
                readers.push(reader);
            }
            self.show_merged(history, chain, &mut readers)?;
            last_readers.extend(readers.into_iter().map(|reader| (reader.shard, reader)));
        }
        for reader in last_readers.values().filter(|_| !self.options.follows) {
            if let Some(range) = missing_end(history, last_chain, reader, self.options) {
                self.omit(&Omission::NotCovered(range))?;
            }
        }
        Ok(last_readers.into_values().collect())
    }

    /// Reports what is missing before and between `chains`. A replay is refused instead, because the
    /// exit status would come after the commands have been run on data that they do not fit.
    fn report_holes(
        &mut self,
        history: &StoredHistory,
        shard: usize,
        chains: &[(&LogChain, u64)],
    ) -> Result {
        let options = self.options;
        for range in holes(history, shard, chains, options) {
            if options.for_replay && !options.skips_damage {
                let reason = format!("does not cover {range}. --skip-damage exports the rest");
                return Err(Error::refusing(history.root(), reason));
            }
            self.omit(&Omission::NotCovered(range))?;
        }
        let first = chains[0].0;
        let oldest = first.manifest.shards[shard].retained_after;
        let has_start = options.from.is_some() || options.since.is_some() || self.is_one_segment;
        if options.for_replay && !has_start && oldest > 0 {
            let cursor = first.cursor(shard, oldest);
            let range = format!("the records up to {cursor}. --base exports their effect too");
            self.omit(&Omission::NotCovered(range))?;
        }
        Ok(())
    }

    pub fn salvage_if_damaged(
        &mut self,
        history: &StoredHistory,
        chain: &LogChain,
        reader: &mut ShardReader,
    ) -> Result {
        let omissions = reader.salvage_if_damaged(self.options, history, chain)?;
        omissions
            .iter()
            .try_for_each(|omission| self.omit(omission))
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
        if self.glob.is_some() && op.envelope().is_ok_and(|op| op.is_bookkeeping()) {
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
        let op = match op.decode() {
            Ok(op) => op,
            Err(error) => return Ok(Err(error.to_string())),
        };
        if self.options.for_replay && self.copied_stream.loses_pending(point.cursor, &op) {
            self.leave_out(&op, "its pending ids whose entries were deleted")?;
        }
        let op = match &mut self.deferred {
            Some(deferred) => deferred.defer_deadline(op)?,
            None => Some(op),
        };
        op.map_or(Ok(()), |op| self.emit(point, &op, is_base))
            .map(Ok)
    }

    /// Passes an op to the sink. An export also reports what its commands do not carry.
    pub fn emit(&mut self, point: RecoveryPoint, op: &Op, is_base: bool) -> Result {
        let mut event = Event::new(point, op);
        if is_base {
            event.cause = "snapshot";
        }
        if self.options.for_replay {
            if let Some(what) = left_out_of(op, self.now) {
                self.leave_out(op, what)?;
            }
            if op.subject().is_none() {
                event.commands = Vec::from_iter(function_command(op));
            }
            if event.commands.is_empty() {
                return Ok(());
            }
        }
        self.sink.event(&event).map_err(Error::Output)
    }

    /// Reports that the output lacks the key or definition of `op`, or a part of it.
    pub fn leave_out(&mut self, op: &Op, what: &'static str) -> Result {
        self.omit(&Omission::LeftOut {
            db: op.subject().map(|_| op.db),
            name: op.key,
            what,
        })
    }

    pub fn omit(&mut self, omission: &Omission) -> Result {
        self.sink.omission(omission).map_err(Error::Output)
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
        // After a repair, the target is the same server, whose other shards have gone on since.
        let is_one_shard = (options.shard.is_some() || options.from.or(options.to).is_some())
            && !options.skips_damage;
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
