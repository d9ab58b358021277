//! A dump of several shards merges their records by time. Times can be wrong, so the order of each
//! log, of a slot migration and of a server-wide flush comes first.

use std::collections::VecDeque;

use ruvio::log::ReadLimit;
use ruvio::record::{self, SlotEdit};

use super::dumper::Dumper;
use super::reader::ShardReader;
use crate::error::{Error, Result};
use crate::history::{LogChain, RecoveryPoint, StoredHistory, shard_state_at};

/// How much of one shard's log is read ahead, give or take a frame.
const READ_AHEAD_BYTES: u64 = 256 << 10;

/// A record that has been read, and waits for its turn.
struct BufferedRecord {
    point: RecoveryPoint,
    ops: Box<[u8]>,
    /// The id of the last flush before the record, and whether the record is a flush itself.
    flush_order: (u64, bool),
    /// The other end of a migration, and the record there that must be shown before this one.
    follows: Option<(usize, u64)>,
}

/// One shard's side of the merge.
struct Source<'r> {
    reader: &'r mut ShardReader,
    /// The last record to read, or `None` once the reader has come that far or cannot go on.
    last: Option<u64>,
    records: VecDeque<BufferedRecord>,
}

impl Dumper<'_> {
    /// Shows what the readers have not read yet of `chain`. If one shard's log is damaged, the other
    /// logs are shown to their ends before that is reported.
    pub fn show_merged(
        &mut self,
        history: &StoredHistory,
        chain: &LogChain,
        readers: &mut [ShardReader],
    ) -> Result {
        if let [reader] = readers {
            return self.show_new_records(history, chain, reader);
        }
        let mut sources = Vec::new();
        for reader in readers {
            if reader.flush_id.is_none() {
                let log = history.log(chain, reader.shard);
                reader.flush_id = Some(match shard_state_at(log, reader.tail.position) {
                    Ok(state) => state.flush_id,
                    // The dump must show what is intact, so it goes on in the order of times.
                    Err(error) if error.is_stored_damage() => 0,
                    Err(error) => return Err(error.into()),
                });
            }
            sources.push(Source {
                last: Some(reader.last_to_show(self.options, history, chain)?),
                reader,
                records: VecDeque::new(),
            });
        }
        let mut first_error = None;
        loop {
            for source in &mut sources {
                if let Err(error) = self.read_ahead(history, chain, source) {
                    source.last = None;
                    first_error.get_or_insert(error);
                }
            }
            let Some(record) = take_next(&mut sources) else {
                return first_error.map_or(Ok(()), Err);
            };
            for op in record::ops(&record.ops).flatten() {
                let shown = self.show(record.point, op, false)?;
                shown.expect("the op was decoded when it was read");
            }
        }
    }

    fn read_ahead(&self, history: &StoredHistory, chain: &LogChain, source: &mut Source) -> Result {
        while let Some(last) = source.last.filter(|_| source.records.is_empty()) {
            let limit = ReadLimit {
                bytes_read: source.reader.tail.bytes_read + READ_AHEAD_BYTES,
                ..ReadLimit::through(last)
            };
            let records = &mut source.records;
            let buffer = |point, record: &record::Record, flush_id: u64| {
                let invalid =
                    record::ops(record.ops).find_map(|op| op.and_then(|op| op.decode()).err());
                if let Some(error) = invalid {
                    return Ok::<_, Error>(Err(error.to_string()));
                }
                records.push_back(BufferedRecord {
                    point,
                    ops: record.ops.into(),
                    flush_order: record
                        .flush_id()
                        .map_or((flush_id, false), |id| (id - 1, true)),
                    follows: match record.slot_edit() {
                        Some(SlotEdit::Acquire(moved)) => {
                            Some((moved.source, moved.source_sequence))
                        }
                        Some(SlotEdit::Drop(moved)) => Some((moved.target, moved.target_sequence)),
                        _ => None,
                    },
                });
                Ok(Ok(()))
            };
            let has_more = source
                .reader
                .read(self.options, history, chain, limit, buffer)?;
            source.last = has_more.then_some(last);
        }
        Ok(())
    }
}

/// Takes the earliest record that no other shard's next record must come before. After a repair
/// with loss, records can wait for each other, and the earliest is taken all the same.
fn take_next(sources: &mut [Source]) -> Option<BufferedRecord> {
    let heads = || {
        sources
            .iter()
            .enumerate()
            .filter_map(|(index, source)| Some((index, source.records.front()?)))
    };
    let must_wait = |record: &BufferedRecord| {
        record.follows.is_some_and(|(shard, sequence)| {
            heads().any(|(_, head)| {
                head.point.cursor.shard == shard && head.point.cursor.sequence <= sequence
            })
        })
    };
    let (index, _) =
        heads().min_by_key(|(_, head)| (head.flush_order, must_wait(head), head.point.time))?;
    sources[index].records.pop_front()
}
