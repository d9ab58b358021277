//! Fencing tokens. They count up from the time of start-up in microseconds, and so stay below 2^53
//! for two centuries.

pub struct FencingTokens {
    /// The last one that a committed record may hold.
    pub committed: u64,
    /// The same, with the open record's.
    pub drawn: u64,
}

impl FencingTokens {
    pub fn above(committed: u64) -> Self {
        Self {
            committed,
            drawn: committed,
        }
    }

    /// The shard commits no record with it until a floor at least as high is on disk.
    pub(super) fn draw(&mut self) -> u64 {
        self.drawn += 1;
        self.drawn
    }
}
