//! These tests give servers their map from a topology file, without coordinators.

use super::*;
use crate::support::files::{copy_golden, replace_addresses};
use crate::support::ports::Ports;

/// A server dials the other groups in its map, so the group b gets a port on which nothing listens.
struct TopologyFile(tempfile::NamedTempFile, Ports);

impl TopologyFile {
    fn new() -> Result<Self> {
        let file = tempfile::NamedTempFile::new_in(env!("CARGO_TARGET_TMPDIR"))?;
        Ok(Self(file, Ports::reserve(1)?))
    }

    /// Writes the file, and returns the flags for a server of the group a, which has two shards.
    fn write(&self, version: u64, [of_a, of_b]: [&str; 2]) -> Result<String> {
        let b = self.1.first;
        let text = format!(
            "version = {version}\n\
             [[groups]]\nname = 'a'\naddress = 'db1:7000'\nshards = 2\nslots = ['{of_a}']\n\
             [[groups]]\nname = 'b'\naddress = '{b}'\nshards = 1\nslots = ['{of_b}']\n"
        );
        std::fs::write(&self.0, text)?;
        let path = self.0.path().display();
        Ok(format!(
            "--shards 2 --cluster-group a --cluster-topology {path}"
        ))
    }
}

const HALVES: [&str; 2] = ["0-8191", "8192-16383"];

#[test]
fn a_server_serves_its_groups_slots_and_names_the_owner_of_the_others() -> Result<()> {
    let file = TopologyFile::new()?;
    let server = start(&file.write(7, HALVES)?)?;
    let mut client = server.connect_to(1)?;
    let (b, port) = (file.1.first, file.1.first.port());
    expect(
        &mut client,
        &"SET {b} 1 => OK\nSET {c} 1 => OK\nDBSIZE => 1\nGET {a} => MOVED 15495 <b>\n\
         MGET {a} {b} => CROSSSLOT\nSELECT 1 => ERR SELECT is not allowed\n\
         SCAN 0 SLOT 9000 => MOVED 9000 <b>\nSSUBSCRIBE {b} => MOVED 3300 db1:7001\n\
         MULTI => OK\nSET {a} 1 => MOVED\nEXEC => EXECABORT\nWATCH {a} => MOVED\n\
         CONFIG SET script-undeclared-keys yes => OK\n\
         EVAL \"return redis.call('SET', '{a}', 1)\" 0 => ERR"
            .replace("<b>", &b.to_string()),
    );
    let id = |address: &str| sha1_smol::Sha1::from(address).digest().to_string();
    let [first, second, third] = ["db1:7001", "db1:7002", &b.to_string()].map(id);
    let slots = format!(
        "[[0 4095 [db1 7001 {first}]] [4096 8191 [db1 7002 {second}]] [8192 16383 [127.0.0.1 {port} {third}]]]"
    );
    expect(
        &mut client,
        &format!("CLUSTER SLOTS => {slots}\nCLUSTER MYID => {second}"),
    );
    let nodes = format!(
        "{first} db1:7001@17001 master - 0 0 7 connected 0-4095\n\
         {second} db1:7002@17002 myself,master - 0 0 7 connected 4096-8191\n\
         {third} {b}@{} master - 0 0 7 connected 8192-16383\n",
        port.wrapping_add(10_000)
    );
    assert_eq!(show(ask(&mut client, "CLUSTER NODES")?), nodes);
    let shards = show(ask(&mut client, "CLUSTER SHARDS")?);
    assert!(shards.contains(&format!(
        "[slots [8192 16383] nodes [[id {third} port {port} ip 127.0.0.1"
    )));
    Ok(())
}

#[test]
fn a_faulty_map_stops_the_start_with_the_reason() -> Result<()> {
    let file = TopologyFile::new()?;
    for (slots, flags, reason) in [
        (["0-8000", "8192-16383"], "", "no group has slots 8001-8191"),
        (
            ["0-8192", "8192-16383"],
            "",
            "both a and b have slots 8192-8192",
        ),
        (HALVES, "--cluster-group c", "the map has no group c"),
        (
            HALVES,
            "--shards 3",
            "has 2 shards in the map, and this server 3",
        ),
        (HALVES, "--cluster-group=", "it needs cluster-group"),
        (
            HALVES,
            "--cluster-topology missing",
            "missing: No such file",
        ),
    ] {
        let failure = start(&format!("{} {flags}", file.write(1, slots)?))
            .err()
            .unwrap();
        assert!(failure.to_string().contains(reason), "{failure}");
    }
    Ok(())
}

