//! What varies between runs is found, and only that is left unchecked.

use std::time::Duration;

use probity_suite::{Behaviour, End, Entry, Expectation, NativeRun, Observations, Pattern, Sandbox, SealedRun};

use crate::{build, sandboxes, words};

const VARYING: &str = r#"
    #include <pthread.h>
    #include <signal.h>
    #include <stdio.h>
    #include <stdlib.h>
    #include <string.h>
    #include <sys/epoll.h>
    #include <sys/random.h>
    #include <sys/time.h>
    #include <sys/wait.h>
    #include <time.h>
    #include <unistd.h>
    #define ON(name) if (!strcmp(argv[1], name))
    void *run(void *command) { fflush(stdout), system(command); }
    void handle(int signal) {}
    int pause_for(int milliseconds) { return epoll_wait(epoll_create1(0), &(struct epoll_event){}, 1, milliseconds); }
    int main(int argc, char **argv) {
        long random; struct timeval old; struct timespec new;
        getrandom(&random, sizeof random, 0), gettimeofday(&old, 0), clock_gettime(CLOCK_REALTIME, &new);
        long year = 365 * 24 * 3600;
        puts("steady");
        ON("pid") printf("%d\n", getpid());
        ON("address") printf("%p\n", &random);
        ON("random") printf("%ld\n", random);
        ON("time") printf("%ld\n", time(0) / year);
        ON("gettimeofday") printf("%ld\n", old.tv_sec / year);
        ON("clock_gettime") printf("%ld\n", new.tv_sec / year);
        ON("dated-file") fprintf(fopen("log", "w"), "steady\n%ld\n", time(0) / year);
        ON("random-name") fopen("kept", "w"), mkstemp(strdup("tempXXXXXX"));
        pthread_t thread; int status;
        ON("exec") fflush(stdout), execl("/bin/date", "date", "+%Y", NULL);
        ON("grandchild") run("(/bin/date +%Y); true");
        ON("child-of-thread") pthread_create(&thread, 0, run, "/bin/date +%Y"), pthread_join(thread, 0);
        ON("signals") run("trap 'echo caught' USR1; kill -USR1 $$; /bin/sh -c 'kill -TRAP $$' 2>&-; echo $?");
        ON("job-control") {
            int child = fork();
            if (!child) raise(SIGSTOP), _exit(7);
            waitpid(child, &status, WUNTRACED), printf("%x\n", status), kill(child, SIGCONT);
            waitpid(child, &status, 0), printf("%x\n%ld\n", status, time(0) / year);
        }
        struct itimerval often = {{0, 5000}, {0, 5000}};
        ON("ignored") {
            if (!fork()) usleep(10000), _exit(0);
            printf("%d\n", pause_for(40)), run("/bin/date +%Y");
        }
        ON("handled") signal(SIGALRM, handle), setitimer(ITIMER_REAL, &often, 0), printf("%d\n", pause_for(-1));
        ON("handled") signal(SIGALRM, SIG_IGN), run("/bin/date +%Y");
        ON("often-ignored") {
            signal(SIGALRM, SIG_IGN), setitimer(ITIMER_REAL, &often, 0);
            printf("%d\n", pause_for(40)), printf("%ld\n", time(0) / year);
        }
        ON("crash") abort();
        return 0;
    }"#;

fn expectation(sandbox: &mut Sandbox, what: &str) -> Expectation {
    match sandbox.observe(&words(what)).unwrap().behaviour() {
        Behaviour::Test(expected) => expected,
        other => panic!("{what}: {other:?}"),
    }
}

#[test]
fn only_what_varies_is_unchecked() {
    let built = build(VARYING);
    let second_line_free = Pattern::Lines(vec![Some(b"steady\n".to_vec()), None]);
    for mut sandbox in sandboxes(&built.target) {
        assert!(expectation(&mut sandbox, "nothing").is_exact());
        for what in ["time", "gettimeofday", "clock_gettime", "pid", "address", "random"] {
            assert_eq!(expectation(&mut sandbox, what).stdout, second_line_free, "{what} in {:?}", sandbox.backend());
        }
        assert_eq!(expectation(&mut sandbox, "dated-file").files[&b"log"[..]], Entry::File(second_line_free.clone()));

        let expected = expectation(&mut sandbox, "random-name");
        assert!(expected.allows_other_files && expected.files.keys().eq([b"kept"]));
        assert!(expected.matches(&sandbox.run(&words("random-name")).unwrap()));
        assert!(!expected.matches(&sandbox.run(&words("nothing")).unwrap()));
        assert_eq!(sandbox.observe(&words("crash")).unwrap().behaviour(), Behaviour::Crash(libc::SIGABRT));
    }
}

