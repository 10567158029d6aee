/* One section at address 0, which can be copied anywhere. */
ENTRY(probity_start)
SECTIONS {
    .text 0 : { *(.text.start) *(.text .text.* .rodata .rodata.*) probity_end = .; }
    .data : { *(.data .data.* .bss .bss.* .got .got.*) }
    /DISCARD/ : { *(.note.* .comment .eh_frame) }
}
ASSERT(SIZEOF(.data) == 0, "the runtime may have no data")
