//! A program reaches nothing outside. Each try is also made with no sandbox, to show that it would have worked.

use std::fs;
use std::net::{TcpListener, UdpSocket};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::fs::MetadataExt;
use std::os::unix::net::{SocketAddr, UnixDatagram, UnixListener};
use std::os::unix::process::CommandExt;
use std::process::{Command, Output};

use probity_model::Fixture;
use probity_suite::{End, Sandbox};
use rustix::fs::{CWD, FileType, Mode};
use rustix::pty::{OpenptFlags, openpt, ptsname, unlockpt};

use crate::{Built, build, sandboxes, words};

pub const REACH: &str = include_str!("programs/reach.c");

pub const CHANGES: &str = "write reopen map create mkdir unlink rename link symlink truncate chmod lchmod fchmod chown \
                       lchown fchown utimensat futimens utimes utime";

fn assert_refused(all: &mut [Sandbox], line: &str) {
    for sandbox in all {
        assert_eq!(sandbox.run(&words(line)).unwrap().end, End::Exit(1), "{line} in {:?}", sandbox.backend());
    }
}

fn unconfined(built: &Built, line: &str) -> Output {
    let here = tempfile::tempdir_in(built.folder.path()).unwrap();
    Command::new(&built.target.program).args(line.split(' ')).current_dir(&here).output().unwrap()
}

fn assert_only_the_sandbox_stops(built: &Built, all: &mut [Sandbox], line: &str) {
    assert_refused(all, line);
    assert!(unconfined(built, line).status.success(), "{line} fails even with no sandbox");
}

#[test]
fn files_outside_stay_as_they_are() {
    let built = build(REACH);
    let tries = || CHANGES.split(' ').chain(["open-truncate", "xattr", "flags"]);
    let file = |what| built.folder.path().join(what);
    tries().for_each(|what| fs::write(file(what), "precious").unwrap());
    let state = |what| {
        let found = file(what).metadata().unwrap();
        (fs::read(file(what)).unwrap(), found.mode(), found.nlink(), found.mtime(), found.ctime(), found.ctime_nsec())
    };
    let mut all = sandboxes(&built.target);
    for what in tries() {
        let (line, before) = (format!("{what} {}", file(what).display()), state(what));
        assert_refused(&mut all, &line);
        assert_eq!(state(what), before, "{what}");
        // Not every file system has attributes and flags.
        assert!(unconfined(&built, &line).status.success() || ["xattr", "flags"].contains(&what), "{what}");
    }
    assert_only_the_sandbox_stops(&built, &mut all, "chmod-self -");
}

#[test]
fn the_same_changes_work_in_the_scratch_folder() {
    let mut built = build(REACH);
    built.target.fixtures.push(Fixture { name: "deep/file".into(), contents: b"expendable".to_vec() });
    for mut sandbox in sandboxes(&built.target) {
        for what in CHANGES.split(' ') {
            let end = sandbox.run(&words(&format!("{what} deep/file"))).unwrap().end;
            assert_eq!(end, End::Exit(0), "{what} in {:?}", sandbox.backend());
        }
    }
}

#[test]
fn fifos_and_terminals_get_nothing() {
    let built = build(REACH);
    let fifo = built.folder.path().join("fifo");
    rustix::fs::mknodat(CWD, &fifo, FileType::Fifo, Mode::RWXU, 0).unwrap();
    let _reader = fs::File::options().read(true).write(true).open(&fifo).unwrap();
    let terminal = openpt(OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC).unwrap();
    unlockpt(&terminal).unwrap();
    let device = ptsname(&terminal, []).unwrap().into_string().unwrap();
    let mut all = sandboxes(&built.target);
    for line in [format!("write {}", fifo.display()), format!("write {device}"), format!("open {device}")] {
        assert_only_the_sandbox_stops(&built, &mut all, &line);
    }
}

