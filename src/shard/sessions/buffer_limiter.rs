//! The buffer limiter keeps all clients' buffers within `maxmemory-clients`.
//!
//! A reply is charged as it is written. If it finds no room, its request is undone and waits for
//! the other clients to read their replies. Clients that hold memory and have stopped reading are
//! then disconnected, the largest first. Input cannot be undone, so it is charged as it arrives.

use super::session::{BufferWait, Session};
use crate::commands::{Command, Traits};
use crate::shard::clients::BufferHolder;
use crate::shard::context::ShardContext;

/// While memory is short, a client that holds some is disconnected after this long without progress.
const STALL_TIMEOUT_MS: u64 = 3000;
/// After waiting this long, a client gets room at the cost of a larger one, or is disconnected.
const WAIT_TIMEOUT_MS: u64 = 30_000;
/// A connection may read this much input, whatever the other connections hold.
const INPUT_BYTES_MIN: usize = 128 << 10;

/// One shard's part in enforcing `maxmemory-clients`.
#[derive(Default)]
pub struct BufferLimiter {
    /// The most memory that a client has waited for since stalled clients were last looked for.
    awaited_bytes: usize,
}

impl BufferLimiter {
    /// Makes a session wait until it can hold `wanted_bytes`, which `has_room` tells.
    pub fn request_room(&self, context: &ShardContext, session: &mut Session, wanted_bytes: usize) {
        let earlier = session.buffer_wait.map(|wait| wait.since_ms);
        session.buffer_wait = Some(BufferWait {
            wanted_bytes,
            since_ms: earlier.unwrap_or_else(|| context.elapsed_ms()),
        });
    }

    /// Returns whether a session that waits for room may go on. Until then it must ask again
    /// whenever the shard has made progress. A session that waits in vain is disconnected.
    #[cold]
    pub fn has_room(&mut self, context: &mut ShardContext, session: &mut Session) -> bool {
        let Some(wait) = &mut session.buffer_wait else {
            return true;
        };
        let id = session.client.id;
        let wanted_bytes = wait.wanted_bytes;
        if session.account.could_hold(wanted_bytes) {
            return true;
        }
        let now_ms = context.elapsed_ms();
        if wanted_bytes > context.server().buffer_budget.limit() {
            evict_client(context, id, wanted_bytes);
        } else if now_ms >= wait.since_ms + WAIT_TIMEOUT_MS {
            wait.since_ms = now_ms;
            let mut larger = holders(context);
            larger.retain(|holder| holder.id != id && holder.bytes > wanted_bytes);
            if !evict_largest(context, larger, wanted_bytes) {
                evict_client(context, id, wanted_bytes);
            }
        }
        let missing_bytes = wanted_bytes.saturating_sub(session.account.used_bytes());
        self.awaited_bytes = self.awaited_bytes.max(missing_bytes);
        false
    }

    /// Begins the wait of a request that has been undone because its reply found no room.
    #[cold]
    pub(in crate::shard) fn wait_for_reply_room(
        &mut self,
        context: &mut ShardContext,
        session: &mut Session,
        command: &Command,
        wanted_bytes: usize,
    ) {
        // A command that has changed the subscriptions cannot be undone and run again.
        if command.traits.contains(Traits::CHANGES_SUBSCRIPTIONS) {
            evict_client(context, session.client.id, wanted_bytes);
        }
        self.request_room(context, session, wanted_bytes);
        // This call asks for the room, or disconnects a client that can never have it.
        self.has_room(context, session);
    }

    /// Returns whether a request that was undone for lack of memory may run again.
    #[cold]
    pub(in crate::shard) fn may_retry(
        &mut self,
        context: &mut ShardContext,
        session: &mut Session,
    ) -> bool {
        if !self.has_room(context, session) {
            return false;
        }
        // The request of a client that has gone could pop an element that nobody would get.
        let is_gone = session.is_gone();
        if is_gone {
            let id = session.client.id;
            context.server().registry_of(id).disconnect(id);
        }
        !is_gone
    }

    /// Whether a connection that holds `input_bytes` must not read more just now.
    #[inline]
    pub fn must_pause_input(&self, context: &ShardContext, input_bytes: usize) -> bool {
        input_bytes >= INPUT_BYTES_MIN && context.server().buffer_budget.is_exceeded()
    }

    /// Disconnects stalled clients, as far as their memory is needed. The driver's timer calls it.
    pub fn evict_stalled(&mut self, context: &mut ShardContext) {
        let wanted_bytes = std::mem::take(&mut self.awaited_bytes);
        let budget = &context.server().buffer_budget;
        if budget.used_bytes() + wanted_bytes <= budget.limit() {
            return;
        }
        let mut stalled = holders(context);
        stalled.retain(|holder| holder.stalled_ms >= STALL_TIMEOUT_MS);
        evict_largest(context, stalled, wanted_bytes);
    }

    /// Disconnects the clients with the most input if input alone fills the budget, since waiting
    /// cannot help then.
    #[cold]
    pub(in crate::shard) fn evict_for_input(&self, context: &mut ShardContext) {
        let budget = &context.server().buffer_budget;
        let limit = budget.limit();
        if budget.input_bytes() <= limit {
            return;
        }
        let mut holders = holders(context);
        holders.sort_unstable_by_key(|holder| (holder.input_bytes, holder.id));
        let mut input_bytes: usize = holders.iter().map(|holder| holder.input_bytes).sum();
        while input_bytes > limit
            && let Some(holder) = holders.pop()
        {
            input_bytes -= holder.input_bytes;
            evict_client(context, holder.id, holder.bytes);
        }
    }
}

/// Disconnects the largest of `candidates` until `wanted_bytes` more fit. Returns whether they do.
fn evict_largest(
    context: &mut ShardContext,
    mut candidates: Vec<BufferHolder>,
    wanted_bytes: usize,
) -> bool {
    if candidates.is_empty() {
        return false;
    }
    // The budget's own count still includes clients that are disconnected but not freed yet.
    let held_bytes: usize = holders(context).iter().map(|holder| holder.bytes).sum();
    let limit = context.server().buffer_budget.limit();
    let mut excess = (held_bytes + wanted_bytes).saturating_sub(limit);
    candidates.sort_unstable_by_key(|holder| (holder.bytes, holder.id));
    while excess > 0
        && let Some(holder) = candidates.pop()
    {
        excess = excess.saturating_sub(holder.bytes);
        evict_client(context, holder.id, holder.bytes);
    }
    excess == 0
}

/// Returns the connected clients of all shards that are charged anything.
fn holders(context: &ShardContext) -> Vec<BufferHolder> {
    let now_ms = context.elapsed_ms();
    let shards = context.server().shards.iter();
    shards
        .flat_map(|shard| shard.clients.buffer_holders(now_ms))
        .collect()
}

fn evict_client(context: &mut ShardContext, id: u64, bytes: usize) {
    if context.server().registry_of(id).disconnect(id) {
        tracing::warn!(
            "closing client {id}, which holds or needs {bytes} bytes, to keep to maxmemory-clients"
        );
        context.stats.evicted_clients += 1;
    }
}
