//! One attempt at following a primary makes the handshakes, rewinds or resyncs if they call for it,
//! and then receives the logs.

use std::convert::Infallible;
use std::io::Error;
use std::sync::atomic::Ordering::Acquire;
use std::task::Poll;

use super::state::{FollowInterrupt, Supervisor};
use crate::config::Endpoint;
use crate::log::RestoreMark;
use crate::replication::environment::{Environment, Link};
use crate::replication::replica::{FollowPlan, FullResync, LocalLog, PrimaryDialer, YieldPolicy};
use crate::replication::wire::{Handshake, Requester, ToPrimary};

/// How often the supervisor checks whether the shards have caught up.
const CATCH_UP_POLL_INTERVAL_MS: u64 = 5;

impl<E: Environment> Supervisor<E> {
    /// Follows `primary` until the link fails or the role changes.
    pub(super) async fn follow(
        &mut self,
        primary: &Endpoint,
    ) -> Result<Infallible, FollowInterrupt> {
        loop {
            let dialer = self.dialer(primary);
            if self.role_state.is_managed && self.shards.dir.first_damage().is_some() {
                self.mend(&dialer).await?;
            }
            let log_ends = self.shards.sync_log_ends().await?;
            let (mut links, handshakes) = self.unless_interrupted(dialer.handshake_all()).await?;
            let lineage = &handshakes[0].lineage;
            let manifest = &self.shards.dir.manifest();
            let policy = match &self.role_state.assignment {
                Some(assignment) => YieldPolicy::Assigned(&assignment.lineage),
                None if self.yields => YieldPolicy::Any,
                None if lineage.generation() < manifest.generation()
                    && self.is_restored().await? =>
                {
                    YieldPolicy::Restored
                }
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
            let is_current = |shard: usize| {
                !local.is_empty()
                    && !sets_aside
                    && log_ends[shard].sequence >= handshakes[shard].synced
            };
            self.full_resync(
                &dialer,
                &handshakes,
                local.is_empty(),
                sets_aside,
                is_current,
            )
            .await?;
        }
    }

    /// Returns whether a restore has started the server's generation in this directory.
    async fn is_restored(&self) -> Result<bool, Error> {
        let mark = self.shards.on_disk(|dir| RestoreMark::read(dir)).await?;
        Ok(mark.is_some_and(|mark| mark.generation == self.shards.dir.generation()))
    }

    fn dialer(&self, primary: &Endpoint) -> PrimaryDialer<E> {
        let environment = self.shards.environment.clone();
        let assignment = self.role_state.assignment.as_ref();
        PrimaryDialer {
            primary: primary.clone(),
            requester: Requester {
                address: environment.with_first_shard(|shard| shard.context.own_address()),
                member: assignment.map(|assignment| (assignment.member, assignment.epoch)),
            },
            config: self.shards.config(),
            environment,
        }
    }

    /// Replaces damaged files with the snapshots of the group's primary, which hold all that this
    /// server has confirmed.
    async fn mend(&mut self, dialer: &PrimaryDialer<E>) -> Result<(), FollowInterrupt> {
        let (links, handshakes) = self.unless_interrupted(dialer.handshake_all()).await?;
        drop(links);
        if !handshakes[0].is_primary || self.file.assigned.as_ref() != Some(&handshakes[0].lineage)
        {
            return Err(Error::other(
                "only the group's primary can replace this server's damaged files",
            )
            .into());
        }
        tracing::warn!("replacing the damaged files with the primary's data");
        let own = self.shards.dir.manifest().lineage();
        self.full_resync(
            dialer,
            &handshakes,
            false,
            own != handshakes[0].lineage,
            |_| false,
        )
        .await
    }

    /// Replaces the local data with the primary's snapshots. Data is replaced only by data that is
    /// no older, but an empty server takes whichever snapshots the primary has. A shard that
    /// `is_current` keeps its files.
    async fn full_resync(
        &mut self,
        dialer: &PrimaryDialer<E>,
        handshakes: &[Handshake],
        is_empty: bool,
        sets_aside: bool,
        is_current: impl Fn(usize) -> bool,
    ) -> Result<(), FollowInterrupt> {
        tracing::info!("starting a full resync from {}", dialer.primary);
        let ends = Vec::from_iter(handshakes.iter().map(|handshake| handshake.synced));
        let mut resync = FullResync::new(self.shards.dir.clone(), handshakes[0].lineage.clone());
        self.begin_loading().await;
        for (shard, end) in ends.iter().enumerate() {
            if is_current(shard) {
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
        links: Vec<E::Link>,
        handshakes: &[Handshake],
    ) -> Result<Infallible, FollowInterrupt> {
        let mut receivers = Vec::new();
        for (shard, link) in links.into_iter().enumerate() {
            receivers.push(self.shards.environment.receive(shard, link));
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
        let goals = Vec::from_iter(self.file.complete_at.iter().zip(handshakes).map(goal));
        let server_state = self.shards.server.clone();
        let synced = || {
            server_state
                .shards
                .iter()
                .map(|status| status.synced_sequence.load(Acquire))
        };
        while synced().zip(&goals).any(|(synced, goal)| synced < *goal) {
            self.unless_interrupted(async {
                tokio::select! {
                    biased;
                    failure = &mut any_failure => failure.map(|never: Infallible| match never {}),
                    () = self.shards.environment.sleep_ms(CATCH_UP_POLL_INTERVAL_MS) => Ok(()),
                }
            })
            .await?;
        }
        self.save(|file| file.complete_at.clear()).await?;
        self.role_state.is_link_up = true;
        self.role_state.last_error = None;
        self.publish().await;
        tracing::info!("the link to the primary is up");
        self.unless_interrupted::<Infallible>(any_failure).await
    }
}
