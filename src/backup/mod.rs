//! This is the server's part in backups, which `wal-tools` makes. `docs/BACKUP.md` is the manual.
//!
//! A backup needs the log's files, and needs to know how far they are committed and up to date, which
//! is the `LogExtent`. A tool on the same machine finds that in a file. A tool elsewhere gets both on
//! a link: `wire` has its messages, `serve` is the server's end, and `client` is the tool's.

mod age;
mod client;
mod command;
mod extent;
mod extent_file;
mod serve;
mod wire;

pub use self::age::NAME_PREFIX;
pub(crate) use self::age::backup_ages;
pub use self::client::{BackupClient, ServerAddress, TlsOptions};
pub(crate) use self::command::COMMANDS;
pub use self::extent::{LogExtent, ShardExtent};
pub use self::extent_file::EXTENT_INTERVAL;
pub(crate) use self::extent_file::publish_extent;
pub(crate) use self::serve::serve_backup;
pub use self::wire::{FileId, FileLengths, Listing, READ_BYTES_MAX};
