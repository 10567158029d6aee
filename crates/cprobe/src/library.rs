//! Functions of the C library and of compilers that return to their caller.
//!
//! None of them exits, jumps away, calls back or waits for input. Any may fault, as a statement may.

const MEMORY: &str = "malloc calloc realloc reallocarray free aligned_alloc posix_memalign malloc_usable_size alloca \
    memcpy mempcpy memmove memset memcmp memchr memrchr bzero explicit_bzero";
const STRINGS: &str = "strlen strnlen strcmp strncmp strcasecmp strncasecmp strcpy stpcpy strncpy strcat strncat \
    strchr strrchr strstr strspn strcspn strpbrk strtok strtok_r strcoll strdup strndup strerror strtod strtof strtold \
    strtol strtoll strtoul strtoull atoi atol atoll atof sscanf snprintf sprintf vsnprintf vsprintf strftime";
const CHARACTERS: &str = "isalnum isalpha isblank iscntrl isdigit isgraph islower isprint ispunct isspace isupper \
    isxdigit tolower toupper";
const OUTPUT: &str = "printf fprintf vprintf vfprintf puts fputs putc fputc putchar fwrite fflush perror ferror feof \
    clearerr fileno ftell fseek";
const SYSTEM: &str = "getenv time clock clock_gettime gettimeofday gmtime gmtime_r localtime localtime_r mktime \
    localeconv setlocale rand srand";
const BUILT_IN: &str = "va_start va_end va_arg va_copy prefetch expect expect_with_probability assume_aligned bswap16 \
    bswap32 bswap64 add_overflow sub_overflow mul_overflow isnan isinf isinf_sign isfinite signbit";
/// These also come with `f`, `l` or `ll` at the end.
const NUMBERS: &str = "fabs floor ceil round trunc sqrt pow fmod frexp ldexp exp log log2 log10 sin cos tan asin acos \
    atan atan2 sinh cosh tanh fmin fmax huge_val inf nan clz ctz ffs popcount parity";

/// Whether a function of this name, which the unit does not define, is known to return.
pub fn returns(name: &[u8]) -> bool {
    let plain = name.strip_prefix(b"__builtin_").unwrap_or(name);
    let endings = |list: &'static str| list.split(' ').filter_map(|known| plain.strip_prefix(known.as_bytes()));
    name.starts_with(b"__atomic_")
        || name.starts_with(b"__sync_")
        || [MEMORY, STRINGS, CHARACTERS, OUTPUT, SYSTEM, BUILT_IN].into_iter().flat_map(endings).any(<[u8]>::is_empty)
        || endings(NUMBERS).any(|ending| matches!(ending, b"" | b"f" | b"l" | b"ll"))
}
