//! One client's socket.

mod arrival;
mod forwarding;
mod waits;

use std::collections::BTreeMap;
use std::io;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::task::yield_now;
use tokio::time::timeout;

pub use self::arrival::accept;
use super::inbox::{Inbox, Pause, REPLY_BYTES_PER_TURN};
use super::link::Link;
use super::round::Round;
use super::transfer;
use crate::changes::FeedDriver;
use crate::commands::{LinkKind, Subscribing};
use crate::net::tls::{SocketReader, SocketWriter};
use crate::replication::serve_replica;
use crate::runtime::ShardHandle;
use crate::shard::{Outcome, Session};

/// Many clients send a whole pipeline before they read a reply. Taking their input while the
/// replies wait keeps both ends from waiting for each other, up to this much of it.
const READ_AHEAD_BYTES: usize = 512 << 20;
const SUBSCRIBED_READ_AHEAD_BYTES: usize = 4 << 20;
/// A connection with more unused buffer space than this gives it back after `SHRINK_DELAY` without input.
const IDLE_SPARE_BYTES_MAX: usize = 16 << 10;
const SHRINK_DELAY: Duration = Duration::from_secs(2);

struct Connection<'s> {
    handle: &'s ShardHandle,
    reader: SocketReader,
    writer: SocketWriter,
    link: Arc<Link>,
    session: Session,
    inbox: Inbox,
    round: Round,
    /// By shard, the record of its last write as a guest.
    last_writes: BTreeMap<usize, u64>,
    /// The shard's, when it last looked.
    reloads: u32,
    /// The client has closed its side. What it sent before still runs.
    has_ended: bool,
    delivery: Option<Box<FeedDriver>>,
}

async fn serve(handle: Rc<ShardHandle>, reader: SocketReader, link: Arc<Link>, session: Session) {
    let writer = Box::new(link.socket.clone());
    let session = match handle.tls.accept(reader, writer).await {
        Ok((reader, writer)) => carry_on(&handle, reader, writer, link, session).await,
        Err(error) => {
            tracing::debug!("no TLS with {}: {error}", session.client.address);
            session
        }
    };
    handle.shard.borrow_mut().close_session(session);
    handle.request_end_of_iteration();
}

async fn carry_on(
    handle: &ShardHandle,
    reader: SocketReader,
    writer: SocketWriter,
    link: Arc<Link>,
    session: Session,
) -> Session {
    let mut connection = Connection {
        handle,
        reader,
        writer,
        link,
        session,
        inbox: Inbox::default(),
        round: Round::default(),
        last_writes: BTreeMap::new(),
        reloads: handle.shard.borrow().reloads(),
        has_ended: false,
        delivery: None,
    };
    if let Err(error) = connection.converse().await {
        tracing::debug!("a connection ended: {error}");
    }
    let client = &connection.session.client;
    let (reader, mut writer) = (connection.reader, connection.writer);
    match client.becomes {
        Some(LinkKind::Replication) => {
            Box::pin(serve_replica(handle, reader, writer, client)).await
        }
        Some(LinkKind::Import(id)) => {
            Box::pin(transfer::accept(handle, reader, writer, client.id, id)).await
        }
        // TLS says goodbye, unless the client has gone or is not reading.
        None => _ = at_once(writer.shutdown()).await,
    }
    connection.session
}

/// Gives 0 at the end, also if a client closes its side without telling TLS.
async fn read_into(inbox: &mut Inbox, reader: &mut SocketReader) -> io::Result<usize> {
    match reader.read_buf(inbox.with_room()).await {
        Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => Ok(0),
        read => read,
    }
}

/// `None` if `work` would have to wait.
async fn at_once<T>(work: impl Future<Output = T>) -> Option<T> {
    tokio::select! {
        biased;
        outcome = work => Some(outcome),
        () = async {} => None,
    }
}

