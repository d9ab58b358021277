//! This is the server's main function: it loads the settings, recovers the shards, and runs each
//! shard on its own thread until the server stops.

use std::io::{self, Write};
use std::net::SocketAddr;
use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::Arc;

use sd_notify::NotifyState;
use tokio::sync::mpsc;

use super::data_dir::{advice_on_defaults, check_no_data_is_ignored, log_settings};
use super::ports::{PortError, Ports};
use super::scrub_thread::ScrubThread;
use super::server_port::assign_listeners;
use super::this_process::ThisProcess;
use super::thread::{Shutdown, serve};
use crate::acl::Users;
use crate::admin;
use crate::backup::publish_extent;
use crate::broadcast;
use crate::clock::SystemClock;
use crate::cluster::{ClusterMap, RoleState};
use crate::config::{self, Config, ConfigError, ExternalPasswords, LoadedConfig};
use crate::log::{RealDisk, StorageError};
use crate::migration::{
    MapFile, MigrationDriver, SlotsFile, check_first_map, recover_at_start, store_maps,
};
use crate::net::tls::Tls;
use crate::process::{StartupSignals, notify_systemd, prepare_process};
use crate::replication::{RoleFile, Supervisor, TokioEnvironment, open_or_set_aside};
use crate::runtime::{EventLoop, ShardReceiver, ShardSender};
use crate::server::connection::PortSource;
use crate::server::probes::Probes;
use crate::shard::{RecoveredShard, ShardSetup};

/// Each shard's thread gets the usual stack size of a main thread, which scripts and nested values
/// rely on.
const STACK_BYTES: usize = 8 << 20;
/// The exit status for invalid settings.
const USAGE_STATUS: u8 = 2;

#[derive(Debug, thiserror::Error)]
enum ServerError {
    #[error(transparent)]
    Port(#[from] PortError),
    #[error(
        "{0}. Nothing was changed. `wal-tools repair {dir}` shows how to mend it, from a backup if you have one",
        dir = .1.display()
    )]
    Damage(StorageError, PathBuf),
    #[error("{0}{1}")]
    Open(StorageError, &'static str),
    #[error(transparent)]
    Storage(StorageError),
    #[error("{0}. Delete it, and start with the replication-role that the server had last")]
    Role(StorageError),
    #[error("the cluster's map does not fit the data: {0}. Nothing was changed")]
    Map(String),
    #[error("the last writes may not be on disk: {0}")]
    Close(StorageError),
    #[error(
        "cannot listen on {0}: {1}. Free that address, or choose another with --metrics-address"
    )]
    Probes(SocketAddr, io::Error),
    #[error("{0}")]
    Access(String),
    #[error("cannot start: {0}")]
    System(#[from] io::Error),
}

/// Runs the server, with this process's arguments and environment.
pub fn run() -> ExitCode {
    let signals = StartupSignals::catch();
    let (loaded, map) = match load_settings() {
        Ok(loaded) => loaded,
        Err(ConfigError::Usage(usage)) => usage.exit(),
        Err(ConfigError::WantsCompletions(shell)) => return print_completions(shell),
        Err(error) => {
            eprintln!("ruvio: {error}");
            return ExitCode::from(USAGE_STATUS);
        }
    };
    prepare_process(loaded.config.log_level, loaded.config.log_format);
    log_settings(&loaded);
    match start_serve_and_stop(loaded, map, signals) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            tracing::error!("{error}");
            ExitCode::FAILURE
        }
    }
}

fn load_settings() -> Result<(LoadedConfig, Option<ClusterMap>), ConfigError> {
    let loaded = config::load(std::env::args_os(), |name| std::env::var_os(name))?;
    let map = ClusterMap::from_settings(&loaded)?;
    config::check_variables(&loaded, std::env::vars_os().map(|(name, _)| name))?;
    check_no_data_is_ignored(&loaded)?;
    Ok((loaded, map))
}

fn print_completions(shell: clap_complete::Shell) -> ExitCode {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut config::command(), "ruvio", &mut script);
    match io::stdout().write_all(&script) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("ruvio: cannot write the output: {error}");
            ExitCode::FAILURE
        }
    }
}

