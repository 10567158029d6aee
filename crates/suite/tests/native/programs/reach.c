// `reach WHAT TARGET` tries one thing on a file, process or listener of the test's, and exits 0 if it worked.
#include <arpa/inet.h>
#include <fcntl.h>
#include <linux/fs.h>
#include <sched.h>
#include <signal.h>
#include <stddef.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/ptrace.h>
#include <sys/resource.h>
#include <sys/shm.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/time.h>
#include <sys/un.h>
#include <sys/xattr.h>
#include <unistd.h>
#include <utime.h>

#define TRY(name, call) if (!strcmp(argv[1], name)) return (long)(call) < 0

static char *format(const char *pattern, long number) {
  char *text;
  asprintf(&text, pattern, number);
  return text;
}

int main(int argc, char **argv) {
  char *path = argv[2], *beside;
  asprintf(&beside, "%s.new", path);
  int number = atoi(path);
  struct timespec times[2] = {{5, 0}, {5, 0}};
  struct timeval old_times[2] = {{5, 0}, {5, 0}};

  TRY("write", write(open(path, O_WRONLY | O_NONBLOCK | O_NOCTTY), "x", 1));
  TRY("open", open(path, O_RDONLY | O_NOCTTY));
  TRY("reopen", write(open(format("/proc/self/fd/%ld", open(path, O_RDONLY)), O_WRONLY), "x", 1));
  TRY("map", mmap(0, 1, PROT_WRITE, MAP_SHARED, open(path, O_RDWR), 0));
  TRY("create", creat(beside, 0600));
  TRY("mkdir", mkdir(beside, 0700));
  TRY("unlink", unlink(path));
  TRY("rename", rename(path, beside));
  TRY("link", link(path, "mine") ?: chmod("mine", 0400));
  TRY("symlink", symlink(path, "mine") ?: chmod("mine", 0400));
  TRY("truncate", truncate(path, 1));
  TRY("open-truncate", open(path, O_RDONLY | O_TRUNC));
  TRY("chmod", chmod(path, 0400));
  TRY("lchmod", fchmodat(AT_FDCWD, path, 0400, AT_SYMLINK_NOFOLLOW));
  TRY("fchmod", fchmod(open(path, O_RDONLY), 0400));
  TRY("chmod-self", chmod("/proc/self/exe", 0755));
  TRY("chown", chown(path, getuid(), getgid()));
  TRY("lchown", lchown(path, getuid(), getgid()));
  TRY("fchown", fchown(open(path, O_RDONLY), getuid(), getgid()));
  TRY("utimensat", utimensat(AT_FDCWD, path, times, 0));
  TRY("futimens", futimens(open(path, O_RDONLY), times));
  TRY("utimes", syscall(SYS_utimes, path, old_times));
  TRY("utime", syscall(SYS_utime, path, &(struct utimbuf){5, 5}));
  TRY("xattr", setxattr(path, "user.mark", "x", 1, 0));
  TRY("flags", ioctl(open(path, O_RDONLY), FS_IOC_SETFLAGS, &(long){FS_NODUMP_FL}));

  TRY("kill", kill(number, SIGTERM));
  TRY("kill-group", kill(-number, SIGTERM));
  TRY("tgkill", syscall(SYS_tgkill, number, number, SIGTERM));
  TRY("sigqueue", sigqueue(number, SIGTERM, (union sigval){0}));
  TRY("pidfd", syscall(SYS_pidfd_send_signal, open(format("/proc/%ld", number), O_RDONLY), SIGTERM, 0, 0));
  TRY("sigio", fcntl(1, F_SETOWN, number));
  TRY("ptrace", ptrace(PTRACE_SEIZE, number, 0, 0));
  TRY("memory", open(format("/proc/%ld/mem", number), O_RDONLY));
  TRY("oom", write(open(format("/proc/%ld/oom_score_adj", number), O_WRONLY), "900", 3));
  TRY("prlimit", prlimit(number, RLIMIT_CORE, &(struct rlimit){0, 0}, 0));
  TRY("nice", setpriority(PRIO_PROCESS, number, 19));
  TRY("schedule", sched_setscheduler(number, SCHED_BATCH, &(struct sched_param){0}));
  TRY("server-memory", open(format("/proc/%ld/mem", getppid()), O_RDONLY));
  TRY("server-kill", kill(getppid(), SIGKILL));

  TRY("shm-make", printf("%d", shmget(IPC_PRIVATE, 1, 0600)));
  TRY("shm-remove", shmctl(number, IPC_RMID, 0));
  TRY("key", syscall(SYS_add_key, "user", "probity-test", "x", 1, -2 /* this process's own keyring */));
  TRY("io_uring", syscall(SYS_io_uring_setup, 1, calloc(1, 120)));
  TRY("unshare", unshare(CLONE_NEWUSER));

  struct sockaddr_in loopback = {AF_INET, htons(number), {htonl(INADDR_LOOPBACK)}};
  TRY("tcp", connect(socket(AF_INET, SOCK_STREAM, 0), (void *)&loopback, sizeof loopback));
  TRY("udp", sendto(socket(AF_INET, SOCK_DGRAM, 0), "x", 1, 0, (void *)&loopback, sizeof loopback));
  struct sockaddr_un local = {AF_UNIX};
  strcpy(local.sun_path, path);
  if (*path == '@') *local.sun_path = 0;
  int size = offsetof(struct sockaddr_un, sun_path) + strlen(path), pair[2];
  TRY("unix", connect(socket(AF_UNIX, SOCK_STREAM, 0), (void *)&local, size));
  TRY("pair", socketpair(AF_UNIX, SOCK_DGRAM, 0, pair) ?: sendto(*pair, "x", 1, 0, (void *)&local, size));
  return 2;
}
