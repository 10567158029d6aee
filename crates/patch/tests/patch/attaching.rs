//! Probes go into a busy, threaded process and come out again.

use std::io::{Read, Write};
use std::process::{Child, Command, Stdio};

use probity_binary::Selection;
use probity_patch::{Attachment, Unsupported};

use crate::workshop::{Workshop, names};

struct Server(Child);

impl Server {
    fn start(shop: &Workshop) -> Self {
        let mut server = Self(
            Command::new(shop.path("p"))
                .current_dir(shop.path(""))
                .stdin(Stdio::piped())
                .stdout(Stdio::piped())
                .spawn()
                .unwrap(),
        );
        server.ask(b'-');
        server
    }

    /// The second answer shows that the first request has been dealt with.
    fn ask(&mut self, request: u8) {
        let mut answer = [0; 2];
        self.0.stdin.as_ref().unwrap().write_all(&[request, b'-']).unwrap();
        self.0.stdout.as_mut().unwrap().read_exact(&mut answer).unwrap();
        assert_eq!(answer, [request, b'-']);
    }

    fn attach(&self, shop: &Workshop, store: &str) -> Attachment {
        Attachment::new(self.0.id() as i32, &shop.store(store), &Selection::default()).unwrap()
    }

    fn code_mappings(&self) -> Vec<String> {
        let maps = std::fs::read_to_string(format!("/proc/{}/maps", self.0.id())).unwrap();
        maps.lines().filter(|line| line.contains("xp ")).map(String::from).collect()
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

#[test]
fn only_what_runs_while_attached_is_recorded() {
    for level in ["-O0", "-O2"] {
        let shop = Workshop::new(&format!("gcc {level} server.c -o p -pthread"));
        let mut server = Server::start(&shop);
        let before = server.code_mappings();
        for round in 0..8 {
            let store = format!("store{round}");
            server.ask(b'a');
            let attachment = server.attach(&shop, &store);
            server.ask(b'b');
            attachment.detach().unwrap();
            server.ask(b'c');
            let ran = shop.ran(&store);
            assert!(ran.is_superset(&names("main on_b")) && ran.is_disjoint(&names("on_a on_c")), "{ran:?}");
            assert_eq!(server.code_mappings(), before);
        }
        drop(server.0.stdin.take());
        assert!(server.0.wait().unwrap().success());
    }
}

#[test]
fn probes_that_were_left_behind_go_on_recording_until_they_are_replaced() {
    let shop = Workshop::new("gcc -O2 server.c -o p -pthread");
    let mut server = Server::start(&shop);
    drop(server.attach(&shop, "first"));
    server.ask(b'a');
    let second = server.attach(&shop, "second");
    server.ask(b'b');
    drop(server);
    second.detach().unwrap();
    let handlers = |store| &shop.ran(store) & &names("on_a on_b");
    assert_eq!([handlers("first"), handlers("second")], [names("on_a"), names("on_b")]);
}

#[test]
fn a_crash_is_placed_though_nothing_traces_the_process() {
    let shop = Workshop::new("gcc -g server.c -o p -pthread");
    let mut server = Server::start(&shop);
    let attachment = server.attach(&shop, "store");
    server.0.stdin.as_ref().unwrap().write_all(b"x").unwrap();
    assert_eq!(server.0.wait().unwrap().code(), None);
    attachment.detach().unwrap();
    assert_eq!(shop.lines_of_on_x("store"), [32, 34, 35]);
}

#[test]
fn a_process_that_cannot_be_traced_is_refused_with_advice() {
    let shop = Workshop::new("true");
    let refusal = |pid| Attachment::new(pid, &shop.store("store"), &Selection::default()).err().unwrap().to_string();
    assert!(refusal(i32::MAX).contains("no process"));
    let mut second_tracer = String::new();
    let trace_twice = |child| second_tracer = refusal(child);
    probity_patch::run(
        &["true".into()],
        &shop.store("store"),
        &Selection { modules: vec!["none".into()] },
        trace_twice,
    )
    .unwrap();
    assert!(second_tracer.contains("already tracing"), "{second_tracer:?}");
}

#[test]
fn a_daemon_that_probe_mode_started_keeps_its_probes() {
    let shop = Workshop::new("gcc -g server.c -o p -pthread && mkfifo requests answers");
    let start = "./p 0<>requests 1<>answers & echo $!; printf - >requests; head -c1 answers >/dev/null";
    // The tracer lets go when its thread ends.
    let started = std::thread::scope(|scope| scope.spawn(|| shop.probed("first", &["p"], start)).join().unwrap());
    let pid = started.text.trim().parse().unwrap();
    shop.must("printf a- >requests; head -c2 answers");
    let refusal = Attachment::new(pid, &shop.store("second"), &Selection::default()).err();
    // The pipe ends when the daemon has crashed.
    shop.must("exec 3<answers; printf x >requests; cat <&3");
    assert!(refusal.unwrap().to_string().contains("still records"));
    assert!(shop.ran("first").contains("on_a"));
    assert_eq!(shop.lines_of_on_x("first"), [32, 34, 35]);
    assert_eq!(shop.skipped("first"), [Unsupported::Outlived.to_string()]);
}
