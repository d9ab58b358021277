//! These types declare the command line. Their fields' doc comments are the text of `--help`.

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use clap::{Args, Parser, ValueEnum};
use wal_tools::{Cursor, RecoveryTarget, Time};

use crate::time::{parse_duration, parse_interval, parse_time};

const EXAMPLES: &str = "\
Examples:
  wal-tools verify data
  wal-tools dump data --match 'user:7' --since '10m ago'
  wal-tools backup data backup --follow --keep 7d
  wal-tools backup redis://db1:6379 s3://vault/ruvio --follow --key-file backup.key
  wal-tools restore backup recovered --until '2026-03-01 14:30'
  wal-tools import redis://127.0.0.1:6379 data";

const NOTATION: &str = "\
TIME is RFC 3339, '2026-03-01 14:30' in local time, Unix seconds or milliseconds, or '10m ago'.
A backup is a directory, or s3://bucket/prefix with the usual AWS_* variables.
CURSOR is generation:shard:sequence, or shard:sequence in the current generation.
Exit status: 0 done or healthy; 1 damage found or request refused; 2 wrong usage or path.";

/// Inspects, verifies, repairs, compacts, backs up and restores Ruvio's log.
#[derive(Parser)]
#[command(version, after_help = format!("{EXAMPLES}\n\n{NOTATION}"))]
pub struct Options {
    /// Gives the same facts as JSON
    #[arg(long, global = true)]
    pub json: bool,
    /// Encrypts and decrypts a backup with the key in this file
    #[arg(long, global = true, value_name = "FILE")]
    pub key_file: Option<PathBuf>,
    #[command(subcommand)]
    pub command: Subcommand,
}

/// Each variant is a subcommand.
#[derive(clap::Subcommand)]
pub enum Subcommand {
    /// Lists the files, and the cursors and times that can be restored to
    Inspect {
        /// A data directory or a backup
        dir: PathBuf,
        /// Adds which ops and key prefixes fill the log
        #[arg(long)]
        stats: bool,
    },
    /// Checks every checksum, and that it all replays
    Verify {
        /// A data directory or a backup
        dir: PathBuf,
        /// Leaves out the replay, which needs the memory and time of a server's start
        #[arg(long)]
        checksums_only: bool,
    },
    /// Prints the ops in the log
    #[command(after_help = NOTATION)]
    Dump(Dump),
    /// Prints each shard's fingerprint of keys, values and deadlines
    #[command(after_help = NOTATION)]
    Digest {
        /// A data directory or a backup
        dir: PathBuf,
        /// As of this record
        #[arg(long, value_name = "CURSOR")]
        to: Option<Cursor>,
    },
    /// Mends a damaged data directory or backup. With no option it only says what it would do
    Repair(RepairArgs),
    /// Folds the log into a snapshot, and removes the history that this covers
    Compact {
        /// A data directory that is not in use
        dir: PathBuf,
        /// Redistributes the keys over this many shards, in equal runs of slots, as a new generation
        #[arg(long, value_name = "N", value_parser = clap::value_parser!(u8).range(1..=wal_tools::SHARDS_MAX as i64))]
        shards: Option<u8>,
    },
    /// Copies what is new to a backup, while the server runs
    #[command(
        after_help = "A server's password can be given in REDISCLI_AUTH, and the coordinators' in RUVIO_COORDINATOR_SECRET."
    )]
    Backup(BackupArgs),
    /// Makes a new data directory, with the latest data or that of some moment
    #[command(after_help = NOTATION)]
    Restore(Restore),
    /// Copies a running Redis or Valkey into a new data directory
    #[command(
        after_help = "The password can also be given in REDISCLI_AUTH, where other users cannot see it."
    )]
    Import {
        /// redis://[user:password@]host[:port], or rediss:// for TLS
        url: String,
        /// A new or empty directory
        dir: PathBuf,
    },
    /// Writes a new key for --key-file
    Keygen {
        /// A file that does not exist yet
        file: PathBuf,
    },
    /// Prints a script that completes these commands in a shell
    Completions { shell: clap_complete::Shell },
}

