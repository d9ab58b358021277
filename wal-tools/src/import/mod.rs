//! `wal-tools import` copies a running Redis or Valkey into a new data directory. The keys go into
//! a log, which is then compacted like any other, so the data need not fit in memory.

mod connection;
mod importer;
mod pairs;
mod reader;
mod report;
mod stream;
mod values;

use std::collections::BTreeMap;
use std::path::Path;

use redis::{InfoDict, Value};
use ruvio::config::Config;
use ruvio::log::layout::RESTORED_MANIFEST;
use ruvio::log::{
    Generation, LogCopy, LogPoint, Manifest, Position, SegmentLink, ShardFiles, publish_manifest,
};
use ruvio::record::OpBuffer;

use self::connection::{RedisConnection, parse};
use self::importer::Importer;
use self::reader::KeyReader;
pub use self::report::{ImportReport, LeftOut};
use crate::error::{Error, Result};
use crate::fresh_shard::compact_to_fresh_shard;
use crate::history::KeyOwners;
use crate::tools::Tools;

impl Tools {
    /// Imports the server at `url` into a new data directory at `root`. `progress` is called with
    /// the number of keys copied, and the number that the source had at the start.
    pub fn import(
        &self,
        url: &str,
        password: Option<&str>,
        root: &Path,
        mut progress: impl FnMut(u64, u64),
    ) -> Result<ImportReport> {
        let mut reader = KeyReader::new(RedisConnection::open(url, password)?)?;
        let before: InfoDict = reader.connection.query(&[b"INFO"])?;
        check_has_data(&before)?;
        self.check_is_unused(root)?;
        let identity = self.rng.borrow_mut().u128(..).to_le_bytes();
        let (lock, storage_dir) = self.prepare_new_data_dir(root, identity, 1)?;
        let generation = self.clock.now_ms().max(1);
        let mut importer = Importer {
            log: LogCopy::new(
                &storage_dir,
                0,
                generation,
                SegmentLink::at(LogPoint::default()),
            ),
            ops: OpBuffer::default(),
            sequence: 0,
            time_micros: self.clock.now_micros(),
            report: ImportReport::default(),
            defaults: Config::default(),
        };
        report_non_key_data(&mut reader.connection, &before, &mut importer.report)?;
        let databases = databases(&before);
        let total = databases.values().sum();
        for &db in databases.keys() {
            importer.copy_database(&mut reader, db, &mut |done| progress(done, total))?;
        }
        importer.end_record()?;
        let after: InfoDict = reader.connection.query(&[b"INFO"])?;
        check_has_data(&after)?;
        let differs = |field: &&str| before.get::<String>(field) != after.get(field);
        let mut report = importer.report;
        report.source_may_have_changed = ["rdb_changes_since_last_save", "rdb_last_save_time"]
            .iter()
            .any(differs);

        let read = ShardFiles {
            synced: importer.sequence,
            segments: importer.log.finish()?,
            ..ShardFiles::default()
        };
        let seal = read.segments.last().and_then(|last| last.seal);
        let end = Position {
            point: seal.expect("a copy has a sealed segment").last,
            time_micros: importer.time_micros,
        };
        let (files, digest) = compact_to_fresh_shard(
            storage_dir.shard(0, &read),
            end,
            &storage_dir,
            generation,
            0,
            &KeyOwners::default(),
            self.cores,
        )?;
        for file in read.files() {
            storage_dir.remove_unneeded(0, file);
        }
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

/// Refuses a source that would answer as if it had no data, or with stale data.
fn check_has_data(info: &InfoDict) -> Result {
    let is = |field, value: &str| {
        info.get::<String>(field)
            .is_some_and(|found| found == value)
    };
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

/// Returns the number of keys in each of the source's databases.
fn databases(info: &InfoDict) -> BTreeMap<u64, u64> {
    let database = |name: &String| {
        let db = name.strip_prefix("db")?.parse().ok()?;
        let figures = info.get::<String>(name)?;
        let keys = figures
            .split(',')
            .find_map(|figure| figure.strip_prefix("keys=")?.parse().ok());
        Some((db, keys.unwrap_or(0)))
    };
    info.keys().filter_map(database).collect()
}

fn report_non_key_data(
    connection: &mut RedisConnection,
    info: &InfoDict,
    report: &mut ImportReport,
) -> Result {
    // The server port of a Ruvio with several shards has all keys, unless it is in a cluster too.
    let is_whole = info.get::<String>("ruvio_shard_id").as_deref() == Some("all")
        && !info.contains_key(&"ruvio_cluster_group");
    if info.get("cluster_enabled") == Some(1) && !is_whole {
        connection.query::<()>(&[b"READONLY"])?;
        report.leave_out(None, b"other nodes", "the source is one node of a cluster");
    }
    if info.get::<u64>("number_of_libraries") > Some(0) {
        for library in connection.query::<Vec<BTreeMap<String, Value>>>(&[b"FUNCTION", b"LIST"])? {
            let name: Vec<u8> = parse(library.get("library_name").cloned().unwrap_or_default())?;
            report.leave_out(
                None,
                &name,
                "it is a library of functions, which must be loaded again with FUNCTION LOAD",
            );
        }
    }
    Ok(())
}
