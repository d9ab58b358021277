//! One attempt at following a primary makes the handshakes, rewinds or resyncs if they call for it,
//! and then receives the logs.

use std::convert::Infallible;
use std::io::Error;
use std::sync::atomic::Ordering::Acquire;
use std::task::Poll;
use std::time::Duration;

use tokio::time::sleep;

use super::state::{FollowInterrupt, Supervisor};
use crate::config::Endpoint;
use crate::net::link::OutboundLink;
use crate::replication::replica::{
    FollowPlan, FullResync, LocalLog, PrimaryDialer, YieldPolicy, receive,
};
use crate::replication::wire::{Handshake, ToPrimary};
use crate::runtime::ShardHandle;

/// How often the supervisor checks whether the shards have caught up.
const CATCH_UP_POLL_INTERVAL: Duration = Duration::from_millis(5);

impl Supervisor {
    /// Follows `primary` until the link fails or the role changes.
    pub(super) async fn follow(
        &mut self,
        primary: &Endpoint,
    ) -> Result<Infallible, FollowInterrupt> {
        loop {
            let dialer = PrimaryDialer {
                primary: primary.clone(),
                own_address: self.shards.first.shard.borrow().context.own_address(),
                config: self.shards.config(),
                tls: self.shards.first.tls.clone(),
            };
            let log_ends = self.shards.sync_log_ends().await?;
            let (mut links, handshakes) = self.unless_interrupted(dialer.handshake_all()).await?;
            let lineage = &handshakes[0].lineage;
            let manifest = &self.shards.dir.manifest();
            let policy = match &self.file.assigned {
                Some(assigned) => YieldPolicy::Assigned(assigned),
                None if self.yields => YieldPolicy::Any,
                None => YieldPolicy::Successors,
            };
            let local = LocalLog {
                manifest,
                log_ends: &log_ends,
            };
            let sets_aside = match local.plan(&handshakes, policy) {
                FollowPlan::Refuse(reason) => return Err(Error::other(reason).into()),
                FollowPlan::Supersede => {
                    let superseded = ToPrimary::Superseded(manifest.generation());
                    links[0].send(&superseded).await?;
                    let reason =
                        "it is of an older generation, and has been told to take no writes";
                    return Err(Error::other(reason).into());
                }
                FollowPlan::FullResync { sets_aside } => sets_aside,
                plan @ FollowPlan::Rewind(_) => {
                    self.align(plan, lineage).await?;
                    continue;
                }
                plan => {
                    // The local list of generations changes only once the checksums have agreed.
                    let request = dialer.request_logs(&mut links, &log_ends);
                    if self.unless_interrupted(request).await? {
                        self.align(plan, lineage).await?;
                        return self.receive_logs(links, &handshakes).await;
                    }
                    if !self.yields {
                        let reason = "its records differ from this server's, as after a copy by \
                                      hand. REPLICAOF ... YIELD sets this server's aside";
                        return Err(Error::other(reason).into());
                    }
                    true
                }
            };
            drop(links);
            self.full_resync(&dialer, &handshakes, local.is_empty(), sets_aside)
                .await?;
        }
    }

    /// Replaces the local data with the primary's snapshots. Data is replaced only by data that is
    /// no older, but an empty server takes whichever snapshots the primary has.
    async fn full_resync(
        &mut self,
        dialer: &PrimaryDialer,
        handshakes: &[Handshake],
        is_empty: bool,
        sets_aside: bool,
    ) -> Result<(), FollowInterrupt> {
        tracing::info!("starting a full resync from {}", dialer.primary);
        let ends = Vec::from_iter(handshakes.iter().map(|handshake| handshake.synced));
        let log_ends = self.shards.sync_log_ends().await?;
        let mut resync = FullResync::new(self.shards.dir.clone(), handshakes[0].lineage.clone());
        self.begin_loading().await;
        for (shard, (end, point)) in ends.iter().zip(log_ends).enumerate() {
            if !is_empty && !sets_aside && point.sequence >= *end {
                resync.keep_shard();
                continue;
            }
            let at_least = if is_empty { 0 } else { *end };
            let download =
                dialer.download_snapshot(shard, &handshakes[0].lineage, at_least, resync);
            resync = self.unless_interrupted(download).await?;
        }
        if is_empty {
            self.save(|file| file.complete_at = ends).await?;
        }
        let install = move |_: &_, now_ms| resync.install(sets_aside, now_ms);
        self.shards.reopen(install).await?;
        self.yields = false;
        self.publish().await;
        Ok(())
    }

    /// Starts a receiver on each shard, and reports the link as up once the shards have reached the
    /// records that make their data complete.
    async fn receive_logs(
        &mut self,
        links: Vec<OutboundLink>,
        handshakes: &[Handshake],
    ) -> Result<Infallible, FollowInterrupt> {
        let mut receivers = Vec::new();
        for (shard, link) in links.into_iter().enumerate() {
            let work = async move |handle: &ShardHandle| receive(handle, link).await;
            receivers.push(Box::pin(self.shards.start_on(shard, work)));
        }
        let mut any_failure = std::future::poll_fn(|context| {
            let mut polls = receivers
                .iter_mut()
                .map(|receiver| receiver.as_mut().poll(context));
            polls.find(Poll::is_ready).unwrap_or(Poll::Pending).map(Err)
        });
        self.yields = false;
        self.role_state.client_address = handshakes[0].client_address.clone();

        // A later primary may have fewer records than the primary that the full resync came from.
        let goal = |(end, handshake): (&u64, &Handshake)| {
            if handshake.is_primary {
                handshake.synced.min(*end)
            } else {
                *end
            }
        };
        let joins_in_sync = self.file.assigned.is_some() && handshakes[0].is_primary;
        let goals = if joins_in_sync && !self.file.is_in_sync {
            Vec::from_iter(handshakes.iter().map(|handshake| handshake.synced))
        } else {
            Vec::from_iter(self.file.complete_at.iter().zip(handshakes).map(goal))
        };
        let server_state = self.shards.server_state();
        let synced = || {
            server_state
                .shards
                .iter()
                .map(|status| status.synced_sequence.load(Acquire))
        };
        while synced().zip(&goals).any(|(synced, goal)| synced < *goal) {
            self.unless_interrupted(async {
                tokio::select! {
                    failure = &mut any_failure => failure.map(|never: Infallible| match never {}),
                    () = sleep(CATCH_UP_POLL_INTERVAL) => Ok(()),
                }
            })
            .await?;
        }
        self.save(|file| {
            file.complete_at.clear();
            file.is_in_sync |= joins_in_sync;
        })
        .await?;
        self.role_state.is_link_up = true;
        self.role_state.last_error = None;
        self.publish().await;
        tracing::info!("the link to the primary is up");
        self.unless_interrupted::<Infallible>(any_failure).await
    }
}
