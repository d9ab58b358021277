//! A write to a key cancels the key's fill claim, so that a value computed before the write is not
//! stored after it.

use super::fill_claims::FillClaims;
use crate::commands::{Command, Invalidation};
use crate::record::RawOp;
use crate::resp::Request;

impl FillClaims {
    /// Cancels the claims and stale marks that a command's writes have outdated.
    pub fn cancel_outdated<'a>(
        &mut self,
        db: u8,
        command: &Command,
        request: Request,
        ops: impl Iterator<Item = RawOp<'a>>,
    ) {
        match command.invalidation {
            Invalidation::None => {}
            Invalidation::SelectedDatabase => self.cancel_database(db),
            Invalidation::AllDatabases => {
                for db in 0..=u8::MAX {
                    self.cancel_database(db);
                }
            }
            Invalidation::NamedDatabases => {
                let numbers = request
                    .words()
                    .filter_map(|word| str::from_utf8(word).ok()?.parse().ok());
                for db in numbers {
                    self.cancel_database(db);
                }
            }
            Invalidation::NamedKeys => {
                for key in command.keys.of(request) {
                    self.cancel(db, key);
                }
            }
            Invalidation::WrittenKeys => {
                let envelopes = ops.map(|op| op.envelope().expect("the op was just encoded"));
                for envelope in envelopes.filter(|envelope| !envelope.is_bookkeeping()) {
                    self.cancel(envelope.db, envelope.key);
                }
            }
        }
    }
}
