//! A blocking command that finds nothing tells the shard what it waits for.

use crate::resp::{OwnedRequest, Reply};
use crate::store::Value;

/// What a blocked command waits for. The shard runs the command again whenever one of the keys has
/// been written and holds what is awaited.
pub struct BlockedOn {
    pub keys: Vec<Box<[u8]>>,
    pub(super) awaited: Awaited,
    /// `None` means that the command waits without a limit.
    pub timeout_ms: Option<u64>,
    /// The request to run on wake-up, if the original would mean something else by then, as `XREAD`
    /// with `$` would.
    pub request: Option<OwnedRequest>,
}

/// The event at a key that ends a blocked command's wait.
pub enum Awaited {
    /// The key holds a value of the type with this name.
    Type(&'static str),
    /// The stream has an entry that is new to the group with this name, or the group is gone.
    Group(Box<[u8]>),
    /// The key has a value, or the claim to fill it has ended.
    Fill,
}

/// The facts about a key that decide whether a blocked command can go on.
#[derive(Clone, Copy)]
pub struct KeyState<'a> {
    pub value: Option<Value<'a>>,
    /// When the claim to fill the key expires, if there is a claim.
    pub claimed_until: Option<u64>,
}

impl BlockedOn {
    /// Returns whether the key's removal, or the mere passing of time, can end the wait.
    pub fn needs_key(&self) -> bool {
        !matches!(self.awaited, Awaited::Type(_))
    }

    /// Returns the Unix millisecond from which the command is worth running again, provided that
    /// the key stays in `state`. `None` means that the key must change first.
    pub fn ready_at(&self, state: KeyState) -> Option<u64> {
        match (&self.awaited, state.value) {
            (Awaited::Type(name), value) => {
                value.filter(|value| value.type_name() == *name).map(|_| 0)
            }
            (Awaited::Group(name), Some(Value::Stream(stream))) => match stream.group(name) {
                Some(group) if !stream.has_entry_after(group.position().last_id) => {
                    group.next_due()
                }
                _ => Some(0),
            },
            (Awaited::Fill, None) => state.claimed_until.or(Some(0)),
            (Awaited::Group(_) | Awaited::Fill, _) => Some(0),
        }
    }

    /// Writes the reply of a command whose wait has timed out.
    pub fn write_timeout(&self, reply: &mut Reply) {
        if let Awaited::Fill = self.awaited {
            reply.array(2);
            reply.bulk("BUSY");
            reply.null();
        } else {
            reply.null_array();
        }
    }
}
