//! These tests load settings from every source, rewrite the file, and compare the manual with the
//! declarations.

use std::ffi::OsString;
use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::PathBuf;

use tracing::Level;

use super::units::{GIB, MIB};
use super::*;

/// A settings file in a directory of its own.
struct Sample {
    directory: tempfile::TempDir,
    path: PathBuf,
}

impl Sample {
    fn new(text: &str) -> Self {
        let directory = tempfile::tempdir().unwrap();
        let path = directory.path().join("ruvio.toml");
        fs::write(&path, text).unwrap();
        Self { directory, path }
    }

    /// Loads the settings. In an error, the file's path is replaced by `FILE`.
    fn load(&self, env: &[(&str, &str)], flags: &str) -> Result<LoadedConfig, String> {
        let path = self.path.to_str().unwrap();
        let args = ["ruvio"].into_iter().chain(flags.split_whitespace());
        let env = [env, &[("RUVIO_CONFIG", path)]].concat();
        let variable = |name: &str| Some(env.iter().find(|(known, _)| *known == name)?.1.into());
        load(args.map(OsString::from), variable)
            .map_err(|error| error.to_string().replace(path, "FILE"))
    }

    fn text(&self) -> String {
        fs::read_to_string(&self.path).unwrap()
    }
}

fn from_file(text: &str) -> Result<Config, String> {
    Ok(Sample::new(text).load(&[], "")?.config)
}

fn from_flags(flags: &str) -> Result<Config, String> {
    Ok(Sample::new("").load(&[], flags)?.config)
}

/// Returns a configuration that differs from the defaults wherever it can.
fn unusual_config() -> Config {
    Config {
        address: "[::]:7000".parse().unwrap(),
        shards: 3,
        advertised_host: "db.example".into(),
        advertised_port: 7100,
        strict_slots: true,
        cluster_group: Some("b-2".into()),
        cluster_topology: Some(
            concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/one group.toml").into(),
        ),
        log_level: Level::WARN,
        log_format: LogFormat::Json,
        metrics_address: "[::1]:9121".parse().ok(),
        slowlog_log_slower_than: None,
        slowlog_max_len: 0,
        databases: 256,
        max_key_bytes: 1024,
        max_value_bytes: 512 << 20,
        max_request_bytes: 1 << 20,
        max_reply_bytes: 2 << 20,
        maxmemory_clients: Some(1),
        max_connections: 1,
        timeout: 5,
        tcp_keepalive: 0,
        pubsub_buffer_bytes: 1024,
        requirepass: Some("-\"it's\\ \u{e9}\n".into()),
        aclfile: Some("users.acl".into()),
        ignore_stored_default_user: true,
        replication_user: "copier".into(),
        tls_cert: Some("cert.pem".into()),
        tls_key: Some("key.pem".into()),
        tls_ca: Some("ca.pem".into()),
        tls_auth_clients: true,
        durability: Durability::Everysec,
        data_dir: "/var/lib/my data".into(),
        wal_sync_interval_ms: 1,
        snapshot_interval_ms: 0,
        wal_segment_bytes: 4096,
        cdc_retain_bytes: 0,
        cdc_max_pinned_bytes: 1,
        notify_keyspace_events: EventClasses::KEYEVENT | EventClasses::STRING,
        max_shard_bytes: 1,
        maxmemory: 1 << 40,
        maxmemory_policy: Eviction::VolatileTtl,
        script_max_time_ms: 1,
        script_max_memory_bytes: 1 << 20,
        script_undeclared_keys: false,
        replication_role: ReplicationRole::Replica,
        replication_primary: "[::1]:7".parse().ok(),
        replication_password: Some("other".into()),
        replication_listen: "0.0.0.0:7200".parse().ok(),
        min_replicas_to_write: 2,
        min_replicas_max_lag: 3,
        primary_lease: false,
    }
}

#[test]
fn nothing_given_means_the_defaults() {
    let loaded = load(["ruvio".into()], |_| None).unwrap();
    assert_eq!(loaded.config, Config::default());
    assert!(loaded.file.is_none() && loaded.origins.is_empty());
}

