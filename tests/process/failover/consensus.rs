//! These tests cover how coordinators agree: at a distance, after the loss of a directory, and on
//! behalf of each other. They need no servers, because forgetting a silent member is a decision.

use std::io::{Result, Write};
use std::path::PathBuf;
use std::time::Duration;

use ruvio::log::metadata::MetadataBlock;
use serde_json::{Value, json};

use crate::monitoring::get;
use crate::shards::{expect, show};
use crate::support::client::Client;
use crate::support::ports::Ports;
use crate::support::proxy::{Network, Proxy};
use crate::support::server::{Server, poll};
use crate::tls::Certificates;
use crate::{RUVIO, ask};

const MEMBERS: u16 = 6;
const NO_LEADER: &str = "ERR not the leader, and there is none just now";

/// An ensemble is some coordinators, each behind a proxy. They are known by their index.
struct Ensemble {
    running: Vec<Option<Server>>,
    places: Vec<(Ports, Proxy)>,
    /// The ports of the group's members, on which nothing listens.
    members: Ports,
    settings: String,
    certificates: Option<Certificates>,
    network: Network,
    files: tempfile::TempDir,
}

impl Ensemble {
    /// Prepares three coordinators with default settings, and a fourth that waits to be added.
    fn new() -> Result<Self> {
        let network = Network::default();
        let mut places = Vec::new();
        for id in 1..=4 {
            let ports = Ports::reserve(1)?;
            let proxy = Proxy::start(&network, &format!("coordinator-{id}"), ports.first, 1)?;
            places.push((ports, proxy));
        }
        let mut ensemble = Self {
            running: places.iter().map(|_| None).collect(),
            places,
            members: Ports::reserve(MEMBERS)?,
            settings: String::new(),
            certificates: None,
            network,
            files: tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR"))?,
        };
        let member = |number| format!("{{ address = '{}' }}", ensemble.member(number));
        let members = Vec::from_iter((1..=MEMBERS).map(member)).join(", ");
        ensemble.settings = format!("[[groups]]\nname = 'main'\nmembers = [{members}]");
        Ok(ensemble)
    }

    /// Starts three coordinators, and returns them with the leader's index first.
    fn running() -> Result<(Self, [usize; 3])> {
        let mut ensemble = Self::new()?;
        ensemble.start(&[0, 1, 2])?;
        ensemble.await_members(MEMBERS)?;
        let leader = ensemble.leader()?;
        Ok((ensemble, [0, 1, 2].map(|offset| (leader + offset) % 3)))
    }

    fn member(&self, number: u16) -> String {
        let first = self.members.first;
        format!("{}:{}", first.ip(), first.port() + number - 1)
    }

    fn address(&self, index: usize) -> String {
        self.places[index].1.address().to_string()
    }

    fn dir(&self, index: usize) -> PathBuf {
        self.files.path().join(index.to_string())
    }

    fn start(&mut self, indexes: &[usize]) -> Result<()> {
        let peers = [0, 1, 2].map(|index| format!("{}@{}", index + 1, self.address(index)));
        for &index in indexes {
            let voters = match index {
                0..3 => format!("peers = {peers:?}"),
                _ => "join = true".into(),
            };
            let text = format!(
                "id = {}\nlisten = '{}'\ndata_dir = {:?}\nmetrics_address = '127.0.0.1:0'\n{voters}\n{}",
                index + 1,
                self.places[index].0.first,
                self.dir(index),
                self.settings,
            );
            let path = self.dir(index).with_extension("toml");
            std::fs::write(&path, text)?;
            let args = ["coordinator", "--config", path.to_str().unwrap()];
            self.running[index] = Some(Server::start(RUVIO, args)?);
        }
        Ok(())
    }

    fn kill(&mut self, index: usize) {
        self.running[index] = None;
    }

    fn wipe(&mut self, index: usize) -> Result<()> {
        self.kill(index);
        std::fs::remove_dir_all(self.dir(index))
    }

