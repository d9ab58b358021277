//! A restored directory that is started as a replica of its origin follows it.

use super::support::ports::Ports;
use super::*;

/// Starts a server on a directory that lies beside the data directory of `beside`.
fn start_on(beside: &Server, name: &str, flags: &str) -> Result<Server> {
    start(&format!(
        "--data-dir {} {flags}",
        beside.dir().join(name).display()
    ))
}

fn following(shards: u16, primary: &Server) -> String {
    let address = primary.address();
    format!("--shards {shards} --replication-role replica --replication-primary {address}")
}

fn follow(replica: &Server, primary: &Server) -> Result<()> {
    let command = format!("REPLICAOF 127.0.0.1 {}", primary.address().port());
    ask(&mut replica.connect()?, &command).map(drop)
}

/// Checks that `primary` takes writes, and waits until `replica` has all of its data.
fn await_same_data(replica: &Server, primary: &Server) -> Result<()> {
    replica.await_log("the link to the primary is up")?;
    write(&mut primary.connect()?, 0..10)?;
    let expected = digest(&mut primary.connect()?)?;
    poll("the same data", || {
        let found = digest(&mut replica.connect()?);
        Ok(found.is_ok_and(|found| found == expected).then_some(()))
    })
}

fn check_seeded(replica: &Server, primary: &Server) -> Result<()> {
    await_same_data(replica, primary)?;
    let log = replica.log()?;
    assert!(!log.contains("full resync"), "{log}");
    Ok(())
}

/// Writes records before and after a backup. Returns a time from the middle of the backup.
fn back_up_and_go_on(origin: &Server) -> Result<jiff::Timestamp> {
    write(&mut origin.connect()?, 0..20)?;
    let earlier = jiff::Timestamp::now();
    write(&mut origin.connect()?, 20..40)?;
    text(origin.dir(), "backup data backup");
    write(&mut origin.connect()?, 40..60)?;
    Ok(earlier)
}

#[test]
fn a_restored_directory_continues_from_its_origins_log() -> Result<()> {
    for shards in [1, 2] {
        let origin = start(&format!("--shards {shards}"))?;
        let earlier = back_up_and_go_on(&origin)?;
        text(origin.dir(), "restore backup latest");
        text(
            origin.dir(),
            &format!("restore backup earlier --until {earlier}"),
        );
        for name in ["latest", "earlier"] {
            let mut replica = start_on(&origin, name, &following(shards, &origin))?;
            check_seeded(&replica, &origin)?;
            replica.restart()?;
            check_seeded(&replica, &origin)?;
        }

        text(origin.dir(), "restore backup examined");
        let examined = start_on(&origin, "examined", &format!("--shards {shards}"))?;
        ask(&mut examined.connect()?, "SET own 1")?;
        follow(&examined, &origin)?;
        check_seeded(&examined, &origin)?;
        let log = examined.log()?;
        let (_, rest) = log.split_once("`wal-tools ").unwrap();
        let (dump, _) = rest.split_once('`').unwrap();
        assert!(text(origin.dir(), dump).contains("SET own 1"));
    }
    Ok(())
}

#[test]
fn a_replica_that_was_repaired_with_loss_follows_its_primary_again() -> Result<()> {
    let primary = start("")?;
    let mut replica = start(&following(1, &primary))?;
    write(&mut primary.connect()?, 0..200)?;
    await_same_data(&replica, &primary)?;
    replica.terminate()?;
    let stored = files(&replica.dir().join("data/shard-0")).into_iter();
    for (path, mut bytes) in stored.filter(|(path, _)| path.extension().unwrap() == "wal") {
        if let Some(offset) = memchr::memmem::find(&bytes, b"item:100") {
            bytes[offset] ^= 1;
            std::fs::write(path, bytes)?;
        }
    }
    assert_eq!(run(replica.dir(), "verify data").status, 1);
    text(replica.dir(), "repair data --accept-loss");
    replica.restart()?;
    await_same_data(&replica, &primary)
}

#[test]
fn a_restored_directory_follows_the_successor_of_its_origin() -> Result<()> {
    for shards in [1, 2] {
        let origin = start(&format!("--shards {shards}"))?;
        let successor = start(&following(shards, &origin))?;
        back_up_and_go_on(&origin)?;
        await_same_data(&successor, &origin)?;
        text(origin.dir(), "restore backup before");
        ask(&mut successor.connect()?, "REPLICAOF NO ONE")?;
        text(origin.dir(), "restore backup after");
        for name in ["before", "after"] {
            let replica = start_on(&origin, name, &following(shards, &successor))?;
            check_seeded(&replica, &successor)?;
        }

        // The origin is older than what this directory was restored from.
        text(successor.dir(), "backup data backup");
        text(successor.dir(), "restore backup newer");
        let replica = start_on(&successor, "newer", &following(shards, &origin))?;
        replica.await_log("is of an older generation, so this server keeps its own data")?;
        write(&mut origin.connect()?, 0..1)?;
    }
    Ok(())
}

