//! Backups over the network take what a server has committed, and the server keeps the rest for them.

use std::io::{Read, Write};
use std::net::TcpStream;

use super::*;
use crate::support::migration::move_slots;
use crate::support::ports::Ports;

/// Starts a server that keeps its ports across restarts. The port after them has its metrics.
pub fn start_on_fixed_ports(shards: u16, flags: &str) -> Result<(Server, Ports)> {
    let ports = Ports::reserve(shards + 2)?;
    let address = ports.first;
    let metrics_port = address.port() + shards + 1;
    let flags = format!(
        "--address {address} --metrics-address 127.0.0.1:{metrics_port} --shards {shards} \
         --durability everysec {flags}"
    );
    Ok((Server::start(SERVER, flags.split_whitespace())?, ports))
}

/// Returns the digest of each of the server's shards.
pub fn digests(server: &Server, shards: u16) -> Result<Vec<String>> {
    (0..shards)
        .map(|shard| digest(&mut server.connect_to(shard)?))
        .collect()
}

/// Returns the digest of each shard after a restore with these arguments.
#[track_caller]
pub fn restored(dir: &Path, args: &str) -> Vec<String> {
    let into = tempfile::tempdir_in(dir).unwrap();
    let report = json(dir, &format!("restore {args} {}", into.path().display()));
    let shards = report["shards"].as_array().unwrap().iter();
    shards
        .map(|shard| shard["digest"].as_str().unwrap().into())
        .collect()
}

/// Waits until a backup that is being added to has the server's data.
pub fn await_backup(dir: &Path, backup: &str, expected: &[String]) -> Result<()> {
    poll("the backup to catch up", || {
        let out = run(dir, &format!("digest {backup}")).out;
        Ok(expected.iter().all(|it| out.contains(it)).then_some(()))
    })
}

fn info(server: &Server) -> Result<String> {
    Ok(ask(&mut server.connect()?, "INFO changes")?
        .text()
        .unwrap()
        .into())
}

fn churn(client: &mut Client) -> Result<()> {
    for round in 0..4 {
        write(client, round * 400..(round + 1) * 400)?;
        ask(client, "SAVE")?;
    }
    Ok(())
}

#[test]
fn the_server_keeps_its_log_for_a_backup_and_shows_that_backup() -> Result<()> {
    for shards in [1, 2] {
        let (mut server, ports) = start_on_fixed_ports(shards, NO_RETENTION)?;
        let dir = &server.dir().to_owned();
        let args = format!("backup redis://{} backup", server.address());
        churn(&mut server.connect()?)?;
        let name = format!("backup:{}/backup", dir.display());
        assert_eq!(json(dir, &args)["consumer"], name);
        assert_eq!(restored(dir, "backup"), digests(&server, shards)?);

        server.restart()?;
        assert!(info(&server)?.contains(&format!("backup0:name={name},age_seconds=")));
        churn(&mut server.connect()?)?;
        if shards > 1 {
            move_slots(&mut server.connect_to(0)?, "0-4000", 1)?;
        }
        assert!(!info(&server)?.contains("lag_records=0,"));
        let then = jiff::Timestamp::now();
        assert_eq!(json(dir, &args)["gaps"], Value::Array(Vec::new()));
        assert_eq!(
            restored(dir, &format!("--until {then} backup")),
            digests(&server, shards)?
        );
        assert!(info(&server)?.contains("lag_records=0,"));
        // The consumer's own records do not keep an idle backup growing.
        text(dir, &args);
        assert_eq!(json(dir, &args)["copied_records"], 0);

        let mut http = TcpStream::connect((ports.first.ip(), ports.first.port() + shards + 1))?;
        http.write_all(b"GET /metrics HTTP/1.0\r\n\r\n")?;
        let mut metrics = String::new();
        http.read_to_string(&mut metrics)?;
        assert!(
            metrics.contains(&format!("ruvio_backup_age_seconds{{backup=\"{name}\"")),
            "{metrics}"
        );
        ask(
            &mut server.connect()?,
            &format!("CHANGES CONSUMER DELETE {name}"),
        )?;
        assert!(!info(&server)?.contains("backup"));
    }
    Ok(())
}

