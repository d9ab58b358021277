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
