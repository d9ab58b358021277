//! Letters between the shards' threads. Those of one turn leave together, with one wake-up.

use std::cell::RefCell;
use std::rc::Rc;

use tokio::sync::{mpsc, oneshot};
use tokio::task::spawn_local;

use super::Shared;
use super::errand::{self, Errand};
use crate::{handover, shard};

/// Every kind is bounded where it is made, so the channels need no limit.
pub enum Letter {
    Errand(Box<Errand>, Receipt),
    /// An errand that is back, for the connection that waits for it.
    Return(Box<Errand>, Receipt),
    Shard(shard::Letter),
    Move(handover::Letter),
    MoveJobDone(handover::Done),
    /// Starts a task of the supervisor's, or a link's.
    Task(Box<dyn FnOnce(Rc<Shared>) + Send>),
}

pub type Receipt = oneshot::Sender<Box<Errand>>;
pub type Address = mpsc::UnboundedSender<Vec<Letter>>;
pub type LetterBox = mpsc::UnboundedReceiver<Vec<Letter>>;

pub struct Post {
    /// By shard.
    pub addresses: Vec<Address>,
    outgoing: RefCell<Vec<(usize, Vec<Letter>)>>,
}

impl Post {
    pub fn new(addresses: Vec<Address>) -> Self {
        let outgoing = RefCell::default();
        Self {
            addresses,
            outgoing,
        }
    }

    /// It leaves with the next `dispatch`.
    pub fn add(&self, to: usize, letter: Letter) {
        let mut outgoing = self.outgoing.borrow_mut();
        match outgoing.iter_mut().find(|(shard, _)| *shard == to) {
            Some((_, letters)) => letters.push(letter),
            None => outgoing.push((to, vec![letter])),
        }
    }

    #[inline]
    pub fn dispatch(&self) {
        for (to, letters) in self.outgoing.borrow_mut().drain(..) {
            send(&self.addresses[to], letters);
        }
    }
}

pub fn send(address: &Address, letters: Vec<Letter>) {
    if address.send(letters).is_err() {
        tracing::debug!("a shard has stopped before its letters came");
    }
}

pub async fn take_letters(shared: Rc<Shared>, mut letter_box: LetterBox) {
    while let Some(letters) = letter_box.recv().await {
        for letter in letters {
            let (mut shard, mut mover) = (shared.shard.borrow_mut(), shared.mover.borrow_mut());
            match letter {
                Letter::Errand(errand, receipt) => {
                    spawn_local(errand::carry_out(shared.clone(), errand, receipt));
                }
                // A connection that has failed meanwhile has lent nothing that it needs back.
                Letter::Return(errand, receipt) => drop(receipt.send(errand)),
                Letter::Shard(letter) => shard.receive(letter),
                Letter::Move(letter) => mover.receive(&mut shard, letter),
                Letter::MoveJobDone(done) => mover.complete(&mut shard, done),
                Letter::Task(start) => start(shared.clone()),
            }
        }
        shared.turn_is_over.notify_one();
    }
}
