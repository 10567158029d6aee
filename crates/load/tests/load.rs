//! Runs against small servers that the tests start on loopback.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{Ipv4Addr, SocketAddrV4, TcpListener, TcpStream};
use std::num::NonZeroUsize;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::Duration;

use probity_grammar::{Generator, Language, Parser};
use probity_load::{Error, Outcome, Report, Settings};
use rustix::net::{AddressFamily, SocketType, sockopt};

const OK: &[u8] = b"HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nok";
const PATIENT: Duration = Duration::from_secs(30);

struct Server {
    settings: Settings,
    requests: Arc<Mutex<Vec<Vec<u8>>>>,
}

/// Starts a server whose `answer` gets each request's path, and returns whether to keep the connection.
fn serve(count: u64, answer: fn(&str, &mut TcpStream) -> bool) -> Server {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
    let server =
        Server { settings: settings(listener.local_addr().unwrap().to_string(), count), requests: Arc::default() };
    let requests = server.requests.clone();
    thread::spawn(move || {
        for stream in listener.incoming() {
            let (mut stream, requests) = (BufReader::new(stream.unwrap()), requests.clone());
            thread::spawn(move || {
                while let Some(request) = read_request(&mut stream) {
                    let path = String::from_utf8_lossy(&request).split(' ').nth(1).unwrap_or("").to_owned();
                    requests.lock().unwrap().push(request);
                    if !answer(&path, stream.get_mut()) {
                        break;
                    }
                }
            });
        }
    });
    server
}

fn read_request(stream: &mut impl BufRead) -> Option<Vec<u8>> {
    let mut request = Vec::new();
    while !request.ends_with(b"\r\n\r\n") {
        stream.read_until(b'\n', &mut request).ok().filter(|&count| count > 0)?;
    }
    Some(request)
}

fn settings(server: String, count: u64) -> Settings {
    let connections = NonZeroUsize::new(3).unwrap();
    Settings {
        server,
        count: Some(count),
        time: None,
        connections,
        rate: None,
        mutated: 0.0,
        timeout: PATIENT,
        seed: 7,
    }
}

fn language(paths: &str) -> Language {
    language_of("GET", paths)
}