    fn server(&self, index: usize) -> &Server {
        self.running[index].as_ref().unwrap()
    }

    fn connect(&self, index: usize) -> Result<Client> {
        let server = self.server(index);
        let Some(certificates) = &self.certificates else {
            return server.connect();
        };
        let mut client = certificates.connect(server.address())?;
        expect(&mut client, "AUTH secret => OK");
        Ok(client)
    }

    fn command(&self, index: usize, words: &str) -> Result<String> {
        ask(&mut self.connect(index)?, &format!("COORDINATOR {words}")).map(show)
    }

    /// Sends a command until it has taken effect. A reply with `done` says that it has earlier.
    fn administer(&self, index: usize, words: &str, done: &str) -> Result<()> {
        self.poll(words, || {
            let reply = self.command(index, words)?;
            Ok((reply == "OK" || reply.contains(done)).then_some(()))
        })
    }

    /// Has the group's last member forgotten, and waits until every running coordinator knows.
    fn shrink_to(&self, members: u16, through: usize) -> Result<()> {
        let words = format!("FORGET main {}", self.member(members + 1));
        self.administer(through, &words, "not a member")?;
        self.await_members(members)
    }

    fn shows(&self, index: usize, sample: &str) -> Result<bool> {
        let (_, text) = get(self.server(index), "/metrics")?;
        Ok(text.contains(&format!("\nruvio_coordinator_{sample}\n")))
    }

    /// Polls, and prints the logs if that fails.
    fn poll<T>(&self, awaited: &str, attempt: impl FnMut() -> Result<Option<T>>) -> Result<T> {
        poll(awaited, attempt).inspect_err(|_| {
            for index in self.indexes() {
                println!(
                    "coordinator {}:\n{}",
                    index + 1,
                    self.server(index).log().unwrap()
                );
            }
        })
    }

    fn indexes(&self) -> impl Iterator<Item = usize> {
        (0..self.running.len()).filter(|index| self.running[*index].is_some())
    }

    /// Waits until every running coordinator has a leader, and knows of this many members.
    fn await_members(&self, members: u16) -> Result<()> {
        let sample = format!("group_members{{group=\"main\"}} {members}");
        for index in self.indexes() {
            self.poll(&sample, || {
                Ok(
                    (self.shows(index, &sample)? && self.shows(index, "has_leader 1")?)
                        .then_some(()),
                )
            })?;
        }
        Ok(())
    }

    fn leader(&self) -> Result<usize> {
        self.poll("a leader", || {
            Ok(self
                .indexes()
                .find(|index| self.shows(*index, "is_leader 1").unwrap()))
        })
    }
}

#[test]
fn coordinators_200_ms_apart_decide_and_replace_their_leader_with_a_secret_and_tls() -> Result<()> {
    let mut ensemble = Ensemble::new()?;
    let certificates = Certificates::new(&ensemble.places[0].1.address().ip().to_string())?;
    let files =
        ["cert", "key", "ca"].map(|name| format!("tls_{name} = {:?}\n", certificates.path(name)));
    ensemble.settings = format!("secret = 'secret'\n{}{}", files.concat(), ensemble.settings);
    ensemble.certificates = Some(certificates);
    ensemble.network.delay(Duration::from_millis(100));
    ensemble.start(&[0, 1, 2])?;
    ensemble.await_members(MEMBERS)?;
    let leader = ensemble.leader()?;
    let follower = (leader + 1) % 3;
    ensemble.shrink_to(5, follower)?;
    ensemble.kill(leader);
    ensemble.shrink_to(4, follower)?;
    ensemble.wipe(leader)?;
    ensemble.start(&[leader])?;
    ensemble.await_members(4)
}

