
# `compile::host::thread_locals` appends this to a module, and says why.
	.section .tbss.stream_executor_anchor,"awT",@nobits
stream_executor_anchor:
	.zero 1

	.section .text.stream_executor_resume,"ax",@progbits
	.globl stream_executor_resume
	.type stream_executor_resume, @function
stream_executor_resume:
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
	call stream_executor_based_resume@PLT
	popq %r15
	ret
	.size stream_executor_resume, .-stream_executor_resume
