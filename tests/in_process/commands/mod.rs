//! One file of conversations for each family of commands.

mod bitmap;
mod blocking;
mod connection;
mod geo;
mod hash;
mod introspection;
mod keys;
mod list;
mod pubsub;
mod set;
mod settings;
mod stream;
mod string;
mod transaction;
mod zset;
