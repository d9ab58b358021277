//! Start-up and stop, in order.

use std::cell::{Cell, RefCell};
use std::io::{self, IsTerminal};
use std::net::SocketAddr;
use std::path::PathBuf;
use std::process::ExitCode;
use std::rc::Rc;
use std::sync::Arc;

use tokio::net::TcpSocket;
use tokio::sync::{Notify, mpsc};

use super::process::ThisProcess;
use super::workers::Workers;
use super::{Shared, serve};
use crate::clock::SystemClock;
use crate::config::{self, ConfigError, Loaded};
use crate::log::{RealDisk, StorageError};
use crate::shard::{Setup, Shard};

/// They read the log for all its followers, a bounded step at a time.
const FOLLOWER_THREADS: usize = 8;

#[derive(Debug, thiserror::Error)]
enum Failure {
    #[error("cannot listen on {0}: {1}. Free that address, or choose another with --address")]
    Listen(SocketAddr, io::Error),
    #[error(
        "{0}. Nothing was changed. `wal-tools repair {dir}` shows how to mend it, from a backup if you have one",
        dir = .1.display()
    )]
    Damage(StorageError, PathBuf),
    #[error(transparent)]
    Storage(StorageError),
    #[error("the last writes may not be on disk: {0}")]
    Close(StorageError),
    #[error("cannot start: {0}")]
    System(#[from] io::Error),
}

/// Runs the `ruvio` program, with this process's arguments and environment.
pub fn run() -> ExitCode {
    // A panic must stop the process in a debug build too, or a half-made record could be logged.
    let report = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        report(panic);
        std::process::abort();
    }));
    let loaded = match config::load(std::env::args_os(), |name| std::env::var_os(name)) {
        Ok(loaded) => loaded,
        Err(ConfigError::Usage(usage)) => usage.exit(),
        Err(error) => {
            eprintln!("ruvio: {error}");
            return ExitCode::from(2);
        }
    };
    tracing_subscriber::fmt()
        .with_max_level(loaded.config.log_level)
        .with_writer(io::stderr)
        .with_ansi(io::stderr().is_terminal())
        .with_target(false)
        // It would report a log that cannot be written by printing to it, and panic.
        .log_internal_errors(false)
        .init();
    loaded
        .warnings
        .iter()
        .for_each(|warning| tracing::warn!("{warning}"));
    match start_serve_and_stop(loaded) {
        Ok(()) => ExitCode::SUCCESS,
        Err(failure) => {
            tracing::error!("{failure}");
            ExitCode::FAILURE
        }
    }
}

fn start_serve_and_stop(Loaded { config, file, .. }: Loaded) -> Result<(), Failure> {
    let (address, data_dir) = (config.address, config.data_dir.clone());
    // Bound now, so that a port in use fails at once, but open only after recovery.
    let socket = bind(address).map_err(|error| Failure::Listen(address, error))?;
    let process = ThisProcess::prepare(file, &config);
    let shard = Shard::open(Setup {
        config,
        disk: Arc::new(RealDisk),
        clock: Box::new(SystemClock::new()),
        process: Box::new(process),
        command_seed: getrandom::u64().map_err(io::Error::from)?,
        storage_seed: getrandom::u64().map_err(io::Error::from)?,
        recovery_threads: std::thread::available_parallelism()?.get(),
    });
    let shard = shard.map_err(|error| match error {
        StorageError::Damaged { .. } => Failure::Damage(error, data_dir),
        _ => Failure::Storage(error),
    })?;

    let (sender, mut results) = mpsc::unbounded_channel();
    let shared = Rc::new(Shared {
        shard: RefCell::new(shard),
        workers: Workers::spawn(&sender)?,
        syncer: Default::default(),
        turn_is_over: Notify::new(),
        progress: Notify::new(),
        busy_connections: Cell::new(0),
    });
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .max_blocking_threads(FOLLOWER_THREADS)
        .thread_name("follow")
        .build_local(Default::default())?;
    let served = runtime.block_on(serve(shared.clone(), socket, &mut results));
    served.map_err(|error| Failure::Listen(address, error))?;
    drop(runtime);

    let Shared {
        shard,
        workers,
        syncer,
        ..
    } = Rc::into_inner(shared).expect("the tasks are gone");
    let mut shard = shard.into_inner();
    workers.finish_log_jobs();
    while let Ok(report) = results.try_recv() {
        shard.complete(report.into_done(&syncer));
    }
    shard.close().map_err(Failure::Close)?;
    // The kernel frees it faster.
    std::mem::forget(shard);
    tracing::info!("stopped");
    Ok(())
}

fn bind(address: SocketAddr) -> io::Result<TcpSocket> {
    let socket = if address.is_ipv4() {
        TcpSocket::new_v4()
    } else {
        TcpSocket::new_v6()
    }?;
    socket.set_reuseaddr(true)?;
    socket.bind(address)?;
    Ok(socket)
}
