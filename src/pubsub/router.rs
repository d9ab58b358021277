//! The router decides which links to other servers get each published message, and when.
//!
//! Each group's servers form a tree, with the primary at its root, and each root fetches the
//! messages of all other groups. A message therefore has one path to every server. While roles
//! change it can have two, or go in a circle, so each server also drops the messages whose numbers
//! it has already seen.
//!
//! All shards share one router, so that messages leave in the order in which they were published.

use std::collections::{HashMap, VecDeque};
use std::hash::{BuildHasher, RandomState};
use std::sync::atomic::Ordering::{Acquire, Release};
use std::sync::atomic::{AtomicU64, AtomicUsize};
use std::sync::{Arc, Mutex};
use std::task::{Poll, Waker};

use super::message::Message;
use super::peer_queue::{Envelope, Peer, PeerQueue};

/// While this many bytes of messages wait for their shards' logs, publishers wait too.
const HELD_BYTES_MAX: usize = 64 << 20;
/// Beyond this many origins, the one that has been silent for longest is forgotten.
const ORIGINS_MAX: usize = 4096;

/// A link id names one of the router's links.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct LinkId(u64);

/// A ticket names a message that waits for its shard's log. Later messages wait behind it until
/// `Router::settle` gets the ticket.
pub struct Ticket(u64);

/// The router holds the messages that are on their way to other servers.
#[derive(Default)]
pub struct Router {
    state: Mutex<State>,
    /// This count spares publishers the lock while the server has no peers.
    link_count: AtomicUsize,
    /// Until when publishers must wait, on the monotonic clock, or 0.
    congested_until_ms: AtomicU64,
}

struct State {
    origin: u64,
    /// This server's own messages that have not left, in the order of their numbers.
    held: VecDeque<Held>,
    held_bytes: usize,
    /// The number of the first message in `held`.
    first_held: u64,
    links: Vec<Link>,
    last_link_id: u64,
    /// For each origin, the number of the last message from it, and when that came.
    seen: HashMap<u64, (u64, u64)>,
}

struct Held {
    message: Arc<Message>,
    /// Whether the message is to be sent, or `None` while its log has not decided that.
    is_released: Option<bool>,
}

struct Link {
    id: LinkId,
    peer: Peer,
    queue: PeerQueue,
}

impl Default for State {
    fn default() -> Self {
        Self {
            origin: RandomState::new().hash_one(()),
            held: VecDeque::new(),
            held_bytes: 0,
            first_held: 1,
            links: Vec::new(),
            last_link_id: 0,
            seen: HashMap::new(),
        }
    }
}

impl State {
    fn route(&mut self, envelope: &Envelope, from: Option<LinkId>, now_ms: u64) {
        for link in &mut self.links {
            if Some(link.id) != from && link.peer.wants(envelope) {
                link.queue.push(envelope, now_ms);
            }
        }
    }

    /// Notes a message from another server, and returns whether it is new here.
    fn note_seen(&mut self, envelope: &Envelope, now_ms: u64) -> bool {
        let last = self.seen.get(&envelope.origin).map_or(0, |seen| seen.0);
        if envelope.origin == self.origin || envelope.number <= last {
            return false;
        }
        if last == 0 && self.seen.len() >= ORIGINS_MAX {
            let oldest = self.seen.iter().min_by_key(|(_, (_, at_ms))| *at_ms);
            let oldest = *oldest.expect("the table is full").0;
            self.seen.remove(&oldest);
        }
        self.seen.insert(envelope.origin, (envelope.number, now_ms));
        true
    }
}

impl Router {
    fn edit<T>(&self, edit: impl FnOnce(&mut State) -> T) -> T {
        let mut state = self.state.lock().expect("no holder panics");
        let result = edit(&mut state);
        let queues = state.links.iter().map(|link| &link.queue);
        let until_ms = match state.held_bytes {
            HELD_BYTES_MAX.. => u64::MAX,
            _ => queues.map(PeerQueue::congested_until_ms).fold(0, u64::max),
        };
        // Every script and transaction reads this, so it is written only when it changes.
        if self.congested_until_ms.load(Acquire) != until_ms {
            self.congested_until_ms.store(until_ms, Release);
        }
        result
    }

