//! These types describe a client connection, to its own commands and to the other connections.

mod change_subscription;
mod client;
mod handle;
mod info;
mod registry;
mod slow_log;

pub use self::change_subscription::{
    ChangeFeedState, ChangeFilter, ChangePayload, ChangeSubscription, FeedStart,
};
pub use self::client::{Client, LinkKind, Replies, Wait};
pub use self::handle::ConnectionHandle;
pub use self::info::{ClientInfo, ClientType};
pub use self::registry::{BufferHolder, ClientRegistry};
pub use self::slow_log::{SlowCommand, SlowLog};
