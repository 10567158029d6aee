/* A thread loads a library and runs the program again, by path or by descriptor, after the first thread has ended. */
#include <dlfcn.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdio.h>
#include <unistd.h>

static pthread_t first;

static void *outlive(void *path) {
    char *arguments[] = {path, "again", 0}, *variables[] = {0};
    pthread_join(first, 0);
    usleep(20000);
    dprintf(1, "%f\n", ((double (*)(double))dlsym(dlopen("libm.so.6", RTLD_LAZY), "cbrt"))(8));
    if (getchar() == 'd')
        fexecve(open(path, O_RDONLY), arguments, variables);
    else
        execve(path, arguments, variables);
    _exit(1);
}

int main(int argc, char **argv) {
    pthread_t thread;
    if (argc > 1)
        return 7;
    first = pthread_self();
    pthread_create(&thread, 0, outlive, argv[0]);
    pthread_exit(0);
}
