//! This proxy stands before an object store. It records the requests, and injects faults.

use std::collections::HashMap;
use std::io::{BufRead, BufReader, Read, Result, Write};
use std::net::{Ipv4Addr, SocketAddr, TcpListener, TcpStream};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::Receiver;
use std::sync::{Arc, Mutex};

/// A request is recorded as its method and its target, such as `/vault/backup/.lock`.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Request {
    pub method: String,
    pub target: String,
}

impl Request {
    pub fn is_listing(&self) -> bool {
        self.target.contains("list-type=2")
    }
}

/// A fault is what the proxy does to one request.
pub enum Fault {
    None,
    /// The store never sees the request, and the client gets this status and error code.
    Refuse(u16, &'static str),
    /// The store never sees the request, and the connection is closed.
    Disconnect,
    /// The store never sees the request, and the client gets no answer.
    Stall,
    /// The store carries the request out, and the connection is closed.
    LoseReply,
    /// The connection is closed before the last byte of the reply.
    CutReply,
    /// A bit of the request's body is flipped.
    DamageBody,
    /// A failed condition is reported as a success.
    IgnoreCondition,
    /// The request waits until the channel's sender is dropped.
    Delay(Receiver<()>),
}

type Rule = Box<dyn FnMut(&Request) -> Fault + Send>;

#[derive(Default)]
struct State {
    rule: Option<Rule>,
    requests: Vec<Request>,
    page_entries: Option<usize>,
    /// The entries that shortened listings have left out, by continuation token.
    later_pages: HashMap<String, Vec<String>>,
}

/// The proxy takes one request on each connection, and stops listening when it is dropped.
pub struct S3Proxy {
    pub address: SocketAddr,
    state: Arc<Mutex<State>>,
    is_dropped: Arc<AtomicBool>,
}

impl S3Proxy {
    pub fn start(store: SocketAddr) -> Result<Self> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
        let proxy = Self {
            address: listener.local_addr()?,
            state: Arc::default(),
            is_dropped: Arc::default(),
        };
        let (state, is_dropped) = (proxy.state.clone(), proxy.is_dropped.clone());
        std::thread::spawn(move || {
            let clients = listener.incoming().flatten();
            for client in clients.take_while(|_| !is_dropped.load(Ordering::SeqCst)) {
                let state = state.clone();
                // An error means that the client has gone, as tests make it do.
                std::thread::spawn(move || serve(client, store, &state));
            }
        });
        Ok(proxy)
    }

    /// Lets `rule` choose the fault of each request from now on.
    pub fn inject(&self, rule: impl FnMut(&Request) -> Fault + Send + 'static) {
        self.state.lock().unwrap().rule = Some(Box::new(rule));
    }

    pub fn heal(&self) {
        self.state.lock().unwrap().rule = None;
    }

    /// Splits each listing into pages of this many entries.
    pub fn shorten_pages(&self, entries: usize) {
        self.state.lock().unwrap().page_entries = Some(entries);
    }

    /// Returns the requests since the last call.
    pub fn take_requests(&self) -> Vec<Request> {
        std::mem::take(&mut self.state.lock().unwrap().requests)
    }
}

impl Drop for S3Proxy {
    fn drop(&mut self) {
        self.is_dropped.store(true, Ordering::SeqCst);
        // A connection wakes the listening thread.
        _ = TcpStream::connect(self.address);
    }
}

