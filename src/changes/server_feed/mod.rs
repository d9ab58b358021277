//! On the server port, one feed reads the logs of all shards. Its cursor is the shards' cursors,
//! joined by commas. Its steps read files, so they must not run on a shard's thread.
//!
//! The logs are read in turns, and only two kinds of record have to wait for another log. The record
//! with which slots arrive waits until their source has been read to its last write to them. The
//! record of a flush waits until all logs have come to that flush, which is then one event.

mod barrier;
mod feed;
mod position;

pub use self::feed::ServerFeed;
