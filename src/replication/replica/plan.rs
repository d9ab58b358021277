//! A plan says what a replica must do before it can follow another server's log.

use crate::log::{Lineage, LogPoint, Manifest};
use crate::replication::wire::Handshake;

/// The policy says for which servers a replica gives up data of its own.
#[derive(Clone, Copy)]
pub enum YieldPolicy<'l> {
    /// The replica yields only to a later generation of its own history.
    Successors,
    /// A restore has started the replica's generation in this very directory. The replica also
    /// yields to the generation that it was restored from, and makes no primary step down.
    Restored,
    /// The replica yields to any server, as after `REPLICAOF ... YIELD`.
    Any,
    /// The replica follows only a server with this history, even if it has no data of its own.
    Assigned(&'l Lineage),
}

/// The next step that a replica takes toward following a server.
#[derive(Debug, PartialEq)]
pub enum FollowPlan {
    /// The local log is a prefix of the server's, and can simply be continued.
    Follow,
    /// The replica takes over the server's list of generations, and then follows.
    Adopt,
    /// The replica cuts each shard's log back to the given record, sets the rest aside, and takes
    /// over the server's list of generations.
    Rewind(Vec<u64>),
    /// The replica replaces its data. `sets_aside` is set if that data has anything that the
    /// server lacks.
    FullResync {
        sets_aside: bool,
    },
    /// The server is a primary of an older generation, and is told to step down.
    Supersede,
    Refuse(String),
}

/// The history and the extent of the replica's own logs.
pub struct LocalLog<'l> {
    pub manifest: &'l Manifest,
    /// Where each shard's log ends.
    pub log_ends: &'l [LogPoint],
}

impl LocalLog<'_> {
    pub fn is_empty(&self) -> bool {
        self.log_ends.iter().all(|point| point.sequence == 0)
    }

    /// Returns, by shard, the last local record that belongs to `lineage`. Returns `None` if
    /// `lineage` is an unrelated history.
    fn shared_with(&self, lineage: &Lineage) -> Option<Vec<u64>> {
        let other = self.manifest.with_lineage(lineage)?;
        let shared = |(shard, point): (usize, &LogPoint)| {
            Some(
                self.manifest
                    .shared_with(&other, shard)?
                    .min(point.sequence),
            )
        };
        self.log_ends.iter().enumerate().map(shared).collect()
    }

    /// Returns how the local logs become a prefix of `lineage`.
    pub fn align(&self, lineage: &Lineage) -> FollowPlan {
        let Some(shared) = self.shared_with(lineage) else {
            let sets_aside = !self.is_empty();
            return FollowPlan::FullResync { sets_aside };
        };
        let mut bases = self.manifest.shards.iter().zip(&shared);
        if self
            .log_ends
            .iter()
            .map(|point| &point.sequence)
            .eq(&shared)
        {
            if self.manifest.generations == lineage.generations {
                FollowPlan::Follow
            } else {
                FollowPlan::Adopt
            }
        } else if bases.all(|(files, shared)| files.retained_after <= *shared) {
            FollowPlan::Rewind(shared)
        } else {
            FollowPlan::FullResync { sets_aside: true }
        }
    }

    /// Returns the next step toward following a server. `handshakes` are from all the server's
    /// shards, and agree on the history.
    pub fn plan(&self, handshakes: &[Handshake], policy: YieldPolicy) -> FollowPlan {
        let lineage = &handshakes[0].lineage;
        let is_primary = handshakes[0].is_primary;
        let shared = self.shared_with(lineage);
        let oldest_accepted = match (policy, &self.manifest.generations[..]) {
            (YieldPolicy::Restored, [.., origin, _]) => origin.number,
            _ => self.manifest.generation(),
        };
        let is_older = lineage.generation() < oldest_accepted;
        let refuse = |what: &str| {
            FollowPlan::Refuse(format!(
                "it {what}, so this server keeps its own data. REPLICAOF ... YIELD sets that aside"
            ))
        };
        match policy {
            YieldPolicy::Assigned(assigned) if assigned != lineage => {
                return FollowPlan::Refuse("it does not have the history of its group".into());
            }
            YieldPolicy::Successors | YieldPolicy::Restored if self.is_empty() => {}
            YieldPolicy::Successors | YieldPolicy::Restored if shared.is_none() => {
                return refuse("has an unrelated history");
            }
            YieldPolicy::Successors if is_older && is_primary => return FollowPlan::Supersede,
            YieldPolicy::Successors | YieldPolicy::Restored if is_older => {
                return refuse("is of an older generation");
            }
            _ => {}
        }
        let aligned = self.align(lineage);
        let Some(shared) = shared else {
            return aligned;
        };
        let any = |condition: fn(&Handshake, u64) -> bool| {
            handshakes
                .iter()
                .zip(&shared)
                .any(|(handshake, shared)| condition(handshake, *shared))
        };
        // Only a primary must have every record. Another replica may merely be behind.
        if is_primary && any(|handshake, shared| shared > handshake.synced) {
            return match policy {
                YieldPolicy::Any => FollowPlan::FullResync { sets_aside: true },
                _ => refuse("has lost records that it had sent"),
            };
        }
        match aligned {
            // A rewind needs no such check, because the replica plans again after it.
            FollowPlan::Follow | FollowPlan::Adopt
                if any(|handshake, shared| shared < handshake.retained_after) =>
            {
                FollowPlan::FullResync { sets_aside: false }
            }
            aligned => aligned,
        }
    }
}