fn serve(mut client: TcpStream, store: SocketAddr, state: &Mutex<State>) -> Result<()> {
    let mut input = BufReader::new(client.try_clone()?);
    let lines = (&mut input).lines().map_while(Result::ok);
    let lines = Vec::from_iter(lines.take_while(|line| !line.is_empty()));
    let Some((first, headers)) = lines.split_first() else {
        return Ok(());
    };
    let mut words = first.split(' ').map(String::from);
    let request = Request {
        method: words.next().unwrap_or_default(),
        target: words.next().unwrap_or_default(),
    };
    let len = (headers.iter()).find_map(|line| line.strip_prefix("content-length: "));
    let mut body = vec![0; len.map_or(0, |len| len.parse().unwrap())];
    input.read_exact(&mut body)?;

    let fault = {
        let mut state = state.lock().unwrap();
        state.requests.push(request.clone());
        let rule = state.rule.as_mut();
        rule.map_or(Fault::None, |rule| rule(&request))
    };
    match &fault {
        Fault::Refuse(status, code) => {
            let error = format!("<Error><Code>{code}</Code></Error>");
            return client.write_all(&reply_with(*status, &error));
        }
        Fault::Disconnect => return Ok(()),
        Fault::Stall => return input.read(&mut [0]).map(drop),
        Fault::DamageBody => body.iter_mut().take(1).for_each(|byte| *byte ^= 1),
        Fault::Delay(gate) => _ = gate.recv(),
        _ => {}
    }

    // The request is signed, so the proxy cannot ask the store for shorter pages.
    let later_page = (request.target.split(['?', '&']))
        .find_map(|parameter| parameter.strip_prefix("continuation-token="))
        .and_then(|token| state.lock().unwrap().later_pages.get(token).cloned());
    let mut reply = Vec::new();
    if let Some(entries) = later_page {
        reply = first_page(entries, state);
    } else {
        // HTTP/1.0 gets a reply that is not chunked, and that ends with the connection.
        let Request { method, target } = &request;
        let head = format!(
            "{method} {target} HTTP/1.0\r\n{}\r\n\r\n",
            headers.join("\r\n")
        );
        let mut upstream = TcpStream::connect(store)?;
        let sent = upstream.write_all(&[head.as_bytes(), &body].concat());
        // A store that refuses a request may close the connection without reading all of it.
        if let Err(error) = upstream.read_to_end(&mut reply).and(sent)
            && reply.is_empty()
        {
            return Err(error);
        }
        let is_paged = request.is_listing() && state.lock().unwrap().page_entries.is_some();
        if is_paged && reply.starts_with(b"HTTP/1.0 200") {
            reply = first_page(entries_of(&String::from_utf8_lossy(&reply)), state);
        }
    }
    match fault {
        Fault::LoseReply => reply.clear(),
        Fault::CutReply => _ = reply.pop(),
        Fault::IgnoreCondition if reply.starts_with(b"HTTP/1.0 412") => reply = reply_with(200, ""),
        _ => {}
    }
    client.write_all(&reply)
}

fn reply_with(status: u16, body: &str) -> Vec<u8> {
    let len = body.len();
    format!("HTTP/1.0 {status} Proxy\r\nETag: \"0\"\r\nContent-Length: {len}\r\n\r\n{body}").into()
}

/// Returns the XML elements of a listing's objects and subdirectories.
fn entries_of(listing: &str) -> Vec<String> {
    assert!(listing.contains("<IsTruncated>false"), "{listing}");
    let mut entries = Vec::new();
    for tag in ["Contents", "CommonPrefixes"] {
        let (open, close) = (format!("<{tag}>"), format!("</{tag}>"));
        for rest in listing.split(&open).skip(1) {
            let (inner, _) = rest.split_once(&close).unwrap();
            entries.push(format!("{open}{inner}{close}"));
        }
    }
    entries
}

fn first_page(mut entries: Vec<String>, state: &Mutex<State>) -> Vec<u8> {
    let mut state = state.lock().unwrap();
    let later = entries.split_off(state.page_entries.unwrap().min(entries.len()));
    let mut body = entries.concat();
    if !later.is_empty() {
        let token = format!("page{}", state.later_pages.len());
        body += &format!("<NextContinuationToken>{token}</NextContinuationToken>");
        state.later_pages.insert(token, later);
    }
    reply_with(200, &format!("<ListBucketResult>{body}</ListBucketResult>"))
}
