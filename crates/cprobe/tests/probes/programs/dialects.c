/* Constructs that probes could break. It must print the same with and without them. */
#include <assert.h>
#include <complex.h>
#include <ctype.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdio.h>
#include <string.h>
#undef linux

typedef int T;
typedef int lanes __attribute__((vector_size(16)));
struct bits { unsigned low : 3, high : 1 ? 5 : 2; long wide : 40; };
struct tail { int n; int rest[]; };
struct row { int cell[3]; lanes v; };
enum { ON = 1 && 2, SIZE = ON ? 4 : 8 };
_Static_assert(SIZE == 4 || !ON, "size");
extern int later[];
void never_defined(void);

static int trace;
static int step(int value) { trace = trace * 7 % 100003 + value + 1; return value; }
inline int external_inline(int x) { return x > 0 && x < 9 ? x : -x; }
extern int external_inline(int);
static int (*pick(int which))(int) { return which ? step : external_inline; }
static struct row make(void) { return (struct row){{1, 2, 3}}; }
static int old_style(a, b) int a; char *b; { return b && a ? *b : a; }

static int sum(int count, ...) {
    va_list list;
    int total = 0;
    va_start(list, count);
    while (count-- && total < 100) total += va_arg(list, int);
    va_end(list);
    return total;
}

static int shadows(int x) {
    int y = (T) - x + (T) + 1;
    { int T = 3; y += (T) * x; if ((T) && x) y++; }
    { enum { T = 2 }; y += (T) - x; }
    T: for (T i = 0; i < 2; i++) y += sizeof(T) * i;
    __asm__ volatile("" : "+r"(y) : "i"(1 ? 2 : 3));
    if (y < 0) { y = 1000; goto T; }
    return y;
}

static int duff(int count) {
    int n = (count + 3) / 4, done = 0;
    switch (count % 4) {
        int unused;
    case 0: do { done++;
    case 3: done++; __attribute__((fallthrough));
    case 2: done++;
    case 1: done++;
            } while (--n > 0);
    }
    switch (count) case 1 ... 5: if (count == 2) default: done += 10; else done += 20;
    return done;
}

static int gnu(int x) {
    __label__ out;
    static void *const table[] = {&&even, &&odd};
    struct bits b = {high: 3, .low = 1, .wide = -5};
    __auto_type y = x ?: step(9);
    __typeof__(x ? 1 : 1.0) half = 1;
    int many[] = {[0 ... 2] = 5, [SIZE] = x || y};
    y += (b.low ?: 4) + b.wide / b.high + (b.low << b.high) + ({ int t = many[4]; if (t > 5) goto out; t; });
    b.high /= b.low;
    b.wide >>= b.low;
    goto *table[x & 1];
even:
    y += half / 2 * 4;
odd: __attribute__((unused));
out:
    return y;
}

static int constants(int x) {
    static const int table[ON && SIZE ? 2 : 1] = {ON ? 3 : 4, 0 || 5};
    char buffer[sizeof(x && step(1) ? 1L : 2L)];
    int *null = x ? 0 : (void *)0;
    if (0 && x) never_defined();
    if (sizeof(int) == 3) never_defined();
    if (__builtin_constant_p(x + trace) && x > 4) never_defined();
    switch (x) { case ON ? 7 : 8: return 1; }
    return table[1] + sizeof buffer + !null + __builtin_choose_expr(ON || 0, x > 1 && x < 4, (void)0) +
           _Generic(x && x, int: x ? 1 : 2, default: x || x) + (size_t)&((struct row *)0)->cell[2] +
           offsetof(struct tail, rest[1]) + sizeof(x ? 'a' : 'b') + __builtin_constant_p(1 ? 2 : 3);
}

static double types(int n) {
    int grid[n][n + 1], *kept, linux = 2;
    lanes v = {1, 2, 3, 4};
    struct row r = {{0}};
    double complex z = 1 + 2 * I;
    _Atomic int shared = 6;
    for (int i = 0; i < n; i++) for (int j = 0; j <= n; j++) grid[i][j] = i << j;
    v[1] = r.v[0] = grid[n - 1][n];
    v = v / (v + 1) + (v << n);
    z /= z / n;
    shared /= n;
    if ((kept = &(int){n}) && n > 0 || trace) step(*kept);
    return v[1] + creal(z) + 1.0 / (n - n + 0.5) + sizeof grid + make().cell[n] + n["abcd"] + later[n] + shared + linux +
           (&r.cell[3] - r.cell) + (*pick(n))(n) + (**pick)(0)(n);
}

int later[] = {1, 2, 3};

int main(void) <%
    jmp_buf back;
    volatile int jumps = 0;
    if (setjmp(back) == 0 || jumps < 2) { jumps++; longjmp(back, 1); }
#pragma GCC unroll 2
    for (int x = 0; x < 8; x++) {
        bool odd = x & 1;
        int order = (step(x & 1) || step(x & 2)) && !(step(x & 4) && step(1)) ? step(10) : step(20);
        if (x > 1) if (odd) step(30); else step(40);
        assert(x < 8 && "in range");
        if (tolower('A' + x) == 'c') continue;
        printf("%d %d %d %d %d %d %d", order, shadows(x), duff(x + 1), gnu(x), constants(x), old_style(x, "a?\?)"), sum(2, x, 1));
        printf(" %d %s %d\n", trace, __func__, __LINE__);
    }
    printf("%f %d\n", types(2), jumps);
%>