    #[inline]
    pub fn link_count(&self) -> usize {
        self.link_count.load(Acquire)
    }

    /// Returns whether new messages must wait. The clock is read only if some queue is long.
    #[inline]
    pub fn is_congested(&self, now_ms: impl FnOnce() -> u64) -> bool {
        let until_ms = self.congested_until_ms.load(Acquire);
        until_ms != 0 && now_ms() < until_ms
    }

    /// Takes a message that has just been published on this server.
    pub fn hold(&self, message: Arc<Message>) -> Ticket {
        self.edit(|state| {
            let number = state.first_held + state.held.len() as u64;
            state.held_bytes += message.queued_bytes();
            state.held.push_back(Held {
                message,
                is_released: None,
            });
            Ticket(number)
        })
    }

    /// Takes the tickets of held messages, each with whether it is to be sent or dropped.
    pub fn settle(&self, decided: impl Iterator<Item = (Ticket, bool)>, now_ms: u64) {
        self.edit(|state| {
            for (Ticket(number), is_released) in decided {
                let index = (number - state.first_held) as usize;
                state.held[index].is_released = Some(is_released);
            }
            while let Some(held) = state.held.pop_front_if(|held| held.is_released.is_some()) {
                state.held_bytes -= held.message.queued_bytes();
                let envelope = Envelope {
                    origin: state.origin,
                    number: state.first_held,
                    is_foreign: false,
                    message: held.message,
                };
                state.first_held += 1;
                if held.is_released == Some(true) {
                    state.route(&envelope, None, now_ms);
                }
            }
        });
    }

    /// Passes messages that have come on a link on to the other links, and leaves in `envelopes`
    /// those that are new to this server.
    pub fn receive(&self, from: LinkId, envelopes: &mut Vec<Envelope>, now_ms: u64) {
        self.edit(|state| {
            envelopes.retain(|envelope| state.note_seen(envelope, now_ms));
            for envelope in envelopes {
                state.route(envelope, Some(from), now_ms);
            }
        });
    }

    pub fn add_link(&self, peer: Peer) -> LinkId {
        self.edit(|state| {
            state.last_link_id += 1;
            let id = LinkId(state.last_link_id);
            let queue = PeerQueue::default();
            state.links.push(Link { id, peer, queue });
            self.link_count.store(state.links.len(), Release);
            id
        })
    }

    pub fn remove_link(&self, id: LinkId) {
        self.edit(|state| {
            state.links.retain(|link| link.id != id);
            self.link_count.store(state.links.len(), Release);
        });
    }

    /// Takes the next messages for a link. Returns `None` if its peer has fallen too far behind.
    pub fn poll_batch(&self, id: LinkId, waker: &Waker) -> Poll<Option<Vec<Envelope>>> {
        self.edit(|state| {
            let link = state.links.iter_mut().find(|link| link.id == id);
            link.expect("the link is open").queue.poll_batch(waker)
        })
    }

