//! The connection to the Redis that is being copied.

use std::time::Duration;

use redis::{Client, Cmd, Connection, FromRedisValue, IntoConnectionInfo, ProtocolVersion, Value};

use crate::{Error, Result};

const CONNECT_PATIENCE: Duration = Duration::from_secs(10);
/// The largest key is read in one command.
const REPLY_PATIENCE: Duration = Duration::from_secs(300);

pub struct Source(Connection);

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

/// It fails on an error anywhere in the reply.
pub fn parse<T: FromRedisValue>(reply: Value) -> Result<T> {
    T::from_redis_value(reply.extract_error().map_err(failure)?).map_err(failure)
}

impl Source {
    /// A password in the URL goes before `password`. No error has either.
    pub fn open(url: &str, password: Option<&str>) -> Result<Self> {
        let info = url.into_connection_info().map_err(|_| {
            Error::WrongPath(
                "the URL is not of the form redis://[user:password@]host[:port], or rediss:// for TLS".into(),
            )
        })?;
        let (address, mut login) = (info.addr().clone(), info.redis_settings().clone());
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
            .and_then(|client| client.get_connection_with_timeout(CONNECT_PATIENCE))
            .map_err(|error| Error::Refused(format!("cannot connect to {address}: {error}")))?;
        connection
            .set_read_timeout(Some(REPLY_PATIENCE))
            .map_err(failure)?;
        connection
            .set_write_timeout(Some(REPLY_PATIENCE))
            .map_err(failure)?;
        Ok(Self(connection))
    }

    pub fn ask<T: FromRedisValue>(&mut self, words: &[&[u8]]) -> Result<T> {
        parse(self.ask_all([command(words)])?.remove(0))
    }

    /// In one round trip. The replies can be errors.
    pub fn ask_all(&mut self, commands: impl IntoIterator<Item = Cmd>) -> Result<Vec<Value>> {
        let packed = Vec::from_iter(commands.into_iter().map(|it| it.get_packed_command()));
        if packed.is_empty() {
            return Ok(Vec::new());
        }
        self.0
            .send_packed_command(&packed.concat())
            .map_err(failure)?;
        (packed
            .iter()
            .map(|_| self.0.recv_response().map_err(failure)))
        .collect()
    }

    pub fn knows(&mut self, name: &str) -> Result<bool> {
        let infos: Vec<Value> = self.ask(&[b"COMMAND", b"INFO", name.as_bytes()])?;
        Ok(infos != [Value::Nil])
    }
}
