/* Ten calls of a function with two divisions: one by 10 down to 1, and one by -3. */
    .intel_syntax noprefix
    .globl _start
_start:
    mov ebx, 10
1:  call divide
    dec ebx
    jnz 1b
    mov eax, 60
    xor edi, edi
    syscall
divide:
    xor edx, edx
    div ebx
    cdq
    idiv dword ptr [rip + divisor]
    ret
divisor:
    .long -3
    .section .note.GNU-stack
