//! One client's socket.

mod forwarding;
mod waits;

use std::collections::BTreeMap;
use std::io::{self, ErrorKind};
use std::rc::Rc;
use std::sync::Arc;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::net::tcp::OwnedReadHalf;
use tokio::task::{spawn_local, yield_now};

use super::delivery::Delivery;
use super::inbox::{Inbox, Pause, REPLY_BYTES_PER_TURN};
use super::link::Link;
use super::replication::serve_replica;
use super::round::Round;
use super::{Shared, transfer};
use crate::commands::{LinkKind, Subscribing};
use crate::shard::{Outcome, Session};

/// Many clients send a whole pipeline before they read a reply. Taking their input while the
/// replies wait keeps both ends from waiting for each other, up to this much of it.
const READ_AHEAD_BYTES: usize = 512 << 20;
const SUBSCRIBED_READ_AHEAD_BYTES: usize = 4 << 20;

struct Connection<'s> {
    shared: &'s Shared,
    reader: OwnedReadHalf,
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
    delivery: Option<Box<Delivery>>,
}

/// Starts a task for the connection, or turns it away before the next one is accepted.
pub async fn admit(
    shared: &Rc<Shared>,
    mut stream: TcpStream,
    is_on_replica_port: bool,
) -> io::Result<()> {
    stream.set_nodelay(true)?;
    // Without it, a client whose machine has vanished would hold its place for ever.
    rustix::net::sockopt::set_socket_keepalive(&stream, true)?;
    let session = shared
        .shard
        .borrow_mut()
        .open_session(stream.peer_addr()?, stream.local_addr()?);
    let Some(mut session) = session else {
        return stream
            .write_all(b"-ERR max number of clients reached\r\n")
            .await;
    };
    session.client.is_on_replica_port = is_on_replica_port;
    spawn_local(serve(shared.clone(), stream, session));
    Ok(())
}

async fn serve(shared: Rc<Shared>, stream: TcpStream, mut session: Session) {
    let (reader, writer) = stream.into_split();
    let link = Arc::new(Link::new(writer));
    session.peer = Some(link.clone());
    let mut connection = Connection {
        shared: &shared,
        reader,
        link,
        session,
        inbox: Inbox::default(),
        round: Round::default(),
        last_writes: BTreeMap::new(),
        reloads: shared.shard.borrow().reloads(),
        has_ended: false,
        delivery: None,
    };
    if let Err(error) = connection.converse().await {
        tracing::debug!("a connection ended: {error}");
    }
    let client = &connection.session.client;
    let (reader, writer) = (connection.reader, &connection.link.writer);
    match client.becomes {
        Some(LinkKind::Replication) => {
            Box::pin(serve_replica(&shared, reader, writer, client)).await
        }
        Some(LinkKind::Import(id)) => {
            Box::pin(transfer::accept(&shared, reader, writer, client.id, id)).await
        }
        None => {}
    }
    shared.shard.borrow_mut().close_session(connection.session);
    shared.turn_is_over.notify_one();
}

impl Connection<'_> {
    async fn converse(&mut self) -> io::Result<()> {
        let shared = self.shared;
        let mut is_flooding = false;
        while !shared.shard.borrow().is_stopping() {
            shared.busy_connections.update(|count| count + 1);
            let pause = self.answer().await;
            shared.busy_connections.update(|count| count - 1);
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
                    is_flooding = self.read().await?;
                }
                _ => break,
            }
        }
        Ok(())
    }

    /// Runs the requests in hand and sends their replies, seeing a command that waits to its end.
    async fn answer(&mut self) -> io::Result<Pause> {
        let shared = self.shared;
        loop {
            self.forget_replaced_writes();
            let (session, round) = (&mut self.session, &mut self.round);
            let mut pause = (self.inbox).run(&mut shared.shard.borrow_mut(), session, round);
            shared.turn_is_over.notify_one();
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
            let progress = shared.progress.notified();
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

    /// Once the data has been replaced, their numbers stand for other records.
    #[inline]
    fn forget_replaced_writes(&mut self) {
        let reloads = self.shared.shard.borrow().reloads();
        if std::mem::replace(&mut self.reloads, reloads) != reloads {
            let client = &mut self.session.client;
            let mut last_writes = std::mem::take(&mut self.last_writes).into_values();
            client.has_lost_writes |=
                std::mem::take(&mut client.last_write) > 0 || last_writes.any(|it| it > 0);
        }
    }

    /// Says whether more input is likely to be there already.
    async fn read(&mut self) -> io::Result<bool> {
        let len = self.reader.read_buf(self.inbox.with_room()).await?;
        self.has_ended = len == 0;
        Ok(self.inbox.note_read(len))
    }

    fn try_read(&mut self) -> io::Result<()> {
        match self.reader.try_read_buf(self.inbox.with_room()) {
            Ok(len) => self.has_ended = len == 0,
            Err(error) if error.kind() == ErrorKind::WouldBlock => {}
            Err(error) => return Err(error),
        }
        Ok(())
    }

    fn may_read_ahead(&self) -> bool {
        let bytes_max = match self.session.client.subscribing {
            Subscribing::No => READ_AHEAD_BYTES,
            _ => SUBSCRIBED_READ_AHEAD_BYTES,
        };
        !self.has_ended
            && self.inbox.len() < bytes_max
            && !self.shared.shard.borrow().needs_auth(&self.session)
    }

    async fn send_reply(&mut self) -> io::Result<()> {
        if self.session.reply.len() == 0 {
            return Ok(());
        }
        if self.session.awaits_replicas() {
            self.shared.await_replicas(&mut self.session, &mut []).await;
        }
        self.shared.await_release(&self.session).await?;
        self.write_reply().await
    }

    async fn write_reply(&mut self) -> io::Result<()> {
        let mut sent = 0;
        while sent < self.session.reply.len() {
            match self
                .link
                .writer
                .try_write(&self.session.reply.bytes()[sent..])
            {
                Ok(len) => sent += len,
                Err(error) if error.kind() == ErrorKind::WouldBlock => {
                    self.wait_until_writable().await?
                }
                Err(error) => return Err(error),
            }
        }
        self.session.reply.clear();
        Ok(())
    }

    async fn wait_until_writable(&mut self) -> io::Result<()> {
        while self.may_read_ahead() {
            tokio::select! {
                biased;
                writable = self.link.writer.writable() => return writable,
                readable = self.reader.readable() => readable?,
            }
            self.try_read()?;
            yield_now().await;
        }
        self.link.writer.writable().await
    }
}
