//! This module starts a coordinator's Raft node, listener and tasks, and stops them on a signal.

use std::error::Error;
use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::Arc;

use clap::Parser;
use tokio::net::TcpListener;
use tokio::sync::Semaphore;

use super::consensus::Consensus;
use super::settings::CoordinatorSettings;
use super::state::Coordinator;
use super::{connection, leader, map_builder, migrations, monitor, sentinel};
use crate::config::DEFAULT_KEEPALIVE_SECONDS;
use crate::net::http;
use crate::net::listener::{Rejecter, accept_connection};
use crate::process::{StartupSignals, allow_connections, notify_systemd, prepare_process};

/// This many file descriptors are kept for the coordinator's file, its runtimes, its calls to
/// other coordinators and its HTTP endpoints.
const OWN_DESCRIPTORS: usize = 64 + http::CONNECTIONS_MAX;
/// This many more are kept for the calls to each member.
const DESCRIPTORS_PER_MEMBER: usize = 2;

/// Agrees with its peers on the primary of each group, and replaces one that fails. In a cluster it also moves slots.
#[derive(Parser)]
#[command(
    bin_name = "ruvio coordinator",
    after_help = "Example:\n  ruvio coordinator --config /etc/ruvio/coordinator.toml"
)]
struct Options {
    /// A TOML file of settings
    #[arg(long, value_name = "FILE")]
    config: PathBuf,
}

/// Runs `ruvio coordinator`.
pub fn run() -> ExitCode {
    let signals = StartupSignals::catch();
    let path = Options::parse_from(std::env::args_os().skip(1)).config;
    let settings = match CoordinatorSettings::read(&path) {
        Ok(settings) => settings,
        Err(error) => {
            eprintln!("ruvio: {}: {error}", path.display());
            return ExitCode::from(2);
        }
    };
    prepare_process(tracing::Level::INFO, settings.log_format);
    tracing::info!(
        "starting with the settings file {}",
        std::path::absolute(&path).unwrap_or(path).display()
    );
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build();
    match runtime
        .map_err(Box::from)
        .and_then(|runtime| runtime.block_on(serve(settings, signals)))
    {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            tracing::error!("{error}");
            ExitCode::FAILURE
        }
    }
}

async fn serve(
    settings: CoordinatorSettings,
    signals: StartupSignals,
) -> Result<(), Box<dyn Error>> {
    let listen = &settings.listen;
    let listener = TcpListener::bind((&*listen.host, listen.port))
        .await
        .map_err(|error| format!("cannot listen on {listen}: {error}"))?;
    let address = listener.local_addr()?;
    let is_open = settings.secret.is_none() && !settings.tls_auth_clients;
    if is_open && !address.ip().to_canonical().is_loopback() {
        return Err(format!("{address} is not a loopback address, so it needs a secret").into());
    }
    let consensus = Consensus::start(&settings).await?;
    let told_to_stop = signals.finish(settings.tls.clone())?;
    let coordinator = Arc::new(Coordinator::new(settings, consensus));
    if let Some(address) = coordinator.settings.metrics_address {
        http::serve(address, coordinator.clone())
            .map_err(|error| format!("cannot serve metrics on {address}: {error}"))?;
    }
    notify_systemd(sd_notify::NotifyState::Ready);
    tracing::info!(
        "serving on {address} as coordinator {}",
        coordinator.settings.id
    );
    tokio::select! {
        () = accept_connections(&coordinator, listener) => {}
        () = monitor::monitor_members(coordinator.clone()) => {}
        () = sentinel::observe_for_sentinel_clients(&coordinator) => {}
        () = leader::lead_groups(coordinator.clone()) => {}
        () = map_builder::maintain_map(coordinator.clone()) => {}
        () = migrations::lead_migrations(coordinator.clone()) => {}
        failure = coordinator.consensus.run() => return Err(failure.into()),
        () = told_to_stop => {}
    }
    tracing::info!("stopped");
    Ok(())
}

/// Serves each connection in a task of its own, and rejects connections beyond the limit.
async fn accept_connections(coordinator: &Arc<Coordinator>, listener: TcpListener) {
    let settings = &coordinator.settings;
    let members = settings.groups.iter().map(|group| group.members.len());
    let wanted = settings.max_connections.min(u32::MAX.into()) as usize;
    let allowed = allow_connections(
        wanted,
        OWN_DESCRIPTORS + DESCRIPTORS_PER_MEMBER * members.sum::<usize>(),
    );
    let permits = Arc::new(Semaphore::new(allowed.min(wanted)));
    let rejecter = Rejecter::new(settings.tls.clone());
    loop {
        let stream = accept_connection(&listener, || DEFAULT_KEEPALIVE_SECONDS).await;
        let Ok(permit) = permits.clone().try_acquire_owned() else {
            rejecter.reject(stream).await;
            continue;
        };
        let served = connection::serve(coordinator.clone(), stream);
        tokio::spawn(async {
            if let Err(error) = served.await {
                tracing::debug!("a connection ended: {error}");
            }
            drop(permit);
        });
    }
}
