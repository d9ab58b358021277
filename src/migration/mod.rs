//! Moves slots from one shard to another while both serve. `docs/SHARDS.md` has the steps, and
//! `docs/COORDINATOR.md` what differs between groups.
//!
//! Like the shard, this is synchronous. Its driver steps it before each `Shard::end_turn`, carries
//! its letters in order, and runs its jobs on other threads.

mod map_file;
mod message;
mod reader;
mod slots_file;
mod source;
mod target;

pub use self::map_file::MapFile;
pub use self::message::{AbortCause, LinkId, MigrationMessage, ToSource};
use self::message::{Peer, ToTarget};
use self::reader::{Batch, Reader};
pub use self::slots_file::SlotsFile;
use self::source::Departure;
use self::target::Arrival;
use crate::config::Endpoint;
use crate::shard::Shard;

pub enum MigrationJob {
    Read(Box<Reader>),
    WriteSlots(SlotsFile),
}

pub enum MigrationJobResult {
    Read(Batch),
    WroteSlots,
}

impl MigrationJob {
    pub fn run(self) -> MigrationJobResult {
        match self {
            Self::Read(reader) => MigrationJobResult::Read(reader.read()),
            Self::WriteSlots(file) => {
                file.write();
                MigrationJobResult::WroteSlots
            }
        }
    }
}

/// What a step leaves to the driver.
#[derive(Default)]
pub struct MigrationEffects {
    pub to_shards: Vec<(usize, MigrationMessage)>,
    /// A link to open to this shard of another server, for the move with this id.
    pub dial: Option<(LinkId, Endpoint, u64)>,
    pub to_links: Vec<(LinkId, MigrationMessage)>,
    pub jobs: Vec<MigrationJob>,
    /// The next step need not wait for anything.
    pub has_more: bool,
}

impl MigrationEffects {
    fn post(&mut self, to: Peer, letter: MigrationMessage) {
        match to {
            Peer::Shard(shard) => self.to_shards.push((shard, letter)),
            Peer::Link(link) => self.to_links.push((link, letter)),
        }
    }
}

/// One shard's part in moves.
#[derive(Default)]
pub struct Migrator {
    departure: Option<Box<Departure>>,
    arrival: Option<Box<Arrival>>,
    is_freeing: bool,
}

impl Migrator {
    #[inline]
    pub fn is_busy(&self) -> bool {
        self.departure.is_some() || self.arrival.is_some() || self.is_freeing
    }

    /// Whether slots are paused until this shard has synced.
    #[inline]
    pub fn awaits_cutover_sync(&self) -> bool {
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
    pub fn step(&mut self, shard: &mut Shard) -> MigrationEffects {
        let mut effects = MigrationEffects::default();
        let leaving = self.departure.as_ref().map(|it| it.leaving);
        shard.settle_transfer(leaving.unwrap_or_default());
        if let Some(order) = shard.commons().take_order(shard.index()) {
            self.departure = Some(Box::new(Departure::new(&order)));
        }
        (self.departure).take_if(|departure| departure.step(shard, &mut effects).is_break());
        (self.arrival).take_if(|arrival| arrival.step(shard, &mut effects).is_break());
        self.is_freeing = shard.keyspace().has_deferred_deletes();
        if self.is_freeing {
            shard.free_some_removed_keys();
            effects.has_more = true;
        }
        effects
    }

    /// Takes a link from the source of the move with this id, in place of any earlier one.
    pub fn accept(&mut self, shard: &mut Shard, link: LinkId, id: u64) -> Result<(), String> {
        self.arrival = Some(Box::new(Arrival::over(link, id, shard)?));
        Ok(())
    }

    /// Any other link is to be closed, once its letters are sent.
    pub fn uses_link(&self, link: LinkId) -> bool {
        self.departure
            .as_ref()
            .is_some_and(|it| it.to == Peer::Link(link))
            || self
                .arrival
                .as_ref()
                .is_some_and(|it| it.from == Peer::Link(link))
    }

    /// Takes what has come over a link, or why nothing more will.
    pub fn receive_from_link(
        &mut self,
        shard: &mut Shard,
        link: LinkId,
        letter: Result<MigrationMessage, String>,
    ) {
        if let Some(departure) = self
            .departure
            .as_mut()
            .filter(|it| it.to == Peer::Link(link))
        {
            let failure = |cause| ToSource::Interrupted(AbortCause::Failure(cause));
            departure.receive(
                shard,
                match letter {
                    Ok(MigrationMessage::ToSource(letter)) => letter,
                    Ok(MigrationMessage::ToTarget(_)) => failure(message::OUT_OF_TURN.into()),
                    Err(cause) => failure(format!("the link to the target: {cause}")),
                },
            );
        } else if let Some(arrival) = self
            .arrival
            .as_mut()
            .filter(|it| it.from == Peer::Link(link))
        {
            arrival.receive(match letter {
                Ok(MigrationMessage::ToTarget(letter)) => letter,
                Ok(MigrationMessage::ToSource(_)) | Err(_) => ToTarget::Abandon,
            });
        }
    }

    pub fn receive(&mut self, shard: &mut Shard, letter: MigrationMessage) {
        match letter {
            MigrationMessage::ToTarget(ToTarget::Begin { slots, from }) => {
                self.arrival = Some(Box::new(Arrival::new(slots, Peer::Shard(from))));
            }
            MigrationMessage::ToTarget(letter) => {
                let arrival = self.arrival.as_mut().expect("the move has begun");
                arrival.receive(letter);
            }
            MigrationMessage::ToSource(letter) => self.departure().receive(shard, letter),
        }
    }

    pub fn complete(&mut self, shard: &mut Shard, done: MigrationJobResult) {
        self.departure().complete(shard, done);
    }

    fn departure(&mut self) -> &mut Departure {
        self.departure.as_mut().expect("it waits for its answers")
    }
}