#[test]
fn every_setting_can_come_from_every_source() {
    let config = unusual_config();
    let text = |setting: &Setting| OsString::from((setting.to_text)(&config));

    let flags = SETTINGS.iter();
    let flags = flags.flat_map(|setting| [format!("--{}", setting.name).into(), text(setting)]);
    let args = ["ruvio".into()].into_iter().chain(flags);
    assert_eq!(load(args, |_| None).unwrap().config, config);

    let env = |name: &str| {
        SETTINGS
            .iter()
            .find(|setting| setting.variable == name)
            .map(text)
    };
    assert_eq!(load(["ruvio".into()], env).unwrap().config, config);

    let sample = Sample::new("");
    rewrite(&config, &ExternalPasswords::default(), &sample.path).unwrap();
    assert_eq!(from_file(&sample.text()), Ok(config));
}

#[test]
fn later_sources_win() {
    let sample = Sample::new("[protocol]\ndatabases = 2");
    let databases = |env, flags| sample.load(env, flags).unwrap().config.databases;
    let env = [("RUVIO_DATABASES", "3")];
    assert_eq!(databases(&[], ""), 2);
    assert_eq!(databases(&env, ""), 3);
    assert_eq!(databases(&env, "--databases 4 --databases=5"), 5);

    let other = Sample::new("protocol.databases = 6");
    let flag = format!("--config {}", other.path.display());
    let loaded = sample.load(&[], &flag).unwrap();
    assert_eq!(
        (loaded.config.databases, loaded.file),
        (6, Some(other.path))
    );
}

#[test]
fn sizes_are_spelled_as_in_redis() {
    for (text, bytes) in [
        ("4096", 4096),
        ("1k", 1000),
        ("1kb", 1024),
        ("512mb", 512 * MIB),
        ("512 MB", 512 * MIB),
        ("2GiB", 2 * GIB),
        ("1.5gib", 1536 * MIB),
    ] {
        let config = from_file(&format!("persistence.cdc_retain_bytes = '{text}'"));
        assert_eq!(config.unwrap().cdc_retain_bytes, bytes, "{text}");
    }
}

#[test]
fn a_switch_takes_the_usual_words_or_none() {
    for (words, expected) in [(" YES true on 1", true), ("no False off 0", false)] {
        for word in words.split(' ') {
            let config = from_flags(&format!("--strict-slots {word} --databases 1"));
            assert_eq!(config.unwrap().strict_slots, expected, "{word}");
        }
    }
}

#[test]
fn a_file_from_windows_reads_the_same() {
    let config = from_file("\u{feff}[persistence]\r\nprofile = \"Everysec\"\r\n").unwrap();
    assert_eq!(config.durability.to_string(), "everysec");
}

#[test]
fn errors_in_flags_and_variables_name_source_value_and_cause() {
    for case in [
        "--shards 129 => --shards: invalid value '129': expected an integer from 1 to 128",
        "--shards 3 --address 127.0.0.1:65534 => --address: 3 shards need the ports from 65534 on, past 65535",
        "--advertised-host db:1 => --advertised-host: invalid value 'db:1': expected a host name or an IP address, without a port",
        "--databases -1 => --databases: invalid value '-1': expected an integer from 1 to 256",
        "--max-key-bytes 1023 => --max-key-bytes: invalid value '1023': expected a size from 1KiB to 512MiB",
        "--wal-segment-bytes 2gb => --wal-segment-bytes: invalid value '2gb': expected a size from 4KiB to 1GiB",
        "--wal-sync-interval-ms 0 => --wal-sync-interval-ms: invalid value '0': expected an integer from 1 to 4294967295",
        "--tls-cert a => --tls-cert: it needs tls-key",
        "--tls-ca a => --tls-ca: it needs tls-cert",
        "--tls-cert a --tls-key b --tls-auth-clients => --tls-auth-clients: it needs tls-ca",
        "--data-dir= => --data-dir: invalid value '': expected a path",
    ] {
        let (flags, error) = case.split_once(" => ").unwrap();
        assert_eq!(from_flags(flags).unwrap_err(), error);
    }
    let loaded = Sample::new("").load(&[("RUVIO_DURABILITY", "aof")], "");
    assert_eq!(
        loaded.unwrap_err(),
        "RUVIO_DURABILITY: invalid value 'aof': expected one of memory, snapshot, everysec, always"
    );
}

