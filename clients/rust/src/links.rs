//! This module opens redis-rs connections: one shared link for each port, and dedicated ones.

use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use redis::aio::MultiplexedConnection;
use redis::{
    AsyncConnectionConfig, Cmd, ConnectionAddr, IntoConnectionInfo, Pipeline, ProtocolVersion,
    PushInfo, PushKind, RedisConnectionInfo, RedisResult, Value, cmd,
};

use crate::error::{outcome_unknown, unavailable, unsent};
use crate::settings::{Address, Credentials, Settings};

pub const PROBE_TIMEOUT: Duration = Duration::from_secs(2);

fn driver(
    settings: &Settings,
    to: &Address,
    info: RedisConnectionInfo,
) -> RedisResult<redis::Client> {
    let Address { host, port } = to.clone();
    let Some(certificates) = settings.tls.clone() else {
        let plain = ConnectionAddr::Tcp(host, port).into_connection_info()?;
        return redis::Client::open(plain.set_redis_settings(info));
    };
    if rustls::crypto::CryptoProvider::get_default().is_none() {
        // Installing fails only if another thread has just installed one.
        let _ = rustls::crypto::aws_lc_rs::default_provider().install_default();
    }
    let secure = ConnectionAddr::TcpTls {
        host,
        port,
        insecure: false,
        tls_params: None,
    };
    let secure = secure.into_connection_info()?.set_redis_settings(info);
    redis::Client::build_with_tls(secure, certificates)
}

/// Returns a redis-rs client for one port, with the URL's user and database.
pub fn client(
    settings: &Settings,
    to: &Address,
    protocol: ProtocolVersion,
) -> RedisResult<redis::Client> {
    let mut info = RedisConnectionInfo::default()
        .set_protocol(protocol)
        .set_db(settings.db.into());
    let Credentials { username, password } = &settings.credentials;
    if let Some(username) = username {
        info = info.set_username(username).set_password("");
    }
    if let Some(password) = password {
        info = info.set_password(password);
    }
    driver(settings, to, info)
}

fn config(timeout: Option<Duration>) -> AsyncConnectionConfig {
    AsyncConnectionConfig::new()
        .set_connection_timeout(Some(PROBE_TIMEOUT))
        .set_response_timeout(timeout)
}

/// Opens a connection for querying a server. It sends `AUTH` itself, because redis-rs drops the
/// text of a refusal.
pub async fn probe(
    settings: &Settings,
    to: &Address,
    credentials: &Credentials,
) -> RedisResult<MultiplexedConnection> {
    let client = driver(
        settings,
        to,
        RedisConnectionInfo::default().set_skip_set_lib_name(),
    )?;
    let config = config(Some(PROBE_TIMEOUT));
    let mut link = client
        .get_multiplexed_async_connection_with_config(&config)
        .await?;
    if credentials.username.is_some() || credentials.password.is_some() {
        let username = credentials.username.as_deref().unwrap_or("default");
        let password = credentials.password.as_deref().unwrap_or_default();
        cmd("AUTH")
            .arg(username)
            .arg(password)
            .exec_async(&mut link)
            .await?;
    }
    Ok(link)
}

/// A link is a shared connection that knows when it has become unusable.
#[derive(Clone)]
pub struct Link {
    pub connection: MultiplexedConnection,
    is_dead: Arc<AtomicBool>,
}

impl Link {
    /// Opens a RESP3 connection, because only then does redis-rs report a drop while it is idle.
    pub async fn open(
        settings: &Settings,
        to: &Address,
        opening: Option<Cmd>,
    ) -> RedisResult<Self> {
        let is_dead = Arc::new(AtomicBool::new(false));
        let flag = is_dead.clone();
        let config = config(settings.timeout).set_push_sender(move |push: PushInfo| {
            flag.fetch_or(push.kind == PushKind::Disconnection, Relaxed);
            Ok::<_, ()>(())
        });
        let client = client(settings, to, ProtocolVersion::RESP3)?;
        let connecting = client.get_multiplexed_async_connection_with_config(&config);
        let mut connection = connecting.await.map_err(unsent)?;
        if let Some(command) = opening {
            command.exec_async(&mut connection).await.map_err(unsent)?;
        }
        Ok(Self {
            connection,
            is_dead,
        })
    }

    /// Sends a pipeline. Error replies are returned among the values.
    pub async fn send(mut self, pipeline: &Pipeline) -> RedisResult<Vec<Value>> {
        let replies = self
            .connection
            .send_packed_commands(pipeline, 0, pipeline.len())
            .await;
        // Marking the link as dead makes the next command look the primary up again.
        if !replies
            .as_ref()
            .is_ok_and(|values| !values.iter().any(is_no_longer_primary))
        {
            self.is_dead.store(true, Relaxed);
        }
        replies.map_err(outcome_unknown)
    }

    fn is_live(&self) -> bool {
        !self.is_dead.load(Relaxed)
    }
}

fn is_no_longer_primary(reply: &Value) -> bool {
    let Value::ServerError(error) = reply else {
        return false;
    };
    let has_lapsed = |why: &str| why.starts_with("Primary lease expired");
    matches!(error.code(), "READONLY" | "MASTERDOWN") || error.details().is_some_and(has_lapsed)
}

#[derive(Default)]
struct PoolEntry {
    link: Mutex<Option<Link>>,
    opening: tokio::sync::Mutex<()>,
}

impl PoolEntry {
    fn live(&self) -> Option<Link> {
        self.link.lock().unwrap().clone().filter(Link::is_live)
    }
}

/// The pool keeps one link for each address, and reopens it when it has died.
#[derive(Default)]
pub struct LinkPool(Mutex<HashMap<Address, Arc<PoolEntry>>>);

impl LinkPool {
    fn entry(&self, address: &Address) -> Arc<PoolEntry> {
        self.0
            .lock()
            .unwrap()
            .entry(address.clone())
            .or_default()
            .clone()
    }

    pub fn live(&self, address: &Address) -> Option<Link> {
        self.0.lock().unwrap().get(address)?.live()
    }

    pub async fn get(
        &self,
        settings: &Settings,
        to: &Address,
        opening: Option<Cmd>,
    ) -> RedisResult<Link> {
        let entry = self.entry(to);
        let open = async {
            let _turn = entry.opening.lock().await;
            if let Some(link) = entry.live() {
                return Ok(link);
            }
            let link = Link::open(settings, to, opening).await?;
            *entry.link.lock().unwrap() = Some(link.clone());
            Ok(link)
        };
        let opened = tokio::time::timeout(2 * PROBE_TIMEOUT, open).await;
        opened.map_err(|_| unavailable(format_args!("{to} does not answer")))?
    }
}
