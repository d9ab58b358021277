//! Copies a running Redis or Valkey into a new data directory. The keys go into a log, which is
//! then folded like any other, so the data need not fit in memory.

mod reader;
mod source;
mod values;

use std::collections::BTreeMap;
use std::path::Path;

use redis::{InfoDict, Value};
use serde::Serialize;

use self::reader::{Finding, Reader};
use self::source::Source;
use self::values::Contents;
use super::compact::fold_afresh;
use super::owners::Owners;
use super::{Error, Result, Tools, serialize_bytes};
use ruvio::config::Config;
use ruvio::log::layout::RESTORED_MANIFEST;
use ruvio::log::{
    Generation, LogCopy, LogPoint, Manifest, Position, SegmentLink, ShardFiles, publish_manifest,
};
use ruvio::record::{Cause, Change, KeyEdit, Op, OpBuffer, RECORD_BYTES_MAX, Record};

const KEYS_PER_ROUND: &[u8] = b"256";
const LISTED_MAX: usize = 100_000;
const RECORD_BYTES: usize = 1 << 20;
/// For a key whose type keeps changing.
const ATTEMPTS: usize = 10;

#[derive(Debug, Default, Serialize)]
pub struct Import {
    /// `SCAN` can give one twice, while the source's table shrinks.
    pub keys: u64,
    /// The first of them, if there are very many.
    pub left_out: Vec<LeftOut>,
    pub left_out_count: u64,
    /// The least values that the data calls for, by flag, where the default is less.
    pub settings: BTreeMap<&'static str, usize>,
    pub source_may_have_changed: bool,
    pub digest: String,
}

#[derive(Debug, Serialize)]
pub struct LeftOut {
    /// `None` for what is no key.
    pub db: Option<u64>,
    #[serde(serialize_with = "serialize_bytes")]
    pub name: Vec<u8>,
    pub reason: String,
}

impl Import {
    fn leave_out(&mut self, db: Option<u64>, name: &[u8], reason: impl Into<String>) {
        let (name, reason) = (name.into(), reason.into());
        self.left_out_count += 1;
        if self.left_out.len() < LISTED_MAX {
            self.left_out.push(LeftOut { db, name, reason });
        }
    }

    fn require(&mut self, flag: &'static str, needed: usize, default: usize) {
        if needed > default {
            let value = self.settings.entry(flag).or_default();
            *value = needed.max(*value);
        }
    }
}

impl Tools {
    /// `progress` is told the keys done, and how many there were at the start.
    pub fn import(
        &self,
        url: &str,
        password: Option<&str>,
        root: &Path,
        mut progress: impl FnMut(u64, u64),
    ) -> Result<Import> {
        let mut reader = Reader::new(Source::open(url, password)?)?;
        let before: InfoDict = reader.source.ask(&[b"INFO"])?;
        check_has_data(&before)?;
        self.check_restorable_into(root)?;
        let identity = self.rng.borrow_mut().u128(..).to_le_bytes();
        let (lock, storage_dir) = self.claim(root, identity, 1)?;
        let generation = self.clock.now_ms().max(1);
        let mut copier = Copier {
            log: LogCopy::new(
                &storage_dir,
                0,
                generation,
                SegmentLink::at(LogPoint::default()),
            ),
            ops: OpBuffer::default(),
            sequence: 0,
            time_micros: self.clock.now_micros(),
            report: Import::default(),
            defaults: Config::default(),
        };
        note_what_is_no_key(&mut reader.source, &before, &mut copier.report)?;
        let databases = databases(&before);
        let total = databases.values().sum();
        for &db in databases.keys() {
            copier.copy_database(&mut reader, db, &mut |done| progress(done, total))?;
        }
        copier.end_record()?;
        let after: InfoDict = reader.source.ask(&[b"INFO"])?;
        check_has_data(&after)?;
        let differs = |field: &&str| before.get::<String>(field) != after.get(field);
        let mut report = copier.report;
        report.source_may_have_changed = ["rdb_changes_since_last_save", "rdb_last_save_time"]
            .iter()
            .any(differs);

        let read = ShardFiles {
            synced: copier.sequence,
            segments: copier.log.finish()?,
            ..ShardFiles::default()
        };
        let seal = read.segments.last().and_then(|last| last.seal);
        let end = Position {
            point: seal.expect("a copy has a sealed segment").last,
            time_micros: copier.time_micros,
        };
        let (files, digest) = fold_afresh(
            storage_dir.shard(0, &read),
            end,
            &storage_dir,
            generation,
            0,
            &Owners::default(),
        )?;
        read.files()
            .for_each(|file| storage_dir.remove_unneeded(0, file));
        let manifest = Manifest {
            identity,
            generations: vec![Generation {
                number: generation,
                forks: vec![0],
            }],
            shards: vec![files],
        };
        publish_manifest(&storage_dir, &*lock, RESTORED_MANIFEST, &manifest)?;
        report.digest = digest.to_string();
        Ok(report)
    }
}

