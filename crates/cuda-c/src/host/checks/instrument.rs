//! Makes a compiler call the checker before every access.
//!
//! No one sanitizer shows them all, so each compiler gets a mix. ThreadSanitizer's calls tell reads
//! from writes, volatile accesses and atomics, but leave out locals and constants.

use std::collections::BTreeMap;
use std::fmt::Write;

/// Each variable is followed by this many bytes that belong to nothing.
pub(super) const GAP_BYTES: usize = 1024;
/// How the symbol of each such gap begins.
pub(super) const GAP: &str = "stream_executor_gap_";

/// The functions that `include/checker/se_wrappers.h` stands in for, but for `new` and `delete`, and
/// those that register destructors.
const WRAPPED: &[&str] = &[
    "free", "frexp", "frexpf", "malloc", "memcpy", "memmove", "memset", "modf", "modff", "printf",
    "remquo", "remquof", "sincos", "sincosf",
];

const COMMON: &[&str] = &[
    // Higher levels add and widen accesses, and the checks would be of those.
    "-O1",
    // The source line of a fault is found by a walk of the stack.
    "-g1",
    "-fno-omit-frame-pointer",
    "-fno-optimize-sibling-calls",
];

const GNU: &[&str] = &[
    // `object-size` gives a local array its own end.
    "-fsanitize=thread,alignment,object-size",
    "-fsanitize-recover=alignment,object-size",
    "--param=tsan-distinguish-volatile=1",
    // A struct that goes straight from memory into a call, or back, would not be seen.
    "-fno-elide-constructors",
    // Nor would an access through a pointer that is known to be to a local or a constant.
    "-fno-tree-pta",
    "-fno-tree-forwprop",
    // These add accesses that the source does not make, or drop those beyond an array's end.
    "-fno-tree-loop-im",
    "-fno-tree-cselim",
    "-fno-aggressive-loop-optimizations",
];

const CLANG: &[&str] = &[
    // AddressSanitizer's calls cover locals, constants and odd sizes. Only the driver refuses both.
    "-fsanitize=kernel-address,alignment",
    "-fsanitize-recover=kernel-address,alignment",
    "-Xclang",
    "-fsanitize=thread",
];

const LLVM: &[&str] = &[
    "-asan-instrumentation-with-call-threshold=0",
    "-asan-opt=0",
    "-asan-stack=0",
    "-asan-globals=0",
    "-tsan-distinguish-volatile",
    // It would give two accesses one call, with the line of neither.
    "-enable-tail-merge=0",
];

/// For the preprocessor. A fortified `memcpy` or `printf` has another name.
pub(in crate::host) const DEFINES: &[&str] = &["-DSE_CHECKED", "-U_FORTIFY_SOURCE"];

/// To compile the checker itself, which walks its own frames too.
pub(in crate::host) const CHECKER_OPTIONS: &[&str] = &[
    "-O2",
    "-fno-sanitize=all",
    "-fno-builtin",
    "-fno-omit-frame-pointer",
    "-fno-optimize-sibling-calls",
];

/// They come after the usual ones.
pub(in crate::host) fn compiler_options(is_gnu: bool) -> Vec<String> {
    let own = if is_gnu { GNU } else { CLANG };
    let mut options = Vec::from_iter(COMMON.iter().chain(own).map(|&option| option.to_owned()));
    options.extend(WRAPPED.iter().map(|name| format!("-fno-builtin-{name}")));
    if !is_gnu {
        let pairs = LLVM.iter().flat_map(|&option| ["-mllvm", option]);
        options.extend(pairs.map(String::from));
    }
    options
}

pub(in crate::host) fn linker_option() -> String {
    let operators = ["_Znwm", "_Znam", "_ZdlPv", "_ZdaPv", "_ZdlPvm", "_ZdaPvm"];
    let mut option = "-Wl,--compress-debug-sections=none".to_owned();
    let registrars = ["__cxa_atexit", "__cxa_thread_atexit"];
    for name in WRAPPED.iter().chain(&operators).chain(&registrars) {
        let _ = write!(option, ",--wrap={name}");
    }
    for name in operators {
        let _ = write!(option, ",--wrap={name}St11align_val_t");
    }
    option
}

