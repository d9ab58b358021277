//! A link between two servers: opening it, and its frames.

use std::io::{Error, ErrorKind, Result};
use std::os::fd::AsFd;
use std::time::Duration;

use bytes::BytesMut;
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::TcpStream;

use crate::commands::LINK_VERSION;
use crate::config::{Config, Endpoint};
use crate::log::metadata::FORMAT_VERSION;
use crate::record::codec;
use crate::replication::wire::{ToReplica, frame, unframe};
use crate::server::dial::{Caller, Dialled, within};
use crate::server::tls::{Reader, Tls, Transport, Writer};

/// Each side sends something at least this often.
pub const HEARTBEAT: Duration = Duration::from_secs(1);
/// And gives up on the other after this long.
pub const PATIENCE: Duration = Duration::from_secs(10);
const READ_BYTES: usize = 64 << 10;
/// The memory of a larger frame is freed with that frame.
const KEPT_BYTES_MAX: usize = 1 << 20;

pub struct Frames<R> {
    pub reader: R,
    pub input: BytesMut,
    pub bytes_max: usize,
}

pub type Outbound = Frames<Box<dyn Transport>>;

impl Outbound {
    /// Sends `RUVIO <verb>` with the versions and `argument`, after which the frames begin.
    pub async fn open(
        address: &Endpoint,
        name: String,
        config: &Config,
        tls: Tls,
        [verb, argument]: [&str; 2],
    ) -> Result<Self> {
        let password = (config.replication_password.as_ref()).or(config.requirepass.as_ref());
        // With a user's name it also passes where no password is asked for.
        let login = match (&*config.replication_user, password) {
            ("default", None) => Vec::new(),
            (user, password) => vec![user.into(), password.cloned().unwrap_or_default()],
        };
        let open = async {
            let caller = Caller {
                name,
                login,
                tls,
                keepalive_seconds: config.tcp_keepalive,
            };
            let mut dialled = Dialled::connect(address, &caller).await?;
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

    pub async fn send(&mut self, message: &impl Serialize) -> Result<()> {
        write(&mut self.reader, &frame(message)).await
    }

    /// From now on this thread watches the socket, and not the one that has opened it.
    pub fn move_here(&mut self) -> Result<()> {
        let socket = self.reader.socket();
        *socket = TcpStream::from_std(socket.as_fd().try_clone_to_owned()?.into())?;
        Ok(())
    }

    pub fn split(self) -> (Frames<Reader>, Writer) {
        let (reader, writer) = tokio::io::split(self.reader);
        let frames = Frames {
            reader: Box::new(reader) as Reader,
            input: self.input,
            bytes_max: self.bytes_max,
        };
        (frames, Box::new(writer))
    }
}

impl<R: AsyncRead + Unpin> Frames<R> {
    /// It can be cancelled.
    pub async fn next(&mut self) -> Result<Body> {
        loop {
            if let Some(body) = unframe(&mut self.input, self.bytes_max).map_err(Error::other)? {
                // The input shares the frame's allocation, and would keep it for good.
                if body.len() > KEPT_BYTES_MAX {
                    self.input = self.input[..].into();
                }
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
        codec::decode_owning(&self.0)
            .map_err(|error| Error::other(format!("a message has {error}")))
    }
}

pub fn out_of_turn() -> Error {
    Error::other(crate::handover::OUT_OF_TURN)
}

pub async fn write(writer: &mut (impl AsyncWrite + Unpin), mut bytes: &[u8]) -> Result<()> {
    while !bytes.is_empty() {
        if within(PATIENCE, writer.write_buf(&mut bytes)).await? == 0 {
            return Err(ErrorKind::WriteZero.into());
        }
    }
    within(PATIENCE, writer.flush()).await
}
