//! A lineage identifies a history, and records where each of its generations forked from the one
//! before.

use serde::{Deserialize, Serialize};

/// `Lineage` holds the identity and the generations of a history, which tell it from all other
/// histories.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Lineage {
    pub identity: [u8; 16],
    pub generations: Vec<Generation>,
}

impl Lineage {
    pub fn generation(&self) -> u64 {
        self.generations.last().map_or(0, |last| last.number)
    }

    /// Returns the number of shards, or `None` if there is no generation or the generations
    /// disagree.
    pub fn shard_count(&self) -> Option<usize> {
        let mut counts = self
            .generations
            .iter()
            .map(|generation| generation.forks.len());
        counts
            .next()
            .filter(|first| counts.all(|count| count == *first))
    }

    /// Returns whether `later` is this history, or has only added generations to it.
    pub fn is_prefix_of(&self, later: &Self) -> bool {
        self.identity == later.identity && later.generations.starts_with(&self.generations)
    }

    /// Returns the last record that the two histories can have in common on a shard, or `None` if
    /// they are unrelated.
    pub fn shared_with(&self, other: &Self, shard: usize) -> Option<u64> {
        shared_between(&self.generations, &other.generations, shard)
            .filter(|_| self.identity == other.identity)
    }

    /// Starts a generation after the records `forks`, numbered above `floor` and its parent.
    pub fn fork(&mut self, forks: Vec<u64>, now_ms: u64, floor: u64) {
        let number = now_ms.max(self.generation().max(floor).saturating_add(1));
        self.generations.push(Generation { number, forks });
    }
}

/// Returns the last record of `generation` that is still part of the history that `generations`
/// describe, or `None` if that generation is not among them.
pub(super) fn kept_of(generations: &[Generation], generation: u64, shard: usize) -> Option<u64> {
    let mut generations = generations.iter();
    generations.find(|ours| ours.number == generation)?;
    Some(generations.fold(u64::MAX, |kept, later| kept.min(later.forks[shard])))
}

/// Returns the last record that both lists keep of the newest generation that is in both.
pub(super) fn shared_between(
    ours: &[Generation],
    theirs: &[Generation],
    shard: usize,
) -> Option<u64> {
    let mut numbers = ours.iter().rev().map(|generation| generation.number);
    numbers
        .find_map(|number| Some(kept_of(ours, number, shard)?.min(kept_of(theirs, number, shard)?)))
}

/// A `Generation` is a period of a history. A new generation starts wherever the history can fork,
/// as after a restore, a repair or a promotion.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Generation {
    /// The Unix millisecond in which the generation began.
    pub number: u64,
    /// For each shard, the last record that the generation shares with its parent.
    pub forks: Vec<u64>,
}
