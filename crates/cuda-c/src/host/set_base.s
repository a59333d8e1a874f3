
# `compile::host::thread_locals` appends this to an object, and says why.
	.section .tbss.stream_executor_anchor,"awT",@nobits
stream_executor_anchor:
	.zero 1

	.section .text.ENTRY,"ax",@progbits
	.globl ENTRY
	.type ENTRY, @function
ENTRY:
	pushq %r15
	pushq %rdi
	pushq %rsi
	# This gives the start of the module's thread-local variables, whichever of them it names.
	leaq stream_executor_anchor@tlsld(%rip), %rdi
	call __tls_get_addr@PLT
	subq %fs:0, %rax
	movq %rax, %r15
	popq %rsi
	popq %rdi
	call ENTRY_inner@PLT
	popq %r15
	ret
	.size ENTRY, .-ENTRY
