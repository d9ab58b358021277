//! A shard's connections, as the others can see them.

use std::sync::{Arc, Mutex, MutexGuard};

use super::spare_memory::shrink_table;
use super::{Peer, Session, Shard};
use crate::commands::Card;
use crate::resp::{BufferKind, Charge};

/// The entries are by client id.
#[derive(Default)]
pub struct Roster(Mutex<foldhash::HashMap<u64, Entry>>);

struct Entry {
    card: Card,
    peer: Option<Arc<dyn Peer>>,
    /// The connection's input, as it is charged to the clients' budget.
    charge: Charge,
    /// When `Roster::holders` last found that the client had made progress.
    progress_seen_ms: u64,
}

/// A client that is charged against the budget for buffers.
pub struct Holder {
    pub id: u64,
    pub bytes: usize,
    /// The part of `bytes` that reading its replies would not free.
    pub input_bytes: usize,
    /// For how long it is known to have made no progress.
    pub stalled_ms: u64,
}

impl Entry {
    fn card(&self) -> Card {
        let account = self.charge.account();
        Card {
            output_bytes: account.used_bytes().saturating_sub(account.input_bytes()),
            ..self.card.clone()
        }
    }
}

impl Roster {
    fn lock(&self) -> MutexGuard<'_, foldhash::HashMap<u64, Entry>> {
        self.0.lock().expect("no holder panics")
    }

    pub fn cards(&self) -> Vec<Card> {
        self.lock().values().map(Entry::card).collect()
    }

    pub fn card(&self, client_id: u64) -> Option<Card> {
        self.lock().get(&client_id).map(Entry::card)
    }

    pub fn remove(&self, client_id: u64) {
        self.lock().remove(&client_id);
    }

    /// Says whether the client was still connected.
    pub fn disconnect(&self, client_id: u64) -> bool {
        let Some(entry) = self.lock().remove(&client_id) else {
            return false;
        };
        entry.peer.inspect(|peer| peer.disconnect());
        true
    }

    /// Progress is timed here, and so only while memory is short. Serving never reads a clock for it.
    pub fn holders(&self, now_ms: u64) -> Vec<Holder> {
        let mut holders = Vec::new();
        for (id, entry) in self.lock().iter_mut() {
            let account = entry.charge.account();
            let bytes = account.used_bytes();
            if account.take_progress() {
                entry.progress_seen_ms = now_ms;
            }
            if bytes == 0 {
                // Its time begins when it is next found to hold something.
                account.note_progress();
                continue;
            }
            holders.push(Holder {
                id: *id,
                bytes,
                input_bytes: account.input_bytes(),
                stalled_ms: now_ms.saturating_sub(entry.progress_seen_ms),
            });
        }
        holders
    }

    pub fn shrink(&self) {
        shrink_table(&mut self.lock());
    }
}

impl Shard {
    #[inline]
    pub(super) fn roster(&self) -> &Roster {
        &self.host.commons.seats[self.host.index].roster
    }

    /// Lists a new session, which has its peer by now.
    pub fn enrol(&self, session: &Session) {
        let entry = Entry {
            card: Card::of(&session.client),
            peer: session.peer.clone(),
            charge: Charge::new(session.account.clone(), BufferKind::Input),
            progress_seen_ms: 0,
        };
        self.roster().lock().insert(session.client.id, entry);
    }

    /// To be called when its requests have run, and when its buffers have changed much.
    pub fn show_session(&mut self, session: &Session, input_bytes: usize, is_blocked: bool) {
        let subscribed_bytes = match session.client.is_listening {
            true => self.commons().broker.read().bytes_of(session.client.id),
            false => 0,
        };
        let mut entries = self.roster().lock();
        let Some(Entry { card, charge, .. }) = entries.get_mut(&session.client.id) else {
            return;
        };
        card.update(&session.client, session.reply.is_resp3(), self.now_ms());
        card.queued = session.queue.as_ref().map(|queue| queue.size());
        (card.watched_keys, card.is_blocked) = (session.watched.len(), is_blocked);
        card.input_bytes = input_bytes;
        let labels = &session.client.labels;
        let label_bytes =
            labels.name.len() + labels.library_name.len() + labels.library_version.len();
        card.other_bytes = session.watched_bytes() + label_bytes + subscribed_bytes;
        let charged_before = charge.bytes();
        charge.set(card.buffer_bytes());
        let has_grown = charge.bytes() > charged_before;
        drop(entries);
        if has_grown {
            self.evict_for_input();
        }
    }
}
