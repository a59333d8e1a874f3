//! Lets g++'s code for x86-64 Linux reach thread-local variables without a call.
//!
//! `threadIdx` and every `__shared__` variable are thread-local. In a shared library g++ asks the
//! loader for their address again and again, even within loops, which takes half the time of a
//! barrier. The model that needs no call, initial-exec, draws on a reserve of about 1 KiB that the
//! whole process shares, and TLS descriptors are unsound after `dlclose` in glibc 2.34 to 2.38.
//!
//! So the source is compiled for initial-exec with `r15` left alone, and the assembly is changed.
//! The module's variables stay where the loader puts them by default, and while fibers run, `r15`
//! holds the distance to them from the thread pointer. Calls preserve it, and all the fibers of one
//! OS thread share it. No library function that CUDA C has calls back into the module.

use std::collections::HashSet;

/// Whether this is the system that the rest of the file is about.
pub(super) const APPLIES: bool = cfg!(all(target_arch = "x86_64", target_os = "linux"));

/// For any object that calls one which is rebased.
pub(super) const KEEP_BASE: &str = "-ffixed-r15";
/// For the assembly that [`rebase`] takes.
pub(super) const OPTIONS: &[&str] = &["-ftls-model=initial-exec", KEEP_BASE];

/// How an operand ends that loads a variable's distance from the thread pointer.
const DISTANCE: &str = "@gottpoff(%rip)";

/// Defines `ENTRY`, which sets `r15` and passes up to two arguments to `ENTRY_inner`.
const PROLOGUE: &str = include_str!("set_base.s");

/// `entry` is the one function that is called from outside the module.
///
/// `None` if the compiler uses a distance in a way that the ABI does not list.
pub(super) fn rebase(assembly: &[u8], entry: &str) -> Option<Vec<u8>> {
    let lines = || assembly.split_inclusive(|&byte| byte == b'\n');
    let labels: HashSet<_> = lines()
        .filter_map(|line| line.trim_ascii_end().strip_suffix(b":"))
        .collect();
    let mut rebased = Vec::with_capacity(assembly.len());
    for line in lines() {
        let text = str::from_utf8(line).unwrap_or_default().trim();
        // Only a literal has quotes, and it may hold any text.
        if text.contains(DISTANCE) && !text.contains('"') {
            let (variable, instruction) = without_load(text)?;
            // Another library's variable is not at a known place among ours.
            if !labels.contains(variable.as_bytes()) {
                return None;
            }
            rebased.extend(instruction.bytes());
        } else if text.contains(entry) && is_declaration(text) {
            rebased.extend(text.replace(entry, &format!("{entry}_inner")).bytes());
            rebased.push(b'\n');
        } else {
            rebased.extend(line);
        }
    }
    rebased.extend(PROLOGUE.replace("ENTRY", entry).bytes());
    Some(rebased)
}

/// Code that takes the entry's address must get the one that the world outside sees.
fn is_declaration(line: &str) -> bool {
    let directives = [".globl", ".section", ".size", ".type", ".weak"];
    line.ends_with(':') || directives.iter().any(|word| line.starts_with(word))
}

/// The variable whose distance `instruction` loads, and a line that computes it instead.
fn without_load(instruction: &str) -> Option<(&str, String)> {
    let (mnemonic, operands) = instruction.split_once(char::is_whitespace)?;
    let (variable, register) = operands.trim().split_once(DISTANCE)?;
    let register = register.strip_prefix(", %r")?;
    let base = match mnemonic {
        "movq" => "%r15".to_owned(),
        "addq" => format!("%r15,%r{register}"),
        _ => return None,
    };
    let line = format!("\tleaq {variable}@dtpoff({base}), %r{register}\n");
    Some((variable, line))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn rebased(code: &str) -> Option<String> {
        let text = String::from_utf8(rebase(format!("own:\n{code}").as_bytes(), "ENTRY")?).unwrap();
        Some(text["own:\n".len()..text.len() - PROLOGUE.len()].to_owned())
    }

    #[test]
    fn distances_are_computed_from_the_base() {
        let code = "\tmovq\town@gottpoff(%rip), %rax\n\taddq\town@gottpoff(%rip), %r8\n";
        let expected = "\tleaq own@dtpoff(%r15), %rax\n\tleaq own@dtpoff(%r15,%r8), %r8\n";
        assert_eq!(rebased(code).unwrap(), expected);
    }

    #[test]
    fn literals_are_left_alone() {
        let code = "\t.string\t\"own@gottpoff(%rip)\"\n\t.string\t\"ENTRY\"\n";
        assert_eq!(rebased(code).unwrap(), code);
    }

    #[test]
    fn other_uses_of_a_distance_are_declined() {
        assert_eq!(rebased("\tcmpq\town@gottpoff(%rip), %rax\n"), None);
        assert_eq!(rebased("\tmovq\town@gottpoff(%rip), %xmm0\n"), None);
        assert_eq!(rebased("\tmovq\tforeign@gottpoff(%rip), %rax\n"), None);
    }
}
