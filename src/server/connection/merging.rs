//! On the server port, some commands run on every shard, and get one reply for the whole server.

use std::io;

use tokio::task::spawn_blocking;

use super::forwarding::ShardOrder;
use super::state::Connection;
use crate::changes::{FeedDriver, ServerFeed};
use crate::commands::{CommandError, Merge, MergeReplies, Traits};
use crate::resp::{OwnedRequest, Reply, Request};
use crate::server::requests::ForwardedBatch;
use crate::shard::{ChangeFeedState, Replies};

/// What has become of one attempt to run a command on every shard.
enum Attempt {
    Reply(Reply),
    Feed {
        feed: Box<ServerFeed>,
        wants_committed: bool,
    },
}

impl Connection<'_> {
    /// Runs the next request on every shard, and merges their replies.
    ///
    /// The shards answer at different moments. If slots have migrated in between, a key could
    /// be missed or seen twice. The request is then repeated, with migrations and flushes locked out.
    pub(super) async fn forward_and_merge(&mut self, merge: Merge) -> io::Result<()> {
        let server = self.handle.shard.borrow().server().clone();
        let mut lock = None;
        let attempt = loop {
            let version = server.key_placement_version();
            let (attempt, must_be_stable) = match merge {
                Merge::Keys(merge) => (self.merge_replies(merge, None).await?, true),
                Merge::Replies(merge) => (self.merge_replies(merge, None).await?, false),
                Merge::Undoable(merge, undo) => {
                    (self.merge_replies(merge, Some(undo)).await?, false)
                }
                Merge::Feed => self.open_feed().await?,
                Merge::Refused(_) => unreachable!("admission has refused the command"),
            };
            if !must_be_stable || server.key_placement_version() == version {
                break attempt;
            }
            if lock.is_none() {
                lock = Some(self.lock_all_shards().await);
            }
        };
        drop(lock);
        match attempt {
            Attempt::Feed {
                feed,
                wants_committed,
            } => {
                self.session.client.change_feed = ChangeFeedState::Active;
                let driver = FeedDriver::for_server(self.handle, feed, wants_committed);
                self.feed = Some(Box::new(driver));
            }
            Attempt::Reply(mut reply) => {
                let traits = self.requests.next_command().traits;
                let replies = &mut self.session.client.replies;
                if *replies == Replies::On || traits.contains(Traits::ALWAYS_REPLIES) {
                    self.session.reply.append(&mut reply);
                }
            }
        }
        if self.session.client.replies == Replies::SkipNext {
            self.session.client.replies = Replies::On;
        }
        self.requests.skip_request();
        Ok(())
    }

    fn new_reply(&self) -> Reply {
        let mut reply = Reply::charged_to(self.session.account.clone());
        reply.protocol = self.session.reply.protocol;
        reply.begin_reply(self.handle.shard.borrow().config().max_reply_bytes);
        // The shards' replies have found memory, and they are freed as soon as they are merged.
        reply.begin_overcommit(0);
        reply
    }

    async fn merge_replies(
        &mut self,
        merge: MergeReplies,
        undo: Option<fn(Request) -> OwnedRequest>,
    ) -> io::Result<Attempt> {
        let mut batches = self.run_on_every_shard(ShardOrder::Parallel).await?;
        let replies = Vec::from_iter(batches.iter_mut().filter_map(|batch| batch.take_reply()));
        let mut out = self.new_reply();
        let is_error = |reply: &&[u8]| reply.starts_with(b"-");
        let request = self.requests.next_request();
        let Some(error) = replies.iter().copied().find(is_error) else {
            merge(request, &replies, &mut out);
            if out.overflowed() {
                let error = CommandError::reply_too_large(&out);
                out.truncate(0);
                out.error(error.text());
            }
            return Ok(Attempt::Reply(out));
        };
        if let Some(undoing) = undo.map(|undo| undo(request)) {
            for shard in (0..replies.len()).filter(|shard| !is_error(&replies[*shard])) {
                let mut batch = ForwardedBatch::new(self.origin(), &self.session);
                batch.push(undoing.borrow(), 0);
                let in_flight = self.send_copy(shard, batch);
                self.await_batch(in_flight).await?;
            }
        }
        out.raw(error);
        Ok(Attempt::Reply(out))
    }

    /// Has each shard check the subscription, and opens one feed for all. Also returns whether the
    /// shards have chosen where it starts, so that they must agree on the owner of each slot.
    async fn open_feed(&mut self) -> io::Result<(Attempt, bool)> {
        // If the data is replaced from here on, this directory is retired, which ends the feed.
        let dir = self.handle.shard.borrow().log().data_dir().cloned();
        let mut out = self.new_reply();
        let mut subscriptions = Vec::new();
        for mut batch in self.run_on_every_shard(ShardOrder::Parallel).await? {
            let state = batch.session_state.take();
            if let Some(ChangeFeedState::Requested(subscription)) =
                state.map(|state| state.client.change_feed)
            {
                subscriptions.push(*subscription);
            } else {
                out.raw(batch.take_reply().expect("the shard has refused"));
                return Ok((Attempt::Reply(out), false));
            }
        }
        let dir = dir.ok_or_else(|| io::Error::other("the data has just been replaced"))?;
        let wants_committed = subscriptions[0].wants_committed;
        let is_fresh = subscriptions[0].is_fresh;
        let (server, group) = self
            .handle
            .with(|shard| (shard.server().clone(), shard.config().cluster_group.clone()));
        let open = move || ServerFeed::open(&dir, server, group, subscriptions);
        match spawn_blocking(open).await? {
            Ok(feed) => Ok((
                Attempt::Feed {
                    feed: Box::new(feed),
                    wants_committed,
                },
                is_fresh,
            )),
            Err(error) => {
                out.error(&format!("ERR {error}"));
                Ok((Attempt::Reply(out), false))
            }
        }
    }
}
