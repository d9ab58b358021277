//! A connection can wait for something besides its client: published messages, changes, or a
//! blocked command.

use std::io;
use std::time::Duration;

use tokio::task::yield_now;
use tokio::time::sleep;

use super::state::{Connection, at_once};
use crate::changes::FeedDriver;
use crate::server::requests::DISCONNECT_POLL_MS;
use crate::shard::{ChangeFeedState, ConnectionHandle, Outcome};

/// The longest single sleep of a blocked command. A longer timeout takes several.
const SLEEP_MS_MAX: u64 = 3_600_000;

impl Connection<'_> {
    /// Sends published messages until there is input.
    pub(super) async fn listen(&mut self) -> io::Result<()> {
        let peer = self.peer.clone();
        let unread = self.requests.len();
        yield_now().await;
        loop {
            self.handle
                .with(|shard| shard.fetch_messages(&mut self.session));
            self.send_reply().await?;
            if self.has_ended || self.requests.len() > unread || !self.session.client.is_subscriber
            {
                return Ok(());
            }
            tokio::select! {
                () = peer.woken.notified() => {}
                read = self.read() => return read.map(drop),
            }
        }
    }

    /// Starts the change feed that a command has just subscribed to. This must happen before the
    /// next await, while the log is still the one that the command saw.
    #[inline]
    pub(super) fn start_feed(&mut self) {
        let change_feed = &mut self.session.client.change_feed;
        if matches!(change_feed, ChangeFeedState::Requested(_))
            && let ChangeFeedState::Requested(subscription) =
                std::mem::replace(change_feed, ChangeFeedState::Active)
        {
            self.feed = Some(Box::new(FeedDriver::new(self.handle, *subscription)));
        }
    }

    /// Sends changes until there are requests to run. Returns whether the connection stays open.
    pub(super) async fn send_changes(&mut self, mut has_requests: bool) -> io::Result<bool> {
        let handle = self.handle;
        let mut feed = self.feed.take().expect("the subscription is active");
        let mut is_ready = std::mem::take(&mut feed.is_new);
        // A stream of requests must not starve the feed, nor the other way round.
        while !self.has_ended || has_requests {
            let unread = self.requests.len();
            if !is_ready {
                tokio::select! {
                    biased;
                    () = feed.ready(handle) => is_ready = true,
                    () = yield_now(), if has_requests => {}
                    read = self.read(), if !has_requests => { read?; }
                }
            }
            if std::mem::take(&mut is_ready) {
                feed.step(handle, &mut self.session).await?;
                tokio::select! {
                    biased;
                    written = self.write_reply() => written?,
                    never = feed.release_snapshot_while_stalled() => match never {},
                }
            }
            if feed.has_ended() || handle.shard.borrow().sessions.is_stopping() {
                break;
            }
            if !has_requests && !self.has_ended {
                at_once(self.read()).await.transpose()?;
            }
            has_requests |= self.requests.len() > unread;
            if has_requests {
                self.feed = Some(feed);
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Waits until a command is worth running again. Returns `false` if the command should be given
    /// up, because its client has gone or the server is stopping.
    pub(super) async fn wait(
        &mut self,
        outcome: Outcome,
        progress: impl Future<Output = ()>,
    ) -> io::Result<bool> {
        if outcome != Outcome::Blocked {
            progress.await;
            // A pause of the server can be long, and a command that it holds up has not run, so the
            // command can be dropped.
            let shard = self.handle.shard.borrow();
            let sessions = &shard.sessions;
            let gives_up =
                sessions.pause().is_some() && (sessions.is_stopping() || self.peer.is_gone());
            return Ok(!gives_up);
        }
        let peer = self.peer.clone();
        let shard = &self.handle.shard;
        if self.has_ended || shard.borrow().sessions.is_stopping() {
            // An answer may have come while the earlier replies were being sent.
            let id = self.session.client.id;
            return Ok(shard.borrow().observers.blocked.has_answer(id));
        }
        let timeout_ms = shard.borrow().block_timeout_ms(&self.session);
        let may_read = self.may_read_ahead();
        // While the connection does not read, only polling shows that the client has gone.
        self.has_ended |= !may_read && peer.is_gone();
        let longest_ms = if may_read {
            SLEEP_MS_MAX
        } else {
            DISCONNECT_POLL_MS
        };
        let timeout = Duration::from_millis(timeout_ms.unwrap_or(0).min(longest_ms));
        tokio::select! {
            () = progress, if timeout_ms.is_none() => {}
            () = peer.woken.notified() => {}
            () = sleep(timeout), if timeout_ms.is_some() => {}
            read = self.read(), if may_read => { read?; }
        }
        Ok(true)
    }
}
