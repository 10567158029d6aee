/* Maps a file of the store over the unit's probes. From then on a probe is a plain store of one byte into shared
   memory, which is right under threads and fork, and outlives any end of the process.

   It makes its own system calls, so it needs no library, leaves errno alone and never meets a function that the
   program has replaced. It is compiled when probity is, and every unit carries the bytes. */

/* As in common.c. */
struct unit {
    const char *notes;
    long notes_length;
    volatile char *probes;
    long count;
};

/* Strings that follow the code, each with its NUL. */
extern __attribute__((visibility("hidden"))) const char words[];
enum word { STORE_VARIABLE, SCRATCH_FOLDER, DEFAULT_STORE, UNITS, VERSION_FILE, VERSION, COMPLAINT };

enum { PATH_ROOM = 4096 };

static long call(long number, long a, long b, long c, long d, long e, long f) {
    register long r10 __asm__("r10") = d, r8 __asm__("r8") = e, r9 __asm__("r9") = f;
    __asm__ __volatile__("syscall" : "+a"(number) : "D"(a), "S"(b), "d"(c), "r"(r10), "r"(r8), "r"(r9)
                         : "rcx", "r11", "memory");
    return number;
}

static long length_of(const char *text) {
    long length = 0;
    while (text[length]) length++;
    return length;
}

static const char *word(enum word number) {
    const char *text = words;
    while (number--) text += length_of(text) + 1;
    return text;
}

/* Copies a string, and gives the place of its NUL. */
static char *copy(char *to, const char *from) {
    while ((*to = *from++)) to++;
    return to;
}

/* What follows the prefix, or null. */
static const char *after(const char *text, const char *prefix) {
    while (*prefix)
        if (*text++ != *prefix++) return 0;
    return text;
}

/* Makes the file `name` appear whole, unless it is there. Racing processes write the same bytes to one draft. */
static void publish(char *path, char *name, const char *bytes, long length, long size) {
    enum { OPEN = 2, CLOSE = 3, PWRITE = 18, FTRUNCATE = 77, LINK = 86, UNLINK = 87, FALLOCATE = 285, RENAMEAT2 = 316 };
    enum { CREATE_TO_WRITE = 02000101, HERE = -100, NO_REPLACE = 1, UNSUPPORTED = -95 };
    char draft[PATH_ROOM];
    long file, result;
    copy(draft, path);
    copy(copy(draft + (name - path), "."), name);
    file = call(OPEN, (long)draft, CREATE_TO_WRITE, 0666, 0, 0, 0);
    /* With the room taken now, a full disk cannot fault a probe later. */
    result = call(FALLOCATE, file, 0, 0, size, 0, 0);
    if (result == UNSUPPORTED) result = call(FTRUNCATE, file, size, 0, 0, 0, 0);
    if (result == 0 && call(PWRITE, file, (long)bytes, length, 0, 0, 0) == length &&
        call(RENAMEAT2, HERE, (long)draft, HERE, (long)path, NO_REPLACE, 0) != 0)
        call(LINK, (long)draft, (long)path, 0, 0, 0, 0);
    call(UNLINK, (long)draft, 0, 0, 0, 0, 0);
    call(CLOSE, file, 0, 0, 0, 0, 0);
}

/* A test's scratch folder is thrown away, and `gen` reads the probes from memory. Its date tells it from a user's
   folder of that name. `path` is room to work in. */
static _Bool is_in_a_test(char *path) {
    enum { STAT = 4, GETCWD = 79, STATUS_WORDS = 18, MODIFIED = 11, SCRATCH_DATE = 1000000000 };
    long status[STATUS_WORDS];
    const char *rest;
    status[MODIFIED] = 0;
    return call(GETCWD, (long)path, PATH_ROOM, 0, 0, 0, 0) > 0 && (rest = after(path, word(SCRATCH_FOLDER))) &&
           !*rest && call(STAT, (long)path, (long)status, 0, 0, 0, 0) == 0 && status[MODIFIED] == SCRATCH_DATE;
}

__attribute__((section(".entry")))
void attach(const struct unit *unit, const char *name, char ***environment, _Bool *complained) {
    enum { READ, OPEN = 2, CLOSE, LSEEK = 8, MMAP, PWRITE = 18, MKDIR = 83, GETRLIMIT = 97 };
    enum { GETUID = 102, GETGID = 104, GETEUID = 107, GETEGID };
    enum { TO_READ = 02000000, TO_CHANGE = 02000002, FROM_END = 2, READ_WRITE = 3, SHARED_FIXED = 0x11, FILE_SIZE = 1 };
    char path[PATH_ROOM], version[8] = "", *end, *next, **entry;
    const char *store = 0;
    long start = (unit->notes_length | 4095) + 1, room = (unit->count | 4095) + 1, file, index;
    unsigned long limit[2] = {0};

    /* A setuid program must not write where its caller says, even if it has no `getauxval` to ask. */
    if (call(GETUID, 0, 0, 0, 0, 0, 0) != call(GETEUID, 0, 0, 0, 0, 0, 0) ||
        call(GETGID, 0, 0, 0, 0, 0, 0) != call(GETEGID, 0, 0, 0, 0, 0, 0))
        return;
    for (entry = environment ? *environment : 0; entry && *entry && !store; entry++)
        store = after(*entry, word(STORE_VARIABLE));
    if (!store || !*store) {
        if (is_in_a_test(path)) return;
        store = word(DEFAULT_STORE);
    }
    for (index = 0; store[index]; index++)
        if (index == PATH_ROOM - 64) goto fail;

    end = copy(copy(path, store), "/");
    copy(copy(end, word(UNITS)), name);
    file = call(OPEN, (long)path, TO_CHANGE, 0, 0, 0, 0);
    if (file < 0) {
        /* Passing this limit would kill the program. */
        if (call(GETRLIMIT, FILE_SIZE, (long)limit, 0, 0, 0, 0) == 0 && limit[0] < (unsigned long)(start + room))
            goto fail;
        for (next = path + 1; *next; next++)
            if (*next == '/') {
                *next = 0;
                call(MKDIR, (long)path, 0777, 0, 0, 0, 0);
                *next = '/';
            }
        copy(end, word(VERSION_FILE));
        publish(path, end, word(VERSION), length_of(word(VERSION)), length_of(word(VERSION)));
        file = call(OPEN, (long)path, TO_READ, 0, 0, 0, 0);
        index = call(READ, file, (long)version, sizeof version, 0, 0, 0);
        call(CLOSE, file, 0, 0, 0, 0, 0);
        if (index != length_of(word(VERSION)) || !after(version, word(VERSION))) goto fail;
        end = copy(end, word(UNITS));
        copy(end, name);
        publish(path, end, unit->notes, unit->notes_length, start + room);
        file = call(OPEN, (long)path, TO_CHANGE, 0, 0, 0, 0);
    }
    index = call(LSEEK, file, 0, FROM_END, 0, 0, 0);
    if (index == start + room) {
        /* An earlier constructor may have run probed code. */
        for (index = 0; index < unit->count; index++)
            if (unit->probes[index]) call(PWRITE, file, (long)"\1", 1, start + index, 0, 0);
        index = call(MMAP, (long)unit->probes, room, READ_WRITE, SHARED_FIXED, file, start);
    }
    call(CLOSE, file, 0, 0, 0, 0, 0);
    if (index == (long)unit->probes) return;
fail:
    if (!*complained) call(1, 2, (long)word(COMPLAINT), length_of(word(COMPLAINT)), 0, 0, 0);
    *complained = 1;
}
