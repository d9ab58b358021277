//! A shard's connections, as the others can see them, and the budget for their buffers.

use std::sync::{Arc, Mutex, MutexGuard};

use super::{Peer, Session, Shard};
use crate::commands::Card;

/// A smaller reply is gone too soon to be worth counting.
pub const COUNTED_REPLY_BYTES: usize = 16 << 10;

#[derive(Default)]
pub struct Roster(Mutex<Entries>);

#[derive(Default)]
struct Entries {
    by_id: foldhash::HashMap<u64, Entry>,
    buffer_bytes: usize,
}

struct Entry {
    card: Card,
    peer: Option<Arc<dyn Peer>>,
}

impl Roster {
    fn lock(&self) -> MutexGuard<'_, Entries> {
        self.0.lock().expect("no holder panics")
    }

    pub fn cards(&self) -> Vec<Card> {
        Vec::from_iter(self.lock().by_id.values().map(|entry| entry.card.clone()))
    }

    pub fn card(&self, client_id: u64) -> Option<Card> {
        Some(self.lock().by_id.get(&client_id)?.card.clone())
    }

    pub fn buffer_bytes(&self) -> usize {
        self.lock().buffer_bytes
    }

    /// Gives its peer.
    pub fn remove(&self, client_id: u64) -> Option<Arc<dyn Peer>> {
        let mut entries = self.lock();
        let entry = entries.by_id.remove(&client_id)?;
        entries.buffer_bytes -= entry.card.buffer_bytes();
        entry.peer
    }

    pub fn disconnect(&self, client_id: u64) {
        self.remove(client_id).inspect(|peer| peer.disconnect());
    }

    /// The id and the bytes of the one that holds most.
    fn largest(&self) -> Option<(u64, usize)> {
        let entries = self.lock();
        let cards = entries.by_id.values().map(|entry| &entry.card);
        (cards.map(|card| (card.id, card.buffer_bytes()))).max_by_key(|(id, bytes)| (*bytes, *id))
    }
}

impl Shard {
    #[inline]
    pub(super) fn roster(&self) -> &Roster {
        &self.host.commons.seats[self.host.index].roster
    }

    /// Lists a new session, which has its peer by now.
    pub fn enrol(&self, session: &Session) {
        let (card, peer) = (Card::of(&session.client), session.peer.clone());
        (self.roster().lock().by_id).insert(card.id, Entry { card, peer });
    }

    /// To be called when its requests have run, and when its buffers have changed much.
    pub fn show_session(&mut self, session: &Session, input_bytes: usize, is_blocked: bool) {
        let subscribed_bytes = match session.client.is_listening {
            true => self.commons().broker.read().bytes_of(session.client.id),
            false => 0,
        };
        let mut guard = self.roster().lock();
        let entries = &mut *guard;
        let Some(Entry { card, .. }) = entries.by_id.get_mut(&session.client.id) else {
            return;
        };
        entries.buffer_bytes -= card.buffer_bytes();
        card.update(&session.client, session.reply.is_resp3(), self.now_ms());
        card.queued = session.queue.as_ref().map(|queue| queue.size());
        (card.watched_keys, card.is_blocked) = (session.watched.len(), is_blocked);
        card.input_bytes = input_bytes;
        let labels = &session.client.labels;
        let label_bytes =
            labels.name.len() + labels.library_name.len() + labels.library_version.len();
        card.other_bytes = session.watched_bytes() + label_bytes + subscribed_bytes;
        card.output_bytes = Some(session.reply.len())
            .filter(|len| *len >= COUNTED_REPLY_BYTES)
            .unwrap_or(0);
        entries.buffer_bytes += card.buffer_bytes();
        let is_over = (self.config().client_budget()).is_some_and(|it| entries.buffer_bytes > it);
        drop(guard);
        if is_over {
            self.keep_to_client_budget();
        }
    }

    #[cold]
    fn keep_to_client_budget(&mut self) {
        while (self.config().client_budget()).is_some_and(|it| self.roster().buffer_bytes() > it)
            && let Some((id, bytes)) = self.roster().largest()
        {
            tracing::warn!(
                "closing client {id}, which holds {bytes} bytes, to keep to maxmemory-clients"
            );
            self.host.stats.evicted_clients += 1;
            self.roster().disconnect(id);
        }
    }
}
