//! These tests cover TLS on every kind of port and link.

use std::io::Read;
use std::net::{SocketAddr, TcpStream};
use std::sync::{Arc, Mutex};

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::{ClientConfig, ClientConnection, RootCertStore, StreamOwned};

use super::*;
use crate::failover::{LONG_SCRIPT, info_field};
use crate::shards::{expect, send, show};
use crate::support::ports::Ports;

/// This directory holds a certificate authority, and a certificate that it has issued for one host.
pub struct Certificates(tempfile::TempDir);

impl Certificates {
    pub fn new(host: &str) -> Result<Self> {
        let files = Self(tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR"))?);
        files.renew(host).map(|()| files)
    }

    fn renew(&self, host: &str) -> Result<()> {
        let mut authority = CertificateParams::default();
        authority.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        authority
            .distinguished_name
            .push(DnType::CommonName, "authority");
        let authority =
            CertifiedIssuer::self_signed(authority, KeyPair::generate().unwrap()).unwrap();
        let key = KeyPair::generate().unwrap();
        let cert = CertificateParams::new([host.into()])
            .unwrap()
            .signed_by(&key, &authority)
            .unwrap();
        std::fs::write(self.path("ca"), authority.pem())?;
        std::fs::write(self.path("cert"), cert.pem())?;
        std::fs::write(self.path("key"), key.serialize_pem())
    }

    pub fn path(&self, name: &str) -> String {
        self.0.path().join(name).display().to_string()
    }

    fn flags(&self) -> String {
        ["cert", "key", "ca"]
            .map(|name| format!("--tls-{name} {}", self.path(name)))
            .join(" ")
    }

    pub fn connect(&self, address: SocketAddr) -> Result<Client> {
        self.connect_as(Some(self), address)
    }

    fn connect_as(&self, own: Option<&Self>, address: SocketAddr) -> Result<Client> {
        let mut roots = RootCertStore::empty();
        roots
            .add(CertificateDer::from_pem_file(self.path("ca")).unwrap())
            .unwrap();
        let builder = ClientConfig::builder_with_provider(
            rustls::crypto::aws_lc_rs::default_provider().into(),
        )
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_root_certificates(roots);
        let config = match own {
            None => builder.with_no_client_auth(),
            Some(own) => {
                let chain = vec![CertificateDer::from_pem_file(own.path("cert")).unwrap()];
                builder
                    .with_client_auth_cert(
                        chain,
                        PrivateKeyDer::from_pem_file(own.path("key")).unwrap(),
                    )
                    .unwrap()
            }
        };
        let connection = ClientConnection::new(config.into(), address.ip().into()).unwrap();
        let stream = Stream(Arc::new(
            StreamOwned::new(connection, Client::socket(address)?).into(),
        ));
        Ok(Client::over(stream.clone(), stream))
    }
}

#[derive(Clone)]
struct Stream(Arc<Mutex<StreamOwned<ClientConnection, TcpStream>>>);

impl Read for Stream {
    fn read(&mut self, into: &mut [u8]) -> Result<usize> {
        self.0.lock().unwrap().read(into)
    }
}

impl Write for Stream {
    fn write(&mut self, bytes: &[u8]) -> Result<usize> {
        self.0.lock().unwrap().write(bytes)
    }