/// What every shard's thread needs to start its shard.
struct ThreadSetup {
    clock: SystemClock,
    process: ThisProcess,
    senders: Vec<ShardSender>,
    shutdown: Arc<Shutdown>,
    tls: Tls,
    role_state: RoleState,
    map: Option<Arc<ClusterMap>>,
}

fn start_serve_and_stop(
    loaded: LoadedConfig,
    map: Option<ClusterMap>,
    signals: StartupSignals,
) -> Result<(), ServerError> {
    let advice = advice_on_defaults(&loaded);
    let external_passwords = ExternalPasswords::of(&loaded);
    let LoadedConfig {
        config, file, tls, ..
    } = loaded;
    let users = read_users(&config).map_err(ServerError::Access)?;
    let tls = Tls::load(tls).map_err(ServerError::Access)?;
    let ports = Ports::bind(config.address, config.shards)?;
    let bind = |address| Ports::bind(address, config.shards).map_err(PortError::for_replicas);
    let replica_ports = config.replication_listen.map(bind).transpose()?;
    let start =
        |at| Probes::start(at, config.shards).map_err(|error| ServerError::Probes(at, error));
    let probes = config.metrics_address.map(start).transpose()?;
    let clock = SystemClock::new();
    let process = ThisProcess::prepare(file, external_passwords, &config);
    let setup = ShardSetup {
        config: &config,
        commands: admin::commands(),
        disk: Arc::new(RealDisk),
        clock: &clock,
        users,
        port: ports.first.port(),
        storage_seed: getrandom::u64().map_err(io::Error::from)?,
        recovery_threads: std::thread::available_parallelism()?.get(),
    };
    let shards = open_or_set_aside(&setup).map_err(|error| match error {
        StorageError::Damaged { .. } => ServerError::Damage(error, config.data_dir.clone()),
        _ => ServerError::Open(error, advice),
    })?;
    let role_file = shards[0]
        .db
        .log()
        .data_dir()
        .map(|dir| RoleFile::read_at_start(dir, &config));
    let role_file = role_file
        .transpose()
        .map_err(ServerError::Role)?
        .unwrap_or_default();
    let role_state = role_file.initial_state(&config);
    let map = match shards[0].db.log().data_dir() {
        Some(dir) => MapFile::newest(dir, shards[0].db.keyspace(), &config, map)
            .map_err(ServerError::Storage)?,
        None => map,
    };
    if let Some(map) = map
        .as_ref()
        .filter(|map| map.identity.is_none() && role_state.role.takes_writes())
    {
        for shard in &shards {
            check_first_map(shard.db.keyspace(), &config, shard.index, map)
                .map_err(ServerError::Map)?;
        }
    }
    let new_maps = process.maps.subscribe();
    let (senders, receivers): (_, Vec<_>) = (0..config.shards)
        .map(|_| mpsc::unbounded_channel())
        .unzip();
    let thread_setup = &ThreadSetup {
        clock,
        process,
        senders,
        shutdown: Arc::default(),
        tls,
        role_state,
        map: map.map(Arc::new),
    };

    // This thread serves shard 0, and takes the signals before any port is open.
    let mut shards = shards.into_iter().zip(receivers);
    let first = thread_setup.prepare(shards.next().expect("there is a shard"))?;
    let address = ports.first;
    let in_runtime = first.runtime.enter();
    let told_to_stop = signals.finish(thread_setup.tls.clone())?;
    let shutdown = thread_setup.shutdown.clone();
    first.runtime.spawn_local(async move {
        told_to_stop.await;
        shutdown.request();
    });
    if let Some(supervisor) = Supervisor::new(TokioEnvironment(first.handle.clone()), role_file) {
        first.runtime.spawn_local(supervisor.run());
        first
            .runtime
            .spawn_local(store_maps(first.handle.clone(), new_maps));
        first
            .runtime
            .spawn_local(publish_extent(first.handle.clone()));
    }
    first
        .runtime
        .spawn_local(broadcast::start(first.handle.clone(), clock)?);
    let server = first.handle.shard.borrow().server().clone();
    let mut listeners = assign_listeners(ports.listen()?, server)?;
    if let Some(ports) = replica_ports {
        tracing::info!("replicas can also connect to {}", ports.first);
        let further = ports.listen().map_err(PortError::for_replicas)?;
        // These ports are laid out like the clients' ports. Shard 0 also gets the first of them.
        let first_offset = config::shard_port_offset(0, config.shards);
        for (offset, listener) in further.into_iter().enumerate() {
            let shard = offset.saturating_sub(first_offset);
            listeners[shard].push(PortSource::Replica(listener));
        }
    }
    let mut listeners = listeners.into_iter();
    let listener = listeners.next().expect("there is a shard");
    drop(in_runtime);
    if let Some(probes) = probes {
        probes.senders.get_or_init(|| thread_setup.senders.clone());
    }
    let has_log = first.handle.with(|shard| shard.log().data_dir().is_some());
    let scrub = has_log.then(|| ScrubThread::spawn(thread_setup.senders[0].clone()));
    let _scrub = scrub.transpose()?;
    notify_systemd(NotifyState::Ready);
    log_serving(address, &config, &thread_setup.tls);

    std::thread::scope(|scope| {
        let spawn = |(index, (shard, listener))| {
            let builder = std::thread::Builder::new().name(format!("shard-{index}"));
            let main = move || thread_setup.serve_and_close(thread_setup.prepare(shard), listener);
            let thread = builder.stack_size(STACK_BYTES).spawn_scoped(scope, main);
            thread.inspect_err(|_| thread_setup.shutdown.request())
        };
        let threads = Vec::from_iter((1..).zip(shards.zip(listeners)).map(spawn));
        thread_setup.serve_and_close(Ok(first), listener)?;
        threads
            .into_iter()
            .try_for_each(|thread| thread?.join().expect("a panic aborts"))
    })?;
    tracing::info!("stopped");
    Ok(())
}

