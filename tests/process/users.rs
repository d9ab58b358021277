//! These tests cover users, the ACL file, and closing other clients' connections.

use std::os::unix::fs::PermissionsExt;

use super::*;
use crate::shards::{block, expect, send, show};

fn logged_in(server: &Server, shard: u16, login: &str) -> Result<Client> {
    let mut client = server.connect_to(shard)?;
    expect(&mut client, &format!("AUTH {login} => OK"));
    Ok(client)
}

#[test]
fn the_file_is_read_at_the_start_saved_and_read_again() -> Result<()> {
    let file = tempfile::NamedTempFile::new_in(env!("CARGO_TARGET_TMPDIR"))?;
    let text = "\u{feff}# Staging\r\nuser default off\r\nuser admin on >sesame ~* &* +@all\r\n";
    std::fs::write(&file, text)?;
    let mut server = start(&format!("--shards 2 --aclfile {}", file.path().display()))?;
    expect(&mut server.connect()?, "PING => NOAUTH");
    let mut admin = logged_in(&server, 0, "admin sesame")?;
    expect(
        &mut admin,
        "ACL SETUSER app on >word %R~{a}* +get (~{b}* +@write -del) => OK\nACL SAVE => OK",
    );
    let listed = ask(&mut admin, "ACL LIST")?;
    assert!(!std::fs::read_to_string(&file)?.contains("sesame"));

    server.restart()?;
    let mut admin = logged_in(&server, 0, "admin sesame")?;
    assert_eq!(ask(&mut admin, "ACL LIST")?, listed);
    let mut apps = [
        logged_in(&server, 0, "app word")?,
        logged_in(&server, 1, "app word")?,
    ];
    for app in &mut apps {
        expect(
            app,
            "GET {a} => nil\nSET {a} 1 => NOPERM\nSET {b} 1 => OK\nGET {b} => NOPERM",
        );
    }
    std::fs::write(&file, format!("{text}user x +gte"))?;
    assert!(show(ask(&mut admin, "ACL LOAD")?).contains("line 4"));
    expect(&mut apps[1], "GET {a} => nil");
    std::fs::write(&file, text)?;
    expect(&mut admin, "ACL LOAD => OK\nACL USERS => [admin default]");
    for app in &mut apps {
        assert_closed(app);
    }

    std::fs::write(&file, "user default on nopass")?;
    let failure = start(&format!(
        "--address 0.0.0.0:0 --aclfile {}",
        file.path().display()
    ));
    assert!(
        failure
            .err()
            .unwrap()
            .to_string()
            .contains("needs a password")
    );
    Ok(())
}

#[test]
fn a_feed_has_only_its_users_keys_and_ends_with_the_permission() -> Result<()> {
    let server = start("--durability everysec")?;
    let mut admin = server.connect()?;
    expect(
        &mut admin,
        "ACL SETUSER u on nopass %R~open* %W~* &a &b +@changes +@pubsub +ping => OK\nMSET secret 1 open 1 => OK\nSAVE => OK",
    );
    let [mut feed, mut on_a, mut on_b] = [(); 3].map(|()| logged_in(&server, 0, "u any").unwrap());
    ask(&mut feed, "CHANGES SUBSCRIBE FROM SNAPSHOT EFFECTS")?;
    expect(&mut admin, "SET secret 2 => OK\nSET open:last 2 => OK");
    let mut seen = String::new();
    while !seen.contains("open:last") {
        seen += &show(feed.receive()?);
    }
    assert!(
        seen.contains("SET open 1") && !seen.contains("secret"),
        "{seen}"
    );

    ask(&mut on_a, "SUBSCRIBE a")?;
    ask(&mut on_b, "SUBSCRIBE b")?;
    expect(&mut admin, "ACL SETUSER u resetchannels &a => OK");
    assert_closed(&mut on_b);
    expect(&mut on_a, "PING => [pong ]");
    poll("the feed to end", || Ok(feed.receive().err().map(drop)))
}

#[test]
fn a_killed_connection_runs_nothing_more_on_any_shard() -> Result<()> {
    let server = start("--shards 2")?;
    let [mut admin, mut blocked, mut held] =
        [0, 1, 1].map(|shard| server.connect_to(shard).unwrap());
    block(&mut blocked, "BLPOP {b} 0", &mut admin)?;
    expect(&mut admin, "CLIENT PAUSE 600000 WRITE => OK");
    send(&mut held, "PING\r\nSET {c} 1")?;
    held.receive()?;
    let list = show(ask(&mut admin, "CLIENT LIST")?);
    assert_eq!(list.matches("flags=b").count(), 2, "{list}");
    expect(
        &mut admin,
        "CLIENT KILL TYPE normal => 2\nCLIENT UNPAUSE => OK",
    );
    assert_closed(&mut blocked);
    assert_closed(&mut held);
    let mut other = server.connect_to(1)?;
    poll("both to be gone", || {
        Ok((crate::changes::info(&mut other, "connected_clients")? == "1").then_some(()))
    })?;
    expect(
        &mut admin,
        "RPUSH {b} x => 1\nLLEN {b} => 1\nGET {c} => nil",
    );
    Ok(())
}

#[test]
fn a_pause_keeps_no_connection_whose_client_has_gone() -> Result<()> {
    let server = start("")?;
    let mut admin = server.connect()?;
    let mut held = server.connect()?;
    expect(&mut admin, "CLIENT PAUSE 600000 WRITE => OK");
    send(&mut held, "PING\r\nSET a 1")?;
    held.receive()?;
    drop(held);
    poll("it to be gone", || {
        Ok((crate::changes::info(&mut admin, "connected_clients")? == "1").then_some(()))
    })?;
    expect(&mut admin, "CLIENT UNPAUSE => OK\nGET a => nil");
    Ok(())
}

