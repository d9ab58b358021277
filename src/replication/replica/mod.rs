//! The receiving side of replication connects to a primary, brings the local data in line with the
//! primary's history, and then applies the primary's records (`receiver`).

mod dialer;
mod full_resync;
mod plan;
mod quarantine;
mod receiver;
mod rewind;

pub use self::dialer::PrimaryDialer;
pub use self::full_resync::FullResync;
pub use self::plan::{FollowPlan, LocalLog, YieldPolicy};
pub use self::receiver::receive;
pub use self::rewind::rewind;
