/* Installs a plan's probes, and takes each out when it fires.
 *
 * A probe is a few bytes that divert the program to a stub. Firing sets a flag in the store and puts those bytes back
 * with one compare-and-swap inside one cache line, so no thread ever waits or sees half an instruction. */

#include "runtime.h"

enum { PAGE = 4096, LINE = 64, MEGABYTE = 1 << 20 };
/* A probe with neither flag is installed. */
enum { FIRED = 1, WITHHELD = 2, SETTLED = FIRED | WITHHELD };
#define READ_WRITE_RUN (PROT_READ | PROT_WRITE | PROT_EXEC)
#define HOOK_MAGIC 0x70726f62697479

/* These three are described in src/plan/format.rs. */
enum role { PROBE, INNER_PROBE, DETOUR, LASTING_DETOUR };
enum form { JUMP, OFFSET, SHORT_JUMP, SHORT_OFFSET };
struct site {
    uint32_t at, link;
    uint8_t role, form;
    int8_t hop;
    uint8_t covers;
};
struct __attribute__((packed)) detour {
    uint64_t fixups;
    uint32_t first_probe;
    uint8_t probes, size, original[5], code[];
};

/* A module's work area holds the flags, this, a copy of the runtime, and the stubs and detours. */
struct state {
    uint8_t *text;
    const struct plan *plan;
    volatile uint8_t *flags;
};

struct __attribute__((packed)) stub {
    uint8_t code[10], saved[5], unused;
    uint32_t site;
    /* Where the probe is, counted from the stub. */
    int32_t at;
};

extern const uint8_t probity_start[], probity_hit[];
extern const uint64_t probity_size;

#define INLINE static inline __attribute__((always_inline))

INLINE size_t round_up(size_t size, size_t unit) { return (size + unit - 1) & -unit; }
INLINE const struct site *sites_of(const struct plan *plan) { return (const void *)(plan + 1); }
INLINE unsigned length_of(enum form form) { return 0x1245 >> 4 * form & 15; }

INLINE const struct detour *detour_of(const struct plan *plan, const struct site *site)
{
    return (const void *)((const uint8_t *)(sites_of(plan) + plan->sites) + site->link);
}

INLINE uint64_t near_jump(const uint8_t *at, const void *to)
{
    return 0xe9 | (uint64_t)(uint32_t)((const uint8_t *)to - (at + 5)) << 8;
}

/* The bytes that send the program from a site to `to`, or to the slot that leads there. */
INLINE uint64_t diversion(const struct site *site, const uint8_t *at, const void *to)
{
    if (site->form == JUMP)
        return near_jump(at, to);
    if (site->form == OFFSET)
        return (uint32_t)((const uint8_t *)to - (at + 4));
    return site->form == SHORT_JUMP ? 0xeb | (uint8_t)site->hop << 8 : (uint8_t)site->hop;
}

/* The word that holds `at` and stays inside its cache line. */
INLINE uint64_t *word_around(uint8_t *at)
{
    uint8_t *last = (uint8_t *)((uintptr_t)at | (LINE - 1)) - 7;
    return (uint64_t *)(at < last ? at : last);
}

/* Puts `saved` back, if the bytes are still `diverted`. A probe that lay beneath may have fired since. */
static void restore(const struct state *state, uint8_t *at, unsigned length, uint64_t diverted, const uint8_t *saved)
{
    if (state->plan->reprotect)
        SYS(mprotect, (uintptr_t)at & -PAGE, PAGE, READ_WRITE_RUN);
    uint64_t *word = word_around(at), shift = 8 * (at - (uint8_t *)word), mask = ((1ull << 8 * length) - 1) << shift;
    uint64_t original = *(const uint64_t *)saved << shift & mask, old = *(volatile uint64_t *)word;
    while ((old & mask) == diverted << shift
           && !__atomic_compare_exchange_n(word, &old, (old & ~mask) | original, 0, __ATOMIC_SEQ_CST, __ATOMIC_SEQ_CST)) {
    }
}

