//! The receiving side of replication connects to a primary, brings the local data in line with the
//! primary's history, and then reads the primary's records (`receiver`) and applies them (`apply`).

mod apply;
mod dialer;
mod full_resync;
mod plan;
mod receiver;
mod rewind;
mod set_aside;

#[cfg(any(test, feature = "testing"))]
pub use self::apply::apply_replicated;
pub use self::apply::poll_log_end;
pub use self::dialer::PrimaryDialer;
pub use self::full_resync::FullResync;
pub use self::plan::{FollowPlan, LocalLog, YieldPolicy};
pub use self::receiver::{Receiver, ReceiverStep};
pub use self::rewind::rewind;