fn language_of(method: &str, paths: &str) -> Language {
    let grammar = format!(r#"<r> ::= "{method} " ({paths}) " HTTP/1.1\r\nId: " [a-z]{{8}} "\r\n\r\n""#);
    Language::new(grammar.parse().unwrap()).unwrap()
}

fn run(paths: &str, settings: &Settings) -> Report {
    probity_load::run(&language(paths), settings, &AtomicBool::new(false)).unwrap()
}

fn say(stream: &mut TcpStream, bytes: &[u8]) -> bool {
    stream.write_all(bytes).is_ok()
}

impl Server {
    fn seen(&self, path: &str) -> u64 {
        self.requests.lock().unwrap().iter().filter(|request| request[4..].starts_with(path.as_bytes())).count() as u64
    }
}

#[test]
fn the_server_gets_the_generated_requests_byte_for_byte() {
    let server = serve(500, |_, stream| say(stream, OK));
    let report = run("'/'", &server.settings);
    assert_eq!(Vec::from_iter(report.outcomes), [(Outcome::Status(200), 500)]);
    assert_eq!(report.connections, 3);
    let language = language("'/'");
    let mut generator = Generator::new(&language, server.settings.seed);
    let mut expected = vec![Vec::new(); 500];
    expected.iter_mut().for_each(|request| generator.sentence(request).unwrap());
    let mut received = server.requests.lock().unwrap().clone();
    [&mut expected, &mut received].into_iter().for_each(|requests| requests.sort());
    assert_eq!(received, expected);
}

#[test]
fn every_framing_is_counted_as_the_server_counts_it() {
    let server = serve(200, |path, stream| match path {
        "/chunked" => say(stream, b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n2\r\nok\r\n0\r\n\r\n"),
        "/empty" => say(stream, b"HTTP/1.1 204 None\r\n\r\n"),
        "/moved" => say(stream, b"HTTP/1.1 302 Found\r\nLocation: /there\r\nContent-Length: 0\r\n\r\n"),
        "/large" => {
            say(stream, &[b"HTTP/1.1 201 OK\r\nContent-Length: 3000000\r\n\r\n", &vec![0; 3_000_000][..]].concat())
        }
        _ => !say(stream, b"HTTP/1.1 203 OK\r\n\r\nuntil the end"),
    });
    let report = run("'/chunked' | '/empty' | '/moved' | '/large' | '/closed'", &server.settings);
    for (path, status) in [("/chunked", 200), ("/empty", 204), ("/moved", 302), ("/large", 201), ("/closed", 203)] {
        assert_eq!(report.outcomes[&Outcome::Status(status)], server.seen(path), "{path}");
    }
    assert_eq!((report.requests(), report.failed(), server.seen("/there")), (200, 0, 0));
}

#[test]
fn a_server_that_closes_without_saying_so_causes_no_error() {
    let server = serve(100, |_, stream| !say(stream, OK));
    assert_eq!(Vec::from_iter(run("'/'", &server.settings).outcomes), [(Outcome::Status(200), 100)]);
    assert_eq!(server.seen("/"), 100);
}

#[test]
fn a_post_is_never_read_twice() {
    // It has always read the next request by the time that it closes.
    let server = serve(10, |_, stream| say(stream, OK) && stream.read(&mut [0; 999]).is_err());
    let settings = Settings { connections: NonZeroUsize::MIN, ..server.settings };
    let report = probity_load::run(&language_of("POST", "'/'"), &settings, &AtomicBool::new(false)).unwrap();
    assert_eq!(Vec::from_iter(report.outcomes), [(Outcome::Status(200), 5), (Outcome::Unanswered, 5)]);
    assert_eq!(report.resent, 0);
}

#[test]
fn a_request_that_is_dropped_once_is_an_error_and_is_kept() {
    static DROPS_AT: AtomicUsize = AtomicUsize::new(0);
    // The second request comes before the server is known to keep connections alive, and the fifth after.
    for (method, dropped, resent) in [("GET", 2, 1), ("GET", 5, 0), ("POST", 2, 0), ("POST", 5, 0)] {
        DROPS_AT.store(dropped, Relaxed);
        let server = serve(9, |_, stream| DROPS_AT.fetch_sub(1, Relaxed) != 1 && say(stream, OK));
        let settings = Settings { connections: NonZeroUsize::MIN, ..server.settings };
        let report = probity_load::run(&language_of(method, "'/'"), &settings, &AtomicBool::new(false)).unwrap();
        assert_eq!(Vec::from_iter(report.outcomes), [(Outcome::Status(200), 8), (Outcome::Reset, 1)]);
        let received = server.requests.lock().unwrap();
        assert_eq!((received.len(), &report.failures[0].request), (9 + resent, &received[dropped - 1]));
    }
}

#[test]
fn failed_requests_are_kept() {
    let server = serve(60, |path, stream| match path {
        "/500" => say(stream, b"HTTP/1.1 500 Oops\r\nContent-Length: 0\r\n\r\n"),
        "/reset" => sockopt::set_socket_linger(stream, Some(Duration::ZERO)).is_err(),
        "/reset-midway" => !say(stream, &OK[..OK.len() - 1]),
        "/malformed" => say(stream, b"hello\r\n"),
        _ => say(stream, OK),
    });
    let report = run("'/' | '/500' | '/reset' | '/reset-midway' | '/malformed'", &server.settings);
    assert_eq!((report.outcomes.len(), report.failures.len() as u64), (4, 60 - server.seen("/ ")));
    assert!(
        report.failures.iter().all(|failed| failed.request.starts_with(format!("GET /{}", failed.outcome).as_bytes()))
    );
}

#[test]
fn silence_and_an_endless_body_time_out() {
    let server = serve(6, |path, stream| {
        let mut open = path == "/endless" && say(stream, b"HTTP/1.1 200 OK\r\n\r\n");
        while open {
            open = say(stream, &[0; 1 << 16]);
        }
        stream.read(&mut [0]).is_ok()
    });
    let report = run("'/silent' | '/endless'", &Settings { timeout: Duration::from_millis(100), ..server.settings });
    assert_eq!((report.outcomes[&Outcome::Timeout], report.failures.len()), (6, 6));
}

#[test]
fn at_a_fixed_rate_latency_includes_the_wait_for_a_connection() {
    let server = serve(10, |_, stream| {
        thread::sleep(Duration::from_millis(20));
        say(stream, OK)
    });
    let report = run("'/'", &Settings { rate: Some(1000.0), connections: NonZeroUsize::MIN, ..server.settings });
    // The last is due after 9 ms, and cannot be answered before 200 ms. A slow machine only adds to that.
    assert!(report.latency(1.0) >= Duration::from_millis(190), "{report}");
}

#[test]
fn mutants_that_are_cut_short_do_not_wait_for_the_time_out() {
    let server = serve(60, |_, stream| say(stream, OK));
    let report =
        run("'/'", &Settings { mutated: 0.5, connections: NonZeroUsize::new(20).unwrap(), ..server.settings.clone() });
    assert!((15..45).contains(&report.mutated) && report.errors() == 0, "{report}");
    let language = language("'/'");
    let mut parser = Parser::new(&language);
    assert!(server.requests.lock().unwrap().iter().any(|request| parser.recognise(request).is_err()));
}

#[test]
fn a_refused_connection_is_an_error() {
    // Bound, so that the port is ours, but not listening.
    let socket = rustix::net::socket(AddressFamily::INET, SocketType::STREAM, None).unwrap();
    rustix::net::bind(&socket, &SocketAddrV4::new(Ipv4Addr::LOCALHOST, 0)).unwrap();
    let address = SocketAddrV4::try_from(rustix::net::getsockname(&socket).unwrap()).unwrap();
    let error =
        probity_load::run(&language("'/'"), &settings(address.to_string(), 1), &AtomicBool::new(false)).unwrap_err();
    assert!(matches!(error, Error::Connect(_, cause) if cause.kind() == std::io::ErrorKind::ConnectionRefused));
}
