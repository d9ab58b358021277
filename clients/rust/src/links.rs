//! The driver's connections: one shared for each port, and ones of a caller's own.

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
        // It fails only if another thread has just installed one.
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

/// The driver's client for one port, with the URL's user and database.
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

/// For questions about a server. It sends `AUTH` itself, since the driver drops a refusal's text.
pub async fn probe(
    settings: &Settings,
    to: &Address,
    who: &Credentials,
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
    if who.username.is_some() || who.password.is_some() {
        let username = who.username.as_deref().unwrap_or("default");
        let password = who.password.as_deref().unwrap_or_default();
        cmd("AUTH")
            .arg(username)
            .arg(password)
            .exec_async(&mut link)
            .await?;
    }
    Ok(link)
}

#[derive(Clone)]
pub struct Link {
    pub connection: MultiplexedConnection,
    is_dead: Arc<AtomicBool>,
}

impl Link {
    /// Speaks RESP3, under which the driver tells of a drop while the connection is idle.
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

    /// Error replies are among the values.
    pub async fn send(mut self, pipeline: &Pipeline) -> RedisResult<Vec<Value>> {
        let replies = self
            .connection
            .send_packed_commands(pipeline, 0, pipeline.len())
            .await;
        // The next command then looks for the primary anew.
        if !replies.as_ref().is_ok_and(|it| !it.iter().any(is_deposed)) {
            self.is_dead.store(true, Relaxed);
        }
        replies.map_err(outcome_unknown)
    }

    fn is_live(&self) -> bool {
        !self.is_dead.load(Relaxed)
    }
}

fn is_deposed(reply: &Value) -> bool {
    let Value::ServerError(error) = reply else {
        return false;
    };
    let has_lapsed = |why: &str| why.starts_with("Primary lease expired");
    error.code() == "READONLY" || error.details().is_some_and(has_lapsed)
}

#[derive(Default)]
struct Place {
    link: Mutex<Option<Link>>,
    opening: tokio::sync::Mutex<()>,
}

impl Place {
    fn live(&self) -> Option<Link> {
        self.link.lock().unwrap().clone().filter(Link::is_live)
    }
}

#[derive(Default)]
pub struct Links(Mutex<HashMap<Address, Arc<Place>>>);

impl Links {
    fn place(&self, address: &Address) -> Arc<Place> {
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
        let place = self.place(to);
        let open = async {
            let _turn = place.opening.lock().await;
            if let Some(link) = place.live() {
                return Ok(link);
            }
            let link = Link::open(settings, to, opening).await?;
            *place.link.lock().unwrap() = Some(link.clone());
            Ok(link)
        };
        let opened = tokio::time::timeout(2 * PROBE_TIMEOUT, open).await;
        opened.map_err(|_| unavailable(format_args!("{to} does not answer")))?
    }
}
