//! A run takes one seed from the start of a new deployment to the verdict on its history.

use std::fmt;
use std::rc::Rc;

use tracing::Level;
use tracing_subscriber::fmt::format::Writer;

use super::checks::{Broken, Violation, check_history};
use super::clients::{read_all_keys, start_clients};
use super::deployment::{Deployment, await_recovery};
use super::executor::{self, Thread, now_micros, sleep_ms};
use super::faults::FaultInjector;
use super::history::History;
use super::operator::keep_moving_slots;
use super::scenario::{Layout, Safeguard, Scenario};
use super::world::{Coverage, World};

/// All that a run has led to.
#[derive(Debug, PartialEq)]
pub struct Verdict {
    pub violations: Vec<Violation>,
    pub coverage: Coverage,
    history: History,
    /// A hash of which task ran at which time.
    fingerprint: u64,
}

pub fn run(seed: u64, layout: Layout, removed: Option<Safeguard>) -> Verdict {
    let ((world, recovery), fingerprint) = executor::run(seed, async move {
        let world = World::new(Scenario::random(layout, removed));
        tracing::info!("{:?}", world.scenario);
        let recovery = serve_through_faults(&world).await;
        (world, recovery)
    });
    let history = world.history.take();
    Verdict {
        violations: match recovery {
            Ok(()) => check_history(&history),
            Err(reason) => vec![Violation(Broken::NoRecovery, reason)],
        },
        coverage: world.coverage.take(),
        history,
        fingerprint,
    }
}

/// Fails if the deployment does not recover from the faults.
async fn serve_through_faults(world: &Rc<World>) -> Result<(), String> {
    let deployment = &Deployment::start(world);
    let clients = start_clients(deployment);
    if world.scenario.layout == Layout::Cluster {
        clients.spawn(keep_moving_slots(deployment.clone()));
    }
    FaultInjector::new(deployment).run().await?;
    // The clients also meet the members that have just come back.
    sleep_ms(500).await;
    tracing::info!("the faults have ended");
    clients.kill_process();
    await_recovery(async || deployment.check_converged()).await?;
    read_all_keys(deployment).await?;
    await_recovery(async || deployment.check_converged()).await
}

/// Calls `work`, and prints what the simulated processes log, with the simulated time.
pub fn with_log<T>(level: Level, work: impl FnOnce() -> T) -> T {
    let stamp: fn(&mut Writer) -> fmt::Result = |out| {
        write!(
            out,
            "{:9.4} {:13}",
            now_micros() as f64 / 1e6,
            Thread::current().name()
        )
    };
    let subscriber = tracing_subscriber::fmt()
        .with_timer(stamp)
        .with_max_level(level)
        .with_target(false)
        .with_ansi(false)
        .with_test_writer();
    tracing::subscriber::with_default(subscriber.finish(), work)
}