INLINE int is_needed(const struct state *state, const struct detour *detour)
{
    for (unsigned i = 0; i < detour->probes; i++)
        if (!(state->flags[detour->first_probe + i] & SETTLED))
            return 1;
    return 0;
}

/* Gives the address at which the program goes on. */
uint8_t *fire(uint8_t *after_call)
{
    const struct state *state = (const struct state *)((uintptr_t)probity_start - sizeof *state);
    struct stub *stub = (void *)(after_call - sizeof stub->code);
    const struct site *site = &sites_of(state->plan)[stub->site];
    uint8_t *at = (uint8_t *)stub + stub->at;
    if (state->flags[stub->site] != FIRED)
        state->flags[stub->site] = FIRED;
    restore(state, at, length_of(site->form), diversion(site, at, stub), stub->saved);
    if (site->role == INNER_PROBE) {
        const struct site *outer = site - site->link;
        const struct detour *detour = detour_of(state->plan, outer);
        uint8_t *start = state->text + outer->at;
        if (outer->role == DETOUR && !is_needed(state, detour))
            restore(state, start, length_of(outer->form), diversion(outer, start, at - site->at), detour->original);
    }
    if (site->form == OFFSET)
        return at + 4 + *(const int32_t *)stub->saved;
    return site->form == SHORT_OFFSET ? at + 1 + (int8_t)stub->saved[0] : at;
}

/* Writes up to five bytes, and gives those that were there. Code is written `shadow` bytes from where it runs. */
INLINE uint64_t exchange(uint8_t *at, long shadow, unsigned length, uint64_t bytes)
{
    uint64_t old = 0;
    for (unsigned i = 0; i < length; i++) {
        old |= (uint64_t)at[shadow + i] << 8 * i;
        at[shadow + i] = bytes >> 8 * i;
    }
    return old;
}

INLINE uint64_t divert(const struct site *site, uint8_t *at, long shadow, const void *to)
{
    unsigned length = length_of(site->form);
    if (site->form >= SHORT_JUMP) {
        uint8_t *slot = at + length + site->hop;
        exchange(slot, shadow, 5, near_jump(slot, to));
    }
    return exchange(at, shadow, length, diversion(site, at, to));
}

/* Probes that have fired in any earlier run are left out. */
static void patch(const struct state *state, const uint8_t *hit, uint8_t *next, long shadow)
{
    const struct plan *plan = state->plan;
    uint8_t *copy = 0;
    for (uint32_t index = 0; index < plan->sites; index++) {
        const struct site *site = &sites_of(plan)[index];
        if (site->role >= DETOUR) {
            const struct detour *detour = detour_of(plan, site);
            copy = 0;
            if (!is_needed(state, detour))
                continue;
            copy = (uintptr_t)next % LINE + detour->size > LINE ? (uint8_t *)round_up((uintptr_t)next, LINE) : next;
            next = copy + detour->size;
            copy_bytes(copy, detour->code, detour->size);
            for (uint64_t fixups = detour->fixups; fixups; fixups &= fixups - 1)
                *(uint32_t *)(copy + __builtin_ctzll(fixups)) += state->text - copy;
            divert(site, state->text + site->at, shadow, copy);
            if (site->form == JUMP && site->hop) {
                uint8_t *landing = state->text + site->at + site->covers - 5;
                exchange(landing, shadow, 5, near_jump(landing, copy + site->hop));
            }
        } else if (!(state->flags[index] & SETTLED) && (site->role == PROBE || copy)) {
            struct stub *stub = (void *)next;
            uint8_t *at = (site->role == PROBE ? state->text : copy) + site->at;
            next += sizeof *stub;
            /* lea -128(%rsp), %rsp; call probity_hit */
            *(uint64_t *)stub->code = 0xe88024648d48;
            *(uint32_t *)(stub->code + 6) = hit - stub->saved;
            uint64_t saved = divert(site, at, site->role == PROBE ? shadow : 0, stub);
            __builtin_memcpy((uint8_t *)stub + offsetof(struct stub, saved), &saved, 6);
            stub->site = index;
            stub->at = at - (uint8_t *)stub;
        }
    }
}