#[test]
fn errors_in_the_file_name_the_line() {
    for case in [
        "\n[protocol]\ndatabases = 257 => line 3: protocol.databases: invalid value '257': expected an integer from 1 to 256",
        "protocol = { databases = 1.5 } => line 1: protocol.databases: unexpected float: expected an integer from 1 to 256",
        "[memory]\r\nlimit = 1 => line 2: unknown key memory.limit",
        "[persistence]\nprofiel = 'always' => line 2: unknown key persistence.profiel; write profile under [persistence]",
        "[persistance]\nprofile = 'always' => line 2: unknown key persistance.profile; write profile under [persistence]",
        "adress = '[::1]:1' => line 1: unknown key adress; write address above the first table",
        "durability = 'always' => line 1: unknown key durability; write profile under [persistence]",
        "[protocol]\nlog-level = 'warn' => line 2: unknown key protocol.log-level; write log_level above the first table",
        "[security.requirepass] => line 1: security.requirepass: unexpected table: expected text, in quotes",
    ] {
        let (text, error) = case.split_once(" => ").unwrap();
        assert_eq!(from_file(text).unwrap_err(), format!("FILE, {error}"));
    }
}

#[test]
fn another_encoding_is_named_with_its_line() {
    let sample = Sample::new("");
    for (bytes, line) in [(&b"shards = 1\n# caf\xe9"[..], 2), (b"\xff\xfes\0h\0", 1)] {
        fs::write(&sample.path, bytes).unwrap();
        let expected =
            format!("FILE, line {line}: it is not UTF-8. Save the file in that encoding");
        assert_eq!(sample.load(&[], "").unwrap_err(), expected);
    }
}

#[test]
fn a_named_file_must_exist() {
    let sample = Sample::new("");
    fs::remove_file(&sample.path).unwrap();
    let error = sample.load(&[], "").unwrap_err();
    assert!(error.starts_with("cannot read FILE: "), "{error}");
}

#[test]
fn help_version_and_wrong_flags_are_left_to_clap() {
    for (flag, exit_code) in [("--help", 0), ("--version", 0), ("--port", 2)] {
        let loaded = load(["ruvio".into(), flag.into()], |_| None);
        assert!(matches!(loaded, Err(ConfigError::Usage(usage)) if usage.exit_code() == exit_code));
    }
}

#[test]
fn the_password_is_never_shown() {
    for value in ["31337", "x31337", "'31337", "['31337']", "'1' 31337"] {
        let error = from_file(&format!("[security]\nrequirepass = {value}")).unwrap_err();
        assert!(error.starts_with("FILE, line 2: "), "{error}");
        assert!(!error.contains("31337"), "{error}");
    }
    for flags in [
        "--requirepass two 31337",
        "requirepass=31337",
        "--requirepas=31337",
        "--replication-primary redis://:31337@db:1",
    ] {
        let error = from_flags(flags).unwrap_err();
        assert!(!error.contains("31337"), "{error}");
    }
    let help = Sample::new("").load(&[("RUVIO_REQUIREPASS", "31337")], "--help");
    assert!(!help.unwrap_err().contains("31337"));
    let config = from_flags("--requirepass --31337").unwrap();
    assert_eq!(config.requirepass.as_deref(), Some("--31337"));
    assert!(!format!("{config:?}").contains("31337"));
}

#[test]
fn a_misspelled_variable_is_refused_unless_its_setting_is_given() {
    let check = |name: &str, flags| {
        let loaded = Sample::new("").load(&[], flags).unwrap();
        check_variables(&loaded, [name.into()]).map_err(|error| error.to_string())
    };
    assert_eq!(
        check("RUVIO_DATADIR", "").unwrap_err(),
        "RUVIO_DATA_DIR: it is not set, but RUVIO_DATADIR is. Correct that name, or unset it"
    );
    assert!(check("RUVIO_REQUIRE_PASS", "").is_err());
    assert!(check("RUVIO_DATADIR", "--data-dir here").is_ok());
    for name in ["RUVIO_PORT", "RUVIO_PASSWORD", "RUVIO_URL", "RUVIO_TLS_CA"] {
        assert!(check(name, "").is_ok(), "{name}");
    }
}

#[test]
fn only_loopback_can_do_without_a_password() {
    for address in ["127.0.0.2:1", "[::1]:1", "[::ffff:127.0.0.1]:1"] {
        assert!(from_flags(&format!("--address {address}")).is_ok());
    }
    assert!(from_flags("--address 0.0.0.0:1 --requirepass x").is_ok());
    assert_eq!(
        from_flags("--address 0.0.0.0:1 --requirepass=").unwrap_err(),
        "--address: 0.0.0.0:1 is not a loopback address, so it needs a password (requirepass)"
    );
}

