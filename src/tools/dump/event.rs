//! One op, as it is shown.

use crate::changes::{ChangeType, Command, effects, key_of};
use crate::record::{Cause, Op};
use crate::tools::Place;

pub struct Event<'a> {
    pub place: Place,
    pub db: u8,
    pub change_type: &'static str,
    pub key: Option<&'a [u8]>,
    /// `command`, `expiry` or `snapshot`.
    pub cause: &'static str,
    /// They make the same change in Redis.
    pub commands: Vec<Command<'a>>,
}

impl<'a> Event<'a> {
    pub(in crate::tools) fn new(place: Place, op: &Op<'a>) -> Self {
        Self {
            place,
            db: op.db,
            change_type: ChangeType::of(&op.change).name(),
            key: key_of(op),
            cause: match op.cause {
                Cause::Command => "command",
                Cause::Expiry => "expiry",
            },
            commands: effects(op),
        }
    }
}

pub trait Sink {
    fn event(&mut self, event: &Event) -> std::io::Result<()>;
    /// Called when a dump that follows has shown all there is. It pauses, and says whether to go on.
    fn wait(&mut self) -> std::io::Result<bool>;
}
