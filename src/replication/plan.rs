//! What a replica must do before it can follow a server's log.

use super::wire::Greeting;
use crate::log::{Lineage, LogPoint, Manifest};

/// Which servers a replica gives up data for.
#[derive(Clone, Copy)]
pub enum Tolerance<'l> {
    /// Those of a later generation of its own history.
    Successors,
    Any,
    /// Only the one with this history. It follows no other, even if it has no data.
    Assigned(&'l Lineage),
}

#[derive(Debug, PartialEq)]
pub enum Plan {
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

pub struct Local<'l> {
    pub manifest: &'l Manifest,
    /// Where each shard's log ends.
    pub marks: &'l [LogPoint],
}

impl Local<'_> {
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
    pub fn align(&self, lineage: &Lineage) -> Plan {
        let Some(shared) = self.shared_with(lineage) else {
            let sets_aside = !self.is_empty();
            return Plan::Copy { sets_aside };
        };
        let mut bases = self.manifest.shards.iter().zip(&shared);
        if self.marks.iter().map(|point| &point.sequence).eq(&shared) {
            match self.manifest.generations == lineage.generations {
                true => Plan::Follow,
                false => Plan::Adopt,
            }
        } else if bases.all(|(files, shared)| files.retained_after <= *shared) {
            Plan::Rewind(shared)
        } else {
            Plan::Copy { sets_aside: true }
        }
    }

    /// `greetings` are those of all the server's shards, and agree on the history.
    pub fn plan(&self, greetings: &[Greeting], tolerance: Tolerance) -> Plan {
        let (lineage, is_primary) = (&greetings[0].lineage, greetings[0].is_primary);
        let shared = self.shared_with(lineage);
        let is_older = lineage.generation() < self.manifest.generation();
        let refuse = |what: &str| {
            Plan::Refuse(format!(
                "it {what}, so this server keeps its own data. REPLICAOF ... YIELD sets that aside"
            ))
        };
        match tolerance {
            Tolerance::Assigned(assigned) if assigned != lineage => {
                return Plan::Refuse("it does not have the history of its group".into());
            }
            Tolerance::Successors if self.is_empty() => {}
            Tolerance::Successors if shared.is_none() => return refuse("has an unrelated history"),
            Tolerance::Successors if is_older && is_primary => return Plan::Outrank,
            Tolerance::Successors if is_older => return refuse("is of an older generation"),
            _ => {}
        }
        let aligned = self.align(lineage);
        let Some(shared) = shared else {
            return aligned;
        };
        let any = |is_so: fn(&Greeting, u64) -> bool| {
            (greetings.iter().zip(&shared)).any(|(greeting, shared)| is_so(greeting, *shared))
        };
        // Another replica may merely be behind.
        if is_primary && any(|greeting, shared| shared > greeting.synced) {
            return match tolerance {
                Tolerance::Any => Plan::Copy { sets_aside: true },
                _ => refuse("has lost records that it had sent"),
            };
        }
        match aligned {
            // After a rewind it plans again.
            Plan::Follow | Plan::Adopt if any(|it, shared| shared < it.retained_after) => {
                Plan::Copy { sets_aside: false }
            }
            aligned => aligned,
        }
    }
}
