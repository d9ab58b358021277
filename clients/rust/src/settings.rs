//! A client's settings are parsed from its URL.
//!
//! No error quotes a value: in a mistyped URL, any part can be the password.

use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use percent_encoding::percent_decode_str;
use redis::{ClientTlsConfig, Cmd, TlsCertificates, cmd};
use url::{Url, form_urlencoded};

use crate::{Error, Result};

/// An address names one port of a server or a coordinator.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Address {
    pub host: String,
    pub port: u16,
}

impl Address {
    /// Parses an address as servers write it, where an IPv6 host may have no brackets.
    pub fn announced(text: &str) -> Option<Self> {
        let (host, port) = text.rsplit_once(':')?;
        let host = host.trim_matches(['[', ']']).into();
        Some(Self {
            host,
            port: port.parse().ok()?,
        })
    }

    fn in_url(text: &str) -> Option<Self> {
        let url = Url::parse(&format!("redis://{text}")).ok()?;
        Self::announced(&format!(
            "{}:{}",
            url.host_str()?,
            url.port().unwrap_or(6379)
        ))
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.host, self.port)
    }
}

/// A connection authenticates with these credentials.
#[derive(Clone, Default)]
pub struct Credentials {
    pub username: Option<String>,
    pub password: Option<String>,
}

/// The read policy chooses which servers may answer a read.
#[derive(Clone, Copy, Default, PartialEq)]
pub enum ReadPolicy {
    #[default]
    Primary,
    PreferReplica,
    Replica,
}

/// The settings are all that a URL specifies.
#[derive(Default)]
pub struct Settings {
    pub addresses: Vec<Address>,
    pub credentials: Credentials,
    pub db: u16,
    pub tls: Option<TlsCertificates>,
    pub group: Option<String>,
    pub read: ReadPolicy,
    pub timeout: Option<Duration>,
    pub coordinator_password: Option<String>,
    replicas: u32,
    replicas_timeout_ms: Option<u64>,
}

impl Settings {
    pub fn parse(url: &str) -> Result<Self> {
        let Some((scheme @ ("redis" | "rediss"), rest)) = url.split_once("://") else {
            return Err(invalid("the URL must begin with redis:// or rediss://"));
        };
        let (rest, query) = rest.split_once('?').unwrap_or((rest, ""));
        let (authority, db) = rest.split_once('/').unwrap_or((rest, ""));
        let (user, hosts) = authority.rsplit_once('@').unwrap_or(("", authority));
        let (username, password) = user.split_once(':').unwrap_or((user, ""));
        let addresses: Option<_> = hosts.split(',').map(Address::in_url).collect();
        let mut settings = Self {
            addresses: addresses
                .ok_or_else(|| invalid("each address in the URL must be host or host:port"))?,
            credentials: Credentials {
                username: decoded(username),
                password: decoded(password),
            },
            db: number("the database", if db.is_empty() { "0" } else { db })?,
            tls: (scheme == "rediss").then_some(TlsCertificates {
                client_tls: None,
                root_cert: None,
            }),
            ..Self::default()
        };
        for (name, value) in form_urlencoded::parse(query.as_bytes()) {
            settings.set(&name, &value)?;
        }
        Ok(settings)
    }

    fn set(&mut self, name: &str, value: &str) -> Result<()> {
        match name {
            "group" => self.group = Some(value.into()),
            "coordinator_password" => self.coordinator_password = Some(value.into()),
            "replicas" => self.replicas = number(name, value)?,
            "replicas_timeout_ms" => self.replicas_timeout_ms = Some(number(name, value)?),
            "timeout_ms" => {
                let timeout = Duration::from_millis(number(name, value)?);
                self.timeout = Some(timeout).filter(|timeout| !timeout.is_zero());
            }
            "read" => {
                self.read = match value {
                    "primary" => ReadPolicy::Primary,
                    "prefer-replica" => ReadPolicy::PreferReplica,
                    "replica" => ReadPolicy::Replica,
                    _ => {
                        return Err(invalid(
                            "read must be one of primary, prefer-replica, replica",
                        ));
                    }
                }
            }
            "tls_ca" | "tls_cert" | "tls_key" => self.read_tls_file(name, value)?,
            _ => {
                return Err(invalid(
                    "unknown parameter. The URL takes replicas, replicas_timeout_ms, timeout_ms, \
                     group, read, coordinator_password, tls_ca, tls_cert, tls_key",
                ));
            }
        }
        Ok(())
    }

    fn read_tls_file(&mut self, name: &str, path: &str) -> Result<()> {
        let tls = self
            .tls
            .as_mut()
            .ok_or_else(|| invalid("the tls_ parameters need rediss://"))?;
        let pem = std::fs::read(path).map_err(|error| invalid(format!("{name}: {error}")))?;
        let none = ClientTlsConfig {
            client_cert: Vec::new(),
            client_key: Vec::new(),
        };
        match name {
            "tls_ca" => tls.root_cert = Some(pem),
            "tls_cert" => tls.client_tls.get_or_insert(none).client_cert = pem,
            _ => tls.client_tls.get_or_insert(none).client_key = pem,
        }
        Ok(())
    }

    pub fn durability_command(&self) -> Option<Cmd> {
        let mut command = cmd("CLIENT");
        command.arg("DURABILITY").arg("REPLICAS").arg(self.replicas);
        command.arg(self.replicas_timeout_ms.map(|ms| ("TIMEOUT", ms)));
        (self.replicas > 0).then_some(command)
    }
}

fn invalid(why: impl Into<String>) -> Error {
    Error::Invalid(why.into())
}

fn number<T: FromStr>(name: &str, text: &str) -> Result<T> {
    text.parse()
        .map_err(|_| invalid(format!("{name} must be a whole number")))
}

fn decoded(text: &str) -> Option<String> {
    (!text.is_empty()).then(|| percent_decode_str(text).decode_utf8_lossy().into())
}
