//! The source of a backup is a data directory, a running server, or another backup.

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use ruvio::backup::{EXTENT_INTERVAL, LogExtent};
use ruvio::log::{IoContext, StoredShard};

use crate::error::Result;
use crate::history::{LogChain, StoredHistory};
use crate::remote::{RemoteServer, is_server_url};
use crate::tools::Tools;

/// A single run waits this long for its source to show that it is up to date. That covers two of an
/// idle primary's heartbeats.
const FRESHNESS_TIMEOUT: Duration = Duration::from_millis(2500);

/// A source is opened anew for each run.
pub enum Source {
    Files(PathBuf),
    Server(RemoteServer),
}

/// How up to date a source is.
#[derive(Clone, Copy, PartialEq)]
pub enum Freshness {
    /// The source has every write that was acknowledged before it was asked.
    Current,
    /// A server is running there, and may lack writes, as a replica without its primary does.
    Behind,
    /// No server is running there, so nothing more will be committed.
    Stopped,
}

/// One chain of a source, with the part of it that may be copied.
pub struct SourceChain<'a> {
    pub history: &'a StoredHistory,
    pub chain: &'a LogChain,
    /// For each shard, the last record that may be copied.
    pub limits: Vec<u64>,
}

impl Source {
    pub fn new(path_or_url: &Path) -> Result<Self> {
        Ok(if is_server_url(path_or_url) {
            Self::Server(RemoteServer::connect(path_or_url)?)
        } else {
            Self::Files(path_or_url.into())
        })
    }

    pub fn open(&self, tools: &Tools) -> Result<StoredHistory> {
        match self {
            Self::Files(root) => {
                let mut history = StoredHistory::open(tools, root)?;
                history.is_served =
                    !history.is_backup && !is_closed(&history) && tools.is_locked(root)?;
                Ok(history)
            }
            Self::Server(server) => StoredHistory::open_server(tools, server),
        }
    }

    fn extent(&self, tools: &Tools) -> Result<Option<LogExtent>> {
        Ok(match self {
            Self::Files(root) => LogExtent::read(&*tools.disk, root)?,
            Self::Server(server) => Some(
                server
                    .client()
                    .list()
                    .trying_to("read", &server.root)?
                    .extent,
            ),
        })
    }

    /// Waits until a server shows that it has all writes acknowledged before this call. The
    /// server's times are compared only with each other, since the tool's clock may differ.
    pub fn await_freshness(&self, tools: &Tools, opened: &StoredHistory) -> Result<Freshness> {
        let Some(first) = opened
            .extent
            .as_ref()
            .map(|_| self.extent(tools))
            .transpose()?
            .flatten()
        else {
            return Ok(Freshness::Current);
        };
        if !opened.is_served && is_closed(opened) {
            return Ok(Freshness::Stopped);
        }
        // The first new sample may have begun before this call, and the second cannot have.
        let mut samples = vec![first.sampled_micros];
        let mut complete_until = vec![first.complete_until_micros()];
        let deadline = Instant::now() + FRESHNESS_TIMEOUT;
        while let Some(extent) = self.extent(tools)? {
            samples.push(extent.sampled_micros);
            samples.dedup();
            complete_until.push(extent.complete_until_micros());
            complete_until.dedup();
            if samples
                .get(2)
                .is_some_and(|start| extent.complete_until_micros() >= *start)
            {
                return Ok(Freshness::Current);
            }
            if Instant::now() >= deadline {
                break;
            }
            std::thread::sleep(EXTENT_INTERVAL / 5);
        }
        Ok(match samples.len() {
            // A server that hangs, or is still recovering, holds the directory's lock.
            1 if !opened.is_remote && !tools.is_locked(opened.root())? => Freshness::Stopped,
            // The replica keeps hearing from a primary whose clock is behind its own.
            _ if complete_until.len() > 2 => Freshness::Current,
            _ => Freshness::Behind,
        })
    }
}

/// Returns whether a data directory's server has shut down cleanly.
fn is_closed(history: &StoredHistory) -> bool {
    let shards = &history.newest().manifest.shards;
    shards.iter().all(|files| files.is_closed)
}

impl<'a> SourceChain<'a> {
    /// Returns whether this is a backup's chain that ends at `sequence`, and is known to lack later records.
    pub fn is_truncated_at(&self, shard: usize, sequence: u64) -> bool {
        let fault = self.history.catalog_fault.as_ref();
        let was_cut_short =
            fault.is_some_and(|it| it.lacks_latest) && self.chain == self.history.newest();
        let end = self.chain.ends.get(shard);
        end.is_some_and(|end| end.point.sequence == sequence)
            && (was_cut_short || self.chain.is_truncated(shard))
    }

    /// Returns the chains of a source. With `takes_all`, a data directory's log is taken beyond its
    /// commit point, because a server that has stopped may have acknowledged more than it noted.
    pub fn all(history: &'a StoredHistory, takes_all: bool) -> impl Iterator<Item = Self> {
        let is_limiting =
            move |extent: &&LogExtent| history.is_remote || extent.has_commit_point && !takes_all;
        history.chains().iter().map(move |chain| {
            let limit = |shard: usize| match (
                chain.ends.get(shard),
                history.extent.as_ref().filter(is_limiting),
            ) {
                (Some(end), _) => end.point.sequence,
                (None, Some(extent)) => extent.shards[shard].last,
                (None, None) => u64::MAX,
            };
            Self {
                history,
                chain,
                limits: history.shards().map(limit).collect(),
            }
        })
    }

    pub fn log(&self, shard: usize) -> StoredShard<'a> {
        self.history.log(self.chain, shard)
    }

    pub fn generation(&self) -> u64 {
        self.chain.manifest.generation()
    }
}
