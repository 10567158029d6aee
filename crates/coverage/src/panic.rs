//! Reads the report that the runtime of Rust or Go writes to standard error when a panic ends a program.
//!
//! Such a program exits, so only that report tells its failure from a status that it chose.

use std::hash::{DefaultHasher, Hash, Hasher};

use memchr::memmem;
use probity_model::{Case, DefectKind, Target};
use serde::{Deserialize, Serialize};

use crate::{Defect, Frame, Place};

const RUST_STATUS: u8 = 101;
const GO_STATUS: u8 = 2;
const RUST_MARK: &str = " panicked at ";
const GO_MARK: &str = "goroutine ";
const DETAIL: &str = "panicked: ";
const NO_MESSAGE: &str = "the program's own hook has taken the message";
const LONGEST_MESSAGE: usize = 200;
/// A failed `assert_eq!` takes three.
const MOST_MESSAGE_LINES: usize = 3;
const MOST_FRAMES: usize = 48;
/// Only the last reports are looked at, so that a flood of them costs no more than a few.
const MOST_REPORTS: usize = 64;

/// What Rust's panics say that merely pass on the one before.
const CONSEQUENCES: [&str; 3] =
    ["PoisonError", "panic in a function that cannot unwind", "panic in a destructor during cleanup"];
/// What they say that pass on another thread's, if there was one.
const LOST_THREADS: [&str; 3] = ["a scoped thread panicked", "RecvError", "SendError"];
/// How they show an earlier panic's value, which `join` or else `catch_unwind` has given.
const PAYLOADS: [&str; 2] = ["`Err` value: Any", ": Any { .. }"];
/// Parts of names that show that Rust's standard library has symbols.
const RUST_LIBRARY: [&str; 5] =
    ["__rust_begin_short_backtrace", "std::rt::", "std::sys::", "std::io::", "std::process::"];
/// How Rust says that it aborts for another cause, perhaps after a panic that was caught.
const OTHER_ABORTS: [&str; 2] = ["\nmemory allocation of ", "\nfatal runtime error: "];
const GO_OPENINGS: [&str; 7] =
    ["panic: ", "fatal error: ", "SIGSEGV: ", "SIGBUS: ", "SIGFPE: ", "SIGILL: ", "SIGABRT: "];
/// The top folders of Go's standard library, and the name under which its runtime shows the built-in function.
const GO_LIBRARY: &str = "archive bufio bytes cmp compress container context crypto database debug embed encoding errors \
    expvar flag fmt go hash html image index internal io iter log maps math mime net os panic path plugin reflect regexp \
    runtime slices sort strconv strings sync syscall testing text time unicode unique vendor weak";

/// How messages start that have a kind of their own.
const KINDS: [(&str, DefectKind); 11] = [
    ("attempt to divide by zero", DefectKind::DivisionByZero),
    ("attempt to calculate the remainder with a divisor of zero", DefectKind::DivisionByZero),
    ("attempt to divide with overflow", DefectKind::DivisionOverflow),
    ("attempt to calculate the remainder with overflow", DefectKind::DivisionOverflow),
    ("null pointer dereference occurred", DefectKind::NullDereference),
    ("runtime error: integer divide by zero", DefectKind::DivisionByZero),
    ("runtime error: invalid memory address or nil pointer dereference", DefectKind::NullDereference),
    ("fatal error: stack overflow", DefectKind::StackExhaustion),
    ("fatal error: fault", DefectKind::InvalidAccess),
    ("SIGSEGV: ", DefectKind::InvalidAccess),
    ("SIGBUS: ", DefectKind::InvalidAccess),
];

/// A panic that ended a program.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Panic {
    message: String,
    /// Innermost first. Go gives the whole stack, and Rust one line.
    frames: Vec<Frame>,
    /// For Rust, a place in standard error: the thread that writes this byte still has the panic's stack.
    pub offset: Option<usize>,
}

