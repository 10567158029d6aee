/* Starts a rewritten file: it finds the store, puts there the files that its manifest lists, and installs its probes. */

#include "runtime.h"

enum { LONGEST_PATH = 4096, PIECES = 4, FIRST_ADDRESS = 4096 };

/* These are described in src/rewrite/manifest.rs. Every offset counts from the manifest. */
enum kind { FOLDER, MUST_MATCH, IF_MISSING };
struct entry {
    int64_t kind, name;
    struct {
        int64_t data, size;
    } pieces[PIECES];
};
struct manifest {
    int64_t bias, resume, area, plan, flags_name, variable, default_store, gets_environment, has_started, count;
    struct entry entries[];
};

extern const int64_t probity_manifest;

static size_t length_of(const char *text)
{
    size_t length = 0;
    while (((const volatile char *)text)[length])
        length++;
    return length;
}

static long write_quietly(long file, const char *bytes, size_t size)
{
    uint64_t blocked = begin_writing();
    long result = SYS(write, file, bytes, size);
    end_writing(blocked, result);
    return result;
}

static void say(const char *text) { write_quietly(2, text, length_of(text)); }

/* Copies the value of `NAME=` from the environment that the kernel kept. musl shows a library no other.
 * Gives whether that could be read. */
static int read_variable(const char *name, char *value)
{
    long file = SYS(open, "/proc/self/environ", O_RDONLY | O_CLOEXEC), wanted = length_of(name), at = 0, got;
    char chunk[256];
    for (int is_other = 0; (got = SYS(read, file, chunk, sizeof chunk)) > 0;)
        for (long i = 0; i < got; i++) {
            if (at < wanted)
                is_other |= chunk[i] != name[at];
            else if (!is_other && at - wanted < LONGEST_PATH)
                value[at - wanted] = chunk[i];
            at = chunk[i] ? at + 1 : (is_other = 0);
        }
    SYS(close, file);
    return file >= 0;
}

static const char *find_variable(const char *name, char **environment)
{
    for (; environment && *environment; environment++) {
        size_t same = 0;
        while (name[same] && name[same] == (*environment)[same])
            same++;
        if (!name[same])
            return *environment + same;
    }
    return "";
}

static long open_folder(char *path)
{
    long folder = SYS(open, path, O_PATH | O_DIRECTORY | O_CLOEXEC);
    if (folder != -ENOENT)
        return folder;
    for (char *end = path + 1; *end; end++)
        if (*end == '/') {
            *end = 0;
            SYS(mkdir, path, 0777);
            *end = '/';
        }
    SYS(mkdir, path, 0777);
    return SYS(open, path, O_PATH | O_DIRECTORY | O_CLOEXEC);
}

/* Other processes see the whole file or none of it. */
static long write_file(long folder, const char *base, const struct entry *entry)
{
    char temporary[18];
    long file, result = 0;
    do {
        uint64_t unique = __builtin_ia32_rdtsc() ^ SYS(gettid) << 40;
        for (int i = 0; i < 16; i++)
            temporary[1 + i] = 'a' + (unique >> 4 * i & 15);
        temporary[0] = '.';
        temporary[17] = 0;
    } while ((file = SYS(openat, folder, temporary, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666)) == -EEXIST);
    if (file < 0)
        return file;
    for (int i = 0; i < PIECES; i++)
        for (long done = 0; result >= 0 && done < entry->pieces[i].size; done += result)
            result = write_quietly(file, base + entry->pieces[i].data + done, entry->pieces[i].size - done);
    SYS(close, file);
    if (result >= 0)
        result = SYS(renameat, folder, temporary, folder, base + entry->name);
    if (result < 0)
        SYS(unlinkat, folder, temporary, 0);
    return result;
}

/* Gives -EEXIST if the file must match and does not. */
static long provide(long folder, const char *base, const struct entry *entry)
{
    if (entry->kind == FOLDER) {
        SYS(mkdirat, folder, base + entry->name, 0777);
        return 0;
    }
    long file = SYS(openat, folder, base + entry->name, O_RDONLY | O_CLOEXEC), result = 0;
    if (file < 0)
        return file == -ENOENT ? write_file(folder, base, entry) : file;
    if (entry->kind == MUST_MATCH) {
        char found[256];
        long size = entry->pieces[0].size, got = SYS(read, file, found, sizeof found);
        result = got == (size < (long)sizeof found ? size : (long)sizeof found) ? 0 : -EEXIST;
        for (long i = 0; i < got && result == 0; i++)
            result = found[i] == base[entry->pieces[0].data + i] ? 0 : -EEXIST;
    }
    SYS(close, file);
    return result;
}

