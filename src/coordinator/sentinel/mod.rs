//! A coordinator looks like Redis Sentinel to clients, so that Sentinel clients find a group's
//! primary and hear of its failovers. Nothing here decides anything about a group.
//!
//! | Part | Files |
//! |---|---|
//! | What a coordinator knows, in Sentinel's terms | `sentinel_view` beside this folder, which `observer` keeps up to date |
//! | Events, as the difference between two views | `events`, `subscriptions` |
//! | `SENTINEL` and the `Sentinel` section of `INFO` | `commands`, `fields` |

mod commands;
mod events;
mod fields;
mod observer;
mod subscriptions;

pub use self::observer::observe_for_sentinel_clients;
pub use self::subscriptions::{SubscriptionKind, Subscriptions};