#[test]
fn a_coordinator_with_an_empty_or_an_old_directory_rejoins() -> Result<()> {
    let (mut ensemble, [leader, victim, _]) = Ensemble::running()?;
    let file = ensemble.dir(victim).join("COORDINATOR");
    let old_copy = std::fs::read(&file)?;
    ensemble.shrink_to(5, leader)?;
    ensemble.wipe(victim)?;
    ensemble.start(&[victim])?;
    ensemble.await_members(5)?;

    ensemble.kill(victim);
    std::fs::write(&file, old_copy)?;
    ensemble.start(&[victim])?;
    ensemble.await_members(5)?;

    ensemble.wipe(leader)?;
    ensemble.start(&[leader])?;
    ensemble.await_members(5)?;
    // The two that have lost their state are now needed for a majority.
    ensemble.kill(3 - leader - victim);
    ensemble.shrink_to(4, victim)
}

#[test]
fn a_wiped_coordinator_does_not_elect_one_that_lacks_a_decision() -> Result<()> {
    let (mut ensemble, [holder, wiped, stale]) = Ensemble::running()?;
    ensemble.kill(stale);
    ensemble.shrink_to(5, holder)?;
    ensemble.kill(holder);
    ensemble.wipe(wiped)?;
    ensemble.start(&[wiped, stale])?;
    assert_eq!(ensemble.command(stale, "STATUS")?, NO_LEADER);
    ensemble.start(&[holder])?;
    ensemble.await_members(5)
}

#[test]
fn an_old_copy_that_has_heard_of_a_decision_does_not_elect_one_that_lacks_it() -> Result<()> {
    let (mut ensemble, [holder, restored, stale]) = Ensemble::running()?;
    let file = ensemble.dir(restored).join("COORDINATOR");
    let old_copy = std::fs::read(&file)?;
    ensemble.kill(stale);
    ensemble.shrink_to(5, holder)?;
    ensemble.kill(holder);
    ensemble.kill(restored);
    std::fs::write(&file, old_copy)?;
    // The holder tells how far it has come, and is gone before it can be elected.
    ensemble.network.hold_from("PreVote");
    ensemble.start(&[holder, restored])?;
    ensemble.server(restored).await_log("so it catches up")?;
    ensemble.kill(holder);
    ensemble.network.let_go();
    ensemble.start(&[stale])?;
    assert_eq!(ensemble.command(stale, "STATUS")?, NO_LEADER);
    ensemble.start(&[holder])?;
    ensemble.await_members(5)
}

#[test]
fn two_wiped_coordinators_do_not_trust_the_third_and_three_begin_anew() -> Result<()> {
    let (mut ensemble, [first, second, holder]) = Ensemble::running()?;
    ensemble.shrink_to(5, first)?;
    ensemble.kill(holder);
    ensemble.wipe(first)?;
    ensemble.wipe(second)?;
    ensemble.start(&[first, second])?;
    let waiting = format!("until the coordinators [{}] have answered", holder + 1);
    ensemble.server(second).await_log(&waiting)?;
    assert_eq!(ensemble.command(first, "STATUS")?, NO_LEADER);
    ensemble.start(&[holder])?;
    ensemble
        .server(first)
        .await_log("A majority has lost its state")?;
    assert_eq!(ensemble.command(holder, "STATUS")?, NO_LEADER);

    ensemble.wipe(holder)?;
    ensemble.start(&[holder])?;
    ensemble.await_members(MEMBERS)
}

#[test]
fn a_new_coordinator_replaces_a_dead_one_and_rejoins_after_a_wipe() -> Result<()> {
    let (mut ensemble, [dead, first, second]) = Ensemble::running()?;
    ensemble.kill(dead);
    ensemble.start(&[3])?;
    ensemble.administer(first, &format!("ADD 4 {}", ensemble.address(3)), "already")?;
    ensemble.administer(second, &format!("REMOVE {}", dead + 1), "no coordinator")?;
    ensemble.shrink_to(5, 3)?;
    ensemble.wipe(3)?;
    ensemble.start(&[3])?;
    ensemble.await_members(5)?;
    ensemble.kill(first);
    ensemble.shrink_to(4, 3)
}

