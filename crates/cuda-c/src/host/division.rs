//! Keeps the least integer divided by -1 from ending the process.
//!
//! x86-64 traps on that quotient. Compilers check for it only together with every other signed
//! overflow, which kernels rely on and which would stop vectorising, so the assembly is changed.

/// Makes each signed division by -1 a negation, which wraps. Other processors' code has no match.
pub(super) fn guard(assembly: &[u8]) -> Vec<u8> {
    let mut guarded = Vec::with_capacity(assembly.len());
    for line in assembly.split_inclusive(|&byte| byte == b'\n') {
        let replacement = str::from_utf8(line).ok().and_then(guarded_division);
        guarded.extend(replacement.as_ref().map_or(line, String::as_bytes));
    }
    guarded
}

/// The division leaves the flags undefined, so the comparison is free to change them.
fn guarded_division(line: &str) -> Option<String> {
    let (mnemonic, divisor) = line.trim().split_once(char::is_whitespace)?;
    let (size, quotient) = match mnemonic {
        "idivl" => ('l', "%eax"),
        "idivq" => ('q', "%rax"),
        _ => return None,
    };
    Some(format!(
        "\tcmp{size} $-1, {divisor}\n\tjne 8f\n\tneg{size} {quotient}\n\txorl %edx, %edx\n\tjmp 9f\n\
         8:\t{mnemonic} {divisor}\n9:\n"
    ))
}
