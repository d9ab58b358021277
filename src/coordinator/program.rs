//! The coordinator's start and stop.

use std::collections::BTreeMap;
use std::error::Error;
use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::Arc;

use clap::Parser;
use openraft::{BasicNode, SnapshotPolicy};
use tokio::net::TcpListener;
use tokio::sync::{Notify, Semaphore};

use super::peers::Network;
use super::store::Store;
use super::{Coordinator, Raft, Settings, chart, commands, failover, moves, watch};
use crate::config::DEFAULT_KEEPALIVE_SECONDS;
use crate::net::listener::{Rejecter, accept_connection};
use crate::process::{StartupSignals, allow_connections, notify_systemd, prepare_process};

/// For its file, its runtime and its calls to its peers. Those to the members come on top.
const OWN_DESCRIPTORS: usize = 64;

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
    let settings = match Settings::read(&path) {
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
        .and_then(|it| it.block_on(serve(settings, signals)))
    {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            tracing::error!("{error}");
            ExitCode::FAILURE
        }
    }
}

async fn serve(settings: Settings, signals: StartupSignals) -> Result<(), Box<dyn Error>> {
    let listen = &settings.listen;
    let listener = (TcpListener::bind((&*listen.host, listen.port)).await)
        .map_err(|error| format!("cannot listen on {listen}: {error}"))?;
    let address = listener.local_addr()?;
    let is_open = settings.secret.is_none() && !settings.tls_auth_clients;
    if is_open && !address.ip().to_canonical().is_loopback() {
        return Err(format!("{address} is not a loopback address, so it needs a secret").into());
    }
    let store = Store::open(&settings.data_dir, settings.id)?;
    let groups = store.groups().borrow().clone();
    let mut kept = groups.iter().filter(|(_, group)| !group.members.is_empty());
    if let Some((name, _)) = kept.find(|(name, _)| settings.group(name).is_none()) {
        return Err(format!(
            "the coordinators have a group {name}, which the file does not list. List it, or stop \
             them all and delete their directories"
        )
        .into());
    }
    // A new leader is elected in about the time in which a primary is found to be down.
    let beat_ms = (settings.down_after_ms / 10).clamp(50, 200);
    let config = openraft::Config {
        heartbeat_interval: beat_ms,
        election_timeout_min: 3 * beat_ms,
        election_timeout_max: 5 * beat_ms,
        install_snapshot_timeout: 5000,
        snapshot_policy: SnapshotPolicy::LogsSinceLast(16),
        max_in_snapshot_log_to_keep: 8,
        ..Default::default()
    };
    let (config, network) = (Arc::new(config.validate()?), Network(settings.to_peers()));
    let raft = Raft::new(settings.id, config, network, store.clone(), store.clone()).await?;
    if !settings.join && !raft.is_initialized().await? {
        let peers = settings.peers()?.into_iter();
        let nodes = BTreeMap::from_iter(peers.map(|(id, at)| (id, BasicNode::new(at))));
        raft.initialize(nodes).await?;
    }
    let told_to_stop = signals.finish(settings.tls.clone())?;
    let coordinator = Arc::new(Coordinator {
        settings,
        raft,
        groups: store.groups(),
        cluster: store.cluster(),
        views: Default::default(),
        hurry: Notify::new(),
        has_news: Notify::new(),
    });
    notify_systemd(sd_notify::NotifyState::Ready);
    tracing::info!(
        "serving on {address} as coordinator {}",
        coordinator.settings.id
    );
    tokio::select! {
        () = accept(&coordinator, listener) => {}
        () = watch::watch_members(coordinator.clone()) => {}
        () = failover::lead(coordinator.clone()) => {}
        () = chart::keep_charting(coordinator.clone()) => {}
        () = moves::lead_moves(coordinator.clone()) => {}
        failure = report_leaders(&coordinator) => return Err(failure.into()),
        () = told_to_stop => {}
    }
    tracing::info!("stopped");
    Ok(())
}

async fn accept(coordinator: &Arc<Coordinator>, listener: TcpListener) {
    let settings = &coordinator.settings;
    let members = settings.groups.iter().map(|group| group.members.len());
    let wanted = settings.max_connections.min(u32::MAX.into()) as usize;
    let allowed = allow_connections(wanted, OWN_DESCRIPTORS + 2 * members.sum::<usize>());
    let places = Arc::new(Semaphore::new(allowed.min(wanted)));
    let rejecter = Rejecter::new(settings.tls.clone());
    loop {
        let stream = accept_connection(&listener, || DEFAULT_KEEPALIVE_SECONDS).await;
        let Ok(place) = places.clone().try_acquire_owned() else {
            rejecter.reject(stream).await;
            continue;
        };
        let served = commands::serve(coordinator.clone(), stream);
        tokio::spawn(async {
            if let Err(error) = served.await {
                tracing::debug!("a connection ended: {error}");
            }
            drop(place);
        });
    }
}

/// Ends when openraft has stopped, with the cause.
async fn report_leaders(coordinator: &Coordinator) -> String {
    let (mut metrics, mut known) = (coordinator.raft.metrics(), None);
    loop {
        let has_stopped = metrics.changed().await.is_err();
        let now = metrics.borrow();
        match (&now.running_state, now.current_leader) {
            (Err(cause), _) => return cause.to_string(),
            _ if has_stopped => return "openraft has stopped".into(),
            (_, leader) if leader == known => {}
            (_, Some(leader)) => tracing::info!("coordinator {leader} leads"),
            (_, None) => tracing::warn!("no coordinator leads"),
        }
        known = now.current_leader;
    }
}