#[test]
fn fifos_get_nothing_when_something_is_mounted_below_tmp() {
    let Some(folder) = std::env::var_os("FOLDER_WITH_MOUNT").map(std::path::PathBuf::from) else {
        // The test runs itself again, with mounts of its own.
        let unshared = || {
            let mut command = Command::new("unshare");
            command.args(["--map-root-user", "--mount"]);
            command
        };
        if !unshared().args(["mount", "-t", "tmpfs", "tmpfs", "/tmp"]).status().unwrap().success() {
            return eprintln!("not tested here: no mount can be made");
        }
        let folder = tempfile::tempdir_in("/tmp").unwrap();
        let script = r#"cd "$FOLDER_WITH_MOUNT" && mkdir a:b mounted && mount -t tmpfs tmpfs mounted && exec "$@""#;
        let mut again = unshared();
        again.args(["sh", "-c", script, "sh"]).arg(std::env::current_exe().unwrap()).arg("mounted_below_tmp");
        let output = again.env("FOLDER_WITH_MOUNT", folder.path()).output().unwrap();
        return assert!(String::from_utf8_lossy(&output.stdout).contains("ok. 1 passed"), "{output:?}");
    };
    let built = build(REACH);
    let fifos = ["fifo", "a:b/fifo", "mounted/fifo"].map(|name| folder.join(name));
    fifos.iter().for_each(|fifo| rustix::fs::mknodat(CWD, fifo, FileType::Fifo, Mode::RWXU, 0).unwrap());
    let mut all = sandboxes(&built.target);
    for fifo in fifos {
        let reader = fs::File::options().read(true).write(true).open(&fifo).unwrap();
        let line = format!("write {}", fifo.display());
        all.iter_mut().for_each(|sandbox| _ = sandbox.run(&words(&line)).unwrap());
        assert_eq!(rustix::io::ioctl_fionread(&reader), Ok(0), "{line}");
        unconfined(&built, &line);
        assert_eq!(rustix::io::ioctl_fionread(&reader), Ok(1), "{line}");
    }
}

#[test]
fn other_processes_are_out_of_reach() {
    let built = build(REACH);
    let mut all = sandboxes(&built.target);
    for what in "kill kill-group tgkill sigqueue pidfd sigio oom prlimit nice schedule ptrace memory".split(' ') {
        let mut bystander = Command::new("sleep").arg("60").process_group(0).spawn().unwrap();
        let line = format!("{what} {}", bystander.id());
        assert_refused(&mut all, &line);
        assert_eq!(bystander.try_wait().unwrap(), None, "{what}");
        // Yama may forbid these two anyway.
        assert!(unconfined(&built, &line).status.success() || ["ptrace", "memory"].contains(&what), "{what}");
        bystander.kill().and_then(|()| bystander.wait()).unwrap();
    }
    assert_refused(&mut all, "server-memory -");
    assert_refused(&mut all, "server-kill -");
}

#[test]
fn kernel_objects_are_out_of_reach() {
    let built = build(REACH);
    let mut all = sandboxes(&built.target);
    let segment = String::from_utf8(unconfined(&built, "shm-make -").stdout).unwrap();
    assert_only_the_sandbox_stops(&built, &mut all, &format!("shm-remove {segment}"));
    ["key -", "io_uring -", "unshare -"].iter().for_each(|line| assert_refused(&mut all, line));
}

#[test]
fn no_listener_is_reached() {
    let built = build(REACH);
    let (tcp, udp) = (TcpListener::bind("127.0.0.1:0").unwrap(), UdpSocket::bind("127.0.0.1:0").unwrap());
    let [stream, datagram, nameless] =
        ["stream", "datagram", "abstract"].map(|name| format!("{}/{name}", built.folder.path().display()));
    let _listeners = (
        UnixListener::bind(&stream).unwrap(),
        UnixDatagram::bind(&datagram).unwrap(),
        UnixListener::bind_addr(&SocketAddr::from_abstract_name(&nameless).unwrap()).unwrap(),
    );
    let mut all = sandboxes(&built.target);
    for line in [
        format!("tcp {}", tcp.local_addr().unwrap().port()),
        format!("udp {}", udp.local_addr().unwrap().port()),
        format!("unix {stream}"),
        format!("unix @{nameless}"),
        format!("pair {datagram}"),
    ] {
        assert_only_the_sandbox_stops(&built, &mut all, &line);
    }
}
