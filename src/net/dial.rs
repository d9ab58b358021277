//! One Ruvio process connects to another with this minimal RESP client.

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

/// The options with which a connection is opened: its client name, its login and its transport.
#[derive(Clone)]
pub struct DialOptions {
    pub name: String,
    /// The arguments of `AUTH`, if any.
    pub login: Vec<String>,
    pub tls: Tls,
    pub keepalive_seconds: u64,
}

/// An open connection to another Ruvio process, on which commands run one at a time.
pub struct RespClient(pub BufReader<Box<dyn Transport>>);

impl RespClient {
    /// Connects, logs in if `options` has a login, and sets the client name.
    pub async fn connect(address: &Endpoint, options: &DialOptions) -> Result<Self> {
        let stream = TcpStream::connect((&*address.host, address.port)).await?;
        set_socket_options(&stream, options.keepalive_seconds)?;
        let stream = options.tls.connect(&address.host, stream).await?;
        let mut client = Self(BufReader::new(stream));
        if !options.login.is_empty() {
            let login = options.login.iter().map(String::as_str);
            let request = Vec::from_iter(["AUTH"].into_iter().chain(login));
            // A server that does not know AUTH quotes the password in its error. The error is
            // logged, so the quoted arguments are cut off.
            client.call(&request).await.map_err(|error| {
                let text = error.to_string();
                Error::other(text.split(", with args").next().unwrap_or_default())
            })?;
        }
        client.call(&["CLIENT", "SETNAME", &options.name]).await?;
        Ok(client)
    }

    /// Runs a command that replies with a string or a number. After an error the client must be
    /// dropped.
    pub async fn call(&mut self, words: &[&str]) -> Result<Vec<u8>> {
        self.send(words).await?;
        let line = self.read_line().await?;
        self.read_value(&line).await
    }

    /// Runs a command that replies with a short list of strings. A null reply gives an empty list.
    pub async fn call_for_list(&mut self, words: &[&str]) -> Result<Vec<String>> {
        self.send(words).await?;
        let line = self.read_line().await?;
        let Some(Ok(count)) = line.strip_prefix('*').map(str::parse::<i8>) else {
            return self.read_value(&line).await.map(|_| Vec::new());
        };
        let mut list = Vec::new();
        for _ in 0..count {
            let line = self.read_line().await?;
            list.push(String::from_utf8_lossy(&self.read_value(&line).await?).into());
        }
        Ok(list)
    }

    async fn send(&mut self, words: &[&str]) -> Result<()> {
        let mut request = Reply::default();
        request.array(words.len());
        for word in words {
            request.bulk(word);
        }
        self.0.write_all(request.bytes()).await?;
        self.0.flush().await
    }

    async fn read_line(&mut self) -> Result<String> {
        let mut line = Vec::new();
        let mut start = (&mut self.0).take(LINE_BYTES_MAX);
        start.read_until(b'\n', &mut line).await?;
        Ok(String::from_utf8_lossy(&line).replace(char::is_control, ""))
    }

    /// Reads the rest of the string or the number whose first line is `line`.
    async fn read_value(&mut self, line: &str) -> Result<Vec<u8>> {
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

/// A client that connects when it is first used, and again after a failure.
pub struct ReconnectingClient {
    address: Endpoint,
    options: DialOptions,
    client: Option<RespClient>,
}

impl ReconnectingClient {
    pub fn new(address: Endpoint, options: DialOptions) -> Self {
        Self {
            address,
            options,
            client: None,
        }
    }

    /// Runs a command, connecting first if necessary. The call is cancel safe.
    pub async fn call(&mut self, words: &[&str], timeout: Duration) -> Result<Vec<u8>> {
        with_timeout(timeout, async {
            let mut client = match self.client.take() {
                Some(client) => client,
                None => RespClient::connect(&self.address, &self.options).await?,
            };
            let reply = client.call(words).await?;
            self.client = Some(client);
            Ok(reply)
        })
        .await
    }
}
