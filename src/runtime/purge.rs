//! This task returns freed memory to the operating system once a shard has become quiet.
//!
//! mimalloc does that only in the course of later allocations, so an idle server would otherwise
//! keep its peak memory.

use std::rc::Rc;
use std::time::Duration;

use tokio::time::sleep;

use super::handle::ShardHandle;
use super::heap::release_thread_heap;

const PERIOD: Duration = Duration::from_secs(2);
/// A shard that runs more commands or writes more bytes than these limits in one period is busy,
/// and will soon use its free memory again.
const QUIET_COMMANDS_MAX: u64 = 2000;
const QUIET_OP_BYTES_MAX: u64 = 4 << 20;
/// The later purges take what worker threads and idle connections have released since the first.
const PURGES_AFTER_ACTIVITY: u32 = 3;

/// Runs on a shard's thread for as long as the shard serves.
pub async fn purge_when_quiet(handle: Rc<ShardHandle>) {
    // Recovery has left memory to purge.
    let mut purges_left = PURGES_AFTER_ACTIVITY;
    let mut before = handle.shard.borrow().activity();
    loop {
        sleep(PERIOD).await;
        let now = handle.shard.borrow().activity();
        if now != before || now.has_background_work() {
            purges_left = PURGES_AFTER_ACTIVITY;
        }
        // A reload starts the count of bytes again.
        let is_quiet = now.commands.abs_diff(before.commands) <= QUIET_COMMANDS_MAX
            && now.op_bytes.abs_diff(before.op_bytes) <= QUIET_OP_BYTES_MAX;
        before = now;
        if is_quiet && purges_left > 0 {
            purges_left -= 1;
            handle.shard.borrow_mut().release_spare_memory();
            release_thread_heap();
            handle.workers.purge();
        }
    }
}
