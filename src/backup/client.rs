//! This is the tool's end of a backup's link. Its calls block.
//!
//! An error that trying again cannot mend, such as a wrong password, has the kind
//! `PermissionDenied`. One from the server's disk is passed on. All others have `NotConnected`.

use std::io::{Error, ErrorKind, Result};
use std::path::PathBuf;
use std::time::Duration;

use tokio::runtime::Runtime;

use super::extent::ShardExtent;
use super::wire::{FileId, FileLengths, Listing, Request, Response};
use crate::config::Endpoint;
use crate::net::dial::{DialOptions, ReconnectingClient, RespClient};
use crate::net::link::{FrameBody, LINK_TIMEOUT, OutboundLink, unexpected_message};
use crate::net::timeout::with_timeout;
use crate::net::tls::Tls;
use crate::record::Cursor;

const COORDINATOR_TIMEOUT: Duration = Duration::from_secs(2);
const KEEPALIVE_SECONDS: u64 = 60;
/// Errors with these words are the same at every attempt.
const FINAL_ERRORS: [&str; 9] = [
    "replies: WRONGPASS",
    "replies: NOAUTH",
    "replies: NOPERM",
    "replies: DENIED",
    "replies: ERR unknown",
    "replies: ERR the tool has",
    "replies: ERR replication needs",
    "does not speak RESP",
    "invalid peer certificate",
];

/// Where a server is found, and how to log in to it.
#[derive(Clone)]
pub struct ServerAddress {
    /// The server, or with `group` the coordinators that name it.
    pub endpoints: Vec<Endpoint>,
    pub group: Option<String>,
    /// The arguments of `AUTH`, if any.
    pub login: Vec<String>,
    pub coordinator_login: Vec<String>,
    pub tls: Option<TlsOptions>,
}

/// The files that a client's TLS is set up from.
#[derive(Clone, Default)]
pub struct TlsOptions {
    /// The trusted certificate authorities. If this is `None`, the system's are trusted.
    pub ca: Option<PathBuf>,
    /// The client's own certificate and its key.
    pub identity: Option<(PathBuf, PathBuf)>,
}

/// A connection on which a tool reads a server's files. After an error it must be dropped.
pub struct BackupClient {
    link: OutboundLink,
    /// This second connection runs the commands for the backup's consumer.
    commands: ReconnectingClient,
    /// Whether the server was found as a group's primary, and so must stay that.
    expects_primary: bool,
    is_primary: bool,
    has_consumer: bool,
    runtime: Runtime,
}

impl BackupClient {
    pub fn connect(address: &ServerAddress) -> Result<Self> {
        let tls = address
            .tls
            .as_ref()
            .map(|it| Tls::for_client(it.ca.as_deref(), it.identity.as_ref()));
        let tls = tls
            .transpose()
            .map_err(|cause| Error::new(ErrorKind::PermissionDenied, cause))?;
        let options = |login: &Vec<String>| DialOptions {
            name: "wal-tools".into(),
            login: login.clone(),
            tls: tls.clone().unwrap_or_default(),
            keepalive_seconds: KEEPALIVE_SECONDS,
        };
        // A coordinator that is cut off may name a former primary, so each is tried in turn.
        let mut failure = Error::other("no address is given");
        for endpoint in &address.endpoints {
            let runtime = tokio::runtime::Builder::new_current_thread()
                .enable_all()
                .build()?;
            let server = match &address.group {
                Some(group) => runtime.block_on(find_primary(
                    endpoint,
                    group,
                    &options(&address.coordinator_login),
                )),
                None => Ok(endpoint.clone()),
            };
            let expects_primary = address.group.is_some();
            match server
                .and_then(|it| Self::open(runtime, it, options(&address.login), expects_primary))
            {
                Err(error) if error.kind() != ErrorKind::PermissionDenied => failure = error,
                opened => return opened,
            }
        }
        Err(classify(failure))
    }

    fn open(
        runtime: Runtime,
        server: Endpoint,
        options: DialOptions,
        expects_primary: bool,
    ) -> Result<Self> {
        let link = runtime.block_on(OutboundLink::open_with(&server, &options, "BACKUP", None));
        let mut client = Self {
            link: link.map_err(classify)?,
            commands: ReconnectingClient::new(server, options),
            expects_primary,
            is_primary: false,
            has_consumer: false,
            runtime,
        };
        client.list().map(|_| client)
    }