#[test]
fn following_outlasts_kills_of_the_server_and_of_the_tool() -> Result<()> {
    for shards in [1, 2] {
        let (mut server, _ports) = start_on_fixed_ports(shards, NO_RETENTION)?;
        let dir = &server.dir().to_owned();
        let args = format!(
            "backup redis://{} backup --follow --interval 100ms",
            server.address()
        );
        let follow = || {
            let mut follower = Background::start(&mut command(dir, &args))?;
            let mut lines = follower.lines();
            lines.next().unwrap();
            Result::Ok((follower, lines))
        };
        let mut follower = follow()?;
        for round in 0..6 {
            write(&mut server.connect()?, round * 300..(round + 1) * 300)?;
            ask(&mut server.connect()?, "SAVE")?;
            if round % 2 == 0 {
                server.restart()?;
            } else {
                drop(follower);
                follower = follow()?;
            }
            await_backup(dir, "backup", &digests(&server, shards)?)?;
        }
        write(&mut server.connect()?, 0..10)?;
        assert!(follower.0.terminate()?.success());
        assert_eq!(restored(dir, "backup"), digests(&server, shards)?);
        assert_eq!(
            json(dir, "inspect backup")["shards"][0]["restorable"]
                .as_array()
                .unwrap()
                .len(),
            1
        );
    }
    Ok(())
}

#[test]
fn a_wrong_login_or_address_gets_one_line_without_the_password() -> Result<()> {
    let server = start("--requirepass right-secret")?;
    let dir = server.dir();
    let address = server.address();
    let mut admin = server.connect()?;
    ask(&mut admin, "AUTH right-secret")?;
    ask(&mut admin, "ACL SETUSER app on >app-secret ~app:* +@all")?;
    let rules = "%R~* +ruvio|backup +changes|ack +changes|consumer|create +client|setname";
    ask(
        &mut admin,
        &format!("ACL SETUSER backup on >backup-secret {rules}"),
    )?;
    let closed = Ports::reserve(1)?;
    for (url, cause) in [
        (format!("redis://{address}"), "NOAUTH"),
        (format!("redis://:wrong-secret@{address}"), "WRONGPASS"),
        (format!("redis://app:app-secret@{address}"), "NOPERM"),
        (format!("redis://:right-secret@{}", closed.first), "refused"),
        (format!("redis://:right-secret@{address}/x"), "URL is wrong"),
        (format!("redis:/:right-secret@{address}"), "(redacted)@"),
    ] {
        let outcome = run(dir, &format!("backup {url} backup --follow"));
        let line = &outcome.errors;
        assert!(
            outcome.status > 0 && line.lines().count() == 1,
            "{outcome:?}"
        );
        assert!(line.contains(cause) && !line.contains("secret"), "{line}");
        assert!(!dir.join("backup").exists());
    }
    let mut backup = command(dir, &format!("backup redis://backup@{address} backup"));
    let outcome = Outcome::of(backup.env("REDISCLI_AUTH", "backup-secret"));
    assert!(
        outcome.status == 0 && outcome.errors.is_empty(),
        "{outcome:?}"
    );
    ask(&mut admin, "ACL SETUSER backup -changes|ack")?;
    let outcome = Outcome::of(&mut backup);
    assert!(
        outcome.status == 1 && outcome.errors.contains("NOPERM"),
        "{outcome:?}"
    );
    Ok(())
}

