#![doc = include_str!("../README.md")]

pub mod blocking;
mod blocks;
mod changes;
mod client;
mod directory;
mod discovery;
mod error;
mod events;
mod feed;
mod keys;
mod lease;
mod links;
mod router;
mod settings;
mod spanning;
mod topology;

pub use blocks::{Allowance, Attempt, Fill};
pub use changes::{ChangeOptions, ChangeStream, Payload, Start};
pub use client::{CacheOptions, Client, connect};
pub use error::{Error, Result};
pub use events::{Change, Event, EventKind};
pub use keys::hash_slot;
pub use lease::{HoldOptions, Lease};
pub use redis;
pub use router::Connection;
