/* The code that runs inside an instrumented program. It has no libc and no variables. */

#include <asm/errno.h>
#include <asm/unistd.h>
#include <linux/auxvec.h>
#include <linux/fcntl.h>
#include <linux/mman.h>
#include <linux/prctl.h>
#include <stddef.h>
#include <stdint.h>

#pragma GCC visibility push(hidden)

/* The head of a plan; see src/plan/format.rs. Its sites follow, and then the code of its detours. */
struct plan {
    uint64_t magic, size, sites, area_size;
    uint64_t text, text_size, low, high;
    uint64_t reprotect, is_removable;
};

long install(const struct plan *plan, uint8_t *area, long folder, const char *flags_name, uint8_t *bias, long shadow);

static inline long system_call6(long number, long a, long b, long c, long d, long e, long f)
{
    register long r10 __asm__("r10") = d, r8 __asm__("r8") = e, r9 __asm__("r9") = f;
    __asm__ volatile("syscall" : "+a"(number) : "D"(a), "S"(b), "d"(c), "r"(r10), "r"(r8), "r"(r9)
                     : "rcx", "r11", "memory");
    return number;
}

#define SYS_PADDED(name, a, b, c, d, e, f, ...) \
    system_call6(__NR_##name, (long)(a), (long)(b), (long)(c), (long)(d), (long)(e), (long)(f))
/* Gives minus the error number on failure. */
#define SYS(...) SYS_PADDED(__VA_ARGS__, 0, 0, 0, 0, 0, 0, 0)

enum { SIGNAL_URGENT = 23, SIGNAL_FILE_SIZE = 25, BLOCK = 0, UNBLOCK = 1, SET_MASK = 2 };

/* Passing `ulimit -f` raises a signal that kills the program. Between these two it is only the error EFBIG. */
static inline uint64_t begin_writing(void)
{
    uint64_t file_size = 1ull << (SIGNAL_FILE_SIZE - 1), blocked = 0;
    SYS(rt_sigprocmask, BLOCK, &file_size, &blocked, sizeof blocked);
    return blocked;
}

static inline void end_writing(uint64_t blocked, long result)
{
    uint64_t file_size = 1ull << (SIGNAL_FILE_SIZE - 1), no_time[2] = {0};
    if (result == -EFBIG)
        SYS(rt_sigtimedwait, &file_size, 0, no_time, sizeof file_size);
    SYS(rt_sigprocmask, SET_MASK, &blocked, 0, sizeof blocked);
}

static inline void copy_bytes(void *to, const void *from, size_t size)
{
    for (size_t i = 0; i < size; i++)
        ((volatile uint8_t *)to)[i] = ((const uint8_t *)from)[i];
}