/* Maps an area from which a 32-bit offset reaches all of the module, as far as can be from where its heap grows. */
static long reserve(uintptr_t low, uintptr_t high, size_t size)
{
    const uintptr_t reach = (1ul << 31) - MEGABYTE, step = round_up(size, MEGABYTE);
    int below = high >= 1ul << 32;
    for (uintptr_t distance = reach - step; distance >= high - low + step && distance < reach; distance -= step) {
        uintptr_t wanted = (below ? high - distance : low + distance) & -PAGE;
        long area = SYS(mmap, wanted, size, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        if (area < 0 || ((uintptr_t)area + reach > high && area + size < low + reach))
            return area;
        SYS(munmap, area, size);
    }
    return -ENOMEM;
}

static long map_flags(long folder, const char *name, uint8_t *at, long size)
{
    long file = SYS(openat, folder, name, O_RDWR | O_CREAT | O_CLOEXEC, 0666), result = 0;
    if (file < 0)
        return file;
    /* A full disk must show now, and not as a SIGBUS when a probe fires. */
    if (SYS(lseek, file, 0, 2) < size) {
        uint64_t blocked = begin_writing();
        if ((result = SYS(fallocate, file, 0, 0, size)) == -EOPNOTSUPP)
            result = SYS(ftruncate, file, size);
        end_writing(blocked, result);
    }
    if (result == 0)
        result = SYS(mmap, at, size, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED, file, 0);
    SYS(close, file);
    return result;
}

/* On failure the module is unchanged. */
long install(const struct plan *plan, uint8_t *area, long folder, const char *flags_name, uint8_t *bias, long shadow)
{
    uint8_t *text = bias + plan->text, *first_page = (uint8_t *)((uintptr_t)text & -PAGE);
    struct state *state = (void *)(area + round_up(plan->sites + 1, PAGE));
    long result = SYS(mprotect, area, plan->area_size, READ_WRITE_RUN);
    if (result < 0)
        return result;
    *state = (struct state){text, plan, area};
    if ((result = map_flags(folder, flags_name, area, plan->sites + 1)) < 0
        || (result = SYS(mprotect, first_page, text + plan->text_size - first_page, READ_WRITE_RUN)) < 0)
        return result;
    uint8_t *runtime = (uint8_t *)(state + 1);
    copy_bytes(runtime, probity_start, probity_size);
    patch(state, runtime + ((uintptr_t)probity_hit - (uintptr_t)probity_start), runtime + probity_size, shadow);
    if (state->flags[plan->sites] != FIRED)
        state->flags[plan->sites] = FIRED;
    return 0;
}

/* Maps the plan in a file, with a work area right after it, and installs it. */
long load(const char *plan_path, const char *flags_path, uint8_t *bias, long shadow)
{
    struct plan head = {0};
    long file = SYS(open, plan_path, O_RDONLY | O_CLOEXEC);
    if (file < 0)
        return file;
    long result = SYS(read, file, &head, sizeof head);
    size_t plan_size = round_up(head.size, PAGE), size = plan_size + head.area_size;
    long start = result == sizeof head ? reserve((uintptr_t)bias + head.low, (uintptr_t)bias + head.high, size) : -EIO;
    result = start < 0 ? start : SYS(mmap, start, plan_size, PROT_READ, MAP_PRIVATE | MAP_FIXED, file, 0);
    SYS(close, file);
    if (result >= 0)
        result = install((const void *)start, (uint8_t *)start + plan_size, AT_FDCWD, flags_path, bias, shadow);
    if (result < 0 && start >= 0)
        SYS(munmap, start, size);
    return result;
}

/* The two extra arguments tell the tracer whose signal this is, and where the runtime lies. */
void notify(void)
{
    uint64_t urgent = 1ull << (SIGNAL_URGENT - 1), before;
    SYS(rt_sigprocmask, UNBLOCK, &urgent, &before, sizeof before);
    SYS(tgkill, SYS(getpid), SYS(gettid), SIGNAL_URGENT, HOOK_MAGIC, probity_start);
    SYS(rt_sigprocmask, SET_MASK, &before, 0, sizeof before);
}
