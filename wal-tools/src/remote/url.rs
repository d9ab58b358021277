//! A URL names a server, or the coordinators and the name of a group.

use std::env::var;
use std::path::{Path, PathBuf};

use percent_encoding::percent_decode_str;
use ruvio::backup::{ServerAddress, TlsOptions};
use ruvio::config::Endpoint;
use url::Url;

const SCHEMES: [&str; 4] = ["redis", "rediss", "redis+sentinel", "rediss+sentinel"];
const SERVER_PORT: u16 = 6379;
const COORDINATOR_PORT: u16 = 26379;
const FORMS: &str = "expected redis://[user:password@]host[:port], or \
                     redis+sentinel://[user:password@]host[:port],host[:port]/group";

/// Returns whether an argument that could be a path is the URL of a server.
pub fn is_server_url(argument: &Path) -> bool {
    let parts = argument.to_str().and_then(|text| text.split_once("://"));
    parts.is_some_and(|(scheme, _)| SCHEMES.contains(&scheme))
}

/// Returns the address, and the URL without its login and options, for messages. No error quotes
/// the URL.
pub fn parse(text: &str) -> Result<(ServerAddress, PathBuf), String> {
    let (scheme, rest) = text.split_once("://").ok_or(FORMS)?;
    let (authority, tail) = rest.split_at(rest.find(['/', '?']).unwrap_or(rest.len()));
    // An unescaped slash in a password would make a part of that password pass for the host.
    if tail.contains('@') {
        return Err("write @, / and ? in a password as %40, %2F and %3F".into());
    }
    let (login, hosts) = authority.rsplit_once('@').unwrap_or(("", authority));
    let urls = hosts
        .split(',')
        .map(|host| Url::parse(&format!("{scheme}://{login}@{host}{tail}")));
    let urls: Vec<_> = urls
        .collect::<Result<_, _>>()
        .map_err(|error| format!("{error}: {FORMS}"))?;
    let url = &urls[0];
    let path = decode(url.path().trim_matches('/'));
    let group = match (scheme.ends_with("+sentinel"), &*path, urls.len()) {
        (false, "" | "0", 1) => None,
        (true, name, _) if !name.is_empty() => Some(path),
        _ => return Err(FORMS.into()),
    };
    let usual_port = group.as_ref().map_or(SERVER_PORT, |_| COORDINATOR_PORT);
    let endpoint = |url: &Url| {
        let host = url.host_str()?.trim_matches(['[', ']']);
        Endpoint::new(host, &url.port().unwrap_or(usual_port).to_string())
    };
    let password = url.password().map(decode).or(var("REDISCLI_AUTH").ok());
    let secret = var("RUVIO_COORDINATOR_SECRET").ok().or(password.clone());
    let shown_group = group.as_ref().map(|group| format!("/{group}"));
    let shown = format!("{scheme}://{hosts}{}", shown_group.unwrap_or_default());
    let address = ServerAddress {
        endpoints: urls
            .iter()
            .map(endpoint)
            .collect::<Option<_>>()
            .ok_or(FORMS)?,
        group,
        login: match (decode(url.username()), password) {
            (user, None) if user.is_empty() => Vec::new(),
            (user, Some(password)) if user.is_empty() => vec!["default".into(), password],
            (user, password) => vec![user, password.unwrap_or_default()],
        },
        coordinator_login: Vec::from_iter(secret),
        tls: tls_options(url)?,
    };
    Ok((address, shown.into()))
}

fn tls_options(url: &Url) -> Result<Option<TlsOptions>, String> {
    let uses_tls = url.scheme().starts_with("rediss");
    let [mut ca, mut cert, mut key] = [None, None, None];
    for (name, value) in url.query_pairs() {
        let option = match (uses_tls, &*name) {
            (true, "tls-ca") => &mut ca,
            (true, "tls-cert") => &mut cert,
            (true, "tls-key") => &mut key,
            _ => {
                return Err(
                    "its only options are tls-ca, tls-cert and tls-key, with rediss".into(),
                );
            }
        };
        *option = Some(PathBuf::from(&*value));
    }
    if cert.is_some() != key.is_some() {
        return Err("tls-cert and tls-key need each other".into());
    }
    let identity = cert.zip(key);
    Ok(uses_tls.then_some(TlsOptions { ca, identity }))
}

fn decode(text: &str) -> String {
    percent_decode_str(text).decode_utf8_lossy().into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_group_has_several_coordinators_and_is_shown_without_its_login() {
        let (address, shown) =
            parse("rediss+sentinel://me:p%40ss@a,[::1]:7/main?tls-ca=/ca.pem").unwrap();
        let endpoints = Vec::from_iter(address.endpoints.iter().map(ToString::to_string));
        assert_eq!(endpoints, ["a:26379", "[::1]:7"]);
        assert_eq!(address.login, ["me", "p@ss"]);
        assert_eq!(address.tls.unwrap().ca.unwrap(), Path::new("/ca.pem"));
        assert_eq!(shown, Path::new("rediss+sentinel://a,[::1]:7/main"));
    }

    #[test]
    fn no_error_quotes_the_password() {
        for url in [
            "redis://:secret@",
            "redis://:secret@a,b",
            "redis://:secret@a:port",
            "redis://me:12/secret@a",
            "redis://:secret@a?tls-ca=x",
            "rediss://:secret@a?tls-key=x",
            "redis+sentinel://:secret@a",
        ] {
            assert!(!parse(url).err().unwrap().contains("secret"), "{url}");
        }
    }
}
