//! Nothing is shown that can be taken back, so a reply waits for the records that it reflects.

/// Whether a reply or a message may be sent.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ReplyState {
    /// Its records are as durable as the profile promises.
    Released,
    Held,
    /// The log failed before its records were durable. The writes may or may not last, so the
    /// connection must be closed without a reply.
    Lost,
}

/// The release state holds what syncs and acknowledgements change about held replies. While it stays
/// the same, neither of them has released or lost a reply.
#[derive(Clone, Copy, PartialEq)]
pub struct ReleaseState {
    pub(super) released: u64,
    /// The last record that this server alone lets replies show. Clients can opt out of more.
    pub(super) locally_released: u64,
    pub(super) has_failed: bool,
    pub(super) lacks_lease: bool,
}
