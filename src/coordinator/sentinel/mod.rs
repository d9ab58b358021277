//! A coordinator looks like Redis Sentinel to clients, so that Sentinel clients find a group's
//! primary and hear of its failovers. Nothing here decides anything about a group.
//!
//! | Part | Files |
//! |---|---|
//! | What a coordinator knows, in Sentinel's terms | `snapshot`, which `observer` keeps up to date |
//! | Events, as the difference between two snapshots | `events`, `subscriptions` |
//! | `SENTINEL` and the `Sentinel` section of `INFO` | `commands`, `fields` |

mod commands;
mod events;
mod fields;
mod observer;
mod snapshot;
mod subscriptions;

pub use self::fields::write_fields;
pub use self::observer::observe_for_sentinel_clients;
pub use self::snapshot::SentinelState;
pub use self::subscriptions::{SubscriptionKind, Subscriptions};
