//! The shard that slots are moved to.

use std::collections::VecDeque;
use std::ops::ControlFlow;

use super::{Agenda, Interruption, Letter, ToSource, ToTarget};
use crate::routing::SlotRange;
use crate::shard::{Acquired, NoRoom, Shard};

pub struct Arrival {
    slots: SlotRange,
    from: usize,
    stage: Stage,
    taken_bytes: usize,
    /// The source sends only a few ahead of its answers.
    letters: VecDeque<ToTarget>,
}

#[derive(Clone, Copy)]
enum Stage {
    Starting,
    Importing,
    /// For this record, at the source's request.
    Syncing(u64),
    Acquiring(Acquired),
    Interrupted,
    Abandoning,
}

impl Arrival {
    pub fn new(slots: SlotRange, from: usize) -> Self {
        Self {
            slots,
            from,
            stage: Stage::Starting,
            taken_bytes: 0,
            letters: VecDeque::new(),
        }
    }

    pub fn receive(&mut self, letter: ToTarget) {
        self.letters.push_back(letter);
    }

    pub fn awaits_last_sync(&self) -> bool {
        matches!(self.stage, Stage::Acquiring(_))
    }

    /// Breaks when its part is over.
    pub fn step(&mut self, shard: &mut Shard, agenda: &mut Agenda) -> ControlFlow<()> {
        if let Some(ToTarget::Abandon) = self.letters.back() {
            self.letters.clear();
            shard.abandon_import();
            self.stage = Stage::Abandoning;
        }
        let answer = match self.advance(shard, agenda) {
            Ok(answer) => answer,
            Err(NoRoom::Yet) => None,
            Err(NoRoom::Refused(error)) => {
                Some(ToSource::Interrupted(Interruption::on_shard(shard, &error)))
            }
        };
        let Some(answer) = answer else {
            return ControlFlow::Continue(());
        };
        if let ToSource::Interrupted(_) = answer {
            self.stage = Stage::Interrupted;
        }
        let is_over = matches!(answer, ToSource::Acquired(..) | ToSource::Abandoned);
        agenda.letters.push((self.from, Letter::ToSource(answer)));
        agenda.has_more |= !self.letters.is_empty();
        match is_over {
            true => ControlFlow::Break(()),
            false => ControlFlow::Continue(()),
        }
    }

    /// Goes on until it has an answer for the source, or must wait.
    fn advance(
        &mut self,
        shard: &mut Shard,
        agenda: &mut Agenda,
    ) -> Result<Option<ToSource>, NoRoom> {
        loop {
            self.stage = match self.stage {
                Stage::Starting => shard.expect_slots(self.slots).map(|()| Stage::Importing)?,
                Stage::Importing if shard.keyspace().arriving().is_none() => {
                    return Ok(Some(ToSource::Interrupted(Interruption::Flush)));
                }
                Stage::Importing => {
                    let next = match self.letters.front_mut() {
                        Some(ToTarget::Ops(ops)) => {
                            shard.import(ops, &mut self.taken_bytes)?;
                            self.letters.pop_front();
                            let keys = shard.keyspace().hidden().keys;
                            shard.commons().report(|status| status.keys = keys);
                            return Ok(Some(ToSource::TookOps));
                        }
                        Some(ToTarget::Sync) => Stage::Syncing(shard.last_sequence()),
                        Some(ToTarget::Commit(parting)) => {
                            Stage::Acquiring(shard.acquire(parting)?)
                        }
                        Some(ToTarget::Begin { .. } | ToTarget::Abandon) | None => return Ok(None),
                    };
                    self.letters.pop_front();
                    next
                }
                Stage::Syncing(sequence) => {
                    if !shard.sync(sequence).map_err(NoRoom::Refused)? {
                        return Ok(None);
                    }
                    self.stage = Stage::Importing;
                    return Ok(Some(ToSource::Synced));
                }
                Stage::Acquiring(acquired) => {
                    let doubt = match shard.sync(acquired.handover.target_sequence) {
                        Ok(false) => return Ok(None),
                        Ok(true) => None,
                        // The record may be on disk, so the source must never write again.
                        Err(error) => Some(format!("shard {}: {}", shard.index(), error.text())),
                    };
                    shard.commons().publish(acquired.handover);
                    shard.update_routes();
                    return Ok(Some(ToSource::Acquired(acquired, doubt)));
                }
                Stage::Interrupted => return Ok(None),
                Stage::Abandoning => {
                    let has_more = shard.free_some_removed_keys();
                    agenda.has_more |= has_more;
                    return Ok((!has_more).then_some(ToSource::Abandoned));
                }
            };
        }
    }
}