#[test]
fn rewrite_changes_only_the_values_that_differ() {
    let text = "\
        # Staging\n\
        protocol = { max_value_bytes = '1MB' }\n\n\
        [connections]\n\
        # One for each worker\n\
        max_global   = 5 # and no more\n";
    let sample = Sample::new(text);
    let loaded = sample.load(&[], "--max-connections 7 --aclfile x").unwrap();
    rewrite(
        &loaded.config,
        &ExternalPasswords::of(&loaded),
        &sample.path,
    )
    .unwrap();
    let expected = text.replace('5', "7") + "\n[security]\naclfile = \"x\"\n";
    assert_eq!(sample.text(), expected);
}

#[test]
fn rewrite_handles_every_style_of_table() {
    for text in [
        "protocol = { databases = 2 }\nsecurity = {}",
        "protocol.databases = 2\nsecurity.requirepass = 'old'",
        "[persistence]\n[security]\nrequirepass = 'old' # no line break follows",
    ] {
        let sample = Sample::new(text);
        for config in [unusual_config(), Config::default()] {
            rewrite(&config, &ExternalPasswords::default(), &sample.path).unwrap();
            assert_eq!(from_file(&sample.text()), Ok(config), "{text}");
        }
    }
}

#[test]
fn rewrite_keeps_permissions_and_links_and_leaves_no_temporary_file() {
    let sample = Sample::new("");
    let directory = sample.directory.path();
    let link = directory.join("link.toml");
    symlink(&sample.path, &link).unwrap();
    fs::set_permissions(&sample.path, fs::Permissions::from_mode(0o640)).unwrap();
    fs::write(directory.join("ruvio.toml.rewriting"), "from a crash").unwrap();

    let config = from_flags("--shards 2").unwrap();
    rewrite(&config, &ExternalPasswords::default(), &link).unwrap();
    assert_eq!(from_file(&sample.text()), Ok(config));
    assert!(link.is_symlink());
    let mode = fs::metadata(&sample.path).unwrap().permissions().mode();
    assert_eq!(mode & 0o777, 0o640);
    assert_eq!(fs::read_dir(directory).unwrap().count(), 2);
}

#[test]
fn rewrite_leaves_a_file_that_it_cannot_understand() {
    for text in ["[security", "security = 5"] {
        let sample = Sample::new(text);
        assert!(
            rewrite(
                &unusual_config(),
                &ExternalPasswords::default(),
                &sample.path
            )
            .is_err()
        );
        assert_eq!(sample.text(), text);
    }
}

const MANUAL: &str = include_str!("../../docs/CONFIGURATION.md");

#[test]
fn the_manual_lists_the_settings_as_declared() {
    let mut table = "| Flag | Variable | Key in the file | Default | Values | Meaning |\n\
                     |---|---|---|---|---|---|\n"
        .to_owned();
    for setting in SETTINGS {
        let Setting {
            name,
            variable,
            key,
            ..
        } = setting;
        table += &format!(
            "| `--{name}`{} | `{variable}` | `{key}` | {} | {} | {} |\n",
            if setting.is_live { " (live)" } else { "" },
            setting.default_text(),
            setting.expected(),
            setting.help()
        );
    }
    assert!(
        MANUAL.contains(&format!("\n{table}\n")),
        "docs/CONFIGURATION.md should have this table:\n{table}"
    );
}

#[test]
fn the_manuals_example_loads() {
    let (_, rest) = MANUAL.split_once("```toml").unwrap();
    let config = from_file(rest.split_once("```").unwrap().0).unwrap();
    assert_eq!(config.durability, Durability::Everysec);
}

#[test]
fn the_file_in_deploy_loads_with_and_without_its_examples() {
    let text = include_str!("../../deploy/ruvio.toml");
    assert_eq!(from_file(text).unwrap().durability, Durability::Always);
    let with_examples = text.lines().map(|line| {
        line.strip_prefix('#')
            .filter(|comment| comment.contains(" = "))
            .unwrap_or(line)
    });
    assert!(
        from_file(&Vec::from_iter(with_examples).join("\n"))
            .unwrap()
            .tls_auth_clients
    );
}
