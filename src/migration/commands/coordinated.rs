//! Coordinators drive a migration between groups with `RUVIO TRANSFER`, and its source opens the link
//! to the target with `RUVIO IMPORT`.

use crate::cluster::MigrationProgress;
use crate::commands::{Args, CommandError, Result};
use crate::migration::steps::ownership::running_route;
use crate::shard::{Control, LinkKind, Wait};

/// A coordinator is answered after this long, even if there is no news.
const POLL_TIMEOUT_MS: u64 = 100;

fn refusal(reason: String) -> CommandError {
    CommandError::new(format!("ERR {reason}"))
}

/// The first call starts the move.
pub fn transfer(cx: &mut Control, mut args: Args) -> Result {
    let (id, now_ms) = (args.i64()? as u64, cx.shard.context.elapsed_ms());
    let until_ms = match cx.client.waiting.take() {
        Some(Wait::Migration { until_ms }) => until_ms,
        _ => now_ms + POLL_TIMEOUT_MS,
    };
    let route = running_route(cx.shard, id, |route| &route.source).map_err(refusal)?;
    let status = cx.shard.server().migrations.status();
    let progress = match status.filter(|it| it.coordinated.as_ref().is_some_and(|it| it.0 == id)) {
        Some(status) if status.is_ready => MigrationProgress::Ready,
        Some(status) => status
            .error
            .map_or(MigrationProgress::Copying, MigrationProgress::Failed),
        // It cannot know how far the target had got.
        None if id <= cx.shard.keyspace().cluster_migrations().last_id() => {
            MigrationProgress::Failed("the source has restarted during the hand-over".into())
        }
        None => {
            cx.shard
                .server()
                .migrations
                .request_coordinated(id, &route, now_ms);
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

/// After its `OK` the connection is the link of a move.
pub fn import(cx: &mut Control, mut args: Args) -> Result {
    cx.check_link_versions(&mut args, "source")?;
    let id = args.i64()? as u64;
    running_route(cx.shard, id, |route| &route.target).map_err(refusal)?;
    (cx.client.becomes, cx.client.closing) = (Some(LinkKind::Import(id)), true);
    cx.reply.ok();
    Ok(())
}
