//! A replica opens links to its primary, and requests logs and snapshots on them.

use std::io::{Error, Result};

use super::full_resync::FullResync;
use crate::clock::Clock;
use crate::config::{Config, Endpoint};
use crate::log::{Lineage, LogPoint};
use crate::net::link::unexpected_message;
use crate::replication::environment::{Environment, Link};
use crate::replication::wire::{Handshake, Requester, ToPrimary, ToReplica};

/// The dialer holds what a replica needs to open links to its primary, and makes the requests on
/// them.
#[derive(Clone)]
pub struct PrimaryDialer<E> {
    pub environment: E,
    pub primary: Endpoint,
    pub requester: Requester,
    pub config: Config,
}

impl<E: Environment> PrimaryDialer<E> {
    /// Opens a link to one shard of the primary, and checks that the two servers are compatible.
    async fn handshake(&self, shard: usize) -> Result<(E::Link, Handshake)> {
        let config = &self.config;
        let address = self.primary.for_shard(shard, config.shards);
        let mut link = self.environment.dial(&address).await?;
        let ToReplica::Handshake(handshake) = link.next().await?.decode()? else {
            return Err(unexpected_message());
        };
        let shards = handshake.lineage.shard_count();
        let databases = handshake.databases;
        let mismatch = if shards != Some(config.shards) {
            let shards = shards.unwrap_or(0);
            format!("it has {shards} shards, and this server {}", config.shards)
        } else if handshake.shard != shard {
            format!(
                "the port for shard {shard} is that of its shard {}",
                handshake.shard
            )
        } else if databases > config.databases {
            format!("it has {databases} databases. Start with --databases {databases}")
        } else {
            return Ok((link, handshake));
        };
        Err(Error::other(mismatch))
    }

    /// Opens a link to every shard of the primary. Fails unless all report the same history.
    pub async fn handshake_all(&self) -> Result<(Vec<E::Link>, Vec<Handshake>)> {
        let mut links = Vec::new();
        let mut handshakes = Vec::<Handshake>::new();
        for shard in 0..self.config.shards {
            let (link, handshake) = self.handshake(shard).await?;
            check_lineage(
                &handshake,
                &handshakes.first().unwrap_or(&handshake).lineage,
            )?;
            links.push(link);
            handshakes.push(handshake);
        }
        Ok((links, handshakes))
    }

    /// Requests the logs after `log_ends`. Returns `false` if one of the primary's logs has
    /// diverged from the local log.
    pub async fn request_logs(&self, links: &mut [E::Link], log_ends: &[LogPoint]) -> Result<bool> {
        for (link, &after) in links.iter_mut().zip(log_ends) {
            let from = self.requester.clone();
            link.send(&ToPrimary::Log { after, from }).await?;
            match link.next().await?.decode()? {
                ToReplica::Accepted => {}
                ToReplica::Diverged => return Ok(false),
                ToReplica::Refused(reason) => return Err(Error::other(reason)),
                _ => return Err(unexpected_message()),
            }
        }
        Ok(true)
    }

    /// Adds to `resync` a snapshot of `shard` that includes record `at_least`.
    pub async fn download_snapshot(
        &self,
        shard: usize,
        lineage: &Lineage,
        at_least: u64,
        mut resync: FullResync,
    ) -> Result<FullResync> {
        let (mut link, handshake) = self.handshake(shard).await?;
        check_lineage(&handshake, lineage)?;
        let from = self.requester.clone();
        link.send(&ToPrimary::Snapshot { at_least, from }).await?;
        loop {
            let body = link.next().await?;
            let store = move |_: &dyn Clock| {
                let (stored, has_ended) = match body.decode()? {
                    ToReplica::SnapshotPiece([]) => (Ok(()), false),
                    ToReplica::SnapshotPiece(piece) => (resync.add(piece), false),
                    ToReplica::SnapshotEnd => (resync.end_snapshot(), true),
                    ToReplica::Refused(reason) => return Err(Error::other(reason)),
                    _ => return Err(unexpected_message()),
                };
                stored.map(|()| (resync, has_ended)).map_err(Error::other)
            };
            match self.environment.blocking(store).await?? {
                (finished, true) => return Ok(finished),
                (unfinished, false) => resync = unfinished,
            }
        }
    }
}

fn check_lineage(handshake: &Handshake, expected: &Lineage) -> Result<()> {
    if handshake.lineage != *expected {
        return Err(Error::other("its history has just changed"));
    }
    Ok(())
}