#[test]
fn a_backup_connects_over_tls_with_a_certificate_of_its_own() -> Result<()> {
    let files = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR"))?;
    let certified = rcgen::generate_simple_self_signed(["127.0.0.1".into()]).unwrap();
    let [cert, key] = ["cert", "key"].map(|name| files.path().join(name).display().to_string());
    std::fs::write(&cert, certified.cert.pem())?;
    std::fs::write(&key, certified.signing_key.serialize_pem())?;
    let server = start(&format!(
        "--tls-cert {cert} --tls-key {key} --tls-ca {cert} --tls-auth-clients yes"
    ))?;
    let url = format!("rediss://{}?tls-ca={cert}", server.address());
    assert_ne!(run(server.dir(), &format!("backup {url} backup")).status, 0);
    let report = json(
        server.dir(),
        &format!("backup {url}&tls-cert={cert}&tls-key={key} backup"),
    );
    assert!(report["consumer"].is_string());
    Ok(())
}

#[test]
fn a_replica_without_its_primary_does_not_pass_for_up_to_date() -> Result<()> {
    for shards in [1, 2] {
        let (mut primary, ports) = start_on_fixed_ports(shards, "")?;
        let flags = format!(
            "--replication-role replica --replication-primary {}",
            ports.first
        );
        let (mut replica, _ports) = start_on_fixed_ports(shards, &flags)?;
        let dir = &replica.dir().to_owned();
        let mut client = primary.connect()?;
        write(&mut client, 0..10)?;
        ask(&mut client, "WAIT 1 0")?;
        let early = (jiff::Timestamp::now(), digests(&primary, shards)?);
        let sources = [
            ("data".into(), "local"),
            (format!("redis://{}", replica.address()), "remote"),
        ];
        for (source, backup) in &sources {
            text(dir, &format!("backup {source} {backup}"));
            assert_eq!(
                restored(dir, &format!("--until {} {backup}", early.0)),
                early.1
            );
        }
        assert!(info(&replica)?.contains("backup0:name="));

        // The primary goes on under another address, where its replica does not find it.
        let moved = Ports::reserve(shards + 1)?;
        primary.args[1] = moved.first.to_string();
        primary.restart()?;
        write(&mut primary.connect()?, 10..20)?;
        let late = jiff::Timestamp::now();
        for (source, backup) in &sources {
            let outcome = run(dir, &format!("backup {source} {backup}"));
            assert!(
                outcome.status == 1 && outcome.out.contains("not up to date"),
                "{outcome:?}"
            );
        }
        replica.pause(true)?;
        assert!(run(dir, "backup data local").out.contains("not up to date"));
        replica.pause(false)?;
        // A directory that the server has written again says as much as the old one did.
        std::fs::remove_dir_all(dir.join("data"))?;
        poll("a new directory", || {
            let saved = ask(&mut replica.connect()?, "SAVE");
            Ok(saved.ok().filter(|_| dir.join("data/EXTENT").exists()))
        })?;
        replica.terminate()?;
        for source in ["local", "remote", "data"] {
            let outcome = run(dir, &format!("restore {source} out --until {late}"));
            assert!(
                outcome.status == 1 && outcome.errors.contains("does not cover"),
                "{outcome:?}"
            );
        }
    }
    Ok(())
}

/// A group is three managed members with two shards each, and one coordinator.
struct Group {
    members: Vec<(Server, Ports)>,
    coordinator: Server,
    _files: tempfile::TempDir,
}

impl Group {
    fn start(settings: &str) -> Result<Self> {
        let start =
            |_| start_on_fixed_ports(2, "--replication-role managed --wal-segment-bytes 64kb");
        let members: Vec<_> = (0..3).map(start).collect::<Result<_>>()?;
        let listed = Vec::from_iter(
            members
                .iter()
                .map(|it| format!("{{ address = '{}' }}", it.1.first)),
        );
        let port = Ports::reserve(1)?;
        let files = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR"))?;
        let path = files.path().join("coordinator.toml");
        let address = port.first;
        let text = format!(
            "id = 1\nlisten = '{address}'\npeers = ['1@{address}']\ndata_dir = 'state'\n\
             ping_interval_ms = 100\n{settings}\n[[groups]]\nname = 'main'\nmembers = [{}]\n",
            listed.join(", ")
        );
        std::fs::write(&path, text)?;
        let group = Self {
            members,
            coordinator: Server::start(
                SERVER,
                ["coordinator", "--config", path.to_str().unwrap()],
            )?,
            _files: files,
        };
        group.await_primary("3/3,state=ok").map(|_| group)
    }

