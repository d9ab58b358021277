//! Moves slots from one shard to another while both serve. `docs/SHARDS.md` has the steps.
//!
//! Like the shard, this is synchronous. Its driver steps it before each `Shard::end_turn`, carries
//! its letters in order, and runs its jobs on other threads.

mod reader;
mod slots_file;
mod source;
mod target;

use self::reader::{Batch, Reader};
pub use self::slots_file::SlotsFile;
use self::source::Departure;
use self::target::Arrival;
use crate::commands::CommandError;
use crate::routing::SlotRange;
use crate::shard::{Acquired, Parting, Shard};

pub enum Letter {
    ToTarget(ToTarget),
    ToSource(ToSource),
}

pub enum ToTarget {
    /// The first letter of each attempt.
    Begin {
        slots: SlotRange,
        from: usize,
    },
    Ops(Vec<u8>),
    Sync,
    Commit(Box<Parting>),
    Abandon,
}

pub enum ToSource {
    TookOps,
    Synced,
    /// With the reason if its record may not be on disk.
    Acquired(Acquired, Option<String>),
    /// It then passes over all letters up to `Abandon`.
    Interrupted(Interruption),
    Abandoned,
}

pub enum Interruption {
    /// The copy starts again.
    Flush,
    /// The move is cancelled.
    Failure(String),
}

impl Interruption {
    fn on_shard(shard: &Shard, error: &CommandError) -> Self {
        let cause = error.text().strip_prefix("ERR ").unwrap_or(error.text());
        Self::Failure(format!("shard {}: {cause}", shard.index()))
    }
}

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
    pub jobs: Vec<Job>,
    /// The next step need not wait for anything.
    pub has_more: bool,
}

/// One shard's part in moves.
#[derive(Default)]
pub struct Mover {
    departure: Option<Box<Departure>>,
    arrival: Option<Box<Arrival>>,
}

impl Mover {
    #[inline]
    pub fn is_busy(&self) -> bool {
        self.departure.is_some() || self.arrival.is_some()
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
        if let Some(order) = shard.commons().take_order(shard.index()) {
            self.departure = Some(Box::new(Departure::new(&order)));
        }
        (self.departure).take_if(|departure| departure.step(shard, &mut agenda).is_break());
        (self.arrival).take_if(|arrival| arrival.step(shard, &mut agenda).is_break());
        agenda
    }

    pub fn receive(&mut self, shard: &mut Shard, letter: Letter) {
        match letter {
            Letter::ToTarget(ToTarget::Begin { slots, from }) => {
                self.arrival = Some(Box::new(Arrival::new(slots, from)));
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
