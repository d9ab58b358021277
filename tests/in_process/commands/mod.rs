//! One file of conversations for each family of commands.

mod connection;
mod hash;
mod keys;
mod list;
mod set;
mod string;
mod transaction;
mod zset;
