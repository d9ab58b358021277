//! The client's side of a connection to another Ruvio process.

use std::io::{Error, Result};
use std::time::Duration;

use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpStream;

use super::socket_options::set_socket_options;
use super::timeout::with_timeout;
use super::tls::{Tls, Transport};
use crate::config::Endpoint;
use crate::resp::Reply;

const LINE_BYTES_MAX: u64 = 4 << 10;
const BULK_BYTES_MAX: usize = 64 << 20;

/// Whom a connection is from, and how it logs in.
#[derive(Clone)]
pub struct DialOptions {
    pub name: String,
    /// The arguments of `AUTH`, if any.
    pub login: Vec<String>,
    pub tls: Tls,
    pub keepalive_seconds: u64,
}

pub struct RespClient(pub BufReader<Box<dyn Transport>>);

impl RespClient {
    pub async fn connect(address: &Endpoint, caller: &DialOptions) -> Result<Self> {
        let stream = TcpStream::connect((&*address.host, address.port)).await?;
        set_socket_options(&stream, caller.keepalive_seconds)?;
        let stream = caller.tls.connect(&address.host, stream).await?;
        let mut dialled = Self(BufReader::new(stream));
        if !caller.login.is_empty() {
            let login = caller.login.iter().map(String::as_str);
            let request = Vec::from_iter(["AUTH"].into_iter().chain(login));
            // A server that does not know AUTH quotes its arguments, and the error is logged.
            dialled.call(&request).await.map_err(|error| {
                let text = error.to_string();
                Error::other(text.split(", with args").next().unwrap_or_default())
            })?;
        }
        dialled.call(&["CLIENT", "SETNAME", &caller.name]).await?;
        Ok(dialled)
    }

    /// For commands that reply with a string or a number. After an error it must be dropped.
    pub async fn call(&mut self, words: &[&str]) -> Result<Vec<u8>> {
        let mut request = Reply::default();
        request.array(words.len());
        words.iter().for_each(|word| request.bulk(word));
        self.0.write_all(request.bytes()).await?;
        self.0.flush().await?;

        let mut line = Vec::new();
        let mut start = (&mut self.0).take(LINE_BYTES_MAX);
        start.read_until(b'\n', &mut line).await?;
        let line = String::from_utf8_lossy(&line).replace(char::is_control, "");
        match (line.split_at_checked(1), line.get(1..).map(str::parse)) {
            (Some(("+" | ":", text)), _) => Ok(text.into()),
            (Some(("-", text)), _) => Err(Error::other(format!("it replies: {text}"))),
            (Some(("$", _)), Some(Ok(len @ ..BULK_BYTES_MAX))) => {
                let mut bytes = vec![0; len + 2];
                self.0.read_exact(&mut bytes).await?;
                bytes.truncate(len);
                Ok(bytes)
            }
            _ if line.is_empty() => Err(Error::other("it has closed the connection")),
            _ => Err(Error::other("it does not speak RESP, or only over TLS")),
        }
    }
}

/// A connection that is made when it is needed, and again after a failure.
pub struct ReconnectingClient {
    address: Endpoint,
    caller: DialOptions,
    open: Option<RespClient>,
}

impl ReconnectingClient {
    pub fn new(address: Endpoint, caller: DialOptions) -> Self {
        let open = None;
        Self {
            address,
            caller,
            open,
        }
    }

    /// It can be cancelled.
    pub async fn call(&mut self, words: &[&str], timeout: Duration) -> Result<Vec<u8>> {
        with_timeout(timeout, async {
            let mut dialled = match self.open.take() {
                Some(dialled) => dialled,
                None => RespClient::connect(&self.address, &self.caller).await?,
            };
            let reply = dialled.call(words).await?;
            self.open = Some(dialled);
            Ok(reply)
        })
        .await
    }
}