    /// Gives back the capacity that the held messages took at their peak.
    pub fn shrink(&self) {
        self.edit(|state| state.held.shrink_to_fit());
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::pubsub::SubscriptionKind::{self, Channel, ShardChannel};

    fn message(kind: SubscriptionKind, len: usize) -> Arc<Message> {
        Arc::new(Message {
            kind,
            channel: Box::default(),
            payload: vec![0; len].into(),
            is_local: false,
        })
    }

    fn publish(router: &Router, message: Arc<Message>, now_ms: u64) {
        let ticket = router.hold(message);
        router.settle([(ticket, true)].into_iter(), now_ms);
    }

    fn drain(router: &Router, link: LinkId) -> Vec<Envelope> {
        let mut all = Vec::new();
        while let Poll::Ready(batch) = router.poll_batch(link, Waker::noop()) {
            all.extend(batch.unwrap());
        }
        all
    }

    fn numbers(router: &Router, link: LinkId) -> Vec<u64> {
        Vec::from_iter(drain(router, link).iter().map(|envelope| envelope.number))
    }

    #[test]
    fn messages_leave_in_the_order_of_publication_and_lost_ones_never() {
        let router = Router::default();
        let link = router.add_link(Peer::Replica);
        let [first, second, third] = [(); 3].map(|()| router.hold(message(Channel, 1)));
        router.settle([(second, false), (third, true)].into_iter(), 0);
        assert!(numbers(&router, link).is_empty());
        router.settle([(first, true)].into_iter(), 0);
        assert_eq!(numbers(&router, link), [1, 3]);
    }

    #[test]
    fn each_kind_of_peer_gets_its_share() {
        let primary = |is_in_cluster| Peer::Primary { is_in_cluster };
        for (peer, expected) in [
            (Peer::Replica, &[1, 2, 9][..]),
            (primary(true), &[1, 2]),
            (primary(false), &[]),
            (Peer::ReceivingGroup, &[1]),
            (Peer::SendingGroup, &[]),
        ] {
            let router = Router::default();
            let [link, source] = [peer, Peer::SendingGroup].map(|peer| router.add_link(peer));
            publish(&router, message(Channel, 1), 0);
            publish(&router, message(ShardChannel, 1), 0);
            let foreign = Envelope {
                origin: 7,
                number: 9,
                is_foreign: true,
                message: message(Channel, 1),
            };
            router.receive(source, &mut vec![foreign], 0);
            assert_eq!(numbers(&router, link), expected, "{peer:?}");
        }
    }

    #[test]
    fn a_message_that_comes_twice_or_comes_back_is_dropped() {
        let routers = [(); 2].map(|()| Router::default());
        let [ours, theirs] = routers.each_ref().map(|at| at.add_link(Peer::Replica));
        let back = routers[1].add_link(Peer::Replica);
        publish(&routers[0], message(Channel, 1), 0);
        let sent = drain(&routers[0], ours);
        for expected in [1, 0] {
            let mut arrived = sent.clone();
            routers[1].receive(theirs, &mut arrived, 0);
            assert_eq!(arrived.len(), expected);
        }
        assert!(drain(&routers[1], theirs).is_empty());
        let mut returned = drain(&routers[1], back);
        assert_eq!(returned.len(), 1);
        routers[0].receive(ours, &mut returned, 0);
        assert!(returned.is_empty());
    }

    #[test]
    fn publishers_wait_briefly_for_a_stalled_peer_whose_queue_then_overflows() {
        let router = Router::default();
        let [stalled, healthy] = [(); 2].map(|()| router.add_link(Peer::Replica));
        let large = message(Channel, 9 << 20);
        publish(&router, large.clone(), 1000);
        drain(&router, healthy);
        assert!(router.is_congested(|| 1499) && !router.is_congested(|| 1500));
        for _ in 0..8 {
            publish(&router, large.clone(), 1500);
            assert_eq!(drain(&router, healthy).len(), 1);
            assert!(!router.is_congested(|| 1500));
        }
        assert_eq!(Arc::strong_count(&large), 1);
        let batch = router.poll_batch(stalled, Waker::noop());
        assert!(matches!(batch, Poll::Ready(None)));
    }

    #[test]
    fn publishers_wait_while_much_is_held_for_the_log() {
        let router = Router::default();
        let ticket = router.hold(message(Channel, HELD_BYTES_MAX));
        assert!(router.is_congested(|| 1 << 40));
        router.settle([(ticket, false)].into_iter(), 0);
        assert!(!router.is_congested(|| 0));
    }
}
