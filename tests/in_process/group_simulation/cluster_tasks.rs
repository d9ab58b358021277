//! In a cluster, a coordinator also keeps the map, sends it to the members, and leads migrations. These
//! tasks follow `coordinator::map_builder`, `monitor` and `migrations`.

use std::io::Result;
use std::rc::Rc;

use super::coordinator::Coordinator;
use super::executor::{random, sleep_ms, timeout};
use super::network::Stream;
use crate::clock::Clock;
use crate::cluster::{ClusterMap, MapGroup, MigrationProgress};
use crate::config::Endpoint;
use crate::coordinator::{
    ClusterState, ClusterView, Decision, GroupView, MigrationController, to_json,
};

const TICK_MS: u64 = 20;
const IDLE_TICK_MS: u64 = 100;
const SOURCE_TIMEOUT_MS: u64 = 1000;
const FIRST_SLOTS: [&str; 2] = ["0-8191", "8192-16383"];

impl Coordinator {
    pub fn start_cluster_tasks(self: &Rc<Self>) {
        self.thread.spawn(self.clone().maintain_map());
        self.thread.spawn(self.clone().lead_migrations());
        for group in 0..self.world.scenario.groups().len() {
            for host in self.world.scenario.member_hosts(group) {
                self.thread
                    .spawn(self.clone().keep_sending_maps(group, host.endpoint()));
            }
        }
    }

    pub fn cluster_view(&self) -> ClusterView {
        let scenario = &self.world.scenario;
        let view = |(index, name): (usize, &&str)| {
            let view = self.with_controller(index, |controller, group| {
                let reports = controller.reports(group);
                GroupView {
                    group: group.clone(),
                    reports: reports.map(|(at, it)| (at.clone(), it.clone())).collect(),
                    durability_replicas: scenario.durability_replicas,
                    shards: Some(scenario.shards),
                }
            });
            (name.to_string(), view)
        };
        ClusterView(scenario.groups().iter().enumerate().map(view).collect())
    }

    pub async fn propose_cluster(&self, cluster: ClusterState) -> bool {
        self.propose(Decision::Cluster(cluster.into())).await
    }

    async fn maintain_map(self: Rc<Self>) {
        loop {
            sleep_ms(IDLE_TICK_MS).await;
            if !self.is_leader() {
                continue;
            }
            let view = self.cluster_view();
            let next = match &self.known().cluster {
                Some(old) => view.update_map(old).unwrap(),
                None => self.first_state(&view),
            };
            if let Some(next) = next {
                self.propose_cluster(next).await;
            }
        }
    }

    /// Returns the state of a new cluster, once each group has a primary.
    fn first_state(&self, view: &ClusterView) -> Option<ClusterState> {
        let mut map = ClusterMap {
            identity: Some(random(..)),
            version: 1,
            ..ClusterMap::default()
        };
        for ((name, GroupView { group, .. }), slots) in view.0.iter().zip(FIRST_SLOTS) {
            let primary = group.primary().filter(|_| !group.is_failing_over)?.clone();
            let shards = self.world.scenario.shards;
            map.groups
                .push(MapGroup::new(name, primary, shards, &[slots.into()]).unwrap());
        }
        view.refresh_groups(&mut map);
        Some(ClusterState {
            map,
            ..ClusterState::default()
        })
    }

    async fn keep_sending_maps(self: Rc<Self>, group: usize, address: Endpoint) {
        let mut stream = None;
        loop {
            self.reported[group].notified().await;
            let known = self.known();
            let Some(ClusterState { map, .. }) = &known.cluster else {
                continue;
            };
            if !self.with_controller(group, |it, group| it.needs_map(group, &address, map)) {
                continue;
            }
            let json = to_json(&ClusterMap {
                holder: Some(address.clone()),
                ..map.clone()
            });
            let timeout_ms = self.world.scenario.down_after_ms;
            let sent = self
                .call(
                    &mut stream,
                    &address,
                    &format!("RUVIO MAP {json}"),
                    timeout_ms,
                )
                .await;
            let error = sent.err().map(|error| error.to_string());
            self.with_controller(group, |it, _| it.on_map_sent(&address, map.version, error));
        }
    }

    async fn lead_migrations(self: Rc<Self>) {
        let clock = self.thread.clock();
        let mut controller = MigrationController::new(self.world.scenario.down_after_ms, 0);
        let mut source = (0, None);
        loop {
            let known = self.known();
            let has_work = |it: &&ClusterState| self.is_leader() && it.check_idle().is_err();
            let Some(old) = known.cluster.as_ref().filter(has_work) else {
                controller.reset_timeout(clock.elapsed_ms());
                sleep_ms(IDLE_TICK_MS).await;
                continue;
            };
            let progress = self.ask_source(old, &mut source).await;
            if let Some(new) = controller.step(
                &self.cluster_view(),
                old,
                progress,
                clock.elapsed_ms(),
                "now",
            ) && self.propose_cluster(new).await
            {
                controller.reset_timeout(clock.elapsed_ms());
            } else {
                sleep_ms(TICK_MS).await;
            }
        }
    }

    /// `source` is the id of the last migration, and the connection to its source.
    async fn ask_source(
        &self,
        cluster: &ClusterState,
        source: &mut (u64, Option<Stream>),
    ) -> std::result::Result<MigrationProgress, String> {
        let (id, address) = MigrationController::source_to_ask(&self.cluster_view(), cluster)?;
        if source.0 != id {
            *source = (id, None);
        }
        let command = format!("RUVIO TRANSFER {id}");
        let reply = self
            .call(&mut source.1, &address, &command, SOURCE_TIMEOUT_MS)
            .await;
        // Script notation quotes the JSON text as a string of JSON would.
        let quoted = reply
            .map_err(|error| error.to_string())?
            .replace("\\'", "'");
        Ok(serde_json::from_str(&serde_json::from_str::<String>(&quoted).unwrap()).unwrap())
    }

    /// Sends a command on `stream`, which is opened if it is `None`, and is `None` after a failure.
    async fn call(
        &self,
        stream: &mut Option<Stream>,
        address: &Endpoint,
        command: &str,
        timeout_ms: u64,
    ) -> Result<String> {
        let call = async {
            let open = match stream.take() {
                Some(open) => open,
                None => self.world.network.connect(self.host(), address).await?,
            };
            let reply = open.call_for_success(command).await?;
            *stream = Some(open);
            Ok(reply)
        };
        timeout(timeout_ms, call).await?
    }
}
