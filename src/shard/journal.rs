use crate::commands::CommandError;
use crate::record::{Envelope, OpBuffer};

pub enum NoRoom {
    Yet,
    Refused(CommandError),
}

#[derive(Default)]
pub struct Journal {
    last: u64,
    pub refuse: bool,
}

impl Journal {
    pub fn last_sequence(&self) -> u64 {
        self.last
    }

    pub fn reserve(&mut self, _bytes: usize) -> Result<(), NoRoom> {
        if self.refuse {
            Err(NoRoom::Refused(CommandError::fixed("MISCONF full")))
        } else {
            Ok(())
        }
    }

    pub fn append(&mut self, _ops: &OpBuffer, _now_micros: u64) {
        self.last += 1;
    }

    pub fn last_write_to<'a>(&self, _keys: impl Iterator<Item = &'a [u8]>) -> u64 {
        0
    }

    pub fn check_shown(&self, _sequence: u64) -> Result<(), CommandError> {
        Ok(())
    }
}
