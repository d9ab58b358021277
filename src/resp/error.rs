//! A `ProtocolError` ends a connection, unlike the error reply to a command.

use crate::config::size_in_words;

/// A protocol error is input after which the start of the next request cannot be found.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ProtocolError {
    #[error("invalid multibulk length")]
    WordCount,
    #[error("invalid bulk length")]
    WordLength,
    #[error("expected '$', got '{}'", .0.escape_ascii())]
    NotBulk(u8),
    #[error("bulk string is longer than its stated length")]
    Unterminated,
    #[error("too big inline request")]
    InlineTooLong,
    #[error("unbalanced quotes in request")]
    UnbalancedQuotes,
    #[error("request is larger than {} (max-request-bytes)", size_in_words(*.0))]
    RequestTooLarge(usize),
    #[error("this port speaks RESP, not HTTP")]
    Http,
}
