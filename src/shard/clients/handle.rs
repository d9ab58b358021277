//! A shard owns no socket, so it reaches a connection between its requests through a handle.

/// The operations that a shard can perform on a connection that is not running a request.
pub trait ConnectionHandle: Send + Sync {
    /// Whether the client has closed its side, even if nobody has read the end of its input yet.
    fn is_gone(&self) -> bool;

    /// Asks the connection to fetch its messages, and to pass its waiting request again.
    fn wake(&self);

    fn disconnect(&self);
}
