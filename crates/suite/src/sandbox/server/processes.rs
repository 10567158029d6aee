//! The server's descendants, as /proc shows them. They are exactly the processes of the current run.

use std::fs;
use std::io;
use std::time::Duration;

use super::sys::{self, Doing};

/// The most processes and threads that a run may have at once.
pub const MAX_TASKS: usize = 1024;

const OWN_CHILDREN: &str = "/proc/thread-self/children";

/// The unit of CPU time in /proc, which is fixed on x86-64.
const CLOCK_TICK: Duration = Duration::from_millis(10);

/// What a run is using.
#[derive(Default)]
pub struct Usage {
    pub tasks: usize,
    pub cpu: Duration,
    /// Bytes that are in use and not backed by a file. Address space that is only reserved does not count.
    pub memory: u64,
    /// Whether some thread is running, or waiting for a CPU or the disk.
    pub is_busy: bool,
}

/// A process that has ended and been waited for.
pub struct Ended {
    pub pid: i32,
    pub status: i32,
    pub cpu: Duration,
    pub peak_memory: u64,
}

pub fn check_support() -> io::Result<()> {
    fs::metadata(OWN_CHILDREN).doing(OWN_CHILDREN).map(drop)
}

fn children(file: &str) -> Vec<i32> {
    fs::read_to_string(file).unwrap_or_default().split_whitespace().filter_map(|pid| pid.parse().ok()).collect()
}

/// The fields of a `stat` file that follow the name, which may hold anything. The first is field 3 of proc(5).
fn stat_fields(file: &str) -> Vec<String> {
    let text = fs::read(file).unwrap_or_default();
    let fields = text.rsplit(|&byte| byte == b')').next().unwrap_or_default();
    String::from_utf8_lossy(fields).split_whitespace().map(str::to_owned).collect()
}

/// The sum, in bytes, of some lines of a `status` file.
pub fn memory_in(file: &str, names: &[&str]) -> u64 {
    let text = fs::read(file).unwrap_or_default();
    let kilobytes = |line: &str| {
        let (name, value) = line.split_once(':')?;
        value.trim().strip_suffix(" kB").filter(|_| names.contains(&name))?.parse::<u64>().ok()
    };
    String::from_utf8_lossy(&text).lines().filter_map(kilobytes).sum::<u64>() << 10
}

pub fn is_descendant(mut pid: i32) -> bool {
    for _ in 0..2 * MAX_TASKS {
        let Some(Ok(parent)) = stat_fields(&format!("/proc/{pid}/stat")).get(1).map(|field| field.parse()) else {
            break;
        };
        if parent == std::process::id() as i32 {
            return true;
        }
        pid = parent;
    }
    false
}

/// Calls `visit` with each process and its threads, parents first, until it returns false.
fn walk(mut visit: impl FnMut(i32, &[String]) -> bool) {
    let mut waiting = children(OWN_CHILDREN);
    while let Some(pid) = waiting.pop() {
        let threads = fs::read_dir(format!("/proc/{pid}/task")).into_iter().flatten().flatten();
        let threads: Vec<_> = threads.map(|thread| thread.path().to_string_lossy().into_owned()).collect();
        waiting.extend(threads.iter().flat_map(|thread| children(&format!("{thread}/children"))));
        if !visit(pid, &threads) {
            return;
        }
    }
}

pub fn usage() -> Usage {
    let mut usage = Usage::default();
    walk(|pid, threads| {
        let fields = stat_fields(&format!("/proc/{pid}/stat"));
        // User and system time, of the process and of the children that it has waited for.
        usage.cpu += CLOCK_TICK * fields.iter().skip(11).take(4).filter_map(|ticks| ticks.parse::<u32>().ok()).sum();
        // The first thread shows no memory once it has exited.
        let thread = threads.last().map_or("", String::as_str);
        usage.memory += memory_in(&format!("{thread}/status"), &["RssAnon", "RssShmem", "VmSwap"]);
        let is_busy = |thread| stat_fields(&format!("{thread}/stat")).first().is_some_and(|s| s == "R" || s == "D");
        usage.is_busy = usage.is_busy || threads.iter().any(is_busy);
        usage.tasks += threads.len();
        usage.tasks <= MAX_TASKS
    });
    usage
}

/// Waits for any child. Fails if there is none; with `WNOHANG`, gives `None` if none has ended.
pub fn reap(flags: i32) -> io::Result<Option<Ended>> {
    let mut status = 0;
    // SAFETY: the structure is all integers.
    let mut used: libc::rusage = unsafe { std::mem::zeroed() };
    // SAFETY: both pointers are to locals of the right types.
    let pid = sys::check(unsafe { libc::wait4(-1, &mut status, flags | libc::__WALL, &mut used) })? as i32;
    let time = |time: libc::timeval| Duration::new(time.tv_sec as u64, time.tv_usec as u32 * 1000);
    let (cpu, peak_memory) = (time(used.ru_utime) + time(used.ru_stime), (used.ru_maxrss as u64) << 10);
    Ok((pid != 0).then_some(Ended { pid, status, cpu, peak_memory }))
}

/// Kills what is left of a run, and waits for it.
pub fn kill_all() {
    while let Ok(ended) = reap(libc::WNOHANG) {
        if ended.is_some() {
            continue;
        }
        if std::process::id() == 1 {
            // Only in a pid namespace of our own are we the first process, and there this is atomic.
            sys::kill(-1);
        } else {
            // A child's pid is ours until we wait for it. Its group dies at one stroke, however fast it forks, and
            // whatever has left the group comes to us as an orphan for the next round.
            for child in children(OWN_CHILDREN) {
                let group =
                    stat_fields(&format!("/proc/{child}/stat")).get(2).and_then(|group| group.parse::<i32>().ok());
                group.filter(|&group| group > 1).into_iter().for_each(|group| sys::kill(-group));
                sys::kill(child);
            }
        }
        let _ = reap(0);
    }
}
