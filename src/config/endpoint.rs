//! An `Endpoint` is the network address of another process.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use super::kind::{HostName, ValueKind};

/// An endpoint is a host, given by name or by IP address, and a port.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Endpoint {
    pub host: String,
    pub port: u16,
}

impl Endpoint {
    pub fn new(host: &str, port: &str) -> Option<Self> {
        Some(Self {
            host: HostName.parse(host)?,
            port: port.parse().ok().filter(|port| *port != 0)?,
        })
    }

    /// Returns the endpoint of one of a server's `shard_count` shards, given that this is the
    /// server's own.
    pub fn for_shard(&self, shard: usize, shard_count: usize) -> Self {
        let offset = shard_port_offset(shard, shard_count);
        Self {
            host: self.host.clone(),
            port: self.port.saturating_add(offset as u16),
        }
    }
}

/// Returns how far a shard's port is from the server port. With one shard, the shard uses the server
/// port.
pub fn shard_port_offset(shard: usize, shard_count: usize) -> usize {
    shard + usize::from(shard_count > 1)
}

/// Returns how many consecutive ports a server listens on.
pub fn port_count(shard_count: usize) -> usize {
    shard_port_offset(shard_count, shard_count)
}

impl fmt::Display for Endpoint {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        if self.host.contains(':') {
            write!(out, "[{}]:{}", self.host, self.port)
        } else {
            write!(out, "{}:{}", self.host, self.port)
        }
    }
}

impl FromStr for Endpoint {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let parts = text.trim().rsplit_once(':');
        let parsed = parts.and_then(|(host, port)| Self::new(host.trim_matches(['[', ']']), port));
        parsed.ok_or_else(|| {
            format!(
                "{:?} is not {}",
                without_login(text),
                HostAndPort.expected()
            )
        })
    }
}

impl TryFrom<String> for Endpoint {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

impl From<Endpoint> for String {
    fn from(endpoint: Endpoint) -> Self {
        endpoint.to_string()
    }
}

/// Returns a rejected value in a form that an error may quote. The value may be a URL with a
/// password.
pub(super) fn without_login(text: &str) -> String {
    match text.rsplit_once('@') {
        Some((_, host)) => format!("(redacted)@{host}"),
        None => text.into(),
    }
}

/// This kind takes an [`Endpoint`].
pub struct HostAndPort;

impl ValueKind<Endpoint> for HostAndPort {
    const PLACEHOLDER: &str = "HOST:PORT";

    fn expected(&self) -> String {
        "a host and a port, as in db1:6379".into()
    }

    fn parse(&self, text: &str) -> Option<Endpoint> {
        text.parse().ok()
    }

    fn show(&self, value: &Endpoint) -> String {
        value.to_string()
    }
}
