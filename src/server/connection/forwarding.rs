//! A connection whose requests are for other shards.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::oneshot;
use tokio::time::sleep;

use super::Connection;
use crate::commands::{Replies, Scope};
use crate::runtime::ShardMessage;
use crate::server::errand::Errand;
use crate::server::inbox::REPLY_BYTES_PER_TURN;
use crate::server::link::Link;
use crate::shard::{Luggage, Peer};

/// An errand that is out, and the shard that has it.
struct Trip(usize, oneshot::Receiver<Box<Errand>>);

impl Connection<'_> {
    /// Sends the round's errands, and fills the gaps in the reply with what they bring.
    pub(super) async fn finish_round(&mut self) -> io::Result<()> {
        let mut trips = Vec::new();
        for (shard, errand) in std::mem::take(&mut self.round.errands) {
            trips.push(self.send_copy(shard, errand));
        }
        if self.session.awaits_replicas() {
            let mut gaps = Vec::from_iter(self.round.gaps.iter_mut().map(|(at, _)| at));
            self.handle
                .await_replicas(&mut self.session, &mut gaps)
                .await;
        }
        let mut errands = Vec::new();
        for trip in trips {
            errands.push(Some(self.welcome(trip).await?));
        }
        let (taken, mut copied) = (self.session.reply.take(), 0);
        let own = taken.bytes();
        while let Some((at, index)) = self.round.gaps.pop_front() {
            self.session.reply.raw(&own[copied..at]);
            copied = at;
            loop {
                let errand = errands[index].as_mut().expect("it is back");
                if errand.move_reply_to(&mut self.session.reply) {
                    break;
                }
                // It had done enough for one turn, or a slot has moved.
                let errand = errands[index].take().expect("it is back");
                errands[index] = Some(Box::pin(self.send_again(errand)).await?);
            }
        }
        self.session.reply.raw(&own[copied..]);
        Ok(())
    }

    async fn send_again(&mut self, errand: Box<Errand>) -> io::Result<Box<Errand>> {
        if self.session.reply.len() >= REPLY_BYTES_PER_TURN {
            self.send_reply().await?;
        }
        let owner = self.owner(errand.next_slot().expect("each gap has its request"));
        let trip = self.send_copy(owner, errand);
        self.welcome(trip).await
    }

    /// Has the owner of `slot` run the next request, with the whole session at its disposal. If
    /// the slot has moved meanwhile, the request stays the next.
    pub(super) async fn forward_alone(&mut self, slot: u16) -> io::Result<()> {
        let (owner, errand) = (self.owner(slot), self.errand_for_next_request(slot));
        let (link, last_write) = (errand.link.clone(), self.last_write_on(owner));
        let luggage = self.session.pack(last_write);
        let trip = self.send(owner, errand, luggage);
        let mut errand = self.await_return(trip, link).await?;
        (self.session).unpack(errand.luggage.take().expect("it is packed"));
        check(&errand)?;
        if errand.move_reply_to(&mut self.session.reply) {
            self.inbox.skip_request();
        }
        Ok(())
    }

    /// Has every shard run the next request, and makes one reply of theirs.
    pub(super) async fn forward_everywhere(&mut self) -> io::Result<()> {
        let (command, handle) = (self.inbox.next_command(), self.handle);
        let commons = handle.shard.borrow().commons().clone();
        let mut turn = None;
        while command.scope == Scope::ServerInTurn && turn.is_none() {
            turn = commons.take_turn();
            if turn.is_none() {
                sleep(Duration::from_millis(1)).await;
            }
        }
        let (mut trips, mut errands) = (Vec::new(), Vec::new());
        for shard in 0..commons.seats.len() {
            let errand = self.errand_for_next_request(0);
            let (link, mut luggage) = (errand.link.clone(), self.pack_copy(shard));
            luggage.client.replies = Replies::On;
            let trip = self.send(shard, errand, luggage);
            match turn {
                // In order, so that a restore to before a flush's first record is before them all.
                // Without the link, since whoever has the turn must not wait for a socket.
                Some(_) => errands.push(self.await_return(trip, None).await?),
                None => trips.push((link, trip)),
            }
        }
        for (link, trip) in trips {
            errands.push(self.await_return(trip, link).await?);
        }
        drop(turn);
        errands.iter().try_for_each(|errand| check(errand))?;

        let mut luggage = errands.iter().flat_map(|errand| &errand.luggage);
        self.session.client.closing = luggage.all(|luggage| luggage.client.closing);
        let replies = Vec::from_iter(errands.iter_mut().filter_map(|errand| errand.take_reply()));
        let error = replies.iter().find(|reply| reply.starts_with(b"-"));
        // One shard has the client to unblock. Otherwise the shard that has got least far counts.
        let agreed = match command.name {
            "client|unblock" => replies.iter().max(),
            _ => replies.iter().min_by_key(|reply| (reply.len(), **reply)),
        };
        let reply = error.or(agreed).expect("there is a shard");
        match self.session.client.replies {
            Replies::On => self.session.reply.raw(reply),
            Replies::SkipNext => self.session.client.replies = Replies::On,
            Replies::Off => {}
        }
        self.inbox.skip_request();
        if self.session.client.closing && command.name == "shutdown" {
            handle.shard.borrow_mut().shut_down();
        }
        Ok(())
    }

    fn home(&self) -> usize {
        self.handle.shard.borrow().index()
    }

    fn owner(&self, slot: u16) -> usize {
        let mut shard = self.handle.shard.borrow_mut();
        shard.update_routes();
        shard.owner(slot)
    }

    fn errand_for_next_request(&self, slot: u16) -> Box<Errand> {
        let mut errand = Errand::new(self.home(), &self.session);
        errand.push(self.inbox.next_request(), slot);
        errand.link = Some(Arc::new(self.link.another()));
        errand
    }

    fn last_write_on(&self, shard: usize) -> u64 {
        let own = (shard == self.home()).then_some(self.session.client.last_write);
        let as_guest = self.last_writes.get(&shard).copied();
        own.max(as_guest).unwrap_or(0)
    }

    fn pack_copy(&self, shard: usize) -> Luggage {
        self.session.pack_copy(self.last_write_on(shard))
    }

    fn send_copy(&self, shard: usize, errand: Box<Errand>) -> Trip {
        self.send(shard, errand, self.pack_copy(shard))
    }

    fn send(&self, shard: usize, mut errand: Box<Errand>, luggage: Luggage) -> Trip {
        let (receipt, returned) = oneshot::channel();
        errand.luggage = Some(luggage);
        errand.return_to = Some(receipt);
        self.handle.send(shard, ShardMessage::Task(errand));
        Trip(shard, returned)
    }

    /// For an errand that cannot block.
    async fn welcome(&mut self, trip: Trip) -> io::Result<Box<Errand>> {
        let errand = self.await_return(trip, None).await?;
        check(&errand).map(|()| errand)
    }

    /// Reads on meanwhile if the errand has a link, to tell it when the client has gone.
    async fn await_return(
        &mut self,
        Trip(shard, mut returned): Trip,
        link: Option<Arc<Link>>,
    ) -> io::Result<Box<Errand>> {
        let errand = loop {
            let Some(link) = &link else {
                break returned.await;
            };
            if self.has_ended {
                link.wake();
            }
            let (may_read, own) = (self.may_read_ahead(), self.link.clone());
            tokio::select! {
                biased;
                errand = &mut returned => break errand,
                // The errand must come back in any case, with what it has been lent.
                read = self.read(), if may_read => {
                    self.has_ended |= read.is_err();
                    self.show(true);
                }
                () = own.woken.notified() => {
                    self.handle.shard.borrow_mut().fetch_mail(&mut self.session);
                    self.has_ended |= self.send_reply().await.is_err();
                }
            }
        };
        let errand = errand.map_err(|_| io::Error::other("the other shard has stopped"))?;
        let luggage = errand.luggage.as_ref().expect("it is packed");
        self.last_writes.insert(shard, luggage.client.last_write);
        Ok(errand)
    }
}

fn check(errand: &Errand) -> io::Result<()> {
    match errand.is_void {
        true => Err(io::Error::other("its request has no outcome")),
        false => Ok(()),
    }
}
