//! This is the main loop of a connection's task: run the requests, send the replies, and read more.

use std::collections::BTreeMap;
use std::io;
use std::rc::Rc;
use std::sync::Arc;

use tokio::io::AsyncWriteExt;
use tokio::task::yield_now;

use super::state::{Connection, at_once};
use crate::backup::serve_backup;
use crate::broadcast;
use crate::migration;
use crate::net::tls::{SocketReader, SocketWriter};
use crate::replication::{serve_coordinator, serve_replica};
use crate::runtime::ShardHandle;
use crate::server::requests::{FanOut, REPLY_BYTES_PER_ITERATION, RequestBuffer, StopReason};
use crate::server::socket::SocketPeer;
use crate::shard::{ChangeFeedState, LinkKind, Outcome, Session};

/// Serves a client from its TLS handshake until its session is closed.
pub async fn serve(
    handle: Rc<ShardHandle>,
    reader: SocketReader,
    peer: Arc<SocketPeer>,
    session: Session,
) {
    let writer = Box::new(peer.socket.clone());
    let session = match handle.tls.accept(reader, writer).await {
        Ok((reader, writer)) => run_connection(&handle, reader, writer, peer, session).await,
        Err(error) => {
            tracing::debug!("no TLS with {}: {error}", session.client.address);
            session
        }
    };
    handle.shard.borrow_mut().close_session(session);
    handle.request_end_of_iteration();
}

/// Runs the client's requests. If one turns the connection into a link to another server or
/// to a coordinator, the link is then served to its end.
async fn run_connection(
    handle: &ShardHandle,
    reader: SocketReader,
    writer: SocketWriter,
    peer: Arc<SocketPeer>,
    session: Session,
) -> Session {
    let mut connection = Connection {
        handle,
        reader,
        writer,
        peer,
        session,
        requests: RequestBuffer::default(),
        fan_out: FanOut::default(),
        last_writes: BTreeMap::new(),
        reloads: handle.shard.borrow().reloads(),
        has_ended: false,
        feed: None,
    };
    if let Err(error) = connection.run_until_closed().await {
        tracing::debug!("a connection ended: {error}");
    }
    let client = &connection.session.client;
    let reader = connection.reader;
    let mut writer = connection.writer;
    match client.becomes {
        Some(LinkKind::Replication) => {
            Box::pin(serve_replica(handle, reader, writer, client)).await
        }
        Some(LinkKind::Coordinator) => {
            let socket = connection.peer.socket.clone();
            let register = move || socket.register_with_this_thread();
            Box::pin(serve_coordinator(handle, reader, writer, register)).await
        }
        Some(LinkKind::Messages) => {
            Box::pin(broadcast::serve_link(handle, reader, writer, client)).await
        }
        Some(LinkKind::Backup) => Box::pin(serve_backup(handle, reader, writer)).await,
        Some(LinkKind::Import(id)) => {
            Box::pin(migration::accept_link(
                handle, reader, writer, client.id, id,
            ))
            .await
        }
        // TLS sends its close notification. That can fail or block if the client has gone or is not
        // reading, and then it does not matter.
        None => _ = at_once(writer.shutdown()).await,
    }
    connection.session
}

impl Connection<'_> {
    async fn run_until_closed(&mut self) -> io::Result<()> {
        let handle = self.handle;
        let mut is_flooding = false;
        while !handle.shard.borrow().sessions.is_stopping() {
            handle.busy_connections.update(|count| count + 1);
            let stop_reason = self.answer().await;
            handle.busy_connections.update(|count| count - 1);
            let stop_reason = stop_reason?;
            let is_subscribed = !matches!(self.session.client.change_feed, ChangeFeedState::Off);
            if !is_subscribed {
                self.feed = None;
            }
            match stop_reason {
                StopReason::HasMore | StopReason::NeedsInput if is_subscribed => {
                    if !Box::pin(self.send_changes(stop_reason == StopReason::HasMore)).await? {
                        break;
                    }
                }
                StopReason::HasMore => yield_now().await,
                StopReason::NeedsInput if !self.has_ended && self.session.client.is_subscriber => {
                    Box::pin(self.listen()).await?;
                }
                StopReason::NeedsInput if !self.has_ended => {
                    if is_flooding {
                        yield_now().await;
                    }
                    if handle.shard.borrow().must_pause_input(self.requests.len()) {
                        let held_bytes = self.session.account.used_bytes();
                        Box::pin(handle.await_buffer_room(&mut self.session, held_bytes)).await?;
                    }
                    self.peer.socket.idle().start();
                    is_flooding = self.read().await?;
                    self.peer.socket.idle().stop();
                }
                _ => break,
            }
        }
        Ok(())
    }

    /// Runs the buffered requests and sends their replies. A command that has to wait is awaited
    /// here.
    async fn answer(&mut self) -> io::Result<StopReason> {
        let handle = self.handle;
        loop {
            if self.peer.is_disconnected() {
                return Ok(StopReason::Closes);
            }
            self.forget_replaced_writes();
            let mut stop_reason = self.requests.run(
                &mut handle.shard.borrow_mut(),
                &mut self.session,
                &mut self.fan_out,
            );
            handle.request_end_of_iteration();
            self.start_feed();
            self.session.account.note_progress();
            self.publish_status(matches!(stop_reason, StopReason::Waits(_)));
            let unread = self.requests.len();
            if self.fan_out.is_open() {
                self.finish_fan_out().await?;
                if let StopReason::Waits(_) = stop_reason {
                    stop_reason = StopReason::HasMore;
                }
            }
            let StopReason::Waits(outcome) = stop_reason else {
                self.send_reply().await?;
                let has_read_ahead =
                    stop_reason == StopReason::NeedsInput && self.requests.len() > unread;
                return Ok(if has_read_ahead {
                    StopReason::HasMore
                } else {
                    stop_reason
                });
            };
            // This future is created before the first await, so that it misses no progress since
            // the command ran.
            let progress = handle.progress.notified();
            if self.requests.may_hold_up_replies() || !matches!(outcome, Outcome::Elsewhere(_)) {
                self.send_reply().await?;
            }
            match outcome {
                Outcome::Elsewhere(slot) => Box::pin(self.forward_alone(slot)).await?,
                Outcome::OnShardZero => Box::pin(self.forward_to_shard_zero()).await?,
                Outcome::Everywhere => {
                    Box::pin(self.forward_everywhere()).await?;
                    // A new feed replies to its subscription before any later request runs.
                    if self.feed.as_ref().is_some_and(|feed| feed.is_new) {
                        self.send_reply().await?;
                        return Ok(StopReason::HasMore);
                    }
                }
                _ if Box::pin(self.wait(outcome, progress)).await? => {}
                _ => return Ok(StopReason::Closes),
            }
            if self.session.client.closing {
                // A client that has deleted its own user still gets the reply.
                if outcome == Outcome::OnShardZero {
                    self.send_reply().await?;
                }
                return Ok(StopReason::Closes);
            }
            if self.session.reply.len() >= REPLY_BYTES_PER_ITERATION {
                self.send_reply().await?;
            }
        }
    }

    /// Forgets the client's last writes after a reload, when their sequence numbers stand for other
    /// records.
    #[inline]
    fn forget_replaced_writes(&mut self) {
        let reloads = self.handle.shard.borrow().reloads();
        if std::mem::replace(&mut self.reloads, reloads) != reloads {
            let client = &mut self.session.client;
            let mut last_writes = std::mem::take(&mut self.last_writes).into_values();
            client.has_lost_writes |= std::mem::take(&mut client.last_write) > 0
                || last_writes.any(|sequence| sequence > 0);
        }
    }
}
