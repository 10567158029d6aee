//! What this machine allows of all that probity uses. Each thing is tried, where that can be done, and not inferred.

use probity_model::{Case, Target};

use crate::{Backend, End, Error, Sandbox, find_program};

const OLDEST_KERNEL: (u32, u32) = (5, 14);

/// One thing that probity uses.
#[derive(Clone, Debug)]
pub struct Facility {
    /// What it is called.
    pub name: &'static str,
    /// Whether `gen` or `test` cannot work without it.
    pub is_vital: bool,
    /// What was found, or why it cannot be used.
    pub state: Result<String, String>,
    /// What depends on it, and how to get it.
    pub remedy: &'static str,
}

/// Tries each facility. The running executable must exit with 0 when it is given `--version`.
pub fn examine_machine() -> Vec<Facility> {
    let [namespaces, landlock] = [Backend::Namespaces, Backend::Landlock].map(sandbox);
    let has_sandbox = namespaces.is_ok() || landlock.is_ok();
    let works = |outcome: &Result<Sandbox, String>| outcome.as_ref().map(|_| "works".to_owned()).map_err(String::clone);
    let facility = |name, is_vital, state, remedy| Facility { name, is_vital, state, remedy };
    let mut all = vec![
        facility("kernel", true, kernel(), "The sandbox needs Linux 5.14 or later. A container has its host's kernel."),
        facility(
            "processor",
            true,
            if is_x86_feature_detected!("avx") { Ok("has AVX".into()) } else { Err("lacks AVX".into()) },
            "The code cache needs AVX. Give a virtual machine the host's CPU model (QEMU: -cpu host).",
        ),
        facility(
            "temporary folder",
            true,
            tempfile::tempdir()
                .map(|_| probity_base::show_path(&std::env::temp_dir()))
                .map_err(|error| error.to_string()),
            "Set TMPDIR to a folder that you may write. For a read-only container: docker run --tmpfs /tmp.",
        ),
        facility(
            "namespaces",
            !has_sandbox,
            works(&namespaces),
            "Without them the sandbox is Landlock, where a program cannot write to /tmp. To allow them: sysctl \
             user.max_user_namespaces=10000; on Ubuntu, sysctl kernel.apparmor_restrict_unprivileged_userns=0; in \
             Docker, --security-opt seccomp=unconfined, apparmor=unconfined and systempaths=unconfined.",
        ),
        facility(
            "Landlock",
            !has_sandbox,
            works(&landlock),
            "It is the sandbox where there are no namespaces. Add landlock to the kernel's lsm= parameter, and let a \
             container's seccomp profile allow the landlock_* calls.",
        ),
    ];
    all.extend(namespaces.or(landlock).ok().map(|sandbox| {
        let traced = sandbox.witnessing().map_err(reason).and_then(run_once).map(|_| "works".into());
        let remedy = "export, debug and cov --mode probe need it, and gen uses it to find output that depends on the \
                      date. Set sysctl kernel.yama.ptrace_scope to 0 or 1; in Docker, --cap-add SYS_PTRACE.";
        facility("ptrace", false, traced, remedy)
    }));
    let remedy = "Only cov --pid needs it. Run that as root, or set sysctl kernel.yama.ptrace_scope=0.";
    all.push(facility("attaching", false, attaching(), remedy));
    let gdb = Some(find_program("gdb".as_ref(), "/".as_ref())).filter(|path| path.is_absolute());
    let gdb = gdb.as_deref().map(probity_base::show_path).ok_or_else(|| "not on PATH".to_owned());
    all.push(facility("gdb", false, gdb, "Only debug needs it. Install your distribution's gdb package."));
    all
}

fn reason(error: Error) -> String {
    match error {
        // It starts with the kind of sandbox.
        Error::NoSandbox(reason) => reason.split_once(": ").map_or(&*reason, |(_, cause)| cause).to_owned(),
        other => other.to_string(),
    }
}

/// A sandbox in which this executable has run.
fn sandbox(backend: Backend) -> Result<Sandbox, String> {
    let program = std::env::current_exe().map_err(|error| format!("is /proc mounted? {error}"))?;
    let target = Target { program, argv0: "probity".into(), args: vec!["--version".into()], ..Target::default() };
    Sandbox::with_backend(&target, backend).map_err(reason).and_then(run_once)
}

fn run_once(mut sandbox: Sandbox) -> Result<Sandbox, String> {
    match sandbox.run_patiently(&Case::default(), crate::replay::PATIENCE).map_err(reason)?.end {
        End::Exit(0) => Ok(sandbox),
        end => Err(format!("a trial run {end}")),
    }
}

fn kernel() -> Result<String, String> {
    let release = std::fs::read_to_string("/proc/sys/kernel/osrelease").map_err(|error| format!("/proc: {error}"))?;
    let release = release.trim();
    let mut numbers =
        release.split(|character: char| !character.is_ascii_digit()).map(|part| part.parse().unwrap_or(0));
    let version = (numbers.next().unwrap_or(0), numbers.next().unwrap_or(0));
    if version >= OLDEST_KERNEL { Ok(format!("Linux {release}")) } else { Err(format!("Linux {release} is too old")) }
}

/// Yama's scopes 1 and 2 keep out all but a process that has `CAP_SYS_PTRACE`, and 3 that too.
fn attaching() -> Result<String, String> {
    let scope = std::fs::read_to_string("/proc/sys/kernel/yama/ptrace_scope").unwrap_or_default();
    let capabilities = rustix::thread::capabilities(None).map(|sets| sets.effective);
    let is_privileged = capabilities.is_ok_and(|set| set.contains(rustix::thread::CapabilitySet::SYS_PTRACE));
    match scope.trim() {
        "" | "0" => Ok("Yama does not restrict it".into()),
        "1" | "2" if is_privileged => Ok("allowed by CAP_SYS_PTRACE".into()),
        scope => Err(format!("kernel.yama.ptrace_scope is {scope}")),
    }
}
