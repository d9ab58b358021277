//! The connection sends pipelined commands to the Redis server that is being imported.

use std::time::Duration;

use redis::{Client, Cmd, Connection, FromRedisValue, IntoConnectionInfo, ProtocolVersion, Value};

use crate::error::{Error, Result};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// The timeout is long because even the largest key is read in one command.
const REPLY_TIMEOUT: Duration = Duration::from_secs(300);

/// This is a blocking RESP2 connection to the source of an import.
pub struct RedisConnection(Connection);

pub fn command(words: &[&[u8]]) -> Cmd {
    let mut command = Cmd::new();
    command.arg(words);
    command
}

fn failure(cause: impl ToString) -> Error {
    Error::Refused(format!(
        "cannot read from the source: {:.300}",
        cause.to_string()
    ))
}

/// Converts a reply. Fails if there is an error anywhere in the reply.
pub fn parse<T: FromRedisValue>(reply: Value) -> Result<T> {
    T::from_redis_value(reply.extract_error().map_err(failure)?).map_err(failure)
}

impl RedisConnection {
    /// Connects to `url`. A password in the URL takes precedence over `password`. No error message
    /// contains either password.
    pub fn open(url: &str, password: Option<&str>) -> Result<Self> {
        let info = url.into_connection_info().map_err(|_| {
            Error::WrongPath(
                "the URL is not of the form redis://[user:password@]host[:port], or rediss:// for TLS".into(),
            )
        })?;
        let address = info.addr().clone();
        let mut login = info.redis_settings().clone();
        if login.db() != 0 {
            return Err(Error::WrongPath(
                "all databases are copied, so the URL must name none".into(),
            ));
        }
        if let Some(password) = password.filter(|_| login.password().is_none()) {
            login = login.set_password(password);
        }
        let info = info.set_redis_settings(login.set_protocol(ProtocolVersion::RESP2));
        let connection = Client::open(info)
            .and_then(|client| client.get_connection_with_timeout(CONNECT_TIMEOUT))
            .map_err(|error| Error::Refused(format!("cannot connect to {address}: {error}")))?;
        connection
            .set_read_timeout(Some(REPLY_TIMEOUT))
            .map_err(failure)?;
        connection
            .set_write_timeout(Some(REPLY_TIMEOUT))
            .map_err(failure)?;
        Ok(Self(connection))
    }

    pub fn query<T: FromRedisValue>(&mut self, words: &[&[u8]]) -> Result<T> {
        parse(self.pipeline([command(words)])?.remove(0))
    }

    /// Sends the commands in one round trip, and returns their replies, which can be errors.
    pub fn pipeline(&mut self, commands: impl IntoIterator<Item = Cmd>) -> Result<Vec<Value>> {
        let packed = Vec::from_iter(
            commands
                .into_iter()
                .map(|command| command.get_packed_command()),
        );
        if packed.is_empty() {
            return Ok(Vec::new());
        }
        self.0
            .send_packed_command(&packed.concat())
            .map_err(failure)?;
        packed
            .iter()
            .map(|_| self.0.recv_response().map_err(failure))
            .collect()
    }

    pub fn has_command(&mut self, name: &str) -> Result<bool> {
        let infos: Vec<Value> = self.query(&[b"COMMAND", b"INFO", name.as_bytes()])?;
        Ok(infos != [Value::Nil])
    }
}
