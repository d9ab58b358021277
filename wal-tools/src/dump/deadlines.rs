//! An export of a whole log holds back all expiry deadlines until its end.
//!
//! Redis drops a key as soon as it is given a deadline in the past. The ops that follow, such as
//! the one that extended the deadline in time, would then find no key.

use std::collections::HashMap;
use std::sync::Arc;

use ruvio::log::{self, IoContext, NewFile};
use ruvio::record::{
    Cause, Change, Expiry, HashEdit, KeyEdit, Op, OpBuffer, PARTITIONS, ShardEdit, StringEdit,
    partition_of,
};
use ruvio::snapshot::PartitionedOps;

use crate::error::Result;

/// This collects the ops that affect deadlines in a scratch file, and replays them at the end of
/// the export.
pub struct DeferredDeadlines {
    /// The ops that affect deadlines, without their values.
    partitioned: PartitionedOps,
    has_deadlines: [bool; PARTITIONS],
    encoded: OpBuffer,
}

#[derive(Default)]
struct Deadlines {
    key: Option<u64>,
    fields: HashMap<Vec<u8>, u64>,
}

type Database = HashMap<Vec<u8>, Deadlines>;

/// Returns an empty buffer of ops, whose scratch file is in the directory for temporary files.
pub fn ops_in_temp_file() -> log::Result<PartitionedOps> {
    let temp_dir = std::env::temp_dir();
    let file = tempfile::tempfile().trying_to("create a scratch file in", &temp_dir)?;
    Ok(PartitionedOps::new(NewFile::unnamed(
        Arc::new(file),
        temp_dir,
    )))
}

impl DeferredDeadlines {
    pub fn new() -> log::Result<Self> {
        Ok(Self {
            partitioned: ops_in_temp_file()?,
            has_deadlines: [false; PARTITIONS],
            encoded: OpBuffer::default(),
        })
    }

    /// Notes the op's effect on deadlines, and returns the op without its deadline. Returns `None`
    /// if the op only sets a deadline.
    pub fn defer_deadline<'a>(&mut self, mut op: Op<'a>) -> log::Result<Option<Op<'a>>> {
        let (noted, is_deadline_only) = match &mut op.change {
            Change::String(StringEdit::Set { expiry, .. }) => {
                let expiry = std::mem::replace(expiry, Expiry::Never);
                (StringEdit::Set { value: &[], expiry }.into(), false)
            }
            // A versioned value ends all deadlines of the value that it replaces.
            Change::String(StringEdit::SetVersioned { .. }) => (KeyEdit::Delete.into(), false),
            Change::Hash(HashEdit::Set(pairs)) => {
                let fields = pairs.iter().map(|(field, _)| *field).collect();
                (HashEdit::Remove(fields).into(), false)
            }
            change @ (Change::Key(KeyEdit::SetDeadline(_))
            | Change::Hash(HashEdit::SetDeadline { .. })) => (change.clone(), true),
            change @ (Change::Shard(_)
            | Change::Key(KeyEdit::Delete)
            | Change::Hash(HashEdit::Remove(_))) => (change.clone(), false),
            Change::String(StringEdit::Write { .. })
            | Change::List(_)
            | Change::Set(_)
            | Change::Zset(_)
            | Change::Stream(_)
            | Change::Json(_)
            | Change::Bloom(_)
            | Change::Coordination(_)
            | Change::Semaphore(_)
            | Change::ServerFlush(_)
            | Change::Tokens(_)
            | Change::Definition(_)
            | Change::Consumer(_) => return Ok(Some(op)),
        };
        let has_deadlines = &mut self.has_deadlines[partition_of(op.key)];
        *has_deadlines |= is_deadline_only
            || matches!(
                noted,
                Change::String(StringEdit::Set {
                    expiry: Expiry::At(_),
                    ..
                })
            );
        if *has_deadlines || matches!(noted, Change::Shard(_)) {
            self.encoded.clear();
            self.encoded.push(&Op {
                change: noted,
                ..op
            });
            for raw in self.encoded.since(0) {
                let envelope = raw.envelope().expect("the op was just encoded");
                self.partitioned.push(raw, envelope)?;
            }
        }
        Ok((!is_deadline_only).then_some(op))
    }

    /// Emits the ops that set the deadlines which are in force at the end.
    pub fn release(self, mut emit: impl FnMut(&Op) -> Result) -> Result {
        for partition in (0..PARTITIONS).filter(|partition| self.has_deadlines[*partition]) {
            let mut databases = Vec::from_iter((0..=u8::MAX).map(|_| Database::new()));
            self.partitioned.read(partition, |op| {
                track(
                    &mut databases,
                    op.decode().map_err(|error| error.to_string())?,
                );
                Ok(())
            })?;
            for (db, database) in (0..=u8::MAX).zip(&databases) {
                for (key, deadlines) in database {
                    let fields = deadlines.fields.iter().map(|(field, at)| {
                        let deadline = Some(*at);
                        let fields = vec![&field[..]];
                        Change::from(HashEdit::SetDeadline { deadline, fields })
                    });
                    let own = deadlines
                        .key
                        .map(|at| KeyEdit::SetDeadline(Some(at)).into());
                    for change in fields.chain(own) {
                        let cause = Cause::Command;
                        emit(&Op {
                            cause,
                            db,
                            key,
                            change,
                        })?;
                    }
                }
            }
        }
        Ok(())
    }
}

fn track(databases: &mut [Database], op: Op) {
    let db = usize::from(op.db);
    match op.change {
        Change::Shard(ShardEdit::Flush) => return databases[db].clear(),
        Change::Shard(ShardEdit::Swap { with }) => return databases.swap(db, with.into()),
        _ => {}
    }
    let mut now = databases[db].remove(op.key).unwrap_or_default();
    match op.change {
        Change::Key(KeyEdit::Delete) => return,
        Change::Key(KeyEdit::SetDeadline(deadline)) => now.key = deadline,
        Change::String(StringEdit::Set { expiry, .. }) => {
            now.fields.clear();
            now.key = match expiry {
                Expiry::Never => None,
                Expiry::Keep => now.key,
                Expiry::At(at) => Some(at),
            };
        }
        Change::Hash(HashEdit::SetDeadline {
            deadline: Some(at),
            fields,
        }) => now
            .fields
            .extend(fields.into_iter().map(|field| (field.to_vec(), at))),
        Change::Hash(HashEdit::SetDeadline { fields, .. } | HashEdit::Remove(fields)) => {
            for field in fields {
                now.fields.remove(field);
            }
        }
        _ => unreachable!("no other op is noted"),
    }
    if now.key.is_some() || !now.fields.is_empty() {
        databases[db].insert(op.key.into(), now);
    }
}
