//! `ApplyError` is the reason why an op could not be applied.

/// An op does not fit the data.
///
/// Handlers never emit such an op, so it came from a damaged or foreign file or link. The op may
/// have been applied in part, so the caller must drop the keyspace.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ApplyError {
    #[error("it edits a key of another type")]
    WrongType,
    #[error("it edits a key or an element that is not there")]
    Missing,
    #[error("it holds a position, size, score or id that is out of range")]
    OutOfRange,
    #[error("it leaves a collection empty")]
    LeavesEmpty,
}
