/* Preloaded into a program, this replaces its main with one that gives one input to LLVMFuzzerTestOneInput, and exits
 * with what that returns.
 *
 * PROBITY_LIBRARY  The library that holds the harness. Without it, the program does. If it names a program, that is
 *                  executed, so that a script need not tell the two apart.
 * PROBITY_INPUT    The file that holds the input. Without it, standard input does.
 */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <link.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/auxv.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

/* Only the pages that an input fills take memory. */
#define LARGEST_INPUT (1 << 30)

typedef int Main(int, char **, char **);
typedef int StartMain(Main *, int, char **, void *, void *, void *, void *);

static int (*test_one_input)(const uint8_t *, size_t);
static int (*initialize)(int *, char ***);
static const char *input_name;
static uint8_t *buffer;

static _Noreturn void fail(const char *what, const char *why) {
    fprintf(stderr, "probity-harness: %s: %s\n", what, why);
    _exit(127);
}

/* A whole ELF file. */
struct File {
    const char *bytes;
    size_t size;
};

static struct File map_file(const char *path) {
    struct stat status;
    int descriptor = open(path, O_RDONLY);
    if (descriptor < 0 || fstat(descriptor, &status) != 0) fail(path, strerror(errno));
    struct File file = {mmap(NULL, status.st_size, PROT_READ, MAP_PRIVATE, descriptor, 0), status.st_size};
    close(descriptor);
    if (file.bytes == MAP_FAILED || file.size < sizeof(Elf64_Ehdr) || memcmp(file.bytes, ELFMAG, SELFMAG) != 0)
        fail(path, "not an ELF file");
    return file;
}

static const void *part(struct File file, size_t offset, size_t size) {
    if (offset > file.size || size > file.size - offset) fail("the ELF file", "truncated");
    return file.bytes + offset;
}

static int is_program(const char *path) {
    struct File file = map_file(path);
    const Elf64_Ehdr *header = part(file, 0, sizeof *header);
    const Elf64_Phdr *segments = part(file, header->e_phoff, header->e_phnum * sizeof *segments);
    int found = 0;
    for (size_t index = 0; index < header->e_phnum; index++) found |= segments[index].p_type == PT_INTERP;
    munmap((void *)file.bytes, file.size);
    return found;
}

/* A program seldom exports its harness, so this looks in its file's own symbol table too. */
static void *find_in_program(const char *name) {
    void *found = dlsym(RTLD_DEFAULT, name);
    if (found) return found;
    struct File file = map_file((const char *)getauxval(AT_EXECFN));
    const Elf64_Ehdr *header = part(file, 0, sizeof *header);
    const Elf64_Shdr *sections = part(file, header->e_shoff, header->e_shnum * sizeof *sections);
    for (const Elf64_Shdr *table = sections; table < sections + header->e_shnum; table++) {
        if (table->sh_type != SHT_SYMTAB || table->sh_link >= header->e_shnum) continue;
        const Elf64_Sym *symbols = part(file, table->sh_offset, table->sh_size);
        for (size_t index = 0; index < table->sh_size / sizeof *symbols; index++) {
            const char *text = part(file, sections[table->sh_link].sh_offset + symbols[index].st_name, 1);
            if (symbols[index].st_shndx != SHN_UNDEF && strcmp(text, name) == 0)
                found = (void *)(getauxval(AT_ENTRY) - header->e_entry + symbols[index].st_value);
        }
    }
    munmap((void *)file.bytes, file.size);
    return found;
}

/* This runs before the entry point, and so before any snapshot. */
__attribute__((constructor)) static void find_harness(int argc, char **argv) {
    (void)argc;
    const char *path = getenv("PROBITY_LIBRARY");
    unsetenv("PROBITY_LIBRARY");
    if (path && is_program(path)) {
        execv(path, argv);
        fail(path, strerror(errno));
    }
    void *library = path ? dlopen(path, RTLD_NOW | RTLD_GLOBAL) : NULL;
    if (path && !library) fail("error while loading shared libraries", dlerror());
    test_one_input = library ? dlsym(library, "LLVMFuzzerTestOneInput") : find_in_program("LLVMFuzzerTestOneInput");
    initialize = library ? dlsym(library, "LLVMFuzzerInitialize") : find_in_program("LLVMFuzzerInitialize");
    if (!test_one_input) fail("LLVMFuzzerTestOneInput", "not defined");
    input_name = getenv("PROBITY_INPUT");
    buffer = mmap(NULL, LARGEST_INPUT, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (buffer == MAP_FAILED) fail("room for the input", strerror(errno));
}

static int run_harness(int argc, char **argv, char **environment) {
    (void)environment;
    /* Programs that the harness starts keep their own main. */
    unsetenv("LD_PRELOAD");
    if (initialize) initialize(&argc, &argv);

    int descriptor = input_name ? open(input_name, O_RDONLY) : STDIN_FILENO;
    size_t size = 0;
    ssize_t got;
    while ((got = read(descriptor, buffer + size, LARGEST_INPUT - size)) > 0) size += got;
    if (got < 0) fail("the input", strerror(errno));

    /* In a block of just its size, so that a heap check sees a read past its end. */
    uint8_t *data = malloc(size);
    if (!data && size > 0) fail("the input", strerror(errno));
    if (data) memcpy(data, buffer, size);
    int result = test_one_input(data, size);
    free(data);
    return result;
}

int __libc_start_main(Main *own_main, int argc, char **argv, void *init, void *fini, void *loader_fini, void *stack) {
    (void)own_main;
    StartMain *start = dlsym(RTLD_NEXT, "__libc_start_main");
    return start(run_harness, argc, argv, init, fini, loader_fini, stack);
}

/* What a library built with -fsanitize=fuzzer-no-link, or with a mutator of its own, expects of libFuzzer. */
__thread uintptr_t __sancov_lowest_stack;

size_t LLVMFuzzerMutate(uint8_t *data, size_t size, size_t most) {
    (void)data, (void)most;
    return size;
}

#define IGNORE(name) \
    void __sanitizer_cov_##name(void) {}
IGNORE(8bit_counters_init)
IGNORE(pcs_init)
IGNORE(trace_pc_indir)
IGNORE(trace_switch)
IGNORE(trace_cmp1)
IGNORE(trace_cmp2)
IGNORE(trace_cmp4)
IGNORE(trace_cmp8)
IGNORE(trace_const_cmp1)
IGNORE(trace_const_cmp2)
IGNORE(trace_const_cmp4)
IGNORE(trace_const_cmp8)