#[test]
fn stored_files_are_private_whatever_the_umask() -> Result<()> {
    let script = "umask 0 && exec \"$0\" --address 127.0.0.1:0 --durability always --shards 2";
    let server = Server::start("sh", ["-c", script, RUVIO])?;
    expect(&mut server.connect()?, "SET a 1 => OK\nSAVE => OK");
    let mut paths = vec![server.dir().join("data")];
    let mut count = 0;
    while let Some(path) = paths.pop() {
        // A temporary file may have been removed meanwhile.
        if let Ok(metadata) = path.metadata() {
            assert_eq!(metadata.permissions().mode() & 0o077, 0, "{path:?}");
            paths.extend(
                path.read_dir()
                    .into_iter()
                    .flatten()
                    .flatten()
                    .map(|entry| entry.path()),
            );
            count += 1;
        }
    }
    assert!(count >= 7);
    Ok(())
}

/// Creates a file that everyone may read.
fn public_file(text: &str) -> Result<tempfile::NamedTempFile> {
    let file = tempfile::NamedTempFile::new_in(env!("CARGO_TARGET_TMPDIR"))?;
    std::fs::write(&file, text)?;
    std::fs::set_permissions(&file, std::fs::Permissions::from_mode(0o644))?;
    Ok(file)
}

fn text_and_mode(file: &tempfile::NamedTempFile) -> Result<(String, u32)> {
    let mode = file.path().metadata()?.permissions().mode() & 0o777;
    Ok((std::fs::read_to_string(file)?, mode))
}

#[test]
fn without_a_line_the_default_user_is_off_unless_requirepass_is_set() -> Result<()> {
    let admin_line = "user admin on >sesame ~* &* +@all\n";
    let file = public_file(admin_line)?;
    let mut server = start(&format!("--shards 2 --aclfile {}", file.path().display()))?;
    let is_off = "GET a => NOAUTH\nAUTH word => WRONGPASS\nAUTH default any => WRONGPASS";
    expect(&mut server.connect()?, is_off);
    assert!(server.log()?.contains("the default user is off"));

    let mut admin = logged_in(&server, 0, "admin sesame")?;
    expect(
        &mut admin,
        "CONFIG SET requirepass word => OK\nACL LOAD => OK",
    );
    expect(&mut logged_in(&server, 1, "word")?, "SET a 1 => OK");
    expect(
        &mut admin,
        "CONFIG SET requirepass '' => OK\nACL SAVE => OK",
    );
    expect(&mut server.connect_to(1)?, is_off);
    let (text, mode) = text_and_mode(&file)?;
    assert_eq!((text.contains("default"), mode), (false, 0o600));

    std::fs::write(&file, format!("{admin_line}user default on nopass +ping"))?;
    expect(&mut admin, "ACL LOAD => OK");
    let mut stranger = server.connect()?;
    expect(&mut stranger, "PING => PONG");
    std::fs::write(&file, admin_line)?;
    expect(&mut admin, "ACL LOAD => OK");
    expect(&mut server.connect()?, is_off);
    assert_ne!(show(ask(&mut stranger, "PING")?), "PONG");

    server.args.extend(["--requirepass".into(), "word".into()]);
    server.restart()?;
    expect(
        &mut server.connect()?,
        "GET a => NOAUTH\nAUTH word => OK\nGET a => nil",
    );
    Ok(())
}

#[test]
fn a_password_from_a_flag_or_variable_is_never_saved_and_another_only_in_private() -> Result<()> {
    let settings = public_file("")?;
    let users = public_file("user default on ~* &* +@all")?;
    let command = format!(
        "RUVIO_REQUIREPASS=from-variable {RUVIO} --address 127.0.0.1:0 --durability memory \
         --replication-password from-flag --config {} --aclfile {}",
        settings.path().display(),
        users.path().display()
    );
    let server = Server::start("env", command.split(' '))?;
    let mut client = logged_in(&server, 0, "from-variable")?;
    expect(&mut client, "CONFIG REWRITE => OK\nACL SAVE => OK");
    let (text, mode) = text_and_mode(&settings)?;
    assert!(text.contains("memory") && !text.contains("from-"), "{text}");
    assert_eq!(mode, 0o644);
    assert!(!text_and_mode(&users)?.0.contains('#'));

    expect(
        &mut client,
        "CONFIG SET requirepass chosen => OK\nCONFIG REWRITE => OK\nACL SAVE => OK",
    );
    let (text, mode) = text_and_mode(&settings)?;
    assert!(text.contains("chosen") && !text.contains("from-"), "{text}");
    assert_eq!(mode, 0o600);
    assert!(text_and_mode(&users)?.0.contains('#'));
    assert!(!server.log()?.contains("from-"));
    Ok(())
}

#[test]
fn a_coordinator_does_not_quote_a_password_that_lacks_its_quotes() -> Result<()> {
    for key in ["secret", "auth"] {
        let file = public_file(&format!("id = 1\n{key} = 31337"))?;
        let args = ["coordinator", "--config", file.path().to_str().unwrap()];
        let error = Server::start(RUVIO, args).err().unwrap().to_string();
        assert!(
            error.ends_with("line 2: expected text, in quotes\n"),
            "{error}"
        );
    }
    Ok(())
}