    /// Waits for this state, and returns the index of the primary.
    fn await_primary(&self, state: &str) -> Result<usize> {
        poll(state, || {
            let info = ask(&mut self.coordinator.connect()?, "INFO")?;
            let info = info.text().unwrap();
            let is_named =
                |it: &(Server, Ports)| info.contains(&format!("primary={},", it.1.first));
            let takes_writes = |index: &usize| {
                self.members[*index]
                    .0
                    .connect()
                    .and_then(|mut it| ask(&mut it, "DEL none"))
                    .is_ok()
            };
            Ok(self
                .members
                .iter()
                .position(is_named)
                .filter(|_| info.contains(state))
                .filter(takes_writes))
        })
    }
}

#[test]
fn a_groups_backup_follows_a_switchover_and_a_failover_in_one_chain() -> Result<()> {
    let mut group = Group::start("down_after_ms = 2000")?;
    let dir = &group.coordinator.dir().to_owned();
    let closed = Ports::reserve(1)?;
    let url = format!(
        "redis+sentinel://{},{}/main",
        closed.first,
        group.coordinator.address()
    );
    let mut follower = Background::start(&mut command(
        dir,
        &format!("backup {url} backup --follow --interval 200ms"),
    ))?;
    let mut lines = follower.lines();
    lines.next().unwrap();
    let mut primary = 0;
    let mut states = Vec::new();
    for round in 0..3 {
        let server = &group.members[primary].0;
        write(&mut server.connect()?, round * 100..(round + 1) * 100)?;
        let state = (jiff::Timestamp::now(), digests(server, 2)?);
        poll("the backup to cover the time", || {
            let dump = run(
                dir,
                &format!("restore backup probe{round} --until {}", state.0),
            );
            Ok((dump.status == 0).then_some(()))
        })?;
        states.push(state);
        if round == 0 {
            ask(
                &mut group.coordinator.connect()?,
                "COORDINATOR FAILOVER main",
            )?;
            primary = group.await_primary("3/3,state=ok")?;
        } else if round == 1 {
            group.members[primary].0.kill()?;
            primary = group.await_primary("2/3,state=degraded")?;
        }
    }
    assert!(follower.terminate()?.success());
    for (time, expected) in states {
        assert_eq!(restored(dir, &format!("--until {time} backup")), expected);
    }
    let inspection = json(dir, "inspect backup");
    assert!(inspection["generations"].as_array().unwrap().len() >= 3);
    assert_eq!(
        inspection["shards"][0]["restorable"]
            .as_array()
            .unwrap()
            .len(),
        1
    );
    assert!(info(&group.members[primary].0)?.contains("cdc_consumer0:name=backup:"));
    Ok(())
}

#[test]
fn a_write_that_its_group_has_not_committed_is_in_no_backup() -> Result<()> {
    let group = Group::start("down_after_ms = 300000")?;
    let primary = &group.members[0].0;
    let dir = primary.dir();
    write(&mut primary.connect()?, 0..10)?;
    let committed = digests(primary, 2)?;
    for (replica, _) in &group.members[1..] {
        replica.pause(true)?;
    }
    let mut client = primary.connect()?;
    ask(&mut client, "CLIENT DURABILITY REPLICAS 0")?;
    ask(&mut client, "SET uncommitted 1")?;
    ask(&mut client, "WAITAOF 1 0 0")?;
    for (source, backup) in [
        ("data".into(), "local"),
        (format!("redis://{}", primary.address()), "remote"),
    ] {
        let outcome = run(dir, &format!("backup {source} {backup}"));
        assert_eq!(outcome.status, 1, "{outcome:?}");
        assert_eq!(restored(dir, backup), committed);
    }
    Ok(())
}
