/* Bytes in the text that look like instructions, in each way that assembly hides them. */
#include <stdio.h>

#define LOOKS_LIKE_CODE ".byte 0x85,0xc0,0x74,0x05, 0xb8,1,0,0,0, 0xc3, 0x90,0x90,0x90,0x90,0x90,0x90\n"
__asm__(".text\n"
        ".globl untyped\nuntyped:\n" LOOKS_LIKE_CODE
        ".type object, @object\nobject:\n" LOOKS_LIKE_CODE ".size object, 16\n"
        ".type jumped_over, @function\njumped_over:\n.cfi_startproc\n"
        "lea 1f(%rip), %rax\njmp 2f\n1:\n" LOOKS_LIKE_CODE "2: ret\n.cfi_endproc\n.size jumped_over, .-jumped_over\n"
        ".type after_return, @function\nafter_return:\n.cfi_startproc\n"
        "lea 1f(%rip), %rax\nret\n1: .fill 16, 1, 0x90\n.cfi_endproc\n.size after_return, .-after_return\n"
        ".type after_call, @function\nafter_call:\n.cfi_startproc\n"
        "call 1f\n" LOOKS_LIKE_CODE "1: pop %rax\nret\n.cfi_endproc\n.size after_call, .-after_call\n"
        ".type offset, @function\noffset:\n.cfi_startproc\nnop\nmov $7, %eax\nret\n.cfi_endproc\n.size offset, .-offset\n"
        ".type computed, @function\ncomputed:\n.cfi_startproc\n"
        "lea 1f(%rip), %rdx\nmov %edi, %eax\nlea (%rdx,%rax,2), %rdx\nxor %eax, %eax\njmp *%rdx\n"
        "1: inc %eax\ninc %eax\ninc %eax\nret\n.cfi_endproc\n.size computed, .-computed\n");

extern const unsigned char untyped[], object[], *jumped_over(void), *after_return(void), *after_call(void);
int computed(int), offset(void);

int main(void)
{
    const unsigned char *tables[] = {untyped, object, jumped_over(), after_return(), after_call()};
    for (int i = 0; i < 80; i++)
        printf("%02x", tables[i / 16][i % 16]);
    volatile long past_nop = 1;
    printf(" %d %d\n", computed(1), ((int (*)(void))((char *)offset + past_nop))());
}
