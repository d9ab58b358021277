//! What a replica must do before it can follow a server's log.

use super::wire::Handshake;
use crate::log::{Lineage, LogPoint, Manifest};

/// Which servers a replica gives up data for.
#[derive(Clone, Copy)]
pub enum YieldPolicy<'l> {
    /// Those of a later generation of its own history.
    Successors,
    Any,
    /// Only the one with this history. It follows no other, even if it has no data.
    Assigned(&'l Lineage),
}

#[derive(Debug, PartialEq)]
pub enum FollowPlan {
    Follow,
    /// Takes over the list of generations.
    Adopt,
    /// The same, and sets aside what follows these records.
    Rewind(Vec<u64>),
    /// Says whether its data has anything that the copy will not have.
    Copy {
        sets_aside: bool,
    },
    /// The server is a primary that has been replaced.
    Outrank,
    Refuse(String),
}

pub struct LocalLog<'l> {
    pub manifest: &'l Manifest,
    /// Where each shard's log ends.
    pub marks: &'l [LogPoint],
}

impl LocalLog<'_> {
    pub fn is_empty(&self) -> bool {
        self.marks.iter().all(|point| point.sequence == 0)
    }

    /// By shard, its last record that belongs to `lineage`. `None` if that is another history.
    fn shared_with(&self, lineage: &Lineage) -> Option<Vec<u64>> {
        let other = self.manifest.with_lineage(lineage)?;
        let shared = |(shard, point): (usize, &LogPoint)| {
            Some(
                self.manifest
                    .shared_with(&other, shard)?
                    .min(point.sequence),
            )
        };
        self.marks.iter().enumerate().map(shared).collect()
    }

    /// How it becomes a beginning of `lineage`.
    pub fn align(&self, lineage: &Lineage) -> FollowPlan {
        let Some(shared) = self.shared_with(lineage) else {
            let sets_aside = !self.is_empty();
            return FollowPlan::Copy { sets_aside };
        };
        let mut bases = self.manifest.shards.iter().zip(&shared);
        if self.marks.iter().map(|point| &point.sequence).eq(&shared) {
            match self.manifest.generations == lineage.generations {
                true => FollowPlan::Follow,
                false => FollowPlan::Adopt,
            }
        } else if bases.all(|(files, shared)| files.retained_after <= *shared) {
            FollowPlan::Rewind(shared)
        } else {
            FollowPlan::Copy { sets_aside: true }
        }
    }

    /// `greetings` are those of all the server's shards, and agree on the history.
    pub fn plan(&self, greetings: &[Handshake], tolerance: YieldPolicy) -> FollowPlan {
        let (lineage, is_primary) = (&greetings[0].lineage, greetings[0].is_primary);
        let shared = self.shared_with(lineage);
        let is_older = lineage.generation() < self.manifest.generation();
        let refuse = |what: &str| {
            FollowPlan::Refuse(format!(
                "it {what}, so this server keeps its own data. REPLICAOF ... YIELD sets that aside"
            ))
        };
        match tolerance {
            YieldPolicy::Assigned(assigned) if assigned != lineage => {
                return FollowPlan::Refuse("it does not have the history of its group".into());
            }
            YieldPolicy::Successors if self.is_empty() => {}
            YieldPolicy::Successors if shared.is_none() => {
                return refuse("has an unrelated history");
            }
            YieldPolicy::Successors if is_older && is_primary => return FollowPlan::Outrank,
            YieldPolicy::Successors if is_older => return refuse("is of an older generation"),
            _ => {}
        }
        let aligned = self.align(lineage);
        let Some(shared) = shared else {
            return aligned;
        };
        let any = |is_so: fn(&Handshake, u64) -> bool| {
            (greetings.iter().zip(&shared)).any(|(greeting, shared)| is_so(greeting, *shared))
        };
        // Another replica may merely be behind.
        if is_primary && any(|greeting, shared| shared > greeting.synced) {
            return match tolerance {
                YieldPolicy::Any => FollowPlan::Copy { sets_aside: true },
                _ => refuse("has lost records that it had sent"),
            };
        }
        match aligned {
            // After a rewind it plans again.
            FollowPlan::Follow | FollowPlan::Adopt
                if any(|it, shared| shared < it.retained_after) =>
            {
                FollowPlan::Copy { sets_aside: false }
            }
            aligned => aligned,
        }
    }
}
