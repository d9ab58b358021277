//! Requests that one shard runs for a connection to another.

use std::collections::VecDeque;
use std::ops::Range;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::oneshot;
use tokio::task::spawn_local;
use tokio::time::sleep;

use super::inbox::{BATCH, OP_BYTES_PER_TURN, REPLY_BYTES_PER_TURN, resolve};
use super::link::Link;
use crate::resp::{BufferKind, Charge, OwnedRequest, Reply, Request};
use crate::runtime::ShardHandle;
use crate::runtime::{ShardMessage, ShardTask};
use crate::shard::{Luggage, Outcome, Peer, Session, Shard};

pub struct Errand {
    home: usize,
    /// `None` while a session is made of it.
    pub luggage: Option<Luggage>,
    /// For a request that may block.
    pub link: Option<Arc<Link>>,
    words: OwnedRequest,
    /// For `words`, which are a second copy of the client's input.
    charge: Charge,
    /// Those that have not run, each with its slot.
    requests: VecDeque<(Range<usize>, u16)>,
    replies: Reply,
    /// Where in `replies` those lie that have not been taken.
    untaken: VecDeque<Range<usize>>,
    /// Its client has gone, the server stops, or the log failed under its replies.
    pub is_void: bool,
    /// Hands the batch back to the connection that waits for it.
    pub return_to: Option<oneshot::Sender<Box<Errand>>>,
    /// Whether the batch has run, and is on its way back to the origin shard.
    is_returning: bool,
}

impl ShardTask for Errand {
    fn run(mut self: Box<Self>, handle: &Rc<ShardHandle>) {
        if std::mem::take(&mut self.is_returning) {
            let connection = self.return_to.take().expect("the connection has set it");
            // A connection that has failed meanwhile has lent nothing that it needs back.
            drop(connection.send(self));
        } else {
            spawn_local(carry_out(handle.clone(), self));
        }
    }
}

impl Errand {
    pub fn new(home: usize, session: &Session) -> Box<Self> {
        Box::new(Self {
            home,
            luggage: None,
            link: None,
            words: OwnedRequest::with_room_for(2 * BATCH),
            charge: Charge::new(session.account.clone(), BufferKind::Input),
            requests: VecDeque::with_capacity(BATCH),
            replies: Reply::default(),
            untaken: VecDeque::with_capacity(BATCH),
            is_void: false,
            return_to: None,
            is_returning: false,
        })
    }

    #[inline]
    pub fn push(&mut self, request: Request, slot: u16) {
        let start = self.words.borrow().len();
        self.charge
            .set(self.words.memory_bytes() + request.extent());
        request.words().for_each(|word| self.words.push(word));
        self.requests
            .push_back((start..start + request.len(), slot));
    }

    /// That of the first request that has not run.
    pub fn next_slot(&self) -> Option<u16> {
        self.requests.front().map(|(_, slot)| *slot)
    }

    #[inline]
    pub fn take_reply(&mut self) -> Option<&[u8]> {
        Some(&self.replies.bytes()[self.untaken.pop_front()?])
    }

    /// Moves the next reply to the end of `out`, and says whether there was one. Only the last can
    /// be large, and that is not held twice.
    #[inline]
    pub fn move_reply_to(&mut self, out: &mut Reply) -> bool {
        let Some(reply) = self.untaken.pop_front() else {
            return false;
        };
        if reply.len() == self.replies.len() && reply.len() >= REPLY_BYTES_PER_TURN {
            out.append(&mut self.replies);
        } else {
            out.raw(&self.replies.bytes()[reply]);
        }
        if self.untaken.is_empty() {
            self.replies.clear();
        }
        true
    }

    /// Runs requests until one does not finish, which it gives the outcome of, or until it has done
    /// enough for one turn.
    fn execute(&mut self, shard: &mut Shard, session: &mut Session) -> Outcome {
        let committed_max = shard.committed_bytes() + OP_BYTES_PER_TURN;
        shard.update_routes();
        shard.update_users();
        while !self.requests.is_empty() {
            let request = |words: &Range<usize>| self.words.borrow().slice(words.clone());
            let batch = self.requests.iter().map(|(words, _)| Some(request(words)));
            let mut batch = resolve(batch, shard, session, false);
            for resolved in batch.iter_mut().map_while(Option::take) {
                let start = session.reply.len();
                match shard.execute(session, request(&self.requests[0].0), resolved) {
                    Outcome::Done => self.requests.pop_front(),
                    outcome => return outcome,
                };
                self.untaken.push_back(start..session.reply.len());
                if session.reply.len() >= REPLY_BYTES_PER_TURN
                    || shard.committed_bytes() >= committed_max
                {
                    return Outcome::Done;
                }
            }
        }
        Outcome::Done
    }
}

/// Sends the errand back once the replies that it has may be shown. The requests that are left are
/// for its connection to send again, to whoever owns the first of them by then.
async fn carry_out(handle: Rc<ShardHandle>, mut errand: Box<Errand>) {
    let mut session = errand.luggage.take().expect("it is packed").into_session();
    session.peer = errand.link.clone().map(|link| link as Arc<dyn Peer>);
    loop {
        let outcome = errand.execute(&mut handle.shard.borrow_mut(), &mut session);
        handle.request_end_of_iteration();
        match outcome {
            Outcome::Done | Outcome::Elsewhere(_) => break,
            Outcome::Stalled => {
                handle.progress.notified().await;
                let is_cut = |shard: &mut Shard| shard.host().card(session.client.id).is_none();
                if handle.with(|shard| is_cut(shard) || (shard.is_paused() && shard.is_stopping()))
                {
                    errand.is_void = true;
                    break;
                }
            }
            Outcome::Blocked => {
                let link = errand.link.as_ref().expect("what may block goes alone");
                if !Box::pin(wait(&handle, &session, link)).await {
                    handle.shard.borrow_mut().end_wait(&session);
                    errand.is_void = true;
                    break;
                }
            }
            Outcome::Everywhere => unreachable!("a guest's commands are not passed on"),
        }
    }
    if session.awaits_replicas() {
        let ends = errand
            .untaken
            .iter_mut()
            .flat_map(|it| [&mut it.start, &mut it.end]);
        handle
            .await_replicas(&mut session, &mut Vec::from_iter(ends))
            .await;
    }
    errand.is_void |= handle.await_release(&session).await.is_err();
    let (luggage, replies) = session.into_luggage();
    (errand.luggage, errand.replies) = (Some(luggage), replies);
    errand.is_returning = true;
    handle.send(errand.home, ShardMessage::Task(errand));
}

/// Waits until a blocked request is worth passing again, unless it could wait for ever in vain.
async fn wait(handle: &ShardHandle, session: &Session, link: &Link) -> bool {
    if link.is_gone() || handle.shard.borrow().is_stopping() {
        return handle.shard.borrow().has_answer(session);
    }
    let patience_ms = handle.shard.borrow().patience_ms(session);
    // The connection cannot tell that its client has gone while it is not reading.
    let timeout = Duration::from_millis(patience_ms.unwrap_or(0).min(1000));
    tokio::select! {
        () = handle.progress.notified(), if patience_ms.is_none() => {}
        () = link.woken.notified() => {}
        () = sleep(timeout), if patience_ms.is_some() => {}
    }
    true
}