#[test]
fn the_shifted_clock_reaches_other_programs_and_changes_nothing_else() {
    let built = build(VARYING);
    let lines = |text: &str| text.split_inclusive('\n').map(|line| Some(line.into())).chain([None]).collect();
    for mut sandbox in sandboxes(&built.target) {
        assert_eq!(expectation(&mut sandbox, "signals").stdout, Pattern::Exact(b"steady\ncaught\n133\n".to_vec()));
        for what in ["exec", "grandchild", "child-of-thread"] {
            let stdout = expectation(&mut sandbox, what).stdout;
            assert_eq!(stdout, Pattern::Lines(lines("steady\n")), "{what} in {:?}", sandbox.backend());
        }
        assert_eq!(expectation(&mut sandbox, "job-control").stdout, Pattern::Lines(lines("steady\n137f\n700\n")));
        for (what, text) in [("ignored", "steady\n0\n"), ("handled", "steady\n-1\n"), ("often-ignored", "steady\n0\n")]
        {
            assert_eq!(expectation(&mut sandbox, what).stdout, Pattern::Lines(lines(text)), "{what}");
        }
    }
}

#[test]
fn a_followed_run_that_never_stops_stopping_is_still_held_to_its_timeout() {
    let mut built = build(
        r#"
        #include <pthread.h>
        #include <signal.h>
        #include <stdio.h>
        #include <unistd.h>
        pthread_barrier_t all; volatile char is_late, vast[96 << 20];
        void *storm(void *unused) { pthread_barrier_wait(&all); while (!is_late) raise(SIGURG); }
        int main(void) {
            int tracer = 0; char line[999]; pthread_t thread; pthread_attr_t small;
            for (FILE *status = fopen("/proc/self/status", "r"); fgets(line, sizeof line, status);)
                sscanf(line, "TracerPid: %d", &tracer);
            if (!tracer) return puts("steady") < 0;
            pthread_attr_init(&small), pthread_attr_setstacksize(&small, 1 << 16), pthread_barrier_init(&all, 0, 400);
            for (int count = 0; count < 400; count++) pthread_create(&thread, &small, storm, 0);
            // A run that outlasts its timeout shows as one over the limit on memory.
            sleep(10);
            for (int at = 0; at < sizeof vast; at += 4096) vast[at] = 1;
            is_late = 1, pause();
        }"#,
    );
    built.target.limits.timeout = Duration::from_millis(300);
    built.target.limits.memory = 64 << 20;
    let expected = expectation(&mut Sandbox::new(&built.target).unwrap(), "nothing");
    assert_eq!(expected.stdout, Pattern::Exact(b"steady\n".to_vec()));
}

fn ended(end: End) -> NativeRun {
    NativeRun { end, stdout: b"a\nb\n".to_vec(), stderr: Vec::new(), files: Default::default() }
}

#[test]
fn a_failure_that_does_not_repeat_is_flaky() {
    let behaviour = |first, second| {
        let mut seen = Observations::new(ended(first));
        seen.add(ended(second));
        seen.behaviour()
    };
    assert_eq!(behaviour(End::Hang, End::Hang), Behaviour::Hang);
    assert_eq!(behaviour(End::Exit(0), End::Signal(11)), Behaviour::Flaky(End::Signal(11)));
    assert_eq!(behaviour(End::Signal(6), End::Hang), Behaviour::Flaky(End::Signal(6)));
}

#[test]
fn a_sealed_run_is_one_more_repeat() {
    let mut seen = Observations::new(ended(End::Exit(0)));
    seen.add_sealed(&SealedRun { status: 1, stdout: b"a\nc\n", stderr: b"" });
    let Behaviour::Test(expected) = seen.behaviour() else { panic!() };
    assert_eq!(expected.stdout, Pattern::Lines(vec![Some(b"a\n".to_vec()), None]));
    assert!(expected.matches(&ended(End::Exit(5))) && !expected.matches(&ended(End::Signal(11))));
}