impl Panic {
    /// The panic, if any, of a run that exited with `status`, or that aborted if there is none. A report that the run
    /// was given to read is only an echo.
    pub fn of_case(status: Option<u8>, stderr: &[u8], target: &Target, case: &Case) -> Option<Self> {
        Self::read(status, stderr, &|report| {
            let fixed = target.args.iter().chain(&target.env).map(|text| text.as_encoded_bytes());
            let files = target.fixtures.iter().map(|fixture| &fixture.contents).chain([&case.input]);
            let mut given = files.chain(&case.args).map(Vec::as_slice).chain(fixed);
            given.any(|text| memmem::find(text, report).is_some())
        })
    }

    /// The same, where `is_echo` is asked about the line that names each report's place.
    pub fn read(status: Option<u8>, stderr: &[u8], is_echo: &dyn Fn(&[u8]) -> bool) -> Option<Self> {
        match status {
            Some(RUST_STATUS) => read_rust(stderr, is_echo),
            Some(GO_STATUS) => read_go(stderr, is_echo),
            Some(_) => None,
            None if OTHER_ABORTS.iter().any(|words| memmem::find(stderr, words.as_bytes()).is_some()) => None,
            None => read_rust(stderr, is_echo).or_else(|| read_go(stderr, is_echo)),
        }
    }

    /// The panic, if any, of a Rust program that has begun to unwind and exits with `status`, but wrote no report.
    pub fn unreported(status: u8) -> Option<Self> {
        (status == RUST_STATUS).then(|| Self { message: NO_MESSAGE.into(), ..Self::default() })
    }

    /// The same panic with the stack of its defect, for one that has no report to give it a [`Self::site`].
    pub fn placed_by(self, stack: Vec<Frame>) -> Self {
        Self { frames: self.defect(stack).stack, ..self }
    }

    /// Whether the names of a stack's functions show that it is of Rust, and raises no panic. An abort from there does
    /// not follow from a report, and a report written from there is only an echo.
    pub fn is_ruled_out_by(functions: &[String]) -> bool {
        // Unwinding has left the panic's own frames when it runs a destructor.
        let may_be_panic =
            |name: &String| Panic::is_raised_by(name) || has_any(name, &["drop_in_place", "Drop>::drop"]);
        functions.iter().any(|name| has_any(name, &RUST_LIBRARY)) && !functions.iter().any(may_be_panic)
    }

    /// Whether a function of this name is one through which Rust raises a panic.
    pub fn is_raised_by(function: &str) -> bool {
        // The same module of Rust's library also catches panics, which it does under every `main`.
        has_any(function, &["panicking::", "rust_begin_unwind"])
            && !has_any(function, &["panicking::catch_unwind", "panicking::try"])
    }

    /// Whether a report's [`Self::offset`] may lie in these bytes.
    pub fn may_start_in(bytes: &[u8]) -> bool {
        memmem::find(bytes, RUST_MARK.as_bytes()).is_some()
    }

    /// Whether a file holds the words of the runtime that writes such a report.
    pub fn may_come_from(&self, file: &[u8]) -> bool {
        memmem::find(file, if self.offset.is_some() { RUST_MARK.trim() } else { GO_MARK }.as_bytes()).is_some()
    }

    /// `abort`, unless the message names a better one.
    pub fn kind(&self) -> DefectKind {
        KINDS.iter().find(|(start, _)| self.message.starts_with(start)).map_or(DefectKind::Abort, |&(_, kind)| kind)
    }

    /// Equal for panics of one kind at one line, whatever values their messages show.
    pub fn site(&self) -> u64 {
        let mut hasher = DefaultHasher::new();
        Defect::new(self.kind(), self.frames.clone(), "").identity().hash(&mut hasher);
        hasher.finish()
    }

    /// `stack` is that at [`Self::offset`] or, with no report, where unwinding began. It is empty if that is unknown.
    pub fn defect(&self, stack: Vec<Frame>) -> Defect {
        let stack = match &self.frames[..] {
            [reported] if self.offset.is_some() => rust_stack(reported, &stack),
            [] => from_raise(&stack).unwrap_or(&stack).to_vec(),
            frames => frames.to_vec(),
        };
        Defect::new(self.kind(), stack, format!("{DETAIL}{}", self.message))
    }
}

impl Defect {
    /// Whether it was made from a [`Panic`].
    pub fn is_panic(&self) -> bool {
        self.detail.starts_with(DETAIL)
    }

