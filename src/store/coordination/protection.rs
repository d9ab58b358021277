//! Keys that coordinate clients are protected from eviction.

use crate::store::entry::Encoding;
use crate::store::large::{Entry, Large};

/// The first bytes of a string that is an `IDEM` record.
pub const IDEM_MAGIC: &[u8] = b"RUVIDEM\x01";

/// Returns whether eviction must leave the key alone. A lease, a semaphore, a `ONCE` key, a limiter
/// and an `IDEM` record are there to keep callers out, and evicting one would let such a caller in.
#[inline]
pub(in crate::store) fn is_protected(entry: &Entry) -> bool {
    match entry.encoding() {
        Encoding::String => entry.payload().starts_with(IDEM_MAGIC),
        Encoding::Coordination => true,
        Encoding::Large => matches!(entry.large(), Some(Large::Semaphore(_))),
        _ => false,
    }
}