/// This is the content of the file `COORDINATOR`: an id, and a state as JSON.
#[derive(serde::Serialize, serde::Deserialize)]
struct CoordinatorBlock(u64, String);

impl MetadataBlock for CoordinatorBlock {
    const MAGIC: &[u8; 8] = b"RUVIOCRD";
    const NAME: &str = "coordinator's state";
}

#[test]
fn coordinators_of_format_1_elect_a_leader_and_each_relays_its_replies() -> Result<()> {
    let mut ensemble = Ensemble::new()?;
    ensemble.settings.clear();
    let mut state: Value =
        serde_json::from_str(include_str!("../../fixtures/coordinator-state-v1.json"))?;
    // The snapshot has a cluster without groups, so the coordinators have no members to call.
    state["machine"] = state["snapshot"].clone();
    let [first, second, third] = [0, 1, 2].map(|index| json!({"addr": ensemble.address(index)}));
    state["machine"]["membership"]["membership"] =
        json!({"configs": [[1, 2, 3]], "nodes": {"1": first, "2": second, "3": third}});
    for index in 0..3 {
        let block = CoordinatorBlock(index as u64 + 1, state.to_string());
        std::fs::create_dir(ensemble.dir(index))?;
        std::fs::write(
            ensemble.dir(index).join("COORDINATOR"),
            block.encode_block(),
        )?;
    }
    ensemble.start(&[0, 1, 2])?;
    ensemble.leader()?;
    for index in 0..3 {
        expect(
            &mut ensemble.connect(index)?,
            "COORDINATOR STATUS => [state none rebalance none]
             COORDINATOR REMOVE 9 => ERR there is no coordinator 9",
        );
        let mut socket = Client::socket(ensemble.server(index).address())?;
        socket.write_all(b"HELLO 3\r\nCOORDINATOR STATUS\r\nQUIT\r\n")?;
        let replies = std::io::read_to_string(socket)?.replace("\r\n", " ");
        assert!(
            replies.ends_with(" %2 $5 state $4 none $9 rebalance $4 none +OK "),
            "{replies}"
        );
    }
    Ok(())
}

#[test]
fn the_metrics_serve_the_alerts_and_show_a_leader_that_has_lost_its_majority() -> Result<()> {
    let (mut ensemble, [_, follower, _]) = Ensemble::running()?;
    for sample in [
        r#"group_has_primary{group="main"} 0"#,
        r#"group_state{group="main",state="degraded"} 0"#,
        r#"group_state{group="main",state="waiting"} 1"#,
        r#"group_members_answering{group="main"} 0"#,
        r#"group_epoch{group="main"} 0"#,
        r#"group_failovers_total{group="main"} 0"#,
    ] {
        assert!(ensemble.shows(follower, sample)?, "{sample}");
    }
    let (_, text) = get(ensemble.server(follower), "/metrics")?;
    let alerts = include_str!("../../../deploy/prometheus/alerts.yml");
    let words = alerts.split(|letter: char| letter != '_' && !letter.is_alphanumeric());
    let used = Vec::from_iter(words.filter(|word| word.starts_with("ruvio_coordinator_")));
    assert!(used.len() >= 3);
    for name in used {
        assert!(text.contains(&format!("# TYPE {name} ")), "{name}");
    }

    let leader = ensemble.leader()?;
    let await_readiness = |ensemble: &Ensemble, status| {
        poll("the probe", || {
            Ok((get(ensemble.server(leader), "/readyz")?.0 == status).then_some(()))
        })
    };
    await_readiness(&ensemble, 200)?;
    ensemble.kill((leader + 1) % 3);
    ensemble.kill((leader + 2) % 3);
    await_readiness(&ensemble, 503)?;
    assert!(ensemble.shows(leader, "has_leader 0")? && ensemble.shows(leader, "is_leader 0")?);
    assert_eq!(get(ensemble.server(leader), "/healthz")?.0, 200);
    Ok(())
}
