//! This library does the work of the `wal-tools` program, whose command line is in `cli/`.
//!
//! Each subcommand is a method of [`Tools`] that returns a report, and has a file or a folder of
//! its name. Start with `history/`, which opens a data directory or a backup for all of them.
//!
//! The program's output is stable, and this API is not.

// The parts that several subcommands share.
mod damage;
mod error;
mod event;
mod fresh_shard;
mod history;
mod json;
mod new_data_dir;
mod omission;
mod paths;
mod record_range;
mod remote;
mod salvage;
mod storage;
mod tools;

// The subcommands.
mod backup;
mod compact;
mod digest;
mod dump;
mod import;
mod inspect;
mod repair;
mod restore;
mod verify;

pub use ruvio::record::Cursor;
pub use ruvio::routing::SHARDS_MAX;

pub use self::backup::{Backup, BackupReport};
pub use self::compact::CompactReport;
pub use self::damage::Damage;
pub use self::digest::ShardDigest;
pub use self::dump::DumpOptions;
pub use self::error::{Error, Result};
pub use self::event::{Event, EventSink};
pub use self::history::{RecoveryPoint, RecoveryTarget, RestorableRange, Time};
pub use self::import::{ImportReport, LeftOut};
pub use self::inspect::{InspectReport, LogStats, Tally};
pub use self::json::serialize_bytes;
pub use self::omission::Omission;
pub use self::record_range::RecordRange;
pub use self::repair::{Repair, RepairMode, RepairReport};
pub use self::restore::RestoreReport;
pub use self::storage::{Key, KeyUse};
pub use self::tools::Tools;
pub use self::verify::VerifyReport;
