//! The importer scans the source's databases, and writes each key to the new log as ops.

use ruvio::config::Config;
use ruvio::log::LogCopy;
use ruvio::record::{Cause, Change, KeyEdit, Op, OpBuffer, RECORD_BYTES_MAX, Record};

use super::reader::{KeyOutcome, KeyReader};
use super::report::ImportReport;
use super::values::KeyValue;
use crate::error::{Error, Result};

const SCAN_COUNT: &[u8] = b"256";

const RECORD_BYTES: usize = 1 << 20;

/// How often a key whose type keeps changing is read before it is left out.
const READ_ATTEMPTS_MAX: usize = 10;

/// The importer packs the ops of the imported keys into records, and appends those to a new log.
pub struct Importer<'f> {
    pub log: LogCopy<'f>,
    /// The ops of the next record.
    pub ops: OpBuffer,
    pub sequence: u64,
    pub time_micros: u64,
    pub report: ImportReport,
    pub defaults: Config,
}

impl Importer<'_> {
    pub fn copy_database(
        &mut self,
        reader: &mut KeyReader,
        number: u64,
        progress: &mut dyn FnMut(u64),
    ) -> Result {
        let Ok(db) = u8::try_from(number) else {
            let name = format!("database {number}");
            self.report
                .leave_out(None, name.as_bytes(), "Ruvio has at most 256 databases");
            return Ok(());
        };
        self.report
            .require("databases", usize::from(db) + 1, self.defaults.databases);
        // The databases come in order, and a cluster or a proxy may refuse `SELECT` altogether.
        if db > 0 {
            reader
                .connection
                .query::<()>(&[b"SELECT", db.to_string().as_bytes()])?;
        }
        let mut cursor = b"0".to_vec();
        loop {
            let keys;
            (cursor, keys) = reader
                .connection
                .query(&[b"SCAN", &cursor, b"COUNT", SCAN_COUNT])?;
            self.copy_keys(reader, db, keys)?;
            progress(self.report.keys);
            if cursor == b"0" {
                return Ok(());
            }
        }
    }

    fn copy_keys(&mut self, reader: &mut KeyReader, db: u8, mut keys: Vec<Vec<u8>>) -> Result {
        for _ in 0..READ_ATTEMPTS_MAX {
            reader.read(&std::mem::take(&mut keys), |key, outcome| {
                match outcome {
                    KeyOutcome::Found(contents, deadline) => {
                        self.write(db, key, &contents, deadline)?
                    }
                    KeyOutcome::Changed => keys.push(key.into()),
                    KeyOutcome::LeftOut(reason) => {
                        self.report.leave_out(Some(db.into()), key, reason)
                    }
                }
                Ok(())
            })?;
            if keys.is_empty() {
                break;
            }
        }
        for key in keys {
            self.report
                .leave_out(Some(db.into()), &key, "its type keeps changing");
        }
        Ok(())
    }

    fn write(&mut self, db: u8, key: &[u8], contents: &KeyValue, deadline: Option<u64>) -> Result {
        self.report
            .require("max-key-bytes", key.len(), self.defaults.max_key_bytes);
        self.report.require(
            "max-value-bytes",
            contents.longest(),
            self.defaults.max_value_bytes,
        );
        // `SCAN` may have returned the key before, so any earlier copy is deleted.
        let mut written = self.emit(db, key, KeyEdit::Delete.into());
        let mut is_there = false;
        contents.emit_changes(|change| {
            is_there = true;
            if written.is_ok() {
                written = self.emit(db, key, change);
            }
        });
        written?;
        if is_there && deadline.is_some() {
            self.emit(db, key, KeyEdit::SetDeadline(deadline).into())?;
        }
        self.report.keys += u64::from(is_there);
        Ok(())
    }

    fn emit(&mut self, db: u8, key: &[u8], change: Change) -> Result {
        self.ops.push(&Op {
            cause: Cause::Command,
            db,
            key,
            change,
        });
        if self.ops.len() >= RECORD_BYTES {
            self.end_record()
        } else {
            Ok(())
        }
    }

    pub fn end_record(&mut self) -> Result {
        if self.ops.len() > RECORD_BYTES_MAX {
            return Err(Error::Refused(
                "the source has a key with more than 1 GiB in one element".into(),
            ));
        }
        if !self.ops.is_empty() {
            self.sequence += 1;
            let sequence = self.sequence;
            let time_micros = self.time_micros;
            let ops = self.ops.bytes();
            self.log.push(&Record {
                sequence,
                time_micros,
                follows_clock_break: false,
                ops,
            })?;
            self.ops.clear();
        }
        Ok(())
    }
}
