/* Counts that can be worked out by hand. With an argument, it ends in a fault in the middle of a block. */
    .intel_syntax noprefix
    .globl _start
    .type _start, @function
_start:
    mov ebp, 3
1:  call walk
    dec ebp
    jnz 1b
    lea rdi, [rip + table]
    mov ecx, 640
    rep stosb
    mov rbx, [rsp + 16]
    test rbx, rbx
    jnz 2f
    mov eax, 60
    xor edi, edi
    syscall
2:  xor ebx, ebx
    mov eax, [rbx + 8]
    inc eax
    ud2
    .size _start, . - _start

/* Reads one byte of each of 1,024 lines: 4,099 instructions. */
    .type walk, @function
walk:
    lea rsi, [rip + table]
    mov ecx, 1024
1:  mov al, [rsi]
    add rsi, 64
    dec ecx
    jnz 1b
    ret
    .size walk, . - walk

    .bss
    .balign 4096
table:
    .zero 65536
    .section .note.GNU-stack
