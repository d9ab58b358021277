//! A link between two servers: opening it, and its frames.

use std::io::{Error, ErrorKind, Result};
use std::os::fd::AsFd;
use std::time::Duration;

use bytes::BytesMut;
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::TcpStream;

use super::dial::{DialOptions, RespClient};
use super::frame::{FRAME_BYTES_MAX, decode_frame, encode_frame};
use super::timeout::with_timeout;
use super::tls::{SocketReader, SocketWriter, Tls, Transport};
use crate::cluster::LINK_VERSION;
use crate::config::{Config, Endpoint};
use crate::log::metadata::FORMAT_VERSION;
use crate::record::codec;

/// Each side sends something at least this often.
pub const HEARTBEAT_INTERVAL: Duration = Duration::from_secs(1);
/// And gives up on the other after this long.
pub const LINK_TIMEOUT: Duration = Duration::from_secs(10);
const READ_BYTES: usize = 64 << 10;
/// The memory of a larger frame is freed with that frame.
const KEPT_BYTES_MAX: usize = 1 << 20;

pub struct FrameReader<R> {
    pub reader: R,
    pub input: BytesMut,
    pub bytes_max: usize,
}

pub type OutboundLink = FrameReader<Box<dyn Transport>>;

impl OutboundLink {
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
            let caller = DialOptions {
                name,
                login,
                tls,
                keepalive_seconds: config.tcp_keepalive,
            };
            let mut dialled = RespClient::connect(address, &caller).await?;
            let (link, format) = (LINK_VERSION.to_string(), FORMAT_VERSION.to_string());
            (dialled.call(&["RUVIO", verb, &link, &format, argument])).await?;
            Ok(dialled.0)
        };
        let buffered = with_timeout(LINK_TIMEOUT, open).await?;
        Ok(Self {
            input: BytesMut::from(buffered.buffer()),
            reader: buffered.into_inner(),
            bytes_max: FRAME_BYTES_MAX,
        })
    }

    pub async fn send(&mut self, message: &impl Serialize) -> Result<()> {
        write_frames(&mut self.reader, &encode_frame(message)).await
    }

    /// From now on this thread watches the socket, and not the one that has opened it.
    pub fn move_here(&mut self) -> Result<()> {
        let socket = self.reader.socket();
        *socket = TcpStream::from_std(socket.as_fd().try_clone_to_owned()?.into())?;
        Ok(())
    }

    pub fn split(self) -> (FrameReader<SocketReader>, SocketWriter) {
        let (reader, writer) = tokio::io::split(self.reader);
        let frames = FrameReader {
            reader: Box::new(reader) as SocketReader,
            input: self.input,
            bytes_max: self.bytes_max,
        };
        (frames, Box::new(writer))
    }
}

impl<R: AsyncRead + Unpin> FrameReader<R> {
    /// It can be cancelled.
    pub async fn next(&mut self) -> Result<FrameBody> {
        loop {
            if let Some(body) =
                decode_frame(&mut self.input, self.bytes_max).map_err(Error::other)?
            {
                // The input shares the frame's allocation, and would keep it for good.
                if body.len() > KEPT_BYTES_MAX {
                    self.input = self.input[..].into();
                }
                return Ok(FrameBody(body));
            }
            self.input.reserve(READ_BYTES.min(self.bytes_max));
            if with_timeout(LINK_TIMEOUT, self.reader.read_buf(&mut self.input)).await? == 0 {
                return Err(Error::other("it has closed the link"));
            }
        }
    }
}

pub struct FrameBody(BytesMut);

impl FrameBody {
    pub fn decode<'b, T: Deserialize<'b>>(&'b self) -> Result<T> {
        codec::decode_owning(&self.0)
            .map_err(|error| Error::other(format!("a message has {error}")))
    }
}

pub fn unexpected_message() -> Error {
    Error::other("a message on the link is out of turn")
}

pub async fn write_frames(writer: &mut (impl AsyncWrite + Unpin), mut bytes: &[u8]) -> Result<()> {
    while !bytes.is_empty() {
        if with_timeout(LINK_TIMEOUT, writer.write_buf(&mut bytes)).await? == 0 {
            return Err(ErrorKind::WriteZero.into());
        }
    }
    with_timeout(LINK_TIMEOUT, writer.flush()).await
}
