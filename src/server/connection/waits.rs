//! A connection that waits for something besides its client: messages, changes or a key.

use std::io;
use std::time::Duration;

use tokio::task::yield_now;
use tokio::time::sleep;

use super::{Connection, at_once};
use crate::changes::FeedDriver;
use crate::commands::Subscribing;
use crate::shard::{Outcome, Peer};

impl Connection<'_> {
    /// Sends published messages until there is input.
    pub(super) async fn listen(&mut self) -> io::Result<()> {
        let (link, unread) = (self.link.clone(), self.inbox.len());
        yield_now().await;
        loop {
            self.handle.shard.borrow_mut().fetch_mail(&mut self.session);
            self.send_reply().await?;
            if self.has_ended || self.inbox.len() > unread || !self.session.client.is_listening {
                return Ok(());
            }
            tokio::select! {
                () = link.woken.notified() => {}
                read = self.read() => return read.map(drop),
            }
        }
    }

    /// To be called before anything is awaited, while the log is still the one that the command saw.
    #[inline]
    pub(super) fn take_subscription(&mut self) {
        let subscribing = &mut self.session.client.subscribing;
        if matches!(subscribing, Subscribing::Ordered(_))
            && let Subscribing::Ordered(subscription) =
                std::mem::replace(subscribing, Subscribing::Active)
        {
            self.delivery = Some(Box::new(FeedDriver::new(self.handle, *subscription)));
        }
    }

    /// Sends changes until there are requests to run. Says whether the connection goes on.
    pub(super) async fn deliver(&mut self, mut has_requests: bool) -> io::Result<bool> {
        let handle = self.handle;
        let mut delivery = self.delivery.take().expect("the subscription is active");
        let mut is_ready = std::mem::take(&mut delivery.is_new);
        // A stream of requests must not starve the feed, nor the other way round.
        while !self.has_ended || has_requests {
            let unread = self.inbox.len();
            if !is_ready {
                tokio::select! {
                    biased;
                    () = delivery.ready(handle) => is_ready = true,
                    () = yield_now(), if has_requests => {}
                    read = self.read(), if !has_requests => { read?; }
                }
            }
            if std::mem::take(&mut is_ready) {
                delivery.step(handle, &mut self.session).await?;
                tokio::select! {
                    biased;
                    written = self.write_reply() => written?,
                    never = delivery.watch_while_stalled() => match never {},
                }
            }
            if delivery.has_ended() || handle.shard.borrow().is_stopping() {
                break;
            }
            if !has_requests && !self.has_ended {
                at_once(self.read()).await.transpose()?;
            }
            has_requests |= self.inbox.len() > unread;
            if has_requests {
                self.delivery = Some(delivery);
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Waits until a command is worth passing again, unless it could wait for ever in vain.
    pub(super) async fn wait(
        &mut self,
        outcome: Outcome,
        progress: impl Future<Output = ()>,
    ) -> io::Result<bool> {
        if outcome != Outcome::Blocked {
            progress.await;
            // A pause can be long. What it has held up has not run.
            let shard = self.handle.shard.borrow();
            return Ok(!shard.is_paused() || !(shard.is_stopping() || self.link.is_gone()));
        }
        let (link, shard) = (self.link.clone(), &self.handle.shard);
        if self.has_ended || shard.borrow().is_stopping() {
            // An answer may have come while the earlier replies were being sent.
            return Ok(shard.borrow().has_answer(&self.session));
        }
        let patience_ms = shard.borrow().patience_ms(&self.session);
        let may_read = self.may_read_ahead();
        // Without reading, only asking now and then shows that the client has gone.
        self.has_ended |= !may_read && link.is_gone();
        let longest_ms = if may_read { 3_600_000 } else { 1000 };
        let timeout = Duration::from_millis(patience_ms.unwrap_or(0).min(longest_ms));
        tokio::select! {
            () = progress, if patience_ms.is_none() => {}
            () = link.woken.notified() => {}
            () = sleep(timeout), if patience_ms.is_some() => {}
            read = self.read(), if may_read => { read?; }
        }
        Ok(true)
    }
}
