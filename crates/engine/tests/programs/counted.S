/* 4,010 instructions, with 2,003 memory accesses whose addresses add up to a known sum. */
    .intel_syntax noprefix
    .globl _start
_start:
    mov esp, 0x500100
    mov ebx, 0x500000
    mov ecx, 1000
1:  add [rbx + rcx * 4], ecx
    mov al, [rbx + 3]
    dec ecx
    jnz 1b
    call 2f
    mov eax, 60
    xor edi, edi
    syscall
2:  stc
    adc byte ptr [rbx + 4090], 0
    ret
    .section .data
    .zero 8192
    .section .note.GNU-stack
