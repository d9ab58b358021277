//! Moves slots from one shard to another while both serve. `docs/SHARDS.md` has the steps, and
//! `docs/COORDINATOR.md` what differs between groups.
//!
//! Like the shard, this is synchronous. Its driver steps it before each `Shard::end_turn`, carries
//! its letters in order, and runs its jobs on other threads.

mod letters;
mod map_file;
mod reader;
mod slots_file;
mod source;
mod target;

pub use self::letters::{Interruption, Letter, LinkId, ToSource};
use self::letters::{Peer, ToTarget};
pub use self::map_file::MapFile;
use self::reader::{Batch, Reader};
pub use self::slots_file::SlotsFile;
use self::source::Departure;
use self::target::Arrival;
use crate::config::Endpoint;
use crate::shard::Shard;

pub enum Job {
    Read(Box<Reader>),
    WriteSlots(SlotsFile),
}

pub enum Done {
    Read(Batch),
    WroteSlots,
}

impl Job {
    pub fn run(self) -> Done {
        match self {
            Self::Read(reader) => Done::Read(reader.read()),
            Self::WriteSlots(file) => {
                file.write();
                Done::WroteSlots
            }
        }
    }
}

/// What a step leaves to the driver.
#[derive(Default)]
pub struct Agenda {
    pub letters: Vec<(usize, Letter)>,
    /// A link to open to this shard of another server, for the move with this id.
    pub dial: Option<(LinkId, Endpoint, u64)>,
    pub over_links: Vec<(LinkId, Letter)>,
    pub jobs: Vec<Job>,
    /// The next step need not wait for anything.
    pub has_more: bool,
}

impl Agenda {
    fn post(&mut self, to: Peer, letter: Letter) {
        match to {
            Peer::Shard(shard) => self.letters.push((shard, letter)),
            Peer::Link(link) => self.over_links.push((link, letter)),
        }
    }
}

/// One shard's part in moves.
#[derive(Default)]
pub struct Mover {
    departure: Option<Box<Departure>>,
    arrival: Option<Box<Arrival>>,
    is_freeing: bool,
}

impl Mover {
    #[inline]
    pub fn is_busy(&self) -> bool {
        self.departure.is_some() || self.arrival.is_some() || self.is_freeing
    }

    /// Whether slots are paused until this shard has synced.
    #[inline]
    pub fn is_handing_over(&self) -> bool {
        self.departure
            .as_ref()
            .is_some_and(|it| it.awaits_last_sync())
            || self
                .arrival
                .as_ref()
                .is_some_and(|it| it.awaits_last_sync())
    }

    /// Does a bounded amount of work.
    #[inline]
    pub fn step(&mut self, shard: &mut Shard) -> Agenda {
        let mut agenda = Agenda::default();
        let leaving = self.departure.as_ref().map(|it| it.leaving);
        shard.settle_transfer(leaving.unwrap_or_default());
        if let Some(order) = shard.commons().take_order(shard.index()) {
            self.departure = Some(Box::new(Departure::new(&order)));
        }
        (self.departure).take_if(|departure| departure.step(shard, &mut agenda).is_break());
        (self.arrival).take_if(|arrival| arrival.step(shard, &mut agenda).is_break());
        self.is_freeing = shard.keyspace().has_deferred_deletes();
        if self.is_freeing {
            shard.free_some_removed_keys();
            agenda.has_more = true;
        }
        agenda
    }

    /// Takes a link from the source of the move with this id, in place of any earlier one.
    pub fn accept(&mut self, shard: &mut Shard, link: LinkId, id: u64) -> Result<(), String> {
        self.arrival = Some(Box::new(Arrival::over(link, id, shard)?));
        Ok(())
    }

    /// Any other link is to be closed, once its letters are sent.
    pub fn uses(&self, link: LinkId) -> bool {
        self.departure
            .as_ref()
            .is_some_and(|it| it.to == Peer::Link(link))
            || self
                .arrival
                .as_ref()
                .is_some_and(|it| it.from == Peer::Link(link))
    }

    /// Takes what has come over a link, or why nothing more will.
    pub fn receive_over(
        &mut self,
        shard: &mut Shard,
        link: LinkId,
        letter: Result<Letter, String>,
    ) {
        if let Some(departure) = self
            .departure
            .as_mut()
            .filter(|it| it.to == Peer::Link(link))
        {
            let failure = |cause| ToSource::Interrupted(Interruption::Failure(cause));
            departure.receive(
                shard,
                match letter {
                    Ok(Letter::ToSource(letter)) => letter,
                    Ok(Letter::ToTarget(_)) => failure(letters::OUT_OF_TURN.into()),
                    Err(cause) => failure(format!("the link to the target: {cause}")),
                },
            );
        } else if let Some(arrival) = self
            .arrival
            .as_mut()
            .filter(|it| it.from == Peer::Link(link))
        {
            arrival.receive(match letter {
                Ok(Letter::ToTarget(letter)) => letter,
                Ok(Letter::ToSource(_)) | Err(_) => ToTarget::Abandon,
            });
        }
    }

    pub fn receive(&mut self, shard: &mut Shard, letter: Letter) {
        match letter {
            Letter::ToTarget(ToTarget::Begin { slots, from }) => {
                self.arrival = Some(Box::new(Arrival::new(slots, Peer::Shard(from))));
            }
            Letter::ToTarget(letter) => {
                let arrival = self.arrival.as_mut().expect("the move has begun");
                arrival.receive(letter);
            }
            Letter::ToSource(letter) => self.departure().receive(shard, letter),
        }
    }

    pub fn complete(&mut self, shard: &mut Shard, done: Done) {
        self.departure().complete(shard, done);
    }

    fn departure(&mut self) -> &mut Departure {
        self.departure.as_mut().expect("it waits for its answers")
    }
}
