//! The operator sends the commands of routine work to whichever coordinator leads, with no regard to
//! faults. These functions do what `coordinator::admin_commands` and `slot_commands` do.

use std::rc::Rc;

use super::clients::TAGS;
use super::deployment::Deployment;
use super::executor::{one_in, pick, random, random_index, sleep_ms, timeout};
use crate::coordinator::{Group, GroupController};
use crate::routing::{SlotRange, hash_slot};

/// Applies `edit` to the leader's state of the group, and proposes the result.
fn edit_group(
    deployment: &Deployment,
    index: usize,
    edit: impl FnOnce(&GroupController, &mut Group) -> Result<(), String>,
) {
    let Some(leader) = deployment.leader().filter(|it| !it.thread.is_paused()) else {
        return;
    };
    let edited = leader.with_controller(index, |controller, group| {
        let mut group = group.clone();
        edit(controller, &mut group).map(|()| group)
    });
    match edited {
        Ok(group) => leader.thread.clone().spawn(async move {
            leader.propose_group(index, group).await;
        }),
        Err(reason) => tracing::info!("the command is refused: {reason}"),
    }
}

/// Runs `COORDINATOR FAILOVER`, with or without a target.
pub fn switch_over(deployment: &Deployment, index: usize) {
    let target = one_in(2).then(|| pick(&deployment.groups[index]).machine.host.endpoint());
    edit_group(deployment, index, |controller, group| {
        group.begin_failover(controller.plan_switchover(group, target)?);
        Ok(())
    });
}

/// Runs `COORDINATOR RESET`.
pub fn reset(deployment: &Deployment, index: usize) {
    edit_group(deployment, index, |_, group| {
        group.reset();
        Ok(())
    });
}

/// Runs `COORDINATOR MOVE` on the slots that have keys, again and again. Now and then it cancels a move.
pub async fn keep_moving_slots(deployment: Rc<Deployment>) {
    let world = &deployment.world;
    loop {
        // Moves begin just before faults too, so that faults meet them in every stage.
        _ = timeout(random(100..1500), world.burst.notified()).await;
        sleep_ms(random(..10)).await;
        let Some(leader) = deployment.leader().filter(|it| !it.thread.is_paused()) else {
            continue;
        };
        let Some(mut cluster) = leader.known().cluster.clone() else {
            continue;
        };
        let view = leader.cluster_view();
        let slots = SlotRange::of(hash_slot(pick(&TAGS).as_bytes()));
        let (group, shard) = (
            pick(world.scenario.groups()),
            random_index(world.scenario.shards),
        );
        if cluster.check_idle().is_ok()
            && let Ok(route) = view.route(&cluster, slots, group, shard)
            && let Ok(epochs) = view.check_sides(&route)
        {
            cluster.begin_migration(epochs, route);
        } else if one_in(8) {
            cluster.cancel("an operator has cancelled it".into());
        } else {
            continue;
        }
        leader.thread.clone().spawn(async move {
            leader.propose_cluster(cluster).await;
        });
    }
}