/// These are the arguments of `wal-tools dump`.
#[derive(Args)]
pub struct Dump {
    /// A data directory or a backup
    pub dir: PathBuf,
    /// Only this shard
    #[arg(long, value_name = "N")]
    pub shard: Option<usize>,
    /// Starts after this record
    #[arg(long, value_name = "CURSOR")]
    pub from: Option<Cursor>,
    /// Ends with this record
    #[arg(long, value_name = "CURSOR")]
    pub to: Option<Cursor>,
    /// Only records of this time or later
    #[arg(long, value_name = "TIME", value_parser = parse_time)]
    pub since: Option<Time>,
    /// Only records of this time or earlier
    #[arg(long, value_name = "TIME", value_parser = parse_time)]
    pub until: Option<Time>,
    /// Only these keys, and the flushes and swaps, which touch any key
    #[arg(long = "match", value_name = "GLOB")]
    pub pattern: Option<OsString>,
    /// Goes on as the log grows
    #[arg(long)]
    pub follow: bool,
    /// Starts with the newest snapshot, so that the output builds the whole data set
    #[arg(long, conflicts_with_all = ["from", "since"])]
    pub base: bool,
    /// Names the records that cannot be read, and goes on after them
    #[arg(long, conflicts_with = "follow")]
    pub skip_damage: bool,
    #[arg(long, value_enum, default_value_t = Format::Text, conflicts_with = "json")]
    pub format: Format,
}

/// `dump` prints ops in one of these formats.
#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Format {
    /// A line for each op, with control bytes escaped
    Text,
    /// An object for each op, one to a line
    Json,
    /// Commands for `redis-cli --pipe`
    Resp,
}

/// These are the arguments of `wal-tools repair`.
#[derive(Args)]
pub struct RepairArgs {
    /// A data directory or a backup that is not in use
    pub dir: PathBuf,
    /// Takes the damaged parts from a backup, a server's URL, or another copy of the same history
    #[arg(long, value_name = "OTHER")]
    pub from: Option<PathBuf>,
    /// Repairs it from its own files, if that loses nothing
    #[arg(long)]
    pub apply: bool,
    /// Repairs it even if records go, and accepts a backup's gaps
    #[arg(long)]
    pub accept_loss: bool,
}

/// These are the arguments of `wal-tools backup`.
#[derive(Args)]
pub struct BackupArgs {
    /// A data directory, a backup, redis://host:port, or redis+sentinel://host:port,host:port/group
    pub source: PathBuf,
    /// A directory or s3://bucket/prefix that is empty, or holds a backup of the same history
    pub dest: PathBuf,
    /// Goes on copying until SIGTERM or SIGINT
    #[arg(long)]
    pub follow: bool,
    /// How far behind --follow may be
    #[arg(long, value_name = "DURATION", value_parser = parse_interval, default_value = "1s", requires = "follow")]
    pub interval: Duration,
    /// Drops what no restore in this window needs, as in 7d or 36h
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    pub keep: Option<Duration>,
    /// Decrypts the source with this key, so that --key-file applies only to the destination
    #[arg(long, value_name = "FILE")]
    pub source_key_file: Option<PathBuf>,
}

/// These are the arguments of `wal-tools restore`.
#[derive(Args)]
pub struct Restore {
    /// A backup, or a data directory that is not in use
    pub src: PathBuf,
    /// A new or empty directory
    pub dir: PathBuf,
    /// The data as it was at this time
    #[arg(long, value_name = "TIME", value_parser = parse_time, group = "target")]
    until: Option<Time>,
    /// The data just after this record
    #[arg(long, value_name = "CURSOR", group = "target")]
    to: Option<Cursor>,
    /// The data just before this record
    #[arg(long, value_name = "CURSOR", group = "target")]
    before: Option<Cursor>,
}

impl Restore {
    pub fn target(&self) -> RecoveryTarget {
        let chosen = self
            .until
            .map(RecoveryTarget::Until)
            .or(self.to.map(RecoveryTarget::To))
            .or(self.before.map(RecoveryTarget::Before));
        chosen.unwrap_or(RecoveryTarget::Latest)
    }
}