    fn flush(&mut self) -> Result<()> {
        self.0.lock().unwrap().flush()
    }
}

fn is_served(mut client: Client) -> bool {
    ask(&mut client, "PING").is_ok_and(|reply| show(reply) == "PONG")
}

#[test]
fn clients_are_served_over_tls_and_only_so() -> Result<()> {
    let files = Certificates::new("127.0.0.1")?;
    let server = start(&format!(
        "{} --shards 2 --durability everysec",
        files.flags()
    ))?;
    assert!(!is_served(server.connect()?));
    let [mut client, mut feed, mut blocked] =
        [0, 1, 0].map(|shard| files.connect_as(None, server.address_of(shard)).unwrap());
    ask(&mut feed, "CHANGES SUBSCRIBE")?;
    send(&mut blocked, "PING\r\nBLPOP {a}list 0")?;
    blocked.receive()?;
    expect(&mut client, "RPUSH {a}list x => 1");
    assert_eq!(show(blocked.receive()?), "[{a}list x]");
    poll("the change", || {
        Ok(show(feed.receive()?).contains("{a}list").then_some(()))
    })?;

    // Both directions fill up before the client reads anything.
    let value = vec![b'x'; 1 << 20];
    for _ in 0..20 {
        client.send(&[&b"ECHO"[..], &value])?;
    }
    for _ in 0..20 {
        assert!(client.receive()? == Reply::bulk(&value));
    }
    expect(&mut client, "CONFIG SET max-connections 1 => OK");
    assert_error(
        files.connect(server.address())?.receive()?,
        "ERR max number of clients",
    );
    Ok(())
}

#[test]
fn clients_can_be_made_to_show_a_certificate_and_the_files_can_be_renewed() -> Result<()> {
    let files = Certificates::new("127.0.0.1")?;
    let foreign = Certificates::new("127.0.0.1")?;
    let server = start(&format!("{} --tls-auth-clients", files.flags()))?;
    assert!(!is_served(files.connect_as(None, server.address())?));
    assert!(!is_served(
        files.connect_as(Some(&foreign), server.address())?
    ));
    let mut early = files.connect(server.address())?;
    expect(&mut early, "PING => PONG");

    files.renew("127.0.0.1")?;
    assert!(!is_served(files.connect(server.address())?));
    server.hang_up()?;
    server.await_log("have been read again")?;
    assert!(is_served(files.connect(server.address())?) && is_served(early));
    let client = files.connect(server.address())?;
    std::fs::copy(foreign.path("key"), files.path("key"))?;
    server.hang_up()?;
    server.await_log("the old certificates stay")?;
    assert!(is_served(client));
    let failure = start(&files.flags()).err().unwrap().to_string();
    assert!(failure.contains("cannot use the certificate"), "{failure}");
    Ok(())
}

#[test]
fn a_replica_checks_the_name_of_its_primary() -> Result<()> {
    let files = Certificates::new("elsewhere.invalid")?;
    let flags = format!("{} --durability everysec", files.flags());
    let primary = start(&flags)?;
    let role = format!(
        "--replication-role replica --replication-primary {}",
        primary.address()
    );
    start(&format!("{flags} {role}"))?.await_log("not valid for name")
}

#[test]
fn published_messages_reach_a_replica_over_tls_and_a_port_for_replicas() -> Result<()> {
    let files = Certificates::new("127.0.0.1")?;
    let flags = format!(
        "{} --tls-auth-clients --durability everysec --shards 2",
        files.flags()
    );
    let ports = Ports::reserve(3)?;
    let primary = start(&format!("{flags} --replication-listen {}", ports.first))?;
    let role = format!(
        "--replication-role replica --replication-primary {}",
        ports.first
    );
    let replica = start(&format!("{flags} {role}"))?;
    let mut subscriber = files.connect(replica.address())?;
    poll("the link", || {
        let info = show(ask(&mut subscriber, "INFO clients")?);
        Ok(info.contains("pubsub_links:1").then_some(()))
    })?;
    ask(&mut subscriber, "SUBSCRIBE news")?;
    expect(
        &mut files.connect(primary.address())?,
        "PUBLISH news 1 => 0",
    );
    assert_eq!(show(subscriber.receive()?), "[message news 1]");
    Ok(())
}

#[test]
fn a_cluster_migrates_slots_outlasts_a_long_script_and_fails_over_with_tls_and_users() -> Result<()>
{
    let files = Certificates::new("127.0.0.1")?;
    let users = "user default on nopass ~* +@all\n\
                 user peer on >one ~* +ruvio|follow +ruvio|import +client|setname\n\
                 user coordinator on >two +ruvio +client|setname\n";
    std::fs::write(files.path("users"), users)?;
    let ports: Vec<_> = (0..5).map(|_| Ports::reserve(3)).collect::<Result<_>>()?;
    let [a, a_replica, b, first, second] = std::array::from_fn(|index| ports[index].first);
    let member = |address, group| {
        start(&format!(
            "{} --tls-auth-clients --aclfile {} --replication-user peer --replication-password one --shards 2 \
             --durability everysec --wal-segment-bytes 64kb --address {address} --cluster-group {group} --replication-role managed",
            files.flags(),
            files.path("users")
        ))
    };
    let mut primary = member(a, "a")?;
    let _others = [member(a_replica, "a")?, member(b, "b")?];
    let coordinator = |(id, listen): (u8, SocketAddr)| {
        let tls = ["cert", "key", "ca"]
            .map(|name| format!("tls_{name} = '{}'", files.path(name)))
            .join("\n");
        let text = format!(
            "id = {id}\nlisten = '{listen}'\ndata_dir = 'state'\npeers = ['1@{first}', '2@{second}']\n{tls}\n\
             tls_auth_clients = true\nauth = 'coordinator two'\nping_interval_ms = 100\ndown_after_ms = 2000\n\
             [[groups]]\nname = 'a'\nshards = 2\nslots = ['0-99']\nmembers = [{{ address = '{a}' }}, {{ address = '{a_replica}' }}]\n\
             [[groups]]\nname = 'b'\nshards = 2\nslots = ['100-16383']\nmembers = [{{ address = '{b}' }}]\n"
        );
        std::fs::write(files.path(&id.to_string()), text)?;
        Server::start(
            RUVIO,
            ["coordinator", "--config", &files.path(&id.to_string())],
        )
    };
    let _coordinators = [coordinator((1, first))?, coordinator((2, second))?];
    let until = |address, command: &str, part: &str| {
        let mut client = files.connect(address)?;
        poll(command, || {
            Ok(show(ask(&mut client, command)?)
                .contains(part)
                .then_some(()))
        })
    };
    until(b, "SET {b} moved", "OK")?;
    let group_a = || -> Result<String> {
        let info = show(ask(&mut files.connect(first)?, "INFO")?);
        Ok(info_field(&info, "group_a").into())
    };
    poll("the group a to be in sync", || {
        Ok(group_a()?.ends_with("state=ok").then_some(()))
    })?;
    poll("the migration", || {
        // Only the leader accepts the command, and only once.
        for coordinator in [first, second] {
            ask(
                &mut files.connect(coordinator)?,
                "COORDINATOR MOVE 3300 3300 a 1",
            )?;
        }
        Ok((show(ask(&mut files.connect(a)?, "GET {b}")?) == "moved").then_some(()))
    })?;
    // Shard 0 has accepted the coordinators' links, and the empty key is in its slot 0.
    let before = group_a()?;
    let mut client = files.connect(a)?;
    assert_eq!(show(client.call(&["EVAL", LONG_SCRIPT, "1", ""])?), "1");
    let term = |line: &str| line.split_once(",members").unwrap().0.to_owned();
    assert_eq!(term(&group_a()?), term(&before));
    primary.kill()?;
    until(a_replica, "SET {b} again GET", "moved")
}

#[test]
fn a_handshake_has_ten_seconds() -> Result<()> {
    if !support::wants_large() {
        return Ok(());
    }
    let files = Certificates::new("127.0.0.1")?;
    let server = start(&files.flags())?;
    let began = std::time::Instant::now();
    assert_eq!(Client::socket(server.address())?.read(&mut [0])?, 0);
    assert!(began.elapsed().as_secs() >= 10);
    Ok(())
}
