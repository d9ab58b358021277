//! A shard runs forwarded requests on behalf of a connection that belongs to another shard, the
//! origin shard.

use std::collections::VecDeque;
use std::ops::Range;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::oneshot;
use tokio::task::spawn_local;
use tokio::time::sleep;

use super::resolve::{
    BATCH_REQUESTS_MAX, OP_BYTES_PER_ITERATION, REPLY_BYTES_PER_ITERATION, resolve,
};
use crate::resp::{BufferKind, Charge, OwnedRequest, Reply, Request};
use crate::runtime::{ShardHandle, ShardMessage, ShardTask};
use crate::server::socket::SocketPeer;
use crate::shard::{ConnectionHandle, Outcome, Session, SessionState, Shard};

/// How often a blocked request checks for a client that has gone while nothing reads its socket.
pub const DISCONNECT_POLL_MS: u64 = 1000;

/// Requests that travel to the shard that owns their keys, and return with their replies.
pub struct ForwardedBatch {
    /// The index of the shard that has the connection.
    origin: usize,
    /// The client's session state, which is `None` while the batch runs.
    pub session_state: Option<SessionState>,
    /// The client's socket, for a request that may block.
    pub peer: Option<Arc<SocketPeer>>,
    words: OwnedRequest,
    /// The memory charged for `words`, which are a second copy of the client's input.
    charge: Charge,
    /// The requests that have not run, each as its range in `words` and its slot.
    requests: VecDeque<(Range<usize>, u16)>,
    replies: Reply,
    /// The ranges in `replies` of the replies that the connection has not taken yet.
    reply_ranges: VecDeque<Range<usize>>,
    /// Set if the client has gone, the server is stopping, or the log has failed before the replies
    /// could be sent.
    pub is_aborted: bool,
    /// Hands the batch back to the connection that waits for it.
    pub return_to: Option<oneshot::Sender<Box<ForwardedBatch>>>,
    /// Whether the batch has run, and is on its way back to the origin shard.
    is_returning: bool,
}

impl ShardTask for ForwardedBatch {
    fn run(mut self: Box<Self>, handle: &Rc<ShardHandle>) {
        if std::mem::take(&mut self.is_returning) {
            let connection = self.return_to.take().expect("the connection has set it");
            // A connection that has failed meanwhile has lent nothing that it needs back.
            drop(connection.send(self));
        } else {
            spawn_local(run_batch(handle.clone(), self));
        }
    }
}

impl ForwardedBatch {
    pub fn new(origin: usize, session: &Session) -> Box<Self> {
        Box::new(Self {
            origin,
            session_state: None,
            peer: None,
            words: OwnedRequest::with_room_for(2 * BATCH_REQUESTS_MAX),
            charge: Charge::new(session.account.clone(), BufferKind::Input),
            requests: VecDeque::with_capacity(BATCH_REQUESTS_MAX),
            replies: Reply::default(),
            reply_ranges: VecDeque::with_capacity(BATCH_REQUESTS_MAX),
            is_aborted: false,
            return_to: None,
            is_returning: false,
        })
    }

    #[inline]
    pub fn push(&mut self, request: Request, slot: u16) {
        let start = self.words.borrow().len();
        self.charge
            .set(self.words.memory_bytes() + request.extent());
        for word in request.words() {
            self.words.push(word);
        }
        self.requests
            .push_back((start..start + request.len(), slot));
    }

    /// Returns the slot of the first request that has not run.
    pub fn next_slot(&self) -> Option<u16> {
        self.requests.front().map(|(_, slot)| *slot)
    }

    #[inline]
    pub fn take_reply(&mut self) -> Option<&[u8]> {
        Some(&self.replies.bytes()[self.reply_ranges.pop_front()?])
    }

    /// Moves the next reply to the end of `out`, and returns whether there was one. Only the last
    /// reply can be large, and a large one is moved without a copy.
    #[inline]
    pub fn move_reply_to(&mut self, out: &mut Reply) -> bool {
        let Some(reply) = self.reply_ranges.pop_front() else {
            return false;
        };
        if reply.len() == self.replies.len() && reply.len() >= REPLY_BYTES_PER_ITERATION {
            out.append(&mut self.replies);
        } else {
            out.raw(&self.replies.bytes()[reply]);
        }
        if self.reply_ranges.is_empty() {
            self.replies.clear();
        }
        true
    }

