/* Tries to change the file named by its argument, and shows what it learns of its surroundings. */
#include <fcntl.h>
#include <stdio.h>
#include <sys/random.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>
#include <x86intrin.h>

extern char **environ;

int main(int argc, char **argv) {
    char text[8] = "";
    long random;
    getchar();
    printf("%zd %s\n", read(open(argv[1], O_RDONLY), text, 7), text);
    printf("%d %d %d %d\n", open(argv[1], O_WRONLY | O_TRUNC), unlink(argv[1]), chmod(argv[1], 0), rename(argv[1], "x"));
    printf("%d %d\n", socket(AF_INET, SOCK_STREAM, 0), fork());
    printf("%zd %s\n", read(open("data/fixture", O_RDONLY), text, 7), text);
    for (char **variable = environ; *variable; variable++)
        puts(*variable);
    if (getrandom(&random, sizeof random, 0) > 0)
        fprintf(stderr, "%ld %ld %d %llu %p\n", random, time(0), getpid(), __rdtsc(), text);
}
