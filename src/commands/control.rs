//! What a command gets that acts on its connection or on the server.

use std::net::SocketAddr;

use crate::config::Config;
use crate::resp::Reply;

pub struct Control<'c> {
    pub client: &'c mut Client,
    pub reply: &'c mut Reply,
    pub host: &'c mut dyn Host,
}

/// The state of a connection that commands can see and change. The protocol version is the reply
/// buffer's.
#[derive(Clone)]
pub struct Client {
    pub id: u64,
    pub address: SocketAddr,
    pub local_address: SocketAddr,
    pub connected_at_ms: u64,
    pub authenticated: bool,
    pub db: u8,
    pub name: String,
    pub library_name: String,
    pub library_version: String,
    /// Closes the connection once its replies are sent.
    pub closing: bool,
}

/// The shard and the server, as commands see them.
pub trait Host {
    fn now_micros(&self) -> u64;

    fn config(&self) -> &Config;

    /// Puts changed settings into effect.
    fn set_config(&mut self, config: Config);

    /// Saves the settings to the file that the server was started with.
    fn rewrite_config(&mut self) -> Result<(), String>;

    /// Zeroes the counters that `INFO` shows.
    fn reset_stats(&mut self);
}
