//! Coordinators drive a migration between groups with `RUVIO TRANSFER`, and its source opens the link
//! to the target with `RUVIO IMPORT`.

use super::refusal::refusal;
use crate::cluster::MigrationProgress;
use crate::commands::{Args, Result};
use crate::migration::steps::ownership::running_route;
use crate::shard::{Control, LinkKind, Wait};

/// `RUVIO TRANSFER` replies after this long, even if the migration is still copying.
const POLL_TIMEOUT_MS: u64 = 100;

/// Reports a migration's progress to a coordinator. The first call starts the migration.
pub fn poll_migration(cx: &mut Control, mut args: Args) -> Result {
    let id = args.i64()? as u64;
    let now_ms = cx.shard.context.elapsed_ms();
    let until_ms = match cx.client.waiting.take() {
        Some(Wait::Migration { until_ms }) => until_ms,
        _ => now_ms + POLL_TIMEOUT_MS,
    };
    let route = running_route(cx.shard, id, |route| &route.source).map_err(refusal)?;
    let migrations = &cx.shard.server().migrations;
    let status = migrations
        .status()
        .filter(|status| matches!(status.coordinated, Some((latest_id, _)) if latest_id == id));
    let progress = match status {
        Some(status) if status.is_ready => MigrationProgress::Ready,
        Some(status) => status
            .error
            .map_or(MigrationProgress::Copying, MigrationProgress::Failed),
        // The log has the migration and the registry does not, so the source has restarted. It
        // cannot know how far the target had got.
        None if id <= cx.shard.keyspace().cluster_migrations().last_id() => {
            MigrationProgress::Failed("the source has restarted during the cutover".into())
        }
        None => {
            migrations.request_coordinated(id, &route, now_ms);
            MigrationProgress::Copying
        }
    };
    match progress {
        MigrationProgress::Copying if now_ms < until_ms => {
            cx.client.waiting = Some(Wait::Migration { until_ms });
        }
        progress => cx.reply_json(&progress),
    }
    Ok(())
}

/// Replies with `OK`, after which the connection is the link of a migration.
pub fn import(cx: &mut Control, mut args: Args) -> Result {
    cx.require_log()?;
    cx.check_link_versions(&mut args, "source")?;
    let id = args.i64()? as u64;
    running_route(cx.shard, id, |route| &route.target).map_err(refusal)?;
    cx.client.becomes = Some(LinkKind::Import(id));
    cx.client.closing = true;
    cx.reply.ok();
    Ok(())
}
