//! One file of conversations for each family of commands.

mod bitmap;
mod blocking;
mod bloom;
mod connection;
mod dump;
mod geo;
mod group;
mod hash;
mod hyperloglog;
mod introspection;
mod json;
mod keys;
mod list;
mod memory;
mod notifications;
mod pubsub;
mod scripts;
mod set;
mod settings;
mod sort;
mod stream;
mod string;
mod transaction;
mod zset;
