//! The runtime of one shard's thread is its event loop, its worker threads, and the messages
//! between shards' threads.
//!
//! The shard is synchronous and knows no threads. Connections, replication links, change feeds and
//! migrations are tasks on its event loop, and reach the shard through a `ShardHandle`.

mod event_loop;
mod handle;
mod heap;
mod outbox;
mod progress;
mod purge;
mod sync_scheduler;
mod workers;

pub use self::event_loop::{EventLoop, TICK_MS};
pub use self::handle::{
    MigrationHook, ShardHandle, ShardMessage, ShardReceiver, ShardSender, ShardTask,
};
pub use self::outbox::send_now;
pub use self::sync_scheduler::SYNC_PAUSE;
