//! The publish/subscribe engine knows who is subscribed to what, and formats messages.
//!
//! Nothing here is stored. The commands are in `admin::pubsub`, and each shard delivers messages to
//! its own connections in `shard::observers`. The router decides which other servers get a message,
//! and `broadcast` carries it there.

mod broker;
mod confirmation;
mod message;
mod notifier;
mod patterns;
mod peer_queue;
mod router;

pub use self::broker::{NO_SUBSCRIPTIONS, SharedBroker, pattern_bytes};
pub use self::confirmation::{end_shard_channels, write_confirmation};
pub use self::message::{Message, SubscriptionKind};
pub use self::notifier::Notifier;
pub use self::patterns::Affixes;
pub use self::peer_queue::{Envelope, Peer};
pub use self::router::{LinkId, Router, Ticket};