#[test]
fn the_newest_map_is_kept_and_none_may_put_keys_out_of_reach() -> Result<()> {
    let file = TopologyFile::new()?;
    let mut server = start(&format!("{} --durability everysec", file.write(2, HALVES)?))?;
    expect(&mut server.connect()?, "SET {b} 1 => OK");
    poll("the stored map", || {
        Ok(server.dir().join("data/CLUSTER").exists().then_some(()))
    })?;
    file.write(1, ["8192-16383", "0-8191"])?;
    server.restart()?;
    expect(&mut server.connect()?, "GET {b} => 1\nGET {a} => MOVED");

    file.write(3, ["8192-16383", "0-8191"])?;
    let failure = server.restart().unwrap_err().to_string();
    assert!(
        failure.contains("keys in slot 3300, which the map gives to shard 0 of the group b"),
        "{failure}"
    );
    file.write(3, ["0-9999", "10000-16383"])?;
    server.restart()?;
    expect(
        &mut server.connect()?,
        "GET {b} => 1\nSCAN 0 SLOT 9000 => [0 []]",
    );

    server
        .args
        .extend(["--cluster-group=", "--cluster-topology="].map(String::from));
    let failure = server.restart().unwrap_err().to_string();
    assert!(
        failure.contains("Start with --cluster-group a"),
        "{failure}"
    );
    Ok(())
}

/// The servers in these directories have made two migrations, and their coordinator has died before
/// it could commit a third.
#[test]
fn the_version_1_directories_of_a_cluster_open_whole() -> Result<()> {
    let dir = copy_golden("v1-cluster")?;
    let ports = [Ports::reserve(1)?, Ports::reserve(1)?];
    let addresses = [
        ("127.0.0.1:24201", ports[0].first),
        ("127.0.0.1:24202", ports[1].first),
    ];
    for name in ["a", "b"] {
        replace_addresses(&dir.path().join(name).join("CLUSTER"), &addresses)?;
        // With its role file, a server would wait for coordinators.
        std::fs::remove_file(dir.path().join(name).join("ROLE"))?;
    }
    let start = |name| {
        let path = dir.path().join(name);
        start(&format!(
            "--durability always --cluster-group {name} --data-dir {}",
            path.display()
        ))
    };
    let mut servers = [start("a")?, start("b")?];
    // No file outranks the coordinators.
    let file = TopologyFile::new()?;
    let text = format!(
        "version = 900\n[[groups]]\nname = 'b'\naddress = '{}'\nshards = 1\nslots = ['0-16383']",
        file.1.first
    );
    std::fs::write(file.0.path(), text)?;
    servers[1]
        .args
        .push(format!("--cluster-topology={}", file.0.path().display()));
    servers[1].restart()?;
    let [mut a, mut b] = [servers[0].connect()?, servers[1].connect()?];
    expect(
        &mut a,
        &format!(
            "GET {{b}} => MOVED 3300 {}\nGET {{a}} => came\nGET {{c}} => TRYAGAIN\n\
             MGET {{f}} {{f}}2 => [kept late]",
            ports[1].first
        ),
    );
    expect(
        &mut b,
        "GET {b} => moved\nGET {a} => MOVED\nGET {c} => TRYAGAIN",
    );

    let mut map: serde_json::Value = serde_json::from_str(&show(ask(&mut a, "RUVIO MAP")?))?;
    (map["version"], map["running"]) = (100.into(), ().into());
    let runs = |runs: &[(u16, u16)]| {
        let runs = runs
            .iter()
            .map(|(first, last)| serde_json::json!({"first": first, "last": last}));
        serde_json::json!([Vec::from_iter(runs)])
    };
    map["groups"][0]["shards"] = runs(&[(0, 3299), (3400, 6999), (8000, 8191), (15000, 15999)]);
    map["groups"][1]["shards"] = runs(&[(3300, 3399), (7000, 7999), (8192, 14999), (16000, 16383)]);
    for client in [&mut a, &mut b] {
        assert_eq!(
            client.call(&["RUVIO", "MAP", &map.to_string()])?,
            Reply::ok()
        );
    }
    expect(&mut a, "GET {c} => MOVED\nKEYS {c} => []");
    expect(&mut b, "GET {c} => frozen");

    map["identity"] = 1.into();
    assert_error(
        a.call(&["RUVIO", "MAP", &map.to_string()])?,
        "ERR this server belongs to another cluster",
    );
    map["groups"][0]["shards"] = runs(&[]);
    assert_error(
        a.call(&["RUVIO", "MAP", &map.to_string()])?,
        "ERR no group has slots 0-3299",
    );
    Ok(())
}

/// A backup holds only the logs, so this is what a restored member starts from.
#[test]
fn a_member_finds_its_map_in_its_log() -> Result<()> {
    let mut cluster = Deployment::start_cluster(1, "")?;
    let member = &mut cluster.members[0].server;
    let mut first_shard = member.connect_to(0)?;
    poll("the map to be logged", || {
        let last = crate::changes::info(&mut first_shard, "wal_last_sequence")?;
        Ok((last != "0").then_some(()))
    })?;
    expect(&mut first_shard, "SET {b} kept => OK");
    for coordinator in &mut cluster.coordinators {
        coordinator.server.kill()?;
    }
    member.kill()?;
    for name in ["data/CLUSTER", "data/ROLE"] {
        std::fs::remove_file(member.dir().join(name))?;
    }
    member.args.push("--replication-role=off".into());
    member.restart()?;
    expect(&mut member.connect()?, "GET {b} => kept\nGET {a} => MOVED");
    Ok(())
}
