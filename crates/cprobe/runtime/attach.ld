/* Bare code that starts with `attach`. The instrumenter appends the words. */
OUTPUT_FORMAT(binary)
ENTRY(attach)
SECTIONS {
    .text : { *(.entry) *(.text*) *(.rodata*) words = .; }
    /DISCARD/ : { *(*) }
}
