//! Keeps all clients' buffers within `maxmemory-clients`.
//!
//! A reply is charged as it is written. If it finds no room, its request is undone and waits for
//! the other clients to read theirs. Those who hold memory and have stopped reading are then
//! disconnected, the largest first. Input cannot be undone, so it is charged as it arrives.

use super::roster::Holder;
use super::{Session, Shard};
use crate::commands::Command;
use crate::resp::BufferBudget;

/// While memory is short, a client that holds some is disconnected after this long without progress.
const STALL_TIMEOUT_MS: u64 = 3000;
/// After waiting this long, a client gets room at the cost of a larger one, or is disconnected.
const WAIT_TIMEOUT_MS: u64 = 30_000;
/// A connection reads this much input whatever the others hold.
const INPUT_BYTES_MIN: usize = 128 << 10;

/// A client's wait for room in the budget.
#[derive(Clone, Copy)]
pub struct BufferWait {
    /// How much the client needs to hold in all.
    wanted_bytes: usize,
    since_ms: u64,
}

impl Shard {
    #[inline]
    pub fn buffer_budget(&self) -> &BufferBudget {
        &self.host.commons.buffer_budget
    }

    /// Makes a session wait until it can hold `wanted_bytes`. See `has_buffer_room`.
    pub fn want_buffer_room(&self, session: &mut Session, wanted_bytes: usize) {
        let earlier = session.buffer_wait.map(|wait| wait.since_ms);
        session.buffer_wait = Some(BufferWait {
            wanted_bytes,
            since_ms: earlier.unwrap_or_else(|| self.host.clock.elapsed_ms()),
        });
    }

    /// Says whether a session that waits for room may go on. Until then it must ask again after
    /// each progress. If it waits in vain, it is disconnected.
    #[cold]
    pub fn has_buffer_room(&mut self, session: &mut Session) -> bool {
        let Some(wait) = &mut session.buffer_wait else {
            return true;
        };
        let (id, wanted_bytes) = (session.client.id, wait.wanted_bytes);
        if session.account.could_hold(wanted_bytes) {
            return true;
        }
        let now_ms = self.host.clock.elapsed_ms();
        if wanted_bytes > self.buffer_budget().limit() {
            self.evict_client(id, wanted_bytes);
        } else if now_ms >= wait.since_ms + WAIT_TIMEOUT_MS {
            wait.since_ms = now_ms;
            let mut holders = self.holders();
            holders.retain(|holder| holder.id != id && holder.bytes > wanted_bytes);
            if !self.evict_largest(holders, wanted_bytes) {
                self.evict_client(id, wanted_bytes);
            }
        }
        let missing_bytes = wanted_bytes.saturating_sub(session.account.used_bytes());
        self.awaited_buffer_bytes = self.awaited_buffer_bytes.max(missing_bytes);
        false
    }

    /// Begins the wait of a request that has been undone because its reply found no room.
    #[cold]
    pub(super) fn await_reply_room(
        &mut self,
        session: &mut Session,
        command: &Command,
        wanted_bytes: usize,
    ) {
        // A command that has changed the subscriptions cannot be undone and run again.
        if command.name.ends_with("subscribe") {
            self.evict_client(session.client.id, wanted_bytes);
        }
        self.want_buffer_room(session, wanted_bytes);
        // This asks for the room, or disconnects a client that can never have it.
        self.has_buffer_room(session);
    }

    /// Says whether a request that was undone for lack of memory may run again.
    #[cold]
    pub(super) fn may_retry_request(&mut self, session: &mut Session) -> bool {
        if !self.has_buffer_room(session) {
            return false;
        }
        // For a client that has gone meanwhile it could pop an element that nobody would get.
        let (id, peer) = (session.client.id, session.peer.as_ref());
        let is_gone = peer.is_some_and(|peer| peer.is_gone());
        if is_gone {
            self.host.commons.roster_of(id).disconnect(id);
        }
        !is_gone
    }

    /// Whether a connection with `input_bytes` in hand must not read more just now.
    #[inline]
    pub fn must_pause_input(&self, input_bytes: usize) -> bool {
        input_bytes >= INPUT_BYTES_MIN && self.buffer_budget().is_exceeded()
    }

    /// Disconnects stalled clients, as far as the memory is needed. To be called on a timer.
    pub fn evict_stalled_clients(&mut self) {
        let wanted_bytes = std::mem::take(&mut self.awaited_buffer_bytes);
        let budget = self.buffer_budget();
        if budget.used_bytes() + wanted_bytes <= budget.limit() {
            return;
        }
        let mut holders = self.holders();
        holders.retain(|holder| holder.stalled_ms >= STALL_TIMEOUT_MS);
        self.evict_largest(holders, wanted_bytes);
    }

    /// Waiting cannot help once input alone fills the budget, so the largest holders go at once.
    #[cold]
    pub(super) fn evict_for_input(&mut self) {
        let limit = self.buffer_budget().limit();
        if self.buffer_budget().input_bytes() <= limit {
            return;
        }
        let mut holders = self.holders();
        holders.sort_unstable_by_key(|holder| (holder.input_bytes, holder.id));
        let mut input_bytes: usize = holders.iter().map(|holder| holder.input_bytes).sum();
        while input_bytes > limit
            && let Some(holder) = holders.pop()
        {
            input_bytes -= holder.input_bytes;
            self.evict_client(holder.id, holder.bytes);
        }
    }

    /// Disconnects the largest of `candidates` until `wanted_bytes` more fit, and says whether they do.
    fn evict_largest(&mut self, mut candidates: Vec<Holder>, wanted_bytes: usize) -> bool {
        if candidates.is_empty() {
            return false;
        }
        // The budget's own count still has those who are disconnected but not freed yet.
        let held_bytes: usize = self.holders().iter().map(|holder| holder.bytes).sum();
        let mut excess = (held_bytes + wanted_bytes).saturating_sub(self.buffer_budget().limit());
        candidates.sort_unstable_by_key(|holder| (holder.bytes, holder.id));
        while excess > 0
            && let Some(holder) = candidates.pop()
        {
            excess = excess.saturating_sub(holder.bytes);
            self.evict_client(holder.id, holder.bytes);
        }
        excess == 0
    }

    /// The connected clients of all shards that are charged anything.
    fn holders(&self) -> Vec<Holder> {
        let now_ms = self.host.clock.elapsed_ms();
        let rosters = self.host.commons.seats.iter().map(|seat| &seat.roster);
        rosters.flat_map(|roster| roster.holders(now_ms)).collect()
    }

    fn evict_client(&mut self, id: u64, bytes: usize) {
        if self.host.commons.roster_of(id).disconnect(id) {
            tracing::warn!(
                "closing client {id}, which holds or needs {bytes} bytes, to keep to maxmemory-clients"
            );
            self.host.stats.evicted_clients += 1;
        }
    }
}
