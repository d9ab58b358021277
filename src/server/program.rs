//! Start-up and stop, in order.

use std::io::{self, Write};
use std::net::{SocketAddr, TcpListener};
use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::Arc;

use sd_notify::NotifyState;
use tokio::sync::mpsc;

use super::data_dir::{advice_on_defaults, check_no_data_is_ignored, log_settings};
use super::maps::keep_maps;
use super::ports::{PortError, Ports};
use super::probes::Probes;
use super::process::ThisProcess;
use super::thread::{Stop, serve};
use super::transfer::MigrationDriver;
use crate::clock::SystemClock;
use crate::cluster::{ClusterMap, RoleState};
use crate::commands::Users;
use crate::config::{self, Config, ConfigError, ExternalPasswords, LoadedConfig};
use crate::log::{RealDisk, StorageError};
use crate::migration::{MapFile, SlotsFile};
use crate::net::tls::Tls;
use crate::process::{StartupSignals, notify_systemd, prepare_process};
use crate::replication::RoleFile;
use crate::replication::{Supervisor, orders};
use crate::runtime::{EventLoop, ShardReceiver, ShardSender};
use crate::shard::{Setup, Unstarted};

/// As much as the main thread usually has, which scripts and nested values count on.
const STACK_BYTES: usize = 8 << 20;

