/* The ways into the runtime. src/runtime.rs finds them by name. */

	.section .text.start, "ax"
	.globl probity_start, probity_manifest, probity_hit, probity_call, probity_hook, probity_program, probity_library
	.globl probity_size

.macro save_scratch
	pushfq
	.irp register, rax, rcx, rdx, rsi, rdi, r8, r9, r10, r11
	push %\register
	.endr
	cld
.endm

.macro restore_scratch
	.irp register, r11, r10, r9, r8, rdi, rsi, rdx, rcx, rax
	pop %\register
	.endr
	popfq
.endm

probity_start:
/* In a rewritten file, the distance from here to its manifest. */
probity_manifest:
	.quad 0
/* The size of the runtime. */
probity_size:
	.quad probity_end - probity_start

/* A probe's stub has stepped over the red zone and called this. It returns to where the program goes on. */
probity_hit:
	save_scratch
	mov 80(%rsp), %rdi
	call fire
	mov %rax, 80(%rsp)
	restore_scratch
	ret $128

/* The tracer calls `load` through this, with the way home in r11. The result is shown to it in a harmless call. */
probity_call:
	push %r11
	pushfq
	cld
	call load
	popfq
	mov %rax, %rdi
	mov $39, %eax /* getpid */
	ret

/* Replaces the function that the loader calls when its libraries change. It raises a signal that stops a traced
   thread, and that does nothing once the tracer has gone. */
probity_hook:
	save_scratch
	call notify
	restore_scratch
	ret

/* The entry point of a rewritten program. */
probity_program:
	push %rax
	save_scratch
	mov 88(%rsp), %rax /* argc */
	lea 104(%rsp,%rax,8), %rdx /* the environment */
	jmp 1f

/* DT_INIT of a rewritten library. */
probity_library:
	push %rax
	save_scratch
1:	mov %rdx, %rdi
	call start
	mov %rax, 80(%rsp)
	restore_scratch
	lea 8(%rsp), %rsp
	jmp *-8(%rsp)

	.section .note.GNU-stack, "", @progbits