/// Has clang's unoptimised code check the alignment of each copy of a struct, such as a `float4`.
/// Its own check leaves those out.
pub(in crate::host) fn check_copies(llvm_text: &str) -> String {
    let mut checked = String::with_capacity(llvm_text.len());
    for line in llvm_text.split_inclusive('\n') {
        let call = line.trim().strip_prefix("call void @llvm.mem");
        if let Some((_, rest)) = call.and_then(|call| call.split_once('(')) {
            let mut notes = rest.split(", ");
            let place = notes.find(|note| note.starts_with("!dbg "));
            for operand in rest.split(", ").take(2) {
                // The other operands are constants, which are the compiler's to align.
                if let [kind, .., "align", alignment, pointer] =
                    operand.split(' ').collect::<Vec<_>>()[..]
                    && pointer.starts_with('%')
                    && let Some(place) = place
                {
                    let operands = format!("{kind} {pointer}, i64 {alignment}");
                    let _ = writeln!(
                        checked,
                        "  call void @stream_executor_aligned({operands}), {place}"
                    );
                }
            }
        }
        checked += line;
    }
    checked
}

/// Drops the calls that would start a sanitizer as the module loads, and puts a gap after each
/// variable, so that an access beyond one does not land in the next. A constant gets one before it
/// too, as the literals and the padding that would be there may be read.
pub(in crate::host) fn prepare_assembly(assembly: &[u8]) -> Vec<u8> {
    let mut prepared = Vec::with_capacity(assembly.len());
    let mut sections = BTreeMap::new();
    for line in assembly.split_inclusive(|&byte| byte == b'\n') {
        let text = str::from_utf8(line).unwrap_or_default().trim();
        match text.split_once(char::is_whitespace) {
            Some((".quad" | ".xword", name)) if starts_a_sanitizer(name.trim()) => continue,
            Some((".section", section)) if holds_a_variable(section.trim()) => {
                let nth = sections.len();
                sections.entry(text).or_insert_with(|| {
                    let before = gap_before(section.trim(), nth);
                    prepared.extend(before.iter().flat_map(|gap| gap.bytes()));
                    (nth, before.is_some())
                });
            }
            _ => {}
        }
        prepared.extend(line);
    }
    for (section, (nth, has_gap_before)) in sections {
        let filling = match has_gap_before {
            // The linker would drop a gap that nothing refers to.
            true => format!(".long {GAP}before_{nth} - .\n.zero {}", GAP_BYTES - 4),
            false => format!(".zero {GAP_BYTES}"),
        };
        prepared.extend(format!("\n{section}\n{GAP}{nth}:\n{filling}\n").bytes());
    }
    prepared
}

/// If `section` is a constant's, one that the linker puts just before it. The constant must stay at
/// the start of its own, by which the object file refers to it.
fn gap_before(section: &str, nth: usize) -> Option<String> {
    let (name, _) = section.split_once(',')?;
    let flags = match name {
        _ if name.starts_with(".rodata.") => "a",
        _ if name.starts_with(".data.rel.ro.") => "aw",
        _ => return None,
    };
    Some(format!(
        ".section {name}.gap{nth},\"{flags}\"\n.balign 256\n{GAP}before_{nth}:\n.zero {GAP_BYTES}\n"
    ))
}

fn starts_a_sanitizer(function: &str) -> bool {
    function.starts_with("_sub_I_00099_")
        || matches!(function, "asan.module_ctor" | "tsan.module_ctor")
}

/// Each variable has a section of its own. Those that the linker merges (`M`) hold literals.
fn holds_a_variable(section: &str) -> bool {
    let kinds = [".bss.", ".data.", ".rodata.", ".tbss.", ".tdata."];
    kinds.iter().any(|kind| section.starts_with(kind))
        && (section.split(',').nth(1)).is_some_and(|flags| !flags.contains('M'))
}