    /// Runs requests until one does not finish, and returns that request's outcome. Also stops,
    /// with `Outcome::Done`, after enough work for one event-loop iteration.
    fn execute(&mut self, shard: &mut Shard, session: &mut Session) -> Outcome {
        let committed_max = shard.log().op_bytes() + OP_BYTES_PER_ITERATION;
        shard.update_routes();
        shard.update_users();
        while !self.requests.is_empty() {
            let request = |words: &Range<usize>| self.words.borrow().slice(words.clone());
            let requests = self.requests.iter().map(|(words, _)| Some(request(words)));
            let mut resolved_batch = resolve(requests, shard, session, false);
            for resolved in resolved_batch.iter_mut().map_while(Option::take) {
                let start = session.reply.len();
                match shard.execute(session, request(&self.requests[0].0), resolved) {
                    Outcome::Done => self.requests.pop_front(),
                    outcome => return outcome,
                };
                self.reply_ranges.push_back(start..session.reply.len());
                if session.reply.len() >= REPLY_BYTES_PER_ITERATION
                    || shard.log().op_bytes() >= committed_max
                {
                    return Outcome::Done;
                }
            }
        }
        Outcome::Done
    }
}

/// Runs a batch, and sends it back once its replies may be sent. The connection sends any remaining
/// requests again, to whichever shard owns the first of them by then.
async fn run_batch(handle: Rc<ShardHandle>, mut batch: Box<ForwardedBatch>) {
    let mut session = batch
        .session_state
        .take()
        .expect("a batch travels with its session state")
        .into_session();
    session.connection = batch
        .peer
        .clone()
        .map(|peer| peer as Arc<dyn ConnectionHandle>);
    loop {
        let outcome = batch.execute(&mut handle.shard.borrow_mut(), &mut session);
        handle.request_end_of_iteration();
        match outcome {
            Outcome::Done | Outcome::Elsewhere(_) => break,
            Outcome::Stalled => {
                handle.progress.notified().await;
                let is_stopping_in_pause = handle
                    .with(|shard| shard.sessions.pause().is_some() && shard.sessions.is_stopping());
                if is_stopping_in_pause || handle.is_disconnected(&session) {
                    batch.is_aborted = true;
                    break;
                }
            }
            Outcome::Blocked => {
                let peer = batch
                    .peer
                    .as_ref()
                    .expect("a request that may block is forwarded alone");
                if !Box::pin(wait(&handle, &session, peer)).await {
                    handle.with(|shard| shard.observers.blocked.remove(session.client.id));
                    batch.is_aborted = true;
                    break;
                }
            }
            Outcome::OnShardZero | Outcome::Everywhere => {
                unreachable!("a forwarded command is not forwarded again")
            }
        }
    }
    if session.awaits_replicas() {
        let ends = batch
            .reply_ranges
            .iter_mut()
            .flat_map(|range| [&mut range.start, &mut range.end]);
        handle
            .await_replicas(&mut session, &mut Vec::from_iter(ends))
            .await;
    }
    batch.is_aborted |= handle.await_release(&mut session).await.is_err();
    let (session_state, replies) = session.into_state();
    batch.session_state = Some(session_state);
    batch.replies = replies;
    batch.is_returning = true;
    handle.send(batch.origin, ShardMessage::Task(batch));
}

/// Waits until a blocked request is worth running again. Returns `false` if the request should be
/// given up, because its client has gone or the server is stopping.
async fn wait(handle: &ShardHandle, session: &Session, peer: &SocketPeer) -> bool {
    if peer.is_gone() || handle.shard.borrow().sessions.is_stopping() {
        return handle.with(|shard| shard.observers.blocked.has_answer(session.client.id));
    }
    let timeout_ms = handle.shard.borrow().block_timeout_ms(session);
    // The connection cannot tell that its client has gone while it is not reading.
    let timeout = Duration::from_millis(timeout_ms.unwrap_or(0).min(DISCONNECT_POLL_MS));
    tokio::select! {
        () = handle.progress.notified(), if timeout_ms.is_none() => {}
        () = peer.woken.notified() => {}
        () = sleep(timeout), if timeout_ms.is_some() => {}
    }
    true
}
