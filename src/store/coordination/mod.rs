//! Coordination values are leases, `ONCE` keys, limiters and semaphores. Each is packed into its
//! entry, except for a semaphore that has had several holders at once.

mod edit;
mod packed;
mod protection;
mod semaphore;

pub(super) use edit::{SemaphoreUndo, apply, entry, revert};
pub(super) use packed::PackedCoordination;
pub use protection::IDEM_MAGIC;
pub(super) use protection::is_protected;
pub use semaphore::Semaphore;
pub(super) use semaphore::SemaphoreHolders;
