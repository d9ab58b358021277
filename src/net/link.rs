//! A link is a connection between two servers that carries frames. Replication and slot migration
//! both use links.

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

/// Each end of a link sends a frame at least this often.
pub const HEARTBEAT_INTERVAL: Duration = Duration::from_secs(1);
/// Each end gives up on a link whose other end has been silent for this long.
pub const LINK_TIMEOUT: Duration = Duration::from_secs(10);
const READ_BYTES: usize = 64 << 10;
/// The memory of a larger frame is freed with that frame.
const KEPT_BYTES_MAX: usize = 1 << 20;

/// The receiving side of a link, which splits the bytes from `reader` into frames.
pub struct FrameReader<R> {
    pub reader: R,
    /// The bytes that have been read and are not yet a whole frame.
    pub input: BytesMut,
    /// The largest body that is accepted.
    pub bytes_max: usize,
}

/// A link that this server has opened. It can both send and receive until it is split.
pub type OutboundLink = FrameReader<Box<dyn Transport>>;

impl OutboundLink {
    /// Connects and sends `RUVIO <verb>` with the link and format versions and `argument`. Frames
    /// follow the reply to that command.
    pub async fn open(
        address: &Endpoint,
        name: String,
        config: &Config,
        tls: Tls,
        verb: &str,
        argument: &str,
    ) -> Result<Self> {
        let password = config
            .replication_password
            .as_ref()
            .or(config.requirepass.as_ref());
        // AUTH with a user name also succeeds on a server that asks for no password.
        let login = match (&*config.replication_user, password) {
            ("default", None) => Vec::new(),
            (user, password) => vec![user.into(), password.cloned().unwrap_or_default()],
        };
        let options = DialOptions {
            name,
            login,
            tls,
            keepalive_seconds: config.tcp_keepalive,
        };
        Self::open_with(address, &options, verb, Some(argument)).await
    }

    /// Works like `open`, for a caller that has no server's settings.
    pub async fn open_with(
        address: &Endpoint,
        options: &DialOptions,
        verb: &str,
        argument: Option<&str>,
    ) -> Result<Self> {
        let open = async {
            let mut client = RespClient::connect(address, options).await?;
            let link = LINK_VERSION.to_string();
            let format = FORMAT_VERSION.to_string();
            let words = ["RUVIO", verb, &link, &format].into_iter().chain(argument);
            client.call(&Vec::from_iter(words)).await?;
            Ok(client.0)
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

    /// Moves the socket from the event loop that opened it to the calling thread's event loop.
    pub fn register_with_this_thread(&mut self) -> Result<()> {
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
    /// Waits for the next frame. The call is cancel safe.
    pub async fn next(&mut self) -> Result<FrameBody> {
        loop {
            if let Some(body) =
                decode_frame(&mut self.input, self.bytes_max).map_err(Error::other)?
            {
                // The input buffer shares the frame's allocation, and would otherwise keep it for
                // ever.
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

/// The body of a received frame. A decoded message borrows from it.
pub struct FrameBody(pub BytesMut);

impl FrameBody {
    pub fn decode<'b, T: Deserialize<'b>>(&'b self) -> Result<T> {
        codec::decode_owning(&self.0)
            .map_err(|error| Error::other(format!("a message has {error}")))
    }
}

/// The text of the error for a message that the protocol does not allow at this point.
pub const UNEXPECTED_MESSAGE: &str = "an unexpected message has arrived on the link";

/// Returns [`UNEXPECTED_MESSAGE`] as an I/O error.
pub fn unexpected_message() -> Error {
    Error::other(UNEXPECTED_MESSAGE)
}

/// Writes and flushes encoded frames. Fails if the other end takes nothing for `LINK_TIMEOUT`.
pub async fn write_frames(writer: &mut (impl AsyncWrite + Unpin), mut bytes: &[u8]) -> Result<()> {
    while !bytes.is_empty() {
        if with_timeout(LINK_TIMEOUT, writer.write_buf(&mut bytes)).await? == 0 {
            return Err(ErrorKind::WriteZero.into());
        }
    }
    with_timeout(LINK_TIMEOUT, writer.flush()).await
}
