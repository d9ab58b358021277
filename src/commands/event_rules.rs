//! A command declares those of its keyspace events that cannot be told from its ops.
//!
//! Most events follow from an op alone: a push at the head of a list is `lpush`, whichever command
//! made it. But Redis names some events after the command. The op that deletes a list looks alike
//! for `LPOP`, `LTRIM` and `DEL`, for example, so the declaration has to say which event it is.

use crate::config::EventClasses;
use crate::resp::Request;

/// A keyspace event, such as `lpush` or `del`.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct KeyspaceEvent {
    /// The class that `notify-keyspace-events` must have for the event to be published.
    pub class: EventClasses,
    pub name: &'static str,
}

impl KeyspaceEvent {
    pub const fn new(class: EventClasses, name: &'static str) -> Self {
        Self { class, name }
    }

    pub const fn generic(name: &'static str) -> Self {
        Self::new(EventClasses::GENERIC, name)
    }

    pub const fn string(name: &'static str) -> Self {
        Self::new(EventClasses::STRING, name)
    }

    pub const fn list(name: &'static str) -> Self {
        Self::new(EventClasses::LIST, name)
    }

    pub const fn hash(name: &'static str) -> Self {
        Self::new(EventClasses::HASH, name)
    }

    pub const fn set(name: &'static str) -> Self {
        Self::new(EventClasses::SET, name)
    }

    pub const fn zset(name: &'static str) -> Self {
        Self::new(EventClasses::ZSET, name)
    }

    pub const fn stream(name: &'static str) -> Self {
        Self::new(EventClasses::STREAM, name)
    }

    pub const fn module(name: &'static str) -> Self {
        Self::new(EventClasses::MODULE, name)
    }
}

/// An event in a command's declaration.
#[derive(Clone, Copy)]
pub enum DeclaredEvent {
    Fixed(KeyspaceEvent),
    /// The event depends on an option. The function gets only requests that have succeeded.
    ByRequest(fn(Request) -> KeyspaceEvent),
}

impl DeclaredEvent {
    pub fn of(self, request: Request) -> KeyspaceEvent {
        match self {
            Self::Fixed(event) => event,
            Self::ByRequest(choose) => choose(request),
        }
    }
}

/// The order of the events of a command that moves elements from one key to another.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum EventOrder {
    /// The events are raised in the order of their ops.
    AsOps,
    /// The `del` of an emptied source comes after the target's events.
    DeletionLast,
    /// The source's removal event and its `del` both come after the target's events. Redis pushes
    /// a moved list item before it announces the pop.
    RemovalLast,
}

/// The part of a command's declaration that is about keyspace events.
#[derive(Clone, Copy)]
pub struct EventRules {
    /// The event for removing elements. If the key goes with its last element, `del` follows.
    pub removal: Option<DeclaredEvent>,
    /// The event for every op that removes nothing, in place of the op's own event.
    pub edit: Option<DeclaredEvent>,
    /// The event for deleting the first key, whose value moves elsewhere. A command that has this
    /// event never raises `del`.
    pub source: Option<KeyspaceEvent>,
    /// Whether the command puts a whole value under a key. Its first event is then `new`, even if
    /// that key existed.
    pub recreates_key: bool,
    /// Whether every op raises its event, even if the op before it raised the same for that key.
    pub is_per_op: bool,
    pub order: EventOrder,
}

impl EventRules {
    /// The rules of a command whose events all follow from its ops.
    pub const FROM_OPS: Self = Self {
        removal: None,
        edit: None,
        source: None,
        recreates_key: false,
        is_per_op: false,
        order: EventOrder::AsOps,
    };
}
