//! A client's socket is shared between its connection's task and the shards, which can wake or
//! disconnect the connection.

mod idle;
mod peer;

pub use self::peer::{ClientReader, SocketPeer};
