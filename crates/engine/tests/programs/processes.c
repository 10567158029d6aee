/* Children of every kind, and what a program can see of itself. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

static void await(const char *kind, pid_t child) {
    int status;
    waitpid(child, &status, 0);
    printf("%s: %d\n", kind, status);
}

int main(int argc, char **argv) {
    char text[4096] = "";
    pid_t child;
    setvbuf(stdout, 0, _IONBF, 0);
    if (argc > 1) {
        for (char **word = argv; *word; word++)
            printf("[%s]", *word);
        for (char **variable = environ; *variable; variable++)
            printf("<%s>", *variable);
        readlink("/proc/self/exe", text, sizeof text);
        printf("%s %d %d\n", text, open("/dev/null", O_RDONLY), signal(SIGPIPE, SIG_DFL) == SIG_IGN);
        return 7;
    }
    char *arguments[] = {"other name", "child", "", 0}, *variables[] = {"Z=1", "LD_LIBRARY_PATH=/none", "A=2", 0};
    if (!(child = fork())) {
        close(0);
        signal(SIGPIPE, SIG_IGN);
        execve("/proc/self/exe", arguments, variables);
    }
    await("fork", child);

    volatile int shared = 0;
    if (!(child = vfork())) {
        shared = 5;
        _exit(3);
    }
    await("vfork", child);
    printf("%d %d\n", shared, posix_spawn(&child, "missing", 0, 0, arguments, variables));

    int script = creat("script", 0755);
    dprintf(script, "#! %s  one argument \n", argv[0]);
    close(script);
    posix_spawn(&child, "./script", 0, 0, arguments, variables);
    await("script", child);
    close(creat("empty", 0755));
    execve("empty", arguments, variables);
    printf("%d %d\n", errno, system("echo a | tr a b; kill -TERM $$"));

    if (!(child = fork()))
        abort();
    waitpid(child, (int *)text, 0);
    printf("%d\n", WTERMSIG(*(int *)text));

    const char *libraries[][2] = {{"libm.so.6", "cbrt"}, {"libmvec.so.1", "exp2"}};
    for (int round = 0; round < 4; round++) {
        void *library = dlopen(libraries[round % 2][0], RTLD_LAZY);
        printf("%f\n", ((double (*)(double))dlsym(library, libraries[round % 2][1]))(8));
        dlclose(library);
    }
}
