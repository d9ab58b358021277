//! This task of the leader asks each migration's source for its progress, and proposes what the
//! `MigrationController` decides.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::sleep;
use tracing_subscriber::fmt::format::Writer;
use tracing_subscriber::fmt::time::{FormatTime, SystemTime};

use super::cluster_state::{AgreedMigration, AgreedStage, ClusterState};
use super::control::MigrationController;
use super::state::Coordinator;
use crate::clock::{Clock, SystemClock};
use crate::cluster::MigrationProgress;
use crate::net::dial::ReconnectingClient;

const TICK: Duration = Duration::from_millis(10);
/// The leader waits this long for the source, which answers within a tenth of a second even if it
/// has no news.
const SOURCE_TIMEOUT: Duration = Duration::from_secs(1);

/// The leader keeps its connection to the source of a migration from one step to the next.
struct SourceConnection {
    migration_id: u64,
    client: ReconnectingClient,
}

/// Runs for ever, and acts whenever this coordinator is the leader of a cluster.
pub async fn lead_migrations(coordinator: Arc<Coordinator>) {
    let clock = SystemClock::new();
    let down_after_ms = coordinator.settings.down_after_ms;
    let mut controller = MigrationController::new(down_after_ms, clock.elapsed_ms());
    let mut source = None;
    loop {
        let has_work =
            |cluster: &Arc<ClusterState>| coordinator.is_leader() && cluster.check_idle().is_err();
        let Some(old) = coordinator.cluster().filter(has_work) else {
            source = None;
            controller.reset_timeout(clock.elapsed_ms());
            sleep(TICK).await;
            continue;
        };
        let progress = coordinator.ask_source(&old, &mut source).await;
        let view = coordinator.cluster_view();
        if let Some(new) = controller.step(&view, &old, progress, clock.elapsed_ms(), &utc_now())
            && coordinator.propose_cluster(new.clone()).await.is_ok()
        {
            controller.reset_timeout(clock.elapsed_ms());
            log_stage_change(&old, &new);
        } else {
            sleep(TICK).await;
        }
    }
}

/// Returns the present time as the log messages show it.
fn utc_now() -> String {
    let mut text = String::new();
    let written = SystemTime.format_time(&mut Writer::new(&mut text));
    written.expect("a string takes every write");
    text
}

/// Logs the latest migration's stage, if it differs between the two states.
pub fn log_stage_change(old: &ClusterState, new: &ClusterState) {
    if new.latest_migration == old.latest_migration {
        return;
    }
    let Some(AgreedMigration {
        id, route, stage, ..
    }) = &new.latest_migration
    else {
        return;
    };
    match stage {
        AgreedStage::Copying => tracing::info!(
            "migration {id} takes slots {} from {} to shard {} of {}",
            route.slots,
            route.source.group,
            route.target.shard,
            route.target.group
        ),
        AgreedStage::Committed => tracing::info!("migration {id} is committed"),
        AgreedStage::Done => {}
        AgreedStage::Cancelled(reason) => tracing::warn!("migration {id} is cancelled: {reason}"),
    }
}

impl Coordinator {
    /// Asks the source of the migration that is copying how far it has got.
    async fn ask_source(
        &self,
        cluster: &ClusterState,
        source: &mut Option<SourceConnection>,
    ) -> Result<MigrationProgress, String> {
        let (id, address) = MigrationController::source_to_ask(&self.cluster_view(), cluster)?;
        source.take_if(|source| source.migration_id != id);
        let source = source.get_or_insert_with(|| SourceConnection {
            migration_id: id,
            client: ReconnectingClient::new(address.clone(), self.settings.member_dial_options()),
        });
        let ask = async {
            let words = ["RUVIO", "TRANSFER", &id.to_string()];
            let json = source.client.call(&words, SOURCE_TIMEOUT).await?;
            std::io::Result::Ok(serde_json::from_slice(&json)?)
        };
        ask.await
            .map_err(|error| format!("the source at {address}: {error}"))
    }
}
