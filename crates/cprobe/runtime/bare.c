/* Without an operating system, the program may say where a failed check's message goes. */

extern __attribute__((weak)) void probity_check_failed(const char *message);

static __inline__ void __probity_say(const char *message, long length) {
    if (probity_check_failed) probity_check_failed(message);
}