    /// Whether it is a [`Panic::unreported`], and so may be what a native run that exits with `status` has met.
    pub fn may_hide_in(&self, status: u8) -> bool {
        status == RUST_STATUS && self.is_unreported_panic()
    }

    /// Whether it was made from a [`Panic::unreported`].
    pub fn is_unreported_panic(&self) -> bool {
        self.detail.strip_prefix(DETAIL) == Some(NO_MESSAGE)
    }
}

fn has_any(text: &str, words: &[&str]) -> bool {
    words.iter().any(|word| text.contains(word))
}

/// The stack from where the panic was raised. Without symbols the standard library cannot be told from the program.
fn from_raise(stack: &[Frame]) -> Option<&[Frame]> {
    let names = Vec::from_iter(stack.iter().map(|frame| frame.place.function.as_deref().unwrap_or_default()));
    let hook = names.iter().position(|name| Panic::is_raised_by(name))?;
    let hook = names.iter().position(|name| name.contains("__rust_end_short_backtrace")).unwrap_or(hook);
    Some(&stack[hook + 1 + names[hook + 1..].iter().take_while(|name| Panic::is_raised_by(name)).count()..])
}

/// The same, with the reported line in it.
fn rust_stack(reported: &Frame, stack: &[Frame]) -> Vec<Frame> {
    let Some(mut stack) = from_raise(stack).map(<[Frame]>::to_vec) else { return vec![reported.clone()] };
    if !reported.under_test {
        return if stack.iter().any(|frame| frame.under_test) { stack } else { vec![reported.clone()] };
    }
    // The report's path is relative to where the compiler ran.
    let file = reported.place.file.as_deref().unwrap_or_default().trim_start_matches(['.', '/']);
    let in_file =
        |frame: &Frame| frame.place.file.as_ref().is_some_and(|path| std::path::Path::new(path).ends_with(file));
    let whole_path = stack.iter().find(|frame| in_file(frame)).and_then(|frame| frame.place.file.clone());
    let exact = stack.iter().position(|frame| in_file(frame) && frame.place.line == reported.place.line);
    let Some(at) = exact.or_else(|| stack.iter().position(|frame| frame.under_test)) else {
        return vec![reported.clone()];
    };
    // Functions further in have passed the blame on to their caller.
    stack[..at].iter_mut().for_each(|frame| frame.under_test = false);
    (stack[at].place.file, stack[at].place.line) = (whole_path.or(reported.place.file.clone()), reported.place.line);
    stack
}

/// The last report, or the one that it follows from: a thread's panic ends the program by way of another.
fn read_rust(stderr: &[u8], is_echo: &dyn Fn(&[u8]) -> bool) -> Option<Panic> {
    let marks = memmem::rfind_iter(stderr, RUST_MARK).take(MOST_REPORTS);
    let mut reports = marks.filter_map(|at| rust_report(stderr, at, is_echo));
    let (mut thread, mut panic) = reports.next()?;
    loop {
        // An older Rust gives no id, so its threads without a name look alike.
        let is_other = |(other, _): &(&[u8], Panic)| *other != thread || thread.ends_with(b"'<unnamed>'");
        let cause = match &panic.message {
            message if has_any(message, &CONSEQUENCES) => reports.next(),
            message if has_any(message, &LOST_THREADS) => reports.find(is_other),
            message if has_any(message, &PAYLOADS) => {
                reports.next().map(|last| if is_other(&last) { last } else { reports.find(is_other).unwrap_or(last) })
            }
            _ => None,
        };
        let Some(cause) = cause else { return Some(panic) };
        (thread, panic) = cause;
    }
}

