/* What a unit adds on x86-64 Linux. */

extern __attribute__((weak)) char **__environ;
__attribute__((weak, visibility("hidden"))) _Bool __probity_complained = 0;

/* The code of attach.c. */
extern __attribute__((visibility("hidden"))) void __probity_attach(const struct __probity_unit *unit, const char *name,
                                                                   char ***environment, _Bool *complained);

static unsigned long __probity_getauxval(unsigned long type) __attribute__((weakref("getauxval")));

__attribute__((constructor(101), no_instrument_function)) static void __probity_start(void) {
    /* Here and not at file scope, where link-time optimisation could part it from the call. */
    __asm__(FILL_ATTACH);
    /* AT_SECURE: with rights that its caller lacks, such as file capabilities, it must not write where that says. */
    if (__probity_getauxval && __probity_getauxval(23)) return;
    __probity_attach(&__probity_unit, "FILL_NAME", &__environ, &__probity_complained);
}

static __inline__ void __probity_say(const char *message, long length) {
    long write = 1;
    __asm__ __volatile__("syscall" : "+a"(write) : "D"(2L), "S"(message), "d"(length) : "rcx", "r11", "memory");
}