    pub fn list(&mut self) -> Result<Listing> {
        let Response::Listing(listing) = check(&self.call(&Request::List)?)? else {
            return Err(unexpected_message());
        };
        self.is_primary = listing.extent.is_primary;
        if self.expects_primary && !self.is_primary {
            return Err(Error::new(
                ErrorKind::NotConnected,
                "the group is changing its primary",
            ));
        }
        Ok(listing)
    }

    pub fn measure(&mut self, file: FileId) -> Result<FileLengths> {
        match check(&self.call(&Request::Measure(file))?)? {
            Response::Lengths(lengths) => Ok(lengths),
            _ => Err(unexpected_message()),
        }
    }

    /// Reads at most `READ_BYTES_MAX` bytes.
    pub fn read_at(&mut self, file: FileId, offset: u64, into: &mut [u8]) -> Result<()> {
        let len = into.len() as u64;
        match check(&self.call(&Request::Read { file, offset, len })?)? {
            Response::Bytes(bytes) if bytes.len() == into.len() => into.copy_from_slice(bytes),
            _ => return Err(unexpected_message()),
        }
        Ok(())
    }

    /// Tells the server how much the backup `name` has stored of `generation`. Returns whether a named
    /// consumer now keeps the log for it, which only a primary can have.
    pub fn report(
        &mut self,
        name: &str,
        generation: u64,
        shards: Vec<ShardExtent>,
    ) -> Result<bool> {
        let mut advanced = Ok(());
        if self.is_primary {
            let cursor = |(shard, stored): (usize, &ShardExtent)| Cursor {
                generation: Some(generation),
                shard,
                sequence: stored.last,
            };
            let cursors =
                Vec::from_iter(shards.iter().enumerate().map(|it| cursor(it).to_string()));
            advanced = self.advance_consumer(name, &cursors.join(","));
        }
        let name = name.into();
        check(&self.call(&Request::Report { name, shards })?)?;
        advanced.map(|()| self.is_primary)
    }

    fn advance_consumer(&mut self, name: &str, cursor: &str) -> Result<()> {
        let mut call = |words: &[&str]| {
            self.runtime
                .block_on(self.commands.call(words, LINK_TIMEOUT))
        };
        if !std::mem::take(&mut self.has_consumer) {
            match call(&["CHANGES", "CONSUMER", "CREATE", name, "FROM", cursor]) {
                Err(error) if !error.to_string().contains("already exists") => {
                    return Err(classify(error));
                }
                _ => {}
            }
        }
        call(&["CHANGES", "ACK", name, cursor]).map_err(classify)?;
        self.has_consumer = true;
        Ok(())
    }

    fn call(&mut self, request: &Request) -> Result<FrameBody> {
        let exchange = async {
            self.link.send(request).await?;
            self.link.next().await
        };
        self.runtime.block_on(exchange).map_err(classify)
    }
}

async fn find_primary(
    coordinator: &Endpoint,
    group: &str,
    options: &DialOptions,
) -> Result<Endpoint> {
    let ask = async {
        let mut client = RespClient::connect(coordinator, options).await?;
        client
            .call_for_list(&["SENTINEL", "get-master-addr-by-name", group])
            .await
    };
    let named = with_timeout(COORDINATOR_TIMEOUT, ask)
        .await
        .and_then(|words| match &words[..] {
            [host, port] => Endpoint::new(host, port).ok_or_else(unexpected_message),
            _ => Err(Error::other(format!(
                "it knows no primary of a group {group:?}"
            ))),
        });
    named.map_err(|error| {
        classify(Error::other(format!(
            "the coordinator {coordinator}: {error}"
        )))
    })
}

/// Decodes a response, and turns one that reports a failure into an error.
fn check(frame: &FrameBody) -> Result<Response<'_>> {
    match frame.decode()? {
        Response::DiskError(number) => Err(Error::from_raw_os_error(number)),
        Response::Unavailable(reason) => Err(Error::new(ErrorKind::NotConnected, reason)),
        response => Ok(response),
    }
}

fn classify(error: Error) -> Error {
    let text = error.to_string();
    if FINAL_ERRORS.iter().any(|words| text.contains(words)) {
        Error::new(ErrorKind::PermissionDenied, text)
    } else {
        Error::new(ErrorKind::NotConnected, text)
    }
}
