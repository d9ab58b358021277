//! The tests talk to real servers through this blocking RESP2 client, which can pipeline.

use std::io::{BufRead, BufReader, BufWriter, Error, ErrorKind, Read, Result, Write};
use std::net::{SocketAddr, TcpStream};
use std::time::Duration;

const TIMEOUT: Duration = Duration::from_secs(60);

/// A reply is one RESP2 value. Both kinds of null are `Null`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Reply {
    Simple(String),
    Error(String),
    Integer(i64),
    Bulk(Vec<u8>),
    Array(Vec<Reply>),
    Null,
}

impl Reply {
    pub fn ok() -> Self {
        Self::Simple("OK".into())
    }

    pub fn bulk(bytes: impl AsRef<[u8]>) -> Self {
        Self::Bulk(bytes.as_ref().into())
    }

    /// Returns the text of a string or an error.
    pub fn text(&self) -> Option<&str> {
        match self {
            Self::Simple(text) | Self::Error(text) => Some(text),
            Self::Bulk(bytes) => str::from_utf8(bytes).ok(),
            _ => None,
        }
    }
}

/// A client is one connection, over TCP or any other stream.
pub struct Client {
    input: BufReader<Box<dyn Read + Send + Sync>>,
    output: BufWriter<Box<dyn Write + Send + Sync>>,
}

impl Client {
    pub fn connect(address: SocketAddr) -> Result<Self> {
        let stream = Self::socket(address)?;
        Ok(Self::over(stream.try_clone()?, stream))
    }

    pub fn socket(address: SocketAddr) -> Result<TcpStream> {
        let stream = TcpStream::connect(address)?;
        stream.set_nodelay(true)?;
        stream.set_read_timeout(Some(TIMEOUT))?;
        stream.set_write_timeout(Some(TIMEOUT))?;
        Ok(stream)
    }

    pub fn over(
        input: impl Read + Send + Sync + 'static,
        output: impl Write + Send + Sync + 'static,
    ) -> Self {
        Self {
            input: BufReader::new(Box::new(input)),
            output: BufWriter::new(Box::new(output)),
        }
    }

    pub fn call(&mut self, words: &[impl AsRef<[u8]>]) -> Result<Reply> {
        self.send(words)?;
        self.receive()
    }

    /// Queues a command, which is sent by the next `receive` at the latest.
    pub fn send(&mut self, words: &[impl AsRef<[u8]>]) -> Result<()> {
        write!(self.output, "*{}\r\n", words.len())?;
        for word in words.iter().map(AsRef::as_ref) {
            write!(self.output, "${}\r\n", word.len())?;
            self.output.write_all(word)?;
            self.output.write_all(b"\r\n")?;
        }
        Ok(())
    }

    /// Queues bytes that need not be a whole or valid command.
    pub fn send_raw(&mut self, bytes: &[u8]) -> Result<()> {
        self.output.write_all(bytes)
    }

    /// Returns the next reply, or `UnexpectedEof` if the connection is closed.
    pub fn receive(&mut self) -> Result<Reply> {
        self.output.flush()?;
        let mut line = String::new();
        self.input.read_line(&mut line)?;
        let line = line.strip_suffix("\r\n").ok_or(ErrorKind::UnexpectedEof)?;
        let malformed = || Error::new(ErrorKind::InvalidData, format!("not RESP2: {line:?}"));
        let (kind, rest) = line.split_at_checked(1).ok_or_else(malformed)?;
        Ok(match (kind, rest.parse::<i64>()) {
            ("+", _) => Reply::Simple(rest.into()),
            ("-", _) => Reply::Error(rest.into()),
            (":", Ok(number)) => Reply::Integer(number),
            ("$" | "*", Ok(-1)) => Reply::Null,
            ("$", Ok(len @ 0..)) => {
                let mut bytes = vec![0; len as usize + 2];
                self.input.read_exact(&mut bytes)?;
                bytes.truncate(len as usize);
                Reply::Bulk(bytes)
            }
            ("*", Ok(len @ 0..)) => {
                Reply::Array((0..len).map(|_| self.receive()).collect::<Result<_>>()?)
            }
            _ => return Err(malformed()),
        })
    }
}