#[test]
fn the_replicas_of_a_restored_primary_go_back_and_depose_the_origin() -> Result<()> {
    let origin = start("")?;
    let replica = start(&following(1, &origin))?;
    back_up_and_go_on(&origin)?;
    await_same_data(&replica, &origin)?;
    text(origin.dir(), "restore backup restored");
    let restored = start_on(&origin, "restored", "")?;
    follow(&replica, &restored)?;
    await_same_data(&replica, &restored)?;
    follow(&replica, &origin)?;
    origin.await_log("which has replaced this server's")
}

/// A managed group with one coordinator, whose members' directories lie in that of `home`.
struct Group {
    home: Server,
    shards: u16,
    coordinator_port: Ports,
    member_ports: [Ports; 2],
}

impl Group {
    fn new(shards: u16) -> Result<Self> {
        Ok(Self {
            home: start(&format!("--shards {shards}"))?,
            shards,
            coordinator_port: Ports::reserve(1)?,
            member_ports: [Ports::reserve(3)?, Ports::reserve(3)?],
        })
    }

    fn start_member(&self, index: usize, name: &str) -> Result<Server> {
        let (shards, address) = (self.shards, self.member_ports[index].first);
        let flags = format!("--shards {shards} --address {address} --replication-role managed");
        start_on(&self.home, name, &flags)
    }

    fn start_coordinator(&self, members: usize) -> Result<Server> {
        let listen = self.coordinator_port.first;
        let state = self.home.dir().join("state");
        let member = |ports: &Ports| format!("{{ address = '{}' }}", ports.first);
        let members = Vec::from_iter(self.member_ports[..members].iter().map(member)).join(", ");
        let settings = format!(
            "id = 1\nlisten = '{listen}'\ndata_dir = {state:?}\npeers = ['1@{listen}']\n\
             ping_interval_ms = 100\ndown_after_ms = 300000\n\
             [[groups]]\nname = 'main'\nmembers = [{members}]\n"
        );
        let path = self.home.dir().join("coordinator.toml");
        std::fs::write(&path, settings)?;
        Server::start(SERVER, ["coordinator", "--config", path.to_str().unwrap()])
    }
}

fn await_info(coordinator: &Server, part: &str) -> Result<()> {
    poll(part, || {
        let info = ask(&mut coordinator.connect()?, "INFO")?;
        Ok(info.text().unwrap().contains(part).then_some(()))
    })
}

#[test]
fn a_restored_directory_joins_a_managed_group_and_restores_one() -> Result<()> {
    for shards in [1, 2] {
        let mut group = Group::new(shards)?;
        group.home.terminate()?;
        let dir = group.home.dir();
        let origin = group.start_member(0, "data")?;
        let coordinator = group.start_coordinator(1)?;
        origin.await_log("now the primary")?;
        await_info(&coordinator, "members_answering=1/1,state=ok")?;
        write(&mut origin.connect()?, 0..20)?;
        let backed_up = digest(&mut origin.connect()?)?;
        text(dir, "backup data backup");
        write(&mut origin.connect()?, 20..40)?;
        text(dir, "restore backup seed");
        let seeded = group.start_member(1, "seed")?;
        drop(coordinator);
        let coordinator = group.start_coordinator(2)?;
        await_info(&coordinator, "members_answering=2/2,state=ok")?;
        check_seeded(&seeded, &origin)?;

        drop((origin, seeded));
        text(dir, "restore backup restored");
        ask(&mut coordinator.connect()?, "COORDINATOR RESET main")?;
        let empty = group.start_member(0, "empty")?;
        let restored = group.start_member(1, "restored")?;
        empty.await_log("the link to the primary is up")?;
        await_info(&coordinator, "members_answering=2/2,state=ok")?;
        assert_eq!(digest(&mut restored.connect()?)?, backed_up);
        await_same_data(&empty, &restored)?;
    }
    Ok(())
}

#[test]
fn a_new_group_does_not_take_a_restored_copy_over_its_origin() -> Result<()> {
    let mut group = Group::new(1)?;
    back_up_and_go_on(&group.home)?;
    group.home.terminate()?;
    text(group.home.dir(), "restore backup seed");
    let _members = [
        group.start_member(0, "data")?,
        group.start_member(1, "seed")?,
    ];
    let coordinator = group.start_coordinator(2)?;
    await_info(&coordinator, "has records that the newer generation of")
}
