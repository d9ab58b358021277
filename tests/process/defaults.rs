//! These tests cover the default settings, and what a server does with a wrong data directory.

use std::fs;

use super::*;
use crate::shards::expect;
use crate::support::ports::Ports;

fn start_with_defaults(flags: &str) -> Result<Server> {
    let flags = format!("--address 127.0.0.1:0 {flags}");
    Server::start(RUVIO, flags.split_whitespace())
}

#[track_caller]
fn assert_has(text: impl ToString, part: &str) {
    let text = text.to_string();
    assert!(text.contains(part), "{part:?} is not in {text}");
}

#[test]
fn by_default_writes_are_synced_and_the_log_says_where() -> Result<()> {
    let mut server = start_with_defaults("")?;
    let home = server.dir().canonicalize()?.display().to_string();
    assert_has(server.log()?, "durability always, and no settings file");
    assert_has(
        server.log()?,
        &format!("new, empty database in {home}/data"),
    );
    let mut client = server.connect()?;
    expect(&mut client, "SET key value => OK");
    assert_eq!(
        ask(&mut client, "CONFIG GET appendfsync")?,
        Reply::Array(vec![Reply::bulk("appendfsync"), Reply::bulk("always")])
    );

    fs::write(server.dir().join("ruvio.toml"), "")?;
    server.restart()?;
    assert_has(server.log()?, &format!("settings file {home}/ruvio.toml"));
    assert_has(server.log()?, &format!("existing database in {home}/data"));
    expect(&mut server.connect()?, "GET key => value");
    Ok(())
}

#[test]
fn by_default_a_script_may_build_its_keys_but_keeps_to_its_slot() -> Result<()> {
    let server = start("")?;
    expect(
        &mut server.connect()?,
        r#"EVAL "return redis.call('SET','k','v')" 0 => OK"#,
    );
    let server = start("--shards 2")?;
    expect(
        &mut server.connect()?,
        r#"EVAL "return redis.call('SET',KEYS[1]..':job','v')" 1 {a} => OK
           EVAL "return redis.call('SET','{b}','v')" 1 {a} => CROSSSLOT"#,
    );
    Ok(())
}

#[test]
fn the_memory_profile_refuses_a_named_directory_with_data() -> Result<()> {
    let mut server = start_with_defaults("--data-dir kept")?;
    server.args.extend(["--durability".into(), "memory".into()]);
    let error = server.restart().unwrap_err();
    assert_has(&error, "exit status: 2");
    assert_has(&error, "--data-dir: kept holds data");

    fs::remove_dir_all(server.dir().join("kept"))?;
    server.restart()?;
    assert_has(server.log()?, "nothing is stored in kept");
    assert!(!server.dir().join("kept").exists());
    Ok(())
}

#[test]
fn only_the_last_directory_of_the_path_is_created() -> Result<()> {
    let home = tempfile::tempdir()?;
    let volume = home.path().join("volume");
    let data = format!("{}/data", volume.display());
    let settings = home.path().join("coordinator.toml");
    let ports = Ports::reserve(1)?;
    let address = ports.first;
    let text = format!(
        "id = 1\nlisten = '{address}'\npeers = ['1@{address}']\ndata_dir = '{data}'\n\
         [[groups]]\nname = 'main'\nmembers = [{{ address = '127.0.0.1:2' }}, {{ address = '127.0.0.1:3' }}]"
    );
    fs::write(&settings, text)?;
    for started in [
        start_with_defaults(&format!("--data-dir {data}")),
        Server::start(
            RUVIO,
            ["coordinator", "--config", settings.to_str().unwrap()],
        ),
    ] {
        let error = started.err().unwrap();
        assert_has(error, &format!("{} does not exist", volume.display()));
        assert!(!volume.exists());
    }
    fs::create_dir(&volume)?;
    start_with_defaults(&format!("--data-dir {data}")).map(drop)
}

#[test]
fn an_error_about_the_default_directory_names_the_remedies() -> Result<()> {
    let first = start_with_defaults("")?;
    let other = tempfile::tempdir()?;
    fs::create_dir(other.path().join("data"))?;
    fs::write(other.path().join("data/sales.csv"), "")?;
    for (home, cause) in [
        (first.dir(), "is in use by another process"),
        (other.path(), "is not a Ruvio data directory"),
        // Not even root can create a directory there.
        ("/proc".as_ref(), "/proc/data"),
    ] {
        let home = home.to_str().unwrap();
        let started = Server::start("env", ["-C", home, RUVIO, "--address", "127.0.0.1:0"]);
        let error = started.err().unwrap();
        assert_has(&error, cause);
        assert_has(&error, "--durability memory stores nothing");
    }
    Ok(())
}
