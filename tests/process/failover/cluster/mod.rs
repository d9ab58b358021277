//! Several groups that share the slots. At first `{b}` is on shard 0 of the group a, and `{a}` on
//! shard 1 of b.

mod faults;
mod growth;
mod maps;
mod moves;

use std::collections::BTreeMap;

use super::*;

/// It has the slot of `{b}`.
const RANGE: &str = "3000 3999";

impl Group {
    fn start_cluster(members: usize, settings: &str) -> Result<Self> {
        let mut cluster = Self::empty()?;
        let has_lease = settings.contains("primary_lease_ms");
        for (name, slots) in [("a", "0-8191"), ("b", "8192-16383")] {
            // So that consumers can follow a move at their leisure.
            let flags = format!(
                "--cluster-group {name} --primary-lease {has_lease} --cdc-retain-bytes 16mb"
            );
            cluster.add_members(name, members, &flags)?;
            cluster.layout += &format!("shards = {SHARDS}\nslots = ['{slots}']\n");
        }
        cluster.start_coordinators(settings)?;
        cluster.await_calm()?;
        Ok(cluster)
    }

    /// Sends `COORDINATOR` with these words, until a leader has answered.
    fn order(&self, words: &str) -> Result<Reply> {
        poll("a leader to answer", || {
            let mut leader = self.coordinators[self.leader()?].server.connect()?;
            let reply = ask(&mut leader, &format!("COORDINATOR {words}"))?;
            Ok(Some(reply).filter(|it| !it.text().is_some_and(|it| it.contains("not the leader"))))
        })
    }

    fn status(&self) -> Result<BTreeMap<String, String>> {
        let Reply::Array(words) = self.order("STATUS")? else {
            return Ok(BTreeMap::new());
        };
        let pair = |pair: &[Reply]| (show(pair[0].clone()), show(pair[1].clone()));
        Ok(words.chunks(2).map(pair).collect())
    }

    /// Gives the status once nothing runs.
    fn await_rest(&self) -> Result<BTreeMap<String, String>> {
        let rests = |it: &BTreeMap<_, _>| !it.is_empty() && it.values().all(|it| it != "running");
        poll(
            "the moves to end",
            || Ok(Some(self.status()?).filter(rests)),
        )
        .inspect_err(|_| self.print_logs())
    }

    /// `order` is the range, the group and the shard. It is refused while a member is slow to answer.
    fn begin_move(&self, order: &str) -> Result<String> {
        poll("the move to be accepted", || {
            let reply = self.order(&format!("MOVE {order}"))?;
            Ok(matches!(reply, Reply::Integer(_)).then(|| show(reply)))
        })
    }

    fn move_slots(&self, order: &str) -> Result<()> {
        let id = self.begin_move(order)?;
        let status = self.await_rest()?;
        assert_eq!(
            (&*status["state"], status.get("id")),
            ("done", Some(&id)),
            "{status:?}"
        );
        Ok(())
    }

    /// Waits until all members are linked and have one map, and no move runs.
    fn await_calm(&self) -> Result<()> {
        self.await_rest()?;
        let calm = poll("the cluster to be whole", || {
            let mut maps = Vec::new();
            for member in &self.members {
                let mut client = member.server.connect()?;
                let report = show(ask(&mut client, "RUVIO REPORT")?);
                let has = |text| report.contains(text);
                if !has(r#""is_vouched_for":true"#)
                    || !(has(r#""Primary""#) || has(r#""is_link_up":true"#))
                {
                    return Ok(None);
                }
                maps.push(show(ask(&mut client, "CLUSTER NODES")?).replace("myself,", ""));
            }
            let is_served = |key| Ok::<_, std::io::Error>(self.owners(key)?.len() == 1);
            let agree = maps.iter().all(|it| *it == maps[0]);
            Ok((agree && is_served("{a}")? && is_served("{b}")?).then_some(()))
        });
        calm.inspect_err(|_| self.print_logs())
    }

    /// The members that take a write to the key.
    fn owners(&self, tag: &str) -> Result<Vec<usize>> {
        let mut owners = Vec::new();
        for (index, member) in self.members.iter().enumerate() {
            let reply = ask(&mut member.server.connect()?, &format!("DEL {tag}probe"))?;
            owners.extend(matches!(reply, Reply::Integer(_)).then_some(index));
        }
        Ok(owners)
    }

    fn owner(&self, tag: &str) -> Result<&Process> {
        let owner = poll("an owner", || Ok(self.owners(tag)?.pop()))?;
        Ok(&self.members[owner])
    }
}

/// A cluster client for one command at a time.
struct Follower(Client);

impl Follower {
    fn ask(&mut self, command: &str) -> Result<Reply> {
        poll("the owner", || match ask(&mut self.0, command)? {
            Reply::Error(text) if text.starts_with("MOVED") => {
                self.0 = Client::connect(text.rsplit(' ').next().unwrap().parse().unwrap())?;
                Ok(None)
            }
            Reply::Error(text) if text.starts_with("TRYAGAIN") => Ok(None),
            reply => Ok(Some(reply)),
        })
    }
}
