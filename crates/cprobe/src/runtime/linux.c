/* Maps a file of the store over the unit's probes. From then on a probe is a plain store of one byte into shared
   memory, which is right under threads and fork, and outlives any end of the process.

   It makes its own system calls, so it needs no library, leaves errno alone and never meets a function that the
   program has replaced. */

extern __attribute__((weak)) char **__environ;

@SHARED:__probity_call@
long __probity_call(long number, long a, long b, long c, long d, long e, long f) {
    register long r10 __asm__("r10") = d, r8 __asm__("r8") = e, r9 __asm__("r9") = f;
    __asm__ __volatile__("syscall" : "+a"(number) : "D"(a), "S"(b), "d"(c), "r"(r10), "r"(r8), "r"(r9)
                         : "rcx", "r11", "memory");
    return number;
}

static __inline__ void __probity_say(const char *message, long length) {
    __probity_call(1, 2, (long)message, length, 0, 0, 0);
}

/* Copies a string, and gives the place of its NUL. */
@SHARED:__probity_copy@
char *__probity_copy(char *to, const char *from) {
    while ((*to = *from++)) to++;
    return to;
}

/* What follows the prefix, or null. */
@SHARED:__probity_after@
const char *__probity_after(const char *text, const char *prefix) {
    while (*prefix)
        if (*text++ != *prefix++) return 0;
    return text;
}

/* Makes the file `name` appear whole, unless it is there. Racing processes write the same bytes to one draft. */
@SHARED:__probity_publish@
void __probity_publish(char *path, char *name, const char *bytes, long length, long size) {
    enum { OPEN = 2, CLOSE = 3, PWRITE = 18, FTRUNCATE = 77, LINK = 86, UNLINK = 87, FALLOCATE = 285, RENAMEAT2 = 316 };
    enum { CREATE_TO_WRITE = 02000101, HERE = -100, NO_REPLACE = 1, UNSUPPORTED = -95 };
    char draft[@PATH_ROOM@];
    long file, result;
    __probity_copy(draft, path);
    __probity_copy(__probity_copy(draft + (name - path), "."), name);
    file = __probity_call(OPEN, (long)draft, CREATE_TO_WRITE, 0666, 0, 0, 0);
    /* With the room taken now, a full disk cannot fault a probe later. */
    result = __probity_call(FALLOCATE, file, 0, 0, size, 0, 0);
    if (result == UNSUPPORTED) result = __probity_call(FTRUNCATE, file, size, 0, 0, 0, 0);
    if (result == 0 && __probity_call(PWRITE, file, (long)bytes, length, 0, 0, 0) == length &&
        __probity_call(RENAMEAT2, HERE, (long)draft, HERE, (long)path, NO_REPLACE, 0) != 0)
        __probity_call(LINK, (long)draft, (long)path, 0, 0, 0, 0);
    __probity_call(UNLINK, (long)draft, 0, 0, 0, 0, 0);
    __probity_call(CLOSE, file, 0, 0, 0, 0, 0);
}

@SHARED:__probity_attach@
void __probity_attach(const struct __probity_unit *unit, const char *name) {
    enum { READ, OPEN = 2, CLOSE, LSEEK = 8, MMAP, PWRITE = 18, GETCWD = 79, MKDIR = 83, GETRLIMIT = 97 };
    enum { GETUID = 102, GETGID = 104, GETEUID = 107, GETEGID };
    enum { TO_READ = 02000000, TO_CHANGE = 02000002, FROM_END = 2, READ_WRITE = 3, SHARED_FIXED = 0x11, FILE_SIZE = 1 };
    static _Bool complained;
    char path[@PATH_ROOM@], version[8], *end, *next, **entry;
    const char *store = 0, *rest;
    long start = (unit->notes_length | 4095) + 1, room = (unit->count | 4095) + 1, file, index;
    unsigned long limit[2];

    /* A setuid program must not write where its caller says. */
    if (__probity_call(GETUID, 0, 0, 0, 0, 0, 0) != __probity_call(GETEUID, 0, 0, 0, 0, 0, 0) ||
        __probity_call(GETGID, 0, 0, 0, 0, 0, 0) != __probity_call(GETEGID, 0, 0, 0, 0, 0, 0))
        return;
    for (entry = &__environ ? __environ : 0; entry && *entry && !store; entry++)
        store = __probity_after(*entry, "@STORE_VARIABLE@=");
    if (!store || !*store) {
        /* A test's scratch folder is thrown away, and `gen` reads the probes from memory. */
        if (__probity_call(GETCWD, (long)path, sizeof path, 0, 0, 0, 0) > 0 &&
            (rest = __probity_after(path, "@SCRATCH_FOLDER@")) && !*rest)
            return;
        store = "@DEFAULT_STORE@";
    }
    for (index = 0; store[index]; index++)
        if (index == sizeof path - 64) goto fail;

    end = __probity_copy(__probity_copy(path, store), "/");
    __probity_copy(__probity_copy(end, "@UNITS@/"), name);
    file = __probity_call(OPEN, (long)path, TO_CHANGE, 0, 0, 0, 0);
    if (file < 0) {
        /* Passing this limit would kill the program. */
        if (__probity_call(GETRLIMIT, FILE_SIZE, (long)limit, 0, 0, 0, 0) == 0 && limit[0] < start + room) goto fail;
        for (next = path + 1; *next; next++)
            if (*next == '/') {
                *next = 0;
                __probity_call(MKDIR, (long)path, 0777, 0, 0, 0, 0);
                *next = '/';
            }
        __probity_copy(end, "@VERSION_FILE@");
        __probity_publish(path, end, @VERSION@, sizeof @VERSION@ - 1, sizeof @VERSION@ - 1);
        file = __probity_call(OPEN, (long)path, TO_READ, 0, 0, 0, 0);
        index = __probity_call(READ, file, (long)version, sizeof version, 0, 0, 0);
        __probity_call(CLOSE, file, 0, 0, 0, 0, 0);
        if (index != sizeof @VERSION@ - 1 || !__probity_after(version, @VERSION@)) goto fail;
        end = __probity_copy(end, "@UNITS@/");
        __probity_copy(end, name);
        __probity_publish(path, end, unit->notes, unit->notes_length, start + room);
        file = __probity_call(OPEN, (long)path, TO_CHANGE, 0, 0, 0, 0);
    }
    index = __probity_call(LSEEK, file, 0, FROM_END, 0, 0, 0);
    if (index == start + room) {
        /* An earlier constructor may have run probed code. */
        for (index = 0; index < unit->count; index++)
            if (unit->probes[index]) __probity_call(PWRITE, file, (long)"\1", 1, start + index, 0, 0);
        index = __probity_call(MMAP, (long)unit->probes, room, READ_WRITE, SHARED_FIXED, file, start);
    }
    __probity_call(CLOSE, file, 0, 0, 0, 0, 0);
    if (index == (long)unit->probes) return;
fail:
    if (!complained) __probity_call(1, 2, (long)@COMPLAINT@, sizeof @COMPLAINT@ - 1, 0, 0, 0);
    complained = 1;
}

__attribute__((constructor(101), no_instrument_function)) static void __probity_start(void) {
    __probity_attach(&__probity_unit, "@NAME@");
}
