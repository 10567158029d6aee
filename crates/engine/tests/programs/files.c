/* Reads its input in every way, and works on files in the current folder. */
#define _GNU_SOURCE
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <stdio.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/uio.h>
#include <unistd.h>

#define SHOW(call) do { errno = 0; long r = (long)(call); printf("%s = %ld, %d\n", #call, r, r < 0 ? errno : 0); } while (0)

int main(int argc, char **argv) {
    char a[8] = "", b[8] = "", link[16] = "";
    struct stat status;
    struct statx extended;
    int in = argc > 1 ? open(argv[1], O_RDONLY) : 0, ends[2];
    SHOW(fstat(in, &status));
    SHOW(status.st_size);
    SHOW(S_ISREG(status.st_mode));
    SHOW(statx(in, "", AT_EMPTY_PATH, STATX_BASIC_STATS, &extended));
    SHOW(extended.stx_size + S_ISREG(extended.stx_mode));
    SHOW(pread(in, a, 3, 2));
    SHOW(lseek(in, -4, SEEK_END));
    SHOW(lseek(in, 1, SEEK_SET));
    SHOW(readv(in, (struct iovec[]){{a + 3, 2}, {b, 7}}, 2));
    SHOW(read(dup(in), b, 0));
    char *mapped = mmap(0, status.st_size, PROT_READ, MAP_PRIVATE, in, 0);
    printf("%s %s %s\n", a, b, mapped == MAP_FAILED ? "unmapped" : mapped);

    SHOW(open("folder/new", O_RDONLY));
    SHOW(mkdir("folder", 0755));
    SHOW(mkdir("folder", 0755));
    int out = open("folder/new", O_RDWR | O_CREAT | O_EXCL, 0640);
    SHOW(write(out, "hello", 5));
    SHOW(pwrite(out, "J", 1, 7));
    SHOW(rename("folder", "moved"));
    SHOW(rmdir("moved"));
    SHOW(symlink("moved/new", "link"));
    SHOW(readlink("link", link, sizeof link));
    SHOW(stat("link", &status));
    SHOW(status.st_size * 1000 + (status.st_mode & 0700));
    SHOW(open("moved/new/below", O_RDONLY));
    SHOW(write(open("link", O_WRONLY | O_APPEND), "!", 1));
    SHOW(lseek(out, 0, SEEK_END));
    SHOW(ftruncate(out, 2));
    struct dirent **names;
    for (int n = scandir("moved", &names, 0, alphasort); n > 0; n--)
        puts(names[n - 1]->d_name);
    SHOW(unlink("moved/new"));
    SHOW(access("link", R_OK));
    SHOW(pread(out, b, 7, 0));

    SHOW(pipe2(ends, O_NONBLOCK));
    SHOW(read(ends[0], a, 1));
    SHOW(write(ends[1], "xy", 2));
    SHOW(poll(&(struct pollfd){ends[0], POLLIN}, 1, -1));
    struct epoll_event event = {EPOLLIN, {.u64 = 77}}, ready = {0};
    int poller = epoll_create1(0);
    SHOW(epoll_ctl(poller, EPOLL_CTL_ADD, out, &event));
    SHOW(epoll_ctl(poller, EPOLL_CTL_ADD, ends[0], &event));
    SHOW(epoll_wait(poller, &ready, 1, -1));
    SHOW(ready.events + ready.data.u64);
    SHOW(close(ends[1]));
    SHOW(read(ends[0], a, 7));
    SHOW(read(ends[0], a, 7));
    SHOW(read(99, a, 1));
    SHOW(isatty(1));
    return 3;
}
