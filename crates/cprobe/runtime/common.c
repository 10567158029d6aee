/* The runtime that every target gets. It is spliced into preprocessed C, so it has no directives;
   the words in capitals are filled in. */

struct __probity_unit {
    const char *notes;
    __typeof__(sizeof 0) notes_length;
    volatile _Bool *probes;
    __typeof__(sizeof 0) count;
};

/* Not static, because an inline function with external linkage may name nothing that is. */
__attribute__((weak, visibility("hidden"), aligned(FILL_ALIGNMENT))) volatile _Bool FILL_ARRAY[FILL_ROOM] = {0};

__attribute__((used, retain, section("FILL_UNITS_SECTION"), aligned(sizeof(void *))))
static const struct __probity_unit __probity_unit = {FILL_NOTES, FILL_NOTES_LENGTH, FILL_ARRAY, FILL_COUNT};

extern __attribute__((visibility("hidden"))) const struct __probity_unit __start_FILL_UNITS_SECTION[],
    __stop_FILL_UNITS_SECTION[];

/* Hands over the notes and probes of all units in this program or library. */
FILL_SHARED
void probity_dump(void (*put)(const void *, __typeof__(sizeof 0), void *), void *context) {
    const struct __probity_unit *unit;
    for (unit = __start_FILL_UNITS_SECTION; unit != __stop_FILL_UNITS_SECTION; unit++) {
        put(unit->notes, unit->notes_length, context);
        put("P", 1, context);
        put((const void *)unit->probes, unit->count, context);
    }
}

/* Sets a probe for each of the low 32 bits that is set in each word. */
__attribute__((no_sanitize_thread))
static __inline__ void __probity_mark(volatile _Bool *row, const unsigned long *words, int count) {
    unsigned long bits;
    volatile _Bool *probe;
    for (; count--; row += 32)
        for (bits = *words++, probe = row; bits; bits >>= 1, probe++)
            if (bits & 1) *probe = 1;
}