/// `thread 'NAME' (ID) panicked at FILE:LINE:COLUMN:` and the message below it, or before Rust 1.73
/// `thread 'NAME' panicked at 'MESSAGE', FILE:LINE:COLUMN`. The words that name the thread come with the panic.
fn rust_report<'a>(stderr: &'a [u8], mark: usize, is_echo: &dyn Fn(&[u8]) -> bool) -> Option<(&'a [u8], Panic)> {
    let line_start = memchr::memrchr(b'\n', &stderr[..mark]).map_or(0, |at| at + 1);
    let start = line_start + memmem::rfind(&stderr[line_start..mark], b"thread '")?;
    let heading = stderr[start..].split(|&byte| byte == b'\n').next()?;
    let rest = String::from_utf8_lossy(&stderr[mark + RUST_MARK.len()..]);
    let place_of = |text: &str| {
        let (file_and_line, column) = text.rsplit_once(':')?;
        let (file, line) = file_and_line.rsplit_once(':').filter(|(file, _)| !file.contains("', "))?;
        let is_library = ["core", "alloc", "std"].iter().any(|name| file.contains(&format!("library/{name}/src/")));
        column.parse::<u32>().ok().and(Some(frame(None, file, line.parse().ok()?, !is_library)))
    };
    let (message, place) = match rest.strip_prefix('\'') {
        Some(quoted) => quoted
            .match_indices("', ")
            .take(MOST_REPORTS)
            .find_map(|(end, quote)| Some((&quoted[..end], place_of(quoted[end + quote.len()..].lines().next()?)?)))?,
        None => {
            let (place, below) = rest.split_once('\n')?;
            (below, place_of(place.strip_suffix(':')?)?)
        }
    };
    let panic = Panic { message: shorten(message), frames: vec![place], offset: Some(mark) };
    (!is_echo(heading)).then_some((&stderr[start..mark], panic))
}

/// The last report that has an opening line, and then the stack of a goroutine.
fn read_go(stderr: &[u8], is_echo: &dyn Fn(&[u8]) -> bool) -> Option<Panic> {
    memmem::find(stderr, GO_MARK.as_bytes())?;
    let text = String::from_utf8_lossy(stderr);
    let openings = GO_OPENINGS.iter().flat_map(|opening| text.rmatch_indices(opening).take(MOST_REPORTS));
    let mut openings = Vec::from_iter(openings.map(|(at, _)| at));
    // One that does not start a line is more likely part of a message, but the program may have left its line open.
    openings.sort_by_key(|&at| std::cmp::Reverse((at == 0 || text[..at].ends_with('\n'), at)));
    openings.into_iter().find_map(|at| {
        let (message, goroutine) = text[at..].split_once(&format!("\n\n{GO_MARK}"))?;
        let (heading, stack) = goroutine.split_once("]:\n")?;
        let lines = Vec::from_iter(stack.lines().take(4 * MOST_FRAMES));
        let mut frames = Vec::from_iter(lines.chunks(2).map_while(go_frame));
        // A program that has recovered from a panic may print its stack in the same form.
        let is_own = frames.first()?.place.function.as_deref() == Some("runtime/debug.Stack");
        if is_own || heading.contains('\n') || is_echo(lines[..2].join("\n").as_bytes()) {
            return None;
        }
        // A deferred function that panics again lies on top of the first panic.
        let first = frames.iter().rposition(|frame| frame.place.function.as_deref() == Some("panic"));
        frames.drain(..first.map_or(0, |at| at + 1));
        frames.truncate(MOST_FRAMES);
        Some(Panic { message: shorten(message.strip_prefix("panic: ").unwrap_or(message)), frames, offset: None })
    })
}

/// `FUNCTION(ARGUMENTS)`, and below it a tab, `FILE:LINE` and perhaps addresses.
fn go_frame(lines: &[&str]) -> Option<Frame> {
    let &[call, place] = lines else { return None };
    let (function, _) = call.strip_suffix(')')?.rsplit_once('(')?;
    let (file, line) = place.strip_prefix('\t')?.rsplit_once(':')?;
    // The path of a package from elsewhere starts with a host's name.
    let top = function.split_once('/').or(function.split_once('.')).map_or(function, |(top, _)| top);
    let is_library = GO_LIBRARY.split(' ').any(|name| name == top);
    Some(frame(Some(function), file, line.split(' ').next()?.parse().ok()?, !is_library))
}

fn frame(function: Option<&str>, file: &str, line: u32, under_test: bool) -> Frame {
    let place =
        Place { file: Some(file.into()), line: Some(line), function: function.map(Into::into), ..Place::default() };
    Frame { place, under_test }
}

