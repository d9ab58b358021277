//! Fencing tokens count up from the time of start-up in microseconds, and so stay below 2^53 for
//! two centuries.

/// A shard's counter of the fencing tokens that `LEASE` and `SEMAPHORE` hand out.
pub struct FencingTokens {
    /// The highest token that a committed record may hold.
    pub committed: u64,
    /// The highest token drawn so far, including the tokens of the open record.
    pub drawn: u64,
}

impl FencingTokens {
    /// Starts a counter whose next token is `committed + 1`.
    pub fn above(committed: u64) -> Self {
        Self {
            committed,
            drawn: committed,
        }
    }

    /// Returns the next token. The shard commits no record with the token until a floor at least as
    /// high is on disk.
    pub(super) fn draw(&mut self) -> u64 {
        self.drawn += 1;
        self.drawn
    }
}