#[derive(Debug, thiserror::Error)]
enum Failure {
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
            return ExitCode::from(2);
        }
    };
    prepare_process(loaded.config.log_level, loaded.config.log_format);
    log_settings(&loaded);
    match start_serve_and_stop(loaded, map, signals) {
        Ok(()) => ExitCode::SUCCESS,
        Err(failure) => {
            tracing::error!("{failure}");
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

/// What every shard's thread is given.
struct Provisions {
    clock: SystemClock,
    process: ThisProcess,
    addresses: Vec<ShardSender>,
    stop: Arc<Stop>,
    tls: Tls,
    standing: RoleState,
    map: Option<Arc<ClusterMap>>,
}

fn start_serve_and_stop(
    loaded: LoadedConfig,
    map: Option<ClusterMap>,
    signals: StartupSignals,
) -> Result<(), Failure> {
    let advice = advice_on_defaults(&loaded);
    let external_passwords = ExternalPasswords::of(&loaded);
    let LoadedConfig {
        config, file, tls, ..
    } = loaded;
    let users = read_users(&config).map_err(Failure::Access)?;
    let tls = Tls::load(tls).map_err(Failure::Access)?;
    let ports = Ports::bind(config.address, config.shards)?;
    let bind = |address| Ports::bind(address, config.shards).map_err(PortError::for_replicas);
    let replica_ports = config.replication_listen.map(bind).transpose()?;
    let start = |at| Probes::start(at, config.shards).map_err(|error| Failure::Probes(at, error));
    let probes = config.metrics_address.map(start).transpose()?;
    let (orders, order_box) = orders();
    let (clock, process) = (
        SystemClock::new(),
        ThisProcess::prepare(file, external_passwords, &config, orders),
    );
    let setup = Setup {
        config: &config,
        disk: Arc::new(RealDisk),
        clock: &clock,
        users,
        port: ports.first.port(),
        storage_seed: getrandom::u64().map_err(io::Error::from)?,
        recovery_threads: std::thread::available_parallelism()?.get(),
    };
    let shards = setup.open().map_err(|error| match error {
        StorageError::Damaged { .. } => Failure::Damage(error, config.data_dir.clone()),
        _ => Failure::Open(error, advice),
    })?;
    let role_file = shards[0].data_dir().map(|dir| RoleFile::read(dir));
    let role_file = role_file
        .transpose()
        .map_err(Failure::Role)?
        .unwrap_or_default();
    let standing = role_file.standing(&config);
    let map = match shards[0].data_dir() {
        Some(dir) => MapFile::newest(dir, &config, map).map_err(Failure::Storage)?,
        None => map,
    };
    if let Some(map) = map
        .as_ref()
        .filter(|it| it.identity.is_none() && standing.role.takes_writes())
    {
        (shards
            .iter()
            .try_for_each(|shard| shard.check_first_map(map)))
        .map_err(Failure::Map)?;
    }
    let new_maps = process.maps.subscribe();
    let (addresses, letter_boxes): (_, Vec<_>) = (0..config.shards)
        .map(|_| mpsc::unbounded_channel())
        .unzip();
    let provisions = &Provisions {
        clock,
        process,
        addresses,
        stop: Arc::default(),
        tls,
        standing,
        map: map.map(Arc::new),
    };

    // This thread serves shard 0, and takes the signals before any port is open.
    let mut shards = shards.into_iter().zip(letter_boxes);
    let first = provisions.prepare(shards.next().expect("there is a shard"))?;
    let (address, in_runtime) = (ports.first, first.runtime.enter());
    let told_to_stop = signals.finish(provisions.tls.clone())?;
    let stop = provisions.stop.clone();
    first.runtime.spawn_local(async move {
        told_to_stop.await;
        stop.order();
    });
    if let Some(supervisor) = Supervisor::new(first.handle.clone(), clock, order_box, role_file) {
        first.runtime.spawn_local(supervisor.run());
        (first.runtime).spawn_local(keep_maps(first.handle.clone(), new_maps));
    }
    let mut listeners = Vec::from_iter(ports.open()?.into_iter().map(|listener| vec![listener]));
    if let Some(ports) = replica_ports {
        tracing::info!("replicas can also connect to {}", ports.first);
        let further = ports.open().map_err(PortError::for_replicas)?;
        (listeners.iter_mut().zip(further)).for_each(|(own, further)| own.push(further));
    }
    let mut listeners = listeners.into_iter();
    let listener = listeners.next().expect("there is a shard");
    drop(in_runtime);
    if let Some(probes) = probes {
        probes
            .addresses
            .get_or_init(|| provisions.addresses.clone());
    }
    notify_systemd(NotifyState::Ready);
    let others = Some(format!(
        ", and {} shards on ports from there",
        config.shards
    ));
    tracing::info!(
        "serving on {address} with durability {}{}{}",
        config.durability,
        if provisions.tls.is_on() {
            ", over TLS"
        } else {
            ""
        },
        (others.filter(|_| config.has_several_shards())).unwrap_or_default()
    );

    std::thread::scope(|scope| {
        let spawn = |(index, (shard, listener))| {
            let builder = std::thread::Builder::new().name(format!("shard-{index}"));
            let life = move || provisions.live(provisions.prepare(shard), listener);
            let thread = builder.stack_size(STACK_BYTES).spawn_scoped(scope, life);
            thread.inspect_err(|_| provisions.stop.order())
        };
        let threads = Vec::from_iter((1..).zip(shards.zip(listeners)).map(spawn));
        provisions.live(Ok(first), listener)?;
        (threads.into_iter()).try_for_each(|thread| thread?.join().expect("a panic aborts"))
    })?;
    tracing::info!("stopped");
    Ok(())
}

fn read_users(config: &Config) -> Result<Users, String> {
    let users = Users::new(config);
    let Some(path) = &config.aclfile else {
        return Ok(users);
    };
    let text = config::read_text(path).map_err(|error| error.to_string())?;
    let users =
        (users.reread(&text, config)).map_err(|cause| format!("{}, {cause}", path.display()))?;
    if users.is_default_off_by_omission() {
        tracing::warn!(
            "the default user is off, because {} has no line for it and requirepass is not set",
            path.display()
        );
    }
    users.check_protected(config).map(|()| users)
}

impl Provisions {
    fn prepare(&self, (shard, letter_box): (Unstarted, ShardReceiver)) -> io::Result<EventLoop> {
        let (clock, process) = (Box::new(self.clock), Box::new(self.process.clone()));
        let (standing, map) = (self.standing.clone(), self.map.clone());
        let shard = shard.start(clock, process, getrandom::u64()?, standing, map);
        if let Some(file) = SlotsFile::of(&shard).filter(|_| shard.index() == 0) {
            file.write();
        }
        let migration = Box::new(MigrationDriver::default());
        EventLoop::new(
            shard,
            migration,
            self.addresses.clone(),
            letter_box,
            self.tls.clone(),
        )
    }

    /// However it ends, the other shards stop too.
    fn live(
        &self,
        thread: io::Result<EventLoop>,
        listener: Vec<TcpListener>,
    ) -> Result<(), Failure> {
        let served =
            thread.and_then(|mut thread| serve(&mut thread, listener, &self.stop).map(|()| thread));
        self.stop.order();
        served?.close().map_err(Failure::Close)
    }
}