/* Where the kernel put the count of the arguments, if it says. A process that has dropped root, or made itself
 * undumpable, can still read this, though not its `auxv` or `environ`. */
static const uint64_t *first_stack(void)
{
    enum { FIELD = 28 };
    char text[1024];
    long file = SYS(open, "/proc/self/stat", O_RDONLY | O_CLOEXEC), size = SYS(read, file, text, sizeof text);
    long field = 0;
    uintptr_t address = 0;
    SYS(close, file);
    for (long i = 0; i < size; i++)
        /* The second field is the name, which may hold anything. */
        if (text[i] == ')')
            field = 2, address = 0;
        else if (text[i] == ' ')
            field++;
        else if (field == FIELD)
            address = 10 * address + (text[i] - '0');
    return field > FIELD ? (const uint64_t *)address : 0;
}

/* Whether the process started with rights that its caller lacks: by setuid, setgid, capabilities or a security module. */
static int has_borrowed_rights(void)
{
    uint64_t pairs[64][2];
    long file = SYS(open, "/proc/self/auxv", O_RDONLY | O_CLOEXEC), size = SYS(read, file, pairs, sizeof pairs);
    SYS(close, file);
    for (long i = 0; i < size / (long)sizeof pairs[0]; i++)
        if (pairs[i][0] == AT_SECURE)
            return pairs[i][1] != 0;
    const uint64_t *word = first_stack();
    if (word) {
        /* The program may have cleared pointers to its arguments and variables. The first small number is a key. */
        do
            word++;
        while (*word == 0 || *word >= FIRST_ADDRESS);
        for (; *word != AT_NULL; word += 2)
            if (*word == AT_SECURE)
                return word[1] != 0;
    }
    /* A gain of rights also makes a process undumpable. */
    return SYS(getuid) != SYS(geteuid) || SYS(getgid) != SYS(getegid) || SYS(prctl, PR_GET_DUMPABLE) != 1;
}

static void record(const struct manifest *manifest, int has_environment, char **environment)
{
    /* With borrowed rights, the caller must not choose where files are written. */
    if (has_borrowed_rights())
        return;
    const char *base = (const char *)manifest, *variable = base + manifest->variable;
    char path[LONGEST_PATH + 1];
    path[0] = path[LONGEST_PATH] = 0;
    if (!has_environment && !read_variable(variable, path)) {
        const uint64_t *stack = first_stack();
        has_environment = 1;
        environment = stack ? (char **)(stack + 1 + *stack + 1) : 0;
    }
    const char *named = has_environment ? find_variable(variable, environment) : path;
    named = *named ? named : base + manifest->default_store;
    size_t size = length_of(named) + 1;
    copy_bytes(path, named, size < LONGEST_PATH ? size : LONGEST_PATH);

    long folder = size < LONGEST_PATH ? open_folder(path) : -ENAMETOOLONG, result = folder;
    for (long i = 0; i < manifest->count && result >= 0; i++)
        result = provide(folder, base, &manifest->entries[i]);
    if (result >= 0)
        result = install((const void *)(base + manifest->plan), (uint8_t *)((uintptr_t)base + manifest->area), folder,
                         base + manifest->flags_name, (uint8_t *)((uintptr_t)base + manifest->bias), 0);
    SYS(close, folder);
    if (result < 0) {
        say("probity: no coverage is recorded in ");
        say(path);
        say(result == -EEXIST  ? ": it holds a different build, or another version of probity made it\n"
            : result == -EFBIG ? ": its files would pass the limit on their size (ulimit -f)\n"
                               : ": it cannot be written, or this system forbids writable code\n");
    }
}

static void nothing(void) {}

static const struct manifest *own_manifest(void)
{
    return (const void *)((uintptr_t)&probity_manifest + probity_manifest);
}

/* The loader calls this as it relocates a program, before any constructor. It keeps the result, which says whether
 * `start` has nothing left to do. There is no environment yet but the kernel's copy. */
long probity_early(void)
{
    if (SYS(access, "/proc/self/environ", 4) < 0)
        return 0;
    record(own_manifest(), 0, 0);
    return 1;
}

/* Gives the code that the file started with before it was rewritten. */
const void *start(char **environment)
{
    const struct manifest *manifest = own_manifest();
    if (!manifest->has_started || !*(const long *)((uintptr_t)manifest + manifest->has_started))
        record(manifest, manifest->gets_environment, environment);
    return manifest->resume ? (const void *)((uintptr_t)manifest + manifest->resume) : (const void *)nothing;
}
