//! Reading the frames of a link.

use std::io::{Error, Result};
use std::time::Duration;

use bytes::BytesMut;
use serde::Deserialize;
use tokio::io::{AsyncRead, AsyncReadExt};

use crate::record::codec;
use crate::replication::wire::unframe;
use crate::server::dial::within;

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