impl Connection<'_> {
    async fn converse(&mut self) -> io::Result<()> {
        let handle = self.handle;
        let mut is_flooding = false;
        while !handle.shard.borrow().is_stopping() {
            handle.busy_connections.update(|count| count + 1);
            let pause = self.answer().await;
            handle.busy_connections.update(|count| count - 1);
            let pause = pause?;
            let is_subscribed = !matches!(self.session.client.subscribing, Subscribing::No);
            if !is_subscribed {
                self.delivery = None;
            }
            match pause {
                Pause::HasMore | Pause::NeedsInput if is_subscribed => {
                    if !Box::pin(self.deliver(pause == Pause::HasMore)).await? {
                        break;
                    }
                }
                Pause::HasMore => yield_now().await,
                Pause::NeedsInput if !self.has_ended && self.session.client.is_listening => {
                    Box::pin(self.listen()).await?;
                }
                Pause::NeedsInput if !self.has_ended => {
                    if is_flooding {
                        yield_now().await;
                    }
                    if handle.shard.borrow().must_pause_input(self.inbox.len()) {
                        let held_bytes = self.session.account.used_bytes();
                        Box::pin(handle.await_buffer_room(&mut self.session, held_bytes)).await?;
                    }
                    self.link.socket.idle().start();
                    is_flooding = self.read().await?;
                    self.link.socket.idle().stop();
                }
                _ => break,
            }
        }
        Ok(())
    }

    /// Runs the requests in hand and sends their replies, seeing a command that waits to its end.
    async fn answer(&mut self) -> io::Result<Pause> {
        let handle = self.handle;
        loop {
            if self.link.is_cut() {
                return Ok(Pause::Closes);
            }
            self.forget_replaced_writes();
            let (session, round) = (&mut self.session, &mut self.round);
            let mut pause = (self.inbox).run(&mut handle.shard.borrow_mut(), session, round);
            handle.request_end_of_iteration();
            self.take_subscription();
            self.session.account.note_progress();
            self.show(matches!(pause, Pause::Waits(_)));
            let unread = self.inbox.len();
            if self.round.is_open() {
                self.finish_round().await?;
                if let Pause::Waits(_) = pause {
                    pause = Pause::HasMore;
                }
            }
            let Pause::Waits(outcome) = pause else {
                self.send_reply().await?;
                let has_read_ahead = pause == Pause::NeedsInput && self.inbox.len() > unread;
                return Ok(if has_read_ahead {
                    Pause::HasMore
                } else {
                    pause
                });
            };
            // Made before the first await, so that it misses no progress since the command ran.
            let progress = handle.progress.notified();
            if self.inbox.may_hold_up_replies() || !matches!(outcome, Outcome::Elsewhere(_)) {
                self.send_reply().await?;
            }
            match outcome {
                Outcome::Elsewhere(slot) => Box::pin(self.forward_alone(slot)).await?,
                Outcome::Everywhere => Box::pin(self.forward_everywhere()).await?,
                _ if Box::pin(self.wait(outcome, progress)).await? => {}
                _ => return Ok(Pause::Closes),
            }
            if self.session.client.closing {
                return Ok(Pause::Closes);
            }
            if self.session.reply.len() >= REPLY_BYTES_PER_TURN {
                self.send_reply().await?;
            }
        }
    }

    fn show(&self, is_blocked: bool) {
        let input_bytes = self.inbox.memory_bytes();
        (self.handle).with(|shard| shard.show_session(&self.session, input_bytes, is_blocked));
    }

    /// Once the data has been replaced, their numbers stand for other records.
    #[inline]
    fn forget_replaced_writes(&mut self) {
        let reloads = self.handle.shard.borrow().reloads();
        if std::mem::replace(&mut self.reloads, reloads) != reloads {
            let client = &mut self.session.client;
            let mut last_writes = std::mem::take(&mut self.last_writes).into_values();
            client.has_lost_writes |=
                std::mem::take(&mut client.last_write) > 0 || last_writes.any(|it| it > 0);
        }
    }

    /// Says whether more input is likely to be there already.
    async fn read(&mut self) -> io::Result<bool> {
        let spare_reply_bytes = self.session.reply.capacity() - self.session.reply.len();
        let len = if self.inbox.spare_bytes() + spare_reply_bytes > IDLE_SPARE_BYTES_MAX {
            self.read_or_shrink().await?
        } else {
            read_into(&mut self.inbox, &mut self.reader).await?
        };
        self.has_ended = len == 0;
        Ok(self.inbox.note_read(len))
    }

    /// Reads, and gives back the buffers' unused space if the client sends nothing for a while.
    async fn read_or_shrink(&mut self) -> io::Result<usize> {
        let reading = read_into(&mut self.inbox, &mut self.reader);
        if let Ok(read) = timeout(SHRINK_DELAY, reading).await {
            return read;
        }
        self.inbox.shrink_to_fit();
        self.session.reply.shrink_to_fit();
        read_into(&mut self.inbox, &mut self.reader).await
    }

    fn read_ahead_bytes_max(&self) -> usize {
        let shard = self.handle.shard.borrow();
        match self.session.client.subscribing {
            _ if shard.needs_auth(&self.session) => 0,
            Subscribing::No => READ_AHEAD_BYTES.min(shard.config().max_request_bytes),
            _ => SUBSCRIBED_READ_AHEAD_BYTES,
        }
    }

    fn may_read_ahead(&self) -> bool {
        !self.has_ended
            && self.inbox.len() < self.read_ahead_bytes_max()
            && !self
                .handle
                .shard
                .borrow()
                .must_pause_input(self.inbox.len())
    }

    async fn send_reply(&mut self) -> io::Result<()> {
        if self.session.reply.len() == 0 {
            return Ok(());
        }
        if self.session.awaits_replicas() {
            self.handle.await_replicas(&mut self.session, &mut []).await;
        }
        self.handle.await_release(&self.session).await?;
        let client = &self.session.client;
        if !client.is_listening && matches!(client.subscribing, Subscribing::No) {
            self.link.socket.idle().start();
        }
        let written = self.write_reply().await;
        self.link.socket.idle().stop();
        written
    }

    async fn write_reply(&mut self) -> io::Result<()> {
        let (handle, mut sent) = (self.handle, 0);
        loop {
            let unsent = &self.session.reply.bytes()[sent..];
            let written = match at_once(write_some(&mut self.writer, unsent)).await {
                Some(written) => written?,
                None => {
                    let may_read = self.may_read_ahead();
                    let is_paused = handle.shard.borrow().must_pause_input(self.inbox.len());
                    tokio::select! {
                        biased;
                        written = write_some(&mut self.writer, unsent) => written?,
                        len = read_into(&mut self.inbox, &mut self.reader), if may_read => {
                            self.has_ended = len? == 0;
                            self.link.socket.idle().note_traffic();
                            self.show(false);
                            yield_now().await;
                            continue;
                        }
                        () = handle.progress.notified(), if is_paused => continue,
                    }
                }
            };
            self.session.account.note_progress();
            if written == 0 {
                self.session.reply.clear();
                return Ok(());
            }
            sent += written;
        }
    }
}

/// Writes a part of `bytes` and says how much, or flushes and gives 0 if there are none. Unlike
/// `write_all` it can be cancelled.
async fn write_some(writer: &mut SocketWriter, bytes: &[u8]) -> io::Result<usize> {
    if bytes.is_empty() {
        return writer.flush().await.map(|()| 0);
    }
    match writer.write(bytes).await? {
        0 => Err(io::ErrorKind::WriteZero.into()),
        written => Ok(written),
    }
}
