//! A link between two servers: opening it, and its frames.

use std::io::{Error, ErrorKind, Result};
use std::time::Duration;

use bytes::BytesMut;
use serde::Deserialize;
use tokio::io::{AsyncRead, AsyncReadExt};
use tokio::net::TcpStream;
use tokio::net::tcp::OwnedWriteHalf;

use crate::commands::LINK_VERSION;
use crate::config::{Config, Endpoint};
use crate::log::sealed::FORMAT_VERSION;
use crate::record::codec;
use crate::replication::wire::{ToReplica, unframe};
use crate::server::dial::{Caller, Dialled, within};

/// Each side sends something at least this often.
pub const HEARTBEAT: Duration = Duration::from_secs(1);
/// And gives up on the other after this long.
pub const PATIENCE: Duration = Duration::from_secs(10);
const READ_BYTES: usize = 64 << 10;

pub struct Frames<R> {
    pub reader: R,
    pub input: BytesMut,
    pub bytes_max: usize,
}

impl Frames<TcpStream> {
    /// Sends `RUVIO <verb>` with the versions and `argument`, after which the frames begin.
    pub async fn open(
        address: &Endpoint,
        name: String,
        config: &Config,
        [verb, argument]: [&str; 2],
    ) -> Result<Self> {
        let password = (config.replication_password.as_ref()).or(config.requirepass.as_ref());
        // With a user's name it also passes where no password is asked for.
        let login = password.map_or(Vec::new(), |it| vec!["default".into(), it.clone()]);
        let open = async {
            let mut dialled = Dialled::connect(address, &Caller { name, login }).await?;
            let (link, format) = (LINK_VERSION.to_string(), FORMAT_VERSION.to_string());
            (dialled.call(&["RUVIO", verb, &link, &format, argument])).await?;
            Ok(dialled.0)
        };
        let buffered = within(PATIENCE, open).await?;
        Ok(Self {
            input: BytesMut::from(buffered.buffer()),
            reader: buffered.into_inner(),
            bytes_max: ToReplica::BYTES_MAX,
        })
    }
}

impl<R: AsyncRead + Unpin> Frames<R> {
    /// It can be cancelled.
    pub async fn next(&mut self) -> Result<Body> {
        loop {
            if let Some(body) = unframe(&mut self.input, self.bytes_max).map_err(Error::other)? {
                return Ok(Body(body));
            }
            self.input.reserve(READ_BYTES.min(self.bytes_max));
            if within(PATIENCE, self.reader.read_buf(&mut self.input)).await? == 0 {
                return Err(Error::other("it has closed the link"));
            }
        }
    }
}

pub struct Body(BytesMut);

impl Body {
    pub fn decode<'b, T: Deserialize<'b>>(&'b self) -> Result<T> {
        codec::decode(&self.0).map_err(|error| Error::other(format!("a message has {error}")))
    }
}

pub fn out_of_turn() -> Error {
    Error::other("a message on the link is out of turn")
}

pub async fn write(writer: &OwnedWriteHalf, mut bytes: &[u8]) -> Result<()> {
    while !bytes.is_empty() {
        match writer.try_write(bytes) {
            Ok(len) => bytes = &bytes[len..],
            Err(error) if error.kind() == ErrorKind::WouldBlock => {
                within(PATIENCE, writer.writable()).await?;
            }
            Err(error) => return Err(error),
        }
    }
    Ok(())
}