/// The message at the start of a text, as one line.
fn shorten(text: &str) -> String {
    let is_part = |line: &&str| {
        !line.is_empty() && !["note: ", "stack backtrace:", "[signal "].iter().any(|it| line.starts_with(it))
    };
    let lines = Vec::from_iter(text.lines().take(MOST_MESSAGE_LINES).take_while(is_part).map(str::trim));
    lines.join(" ").chars().take(LONGEST_MESSAGE).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn told(status: u8, stderr: &str, input: &str) -> Option<String> {
        let panic = Panic::of_case(Some(status), stderr.as_bytes(), &Target::default(), &Case::from_input(input))?;
        let Defect { kind, place, detail, .. } = panic.defect(Vec::new());
        Some(format!("{kind} {}:{} {detail}", place.file?, place.line?))
    }

    #[test]
    fn reads_the_older_form_of_rust() {
        let stderr =
            "log: thread 'main' panicked at 'a', 'b'\nc', src/main.rs:2:5\nnote: run with `RUST_BACKTRACE=1`\n";
        assert_eq!(told(101, stderr, "").unwrap(), "abort src/main.rs:2 panicked: a', 'b' c");
        assert_eq!(told(1, stderr, ""), None);
        let aborted = |more| Panic::read(None, format!("{stderr}{more}").as_bytes(), &|_| false).is_some();
        assert!(aborted("") && !aborted("memory allocation of 8 bytes failed\n"));
        assert_eq!(told(101, stderr, stderr), None);
    }

    #[test]
    fn follows_a_panic_back_only_to_one_that_can_have_caused_it() {
        let blamed = |reports: &[(u32, &str)]| {
            let report = |(line, (id, message))| format!("thread 'a' ({id}) panicked at a.rs:{line}:1:\n{message}\n\n");
            let stderr = String::from_iter((1..).zip(reports.iter().copied()).map(report));
            Panic::read(Some(101), stderr.as_bytes(), &|_| false).unwrap().frames[0].place.line.unwrap()
        };
        assert_eq!(blamed(&[(1, "caught"), (1, "RecvError")]), 2);
        assert_eq!(blamed(&[(2, "lost"), (1, "caught"), (1, "RecvError")]), 1);
        assert_eq!(blamed(&[(2, "lost"), (1, "caught"), (1, "`Err` value: Any { .. }")]), 1);
        assert_eq!(blamed(&[(1, "caught"), (1, "`Err` value: Any { .. }")]), 1);
        assert_eq!(blamed(&[(3, "lost"), (2, "PoisonError"), (1, "SendError")]), 1);
    }

    /// The texts are those of Go 1.19, with shorter paths.
    #[test]
    fn places_a_panic_of_go_in_the_code_that_first_raised_it() {
        let again = "panic: runtime error: integer divide by zero [recovered]\n\tpanic: again\n\ngoroutine 1 [running]:\n\
            main.pick.func3()\n\t/a/g.go:21 +0x25\npanic({0x4949c0, 0xc0000a4000})\n\t/go/src/runtime/panic.go:884 +0x212\n\
            main.pick({0xc0000a2000?, 0x0?})\n\t/a/g.go:13 +0x1a5\nmain.main()\n\t/a/g.go:26 +0x2c\n";
        assert!(
            told(2, again, "").unwrap().starts_with("division-by-zero /a/g.go:13 panicked: runtime error: integer")
        );
        assert_eq!(told(2, again, again), None);

        let fatal = "openfatal error: sync: unlock of unlocked mutex\n\ngoroutine 1 [running]:\n\
            sync.(*Mutex).Unlock(...)\n\t/go/src/sync/mutex.go:223\ngo.example.org/a.(*T).Pick(0x1)\n\t/a/g.go:18 +0x16a\n";
        assert_eq!(
            told(2, fatal, "").unwrap(),
            "abort /a/g.go:18 panicked: fatal error: sync: unlock of unlocked mutex"
        );

        let recovered =
            "panic: x\n\ngoroutine 1 [running]:\nruntime/debug.Stack()\n\t/go/src/runtime/debug/stack.go:24 +0x65\n";
        assert_eq!(told(2, recovered, ""), None);
        assert_eq!(told(2, "panic: no such goroutine \n", ""), None);
    }
}
