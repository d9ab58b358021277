//! A floor on disk stays ahead of the fencing tokens, so that a restart can begin above them all,
//! whatever it has lost and whatever the clock says.

use serde::{Deserialize, Serialize};

use crate::commands::FencingTokens;

/// How far a new floor is ahead of the tokens. A restart skips as many tokens, so a larger lead
/// would carry them further ahead of the clock.
const FLOOR_LEAD: u64 = 100_000;
/// How many tokens a promotion skips for each primary whose tokens it may not have seen. Tokens
/// start from the time in microseconds, so this is ten seconds.
const PROMOTION_GAP: u64 = 10_000_000;

/// The tokens that a migration's source has issued. The target must go on above them.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct IssuedTokens {
    pub last: u64,
    pub floor: u64,
}

/// A shard's fencing tokens, and how far the floor on disk covers them.
pub struct Fencing {
    pub tokens: FencingTokens,
    synced_floor: u64,
    /// The record of a higher floor that may not be on disk yet.
    unsynced_record: Option<u64>,
}

impl Fencing {
    /// Starts above the stored floor and above the clock. The clock matters where the last floor
    /// is not at hand: under `memory`, or after a restore from an older backup. Tokens rise more
    /// slowly than the clock does.
    pub fn new(floor: u64, now_micros: u64) -> Self {
        Self {
            tokens: FencingTokens::above(floor.max(now_micros)),
            synced_floor: floor,
            unsynced_record: None,
        }
    }

    /// Whether the pending record has drawn any token.
    #[inline]
    pub fn has_drawn(&self) -> bool {
        self.tokens.drawn > self.tokens.committed
    }

    /// Whether the drawn tokens are below a floor that is on disk. `floor` is the latest floor, and
    /// `synced` the last synced record.
    pub fn is_covered(&mut self, floor: u64, synced: u64) -> bool {
        if self.unsynced_record.is_some_and(|record| record <= synced) {
            self.unsynced_record = None;
            self.synced_floor = floor;
        }
        self.tokens.drawn <= self.synced_floor
    }

    /// Keeps or returns the drawn tokens. Once half of the lead is used up, this returns the next
    /// floor to log.
    pub fn settle(&mut self, is_committed: bool, floor: u64) -> Option<u64> {
        let FencingTokens { committed, drawn } = self.tokens;
        self.tokens = FencingTokens::above(if is_committed { drawn } else { committed });
        let is_due = self.unsynced_record.is_none() && floor < drawn + FLOOR_LEAD / 2;
        is_due.then_some(drawn + FLOOR_LEAD)
    }

    /// Notes the record that raises the floor, whose sync the next tokens may have to wait for.
    pub fn note_floor_record(&mut self, sequence: u64) {
        self.unsynced_record = Some(sequence);
    }

    pub fn continue_above(&mut self, token: u64) {
        self.tokens = FencingTokens::above(self.tokens.committed.max(token));
    }

    /// Skips the tokens that `unseen_primaries` earlier primaries may have issued above `floor`.
    /// Returns the new floor, which must be on disk before any token is issued.
    pub fn skip_for_promotion(
        &mut self,
        floor: u64,
        now_micros: u64,
        unseen_primaries: u64,
    ) -> u64 {
        let last = floor.max(now_micros) + PROMOTION_GAP * unseen_primaries;
        self.tokens = FencingTokens::above(last);
        self.synced_floor = 0;
        last + FLOOR_LEAD
    }
}
