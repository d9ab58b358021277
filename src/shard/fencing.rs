//! Keeps a floor on disk ahead of the fencing tokens, so that a restart can begin above them all,
//! whatever it has lost and whatever the clock says.

use super::Shard;
use super::commit::apply_since;
use super::journal::NoRoom;
use crate::commands::FencingTokens;
use crate::record::{Op, OpBuffer, RecordKind, TokenEdit};
use crate::store::Keyspace;

/// How far a new floor is ahead of the tokens. A restart skips as many, so more would carry them
/// further ahead of the clock.
const LEAD: u64 = 100_000;
/// How far a promotion skips: ten seconds of the clock, or as many tokens.
const LEAP: u64 = 10_000_000;

pub struct Fencing {
    pub tokens: FencingTokens,
    synced_floor: u64,
    /// The record of a floor that may not be on disk yet.
    unsynced: Option<u64>,
}

impl Fencing {
    /// The clock is for where the last floor is not at hand: under `memory`, or after a restore
    /// from an older backup. Tokens rise more slowly than it does.
    pub fn new(keyspace: &Keyspace, now_micros: u64) -> Self {
        Self {
            tokens: FencingTokens::above(keyspace.token_floor().max(now_micros)),
            synced_floor: keyspace.token_floor(),
            unsynced: None,
        }
    }

    /// For slots that have come from another shard. `floor_record` has raised the floor, if any has.
    pub fn go_on_above(&mut self, token: u64, floor_record: Option<u64>) {
        self.tokens = FencingTokens::above(self.tokens.committed.max(token));
        self.unsynced = floor_record.or(self.unsynced);
    }

    #[inline]
    pub fn has_drawn(&self) -> bool {
        self.tokens.drawn > self.tokens.committed
    }
}

impl Shard {
    /// For a promotion. The primaries before it may have given out tokens above the floor that has
    /// reached this log. Each one of whose records it has none has made such a leap itself.
    pub(super) fn leap_over_unseen_tokens(&mut self) {
        let manifest = self.data_dir().expect("a replica has a log").manifest();
        let forks = manifest.generations[1..]
            .iter()
            .map(|it| it.forks[self.index()]);
        let unseen = forks.filter(|fork| *fork >= self.last_sequence()).count();
        let last = self.keyspace.token_floor().max(self.now_micros) + LEAP * unseen.max(1) as u64;
        let mut ops = OpBuffer::default();
        ops.push(&Op::of_shard(b"", TokenEdit::RaiseFloor(last + LEAD)));
        apply_since(&mut self.keyspace, &ops, 0, None);
        self.fencing.tokens = FencingTokens::above(last);
        self.fencing.synced_floor = 0;
        self.fencing.unsynced = Some(self.host.journal.owe(ops, self.now_micros));
    }

    /// Makes the open record wait until its tokens are below a floor that is on disk.
    pub(super) fn cover_tokens(&mut self) -> Result<(), NoRoom> {
        let synced = self.synced_sequence();
        if self
            .fencing
            .unsynced
            .take_if(|sequence| *sequence <= synced)
            .is_some()
        {
            self.fencing.synced_floor = self.keyspace.token_floor();
        }
        if self.host.journal.storage.is_none()
            || self.fencing.tokens.drawn <= self.fencing.synced_floor
        {
            return Ok(());
        }
        Err(NoRoom::Yet)
    }

    /// To be called once the open record has been logged or dropped. It logs the next floor when
    /// half of the lead is used up.
    pub(super) fn settle_tokens(&mut self, is_committed: bool) {
        let drawn = self.fencing.tokens.drawn;
        self.fencing.tokens = FencingTokens::above(if is_committed {
            drawn
        } else {
            self.fencing.tokens.committed
        });
        if self.host.journal.storage.is_none()
            || self.fencing.unsynced.is_some()
            || self.keyspace.token_floor() >= drawn + LEAD / 2
        {
            return;
        }
        let mut ops = OpBuffer::default();
        ops.push(&Op::of_shard(b"", TokenEdit::RaiseFloor(drawn + LEAD)));
        // Without room there is no grant either, and the next one tries again.
        if self
            .host
            .journal
            .reserve(ops.len(), || RecordKind::Removal)
            .is_ok()
        {
            apply_since(&mut self.keyspace, &ops, 0, None);
            self.host.journal.append(ops.bytes(), self.now_micros);
            let sequence = self.last_sequence();
            self.fencing.unsynced = Some(sequence);
            (self.host.journal.storage.iter_mut())
                .for_each(|storage| storage.bookkeeping.note(sequence));
            self.hasten_sync();
        }
    }
}