fn log_serving(address: SocketAddr, config: &Config, tls: &Tls) {
    let over_tls = if tls.is_on() { ", over TLS" } else { "" };
    let other_shards = if config.has_several_shards() {
        format!(", and {} shards on the next ports", config.shards)
    } else {
        String::new()
    };
    tracing::info!(
        "serving on {address} with durability {}{over_tls}{other_shards}",
        config.durability
    );
}

fn read_users(config: &Config) -> Result<Users, String> {
    let users = Users::new(config, &admin::commands().table);
    let Some(path) = &config.aclfile else {
        return Ok(users);
    };
    let text = config::read_text(path).map_err(|error| error.to_string())?;
    let users = users
        .reread(&text, config)
        .map_err(|cause| format!("{}, {cause}", path.display()))?;
    if users.is_default_off_by_omission() {
        tracing::warn!(
            "the default user is off, because {} has no line for it and requirepass is not set",
            path.display()
        );
    }
    users.check_protected(config).map(|()| users)
}

impl ThreadSetup {
    fn prepare(&self, (shard, receiver): (RecoveredShard, ShardReceiver)) -> io::Result<EventLoop> {
        let clock = Box::new(self.clock);
        let process = Box::new(self.process.clone());
        let role_state = self.role_state.clone();
        let map = self.map.clone();
        let is_all_synced = shard.is_all_synced;
        let mut shard = shard.start(clock, process, getrandom::u64()?, role_state, map);
        recover_at_start(&mut shard, is_all_synced);
        if let Some(file) = SlotsFile::of(&shard).filter(|_| shard.index() == 0) {
            file.write();
        }
        let migration = Box::new(MigrationDriver::default());
        EventLoop::new(
            shard,
            migration,
            self.senders.clone(),
            receiver,
            self.tls.clone(),
        )
    }

    /// Runs one shard until the server stops, and closes its log. However that ends, the other
    /// shards stop too.
    fn serve_and_close(
        &self,
        event_loop: io::Result<EventLoop>,
        listeners: Vec<PortSource>,
    ) -> Result<(), ServerError> {
        let served = event_loop.and_then(|mut event_loop| {
            serve(&mut event_loop, listeners, &self.shutdown).map(|()| event_loop)
        });
        self.shutdown.request();
        served?.close().map_err(ServerError::Close)
    }
}