/// These would answer as if they had none, or with old data.
fn check_has_data(info: &InfoDict) -> Result {
    let is = |field, value: &str| info.get::<String>(field).is_some_and(|it| it == value);
    let fault = if is("redis_mode", "sentinel") || is("server_mode", "sentinel") {
        "is a sentinel. Give the address of a server"
    } else if is("master_link_status", "down") {
        "is a replica whose link to its primary is down. Promote it, if it has the data that you want"
    } else if is("loading", "1") {
        "is still loading its data"
    } else {
        return Ok(());
    };
    Err(Error::Refused(format!("the source {fault}")))
}

/// With the number of keys in each.
fn databases(info: &InfoDict) -> BTreeMap<u64, u64> {
    let database = |name: &String| {
        let (db, figures) = (
            name.strip_prefix("db")?.parse().ok()?,
            info.get::<String>(name)?,
        );
        let keys = figures
            .split(',')
            .find_map(|it| it.strip_prefix("keys=")?.parse().ok());
        Some((db, keys.unwrap_or(0)))
    };
    info.keys().filter_map(database).collect()
}

fn note_what_is_no_key(source: &mut Source, info: &InfoDict, report: &mut Import) -> Result {
    if info.get("cluster_enabled") == Some(1) {
        source.ask::<()>(&[b"READONLY"])?;
        report.leave_out(None, b"other nodes", "the source is one node of a cluster");
    }
    if info.get::<u64>("number_of_libraries") > Some(0) {
        for library in source.ask::<Vec<BTreeMap<String, Value>>>(&[b"FUNCTION", b"LIST"])? {
            let name: Vec<u8> =
                source::parse(library.get("library_name").cloned().unwrap_or_default())?;
            report.leave_out(
                None,
                &name,
                "it is a library of functions, which Ruvio does not store",
            );
        }
    }
    Ok(())
}

struct Copier<'f> {
    log: LogCopy<'f>,
    /// Of the next record.
    ops: OpBuffer,
    sequence: u64,
    time_micros: u64,
    report: Import,
    defaults: Config,
}

impl Copier<'_> {
    fn copy_database(
        &mut self,
        reader: &mut Reader,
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
                .source
                .ask::<()>(&[b"SELECT", db.to_string().as_bytes()])?;
        }
        let mut cursor = b"0".to_vec();
        loop {
            let keys;
            (cursor, keys) = reader
                .source
                .ask(&[b"SCAN", &cursor, b"COUNT", KEYS_PER_ROUND])?;
            self.copy_keys(reader, db, keys)?;
            progress(self.report.keys);
            if cursor == b"0" {
                return Ok(());
            }
        }
    }

    fn copy_keys(&mut self, reader: &mut Reader, db: u8, mut keys: Vec<Vec<u8>>) -> Result {
        for _ in 0..ATTEMPTS {
            reader.read(&std::mem::take(&mut keys), |key, finding| {
                match finding {
                    Finding::Found(contents, deadline) => {
                        self.write(db, key, &contents, deadline)?
                    }
                    Finding::Changed => keys.push(key.into()),
                    Finding::LeftOut(reason) => self.report.leave_out(Some(db.into()), key, reason),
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

    fn write(&mut self, db: u8, key: &[u8], contents: &Contents, deadline: Option<u64>) -> Result {
        self.report
            .require("max-key-bytes", key.len(), self.defaults.max_key_bytes);
        self.report.require(
            "max-value-bytes",
            contents.longest(),
            self.defaults.max_value_bytes,
        );
        // It may have come before.
        let (mut written, mut is_there) = (self.emit(db, key, KeyEdit::Delete.into()), false);
        contents.describe(|change| {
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
        match self.ops.len() >= RECORD_BYTES {
            true => self.end_record(),
            false => Ok(()),
        }
    }

    fn end_record(&mut self) -> Result {
        if self.ops.len() > RECORD_BYTES_MAX {
            return Err(Error::Refused(
                "the source has a key with more than 1 GiB in one element".into(),
            ));
        }
        if !self.ops.is_empty() {
            self.sequence += 1;
            let (sequence, time_micros, ops) = (self.sequence, self.time_micros, self.ops.bytes());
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
