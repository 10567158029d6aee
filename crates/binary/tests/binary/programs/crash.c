#include <assert.h>
#include <signal.h>
#include <string.h>
#define APART __attribute__((noinline))

volatile int zero, sink;
char *volatile nowhere;
void (*volatile no_function)(void);

static inline __attribute__((always_inline)) int divide(int x)
{
    return x / zero; /* divide */
}

APART int recurse(int depth)
{
    volatile char room[4000];
    room[0] = depth;
    return recurse(depth + 1) + room[0];
}

static void handler(int signal) { *nowhere = 1; /* handler */ }

APART void fail(const char *how)
{
    char small[4];
    switch (*how) {
    case 'd': sink = divide(sink); break; /* inlined */
    case 'a': assert(zero); break; /* assert */
    case 'j': no_function(); break; /* jump */
    case 'l': sink = strlen(nowhere); break; /* library */
    case 'f': strcpy(small, how); sink = small[zero]; break; /* fortify */
    case 'r': sink = recurse(0); break;
    case 's': signal(SIGUSR1, handler); raise(SIGUSR1); break;
    }
    sink++;
}

int main(int argc, char **argv)
{
    fail(argv[1]);
    return sink;
}
