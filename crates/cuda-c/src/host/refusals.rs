//! Names the features of CUDA that cannot run on a CPU.

use super::listing::{Edits, Listing};
use crate::declarations::Declarations;

const MARKER: &str = "stream_executor_refused_";

/// The start of a name that is left undeclared or undefined, and the feature that it belongs to.
const UNDECLARED: &[(&[&str], &str)] = &[
    (
        &[
            "tex1D",
            "tex2D",
            "tex3D",
            "texCubemap",
            "cudaTexture",
            "cudaReadMode",
            "CUtexObject",
        ],
        "textures",
    ),
    (
        &["surf1D", "surf2D", "surf3D", "surfCubemap", "cudaSurface"],
        "surfaces (writable textures)",
    ),
    (&["wmma"], "wmma (tensor cores)"),
    (&["this_cluster", "__cluster"], "thread block clusters"),
    (
        &[
            "__cvta_",
            "__isConstant",
            "__isGlobal",
            "__isGridConstant",
            "__isLocal",
            "__isShared",
        ],
        "address spaces",
    ),
    (&["__barrier_sync_count"], "barriers for part of a block"),
    (&["this_multi_grid"], "multi-grid sync"),
    (
        &["cudaLaunchDevice", "cudaGetParameterBuffer"],
        "dynamic parallelism",
    ),
];

/// The functions that end a process or a thread, as symbol and name.
const EXITS: &[(&str, &str)] = &[
    ("_Exit", "_Exit"),
    ("_ZSt9terminatev", "terminate"),
    ("_exit", "_exit"),
    ("abort", "abort"),
    ("exit", "exit"),
    ("pthread_exit", "pthread_exit"),
    ("quick_exit", "quick_exit"),
    ("raise", "raise"),
];

fn refusal(place: &str, feature: &str) -> String {
    format!("{place}: error: {feature} cannot run on the CPU")
}

fn host_code(place: &str, with: &str) -> String {
    format!(
        "{place}: error: host code with {with} is not supported: keep only device code in the \
         source, or put the rest under `#ifndef __CUDACC_RTC__`, and launch from Rust"
    )
}

/// Refuses `<<<`, which no C++ compiler can get past.
pub(super) fn check_launches(listing: &Listing<'_>, found: &Declarations) -> Result<(), String> {
    let code = &listing.code;
    let is_launch = |&index: &usize| code.text(index) == "<<<" && code.before(index) != "operator";
    let Some(launch) = (0..code.len()).find(is_launch) else {
        return Ok(());
    };
    let start = found.all.iter().find(|span| span.contains(&launch));
    let on_device = (start.map_or(launch, |span| span.start)..launch)
        .any(|index| matches!(code.text(index), "__global__" | "__device__"));
    let place = listing.place(launch);
    Err(match on_device {
        true => refusal(&place, "dynamic parallelism (<<<>>> in device code)"),
        false => host_code(&place, "<<<>>>"),
    })
}

/// Refuses a call that would end the process. `is_called` tells whether a kernel reaches a symbol.
pub(super) fn check_exits(
    listing: &Listing<'_>,
    is_called: impl Fn(&str) -> bool,
) -> Result<(), String> {
    let Some(&(_, name)) = EXITS.iter().find(|(symbol, _)| is_called(symbol)) else {
        return Ok(());
    };
    let code = &listing.code;
    let call = (0..code.len()).find(|&index| code.text(index) == name);
    let place = call.map_or(String::new(), |call| listing.place(call) + ": ");
    Err(format!(
        "{place}error: `{name}` is a host function, which a kernel cannot call: use `__trap()`"
    ))
}

/// The `asm` statements of a source, each replaced by a call that cannot be linked. So one in a
/// function that no kernel uses does no harm.
#[derive(Debug, Default)]
pub(super) struct Assembly {
    statements: Vec<usize>,
}

impl Assembly {
    pub(super) fn take_out(listing: &Listing<'_>, edits: &mut Edits) -> Self {
        let code = &listing.code;
        let mut statements = Vec::new();
        let mut index = 0;
        while index < code.len() {
            if matches!(code.text(index), "asm" | "__asm" | "__asm__") {
                let mut open = index + 1;
                while code.is_word(open) {
                    open += 1;
                }
                let end = code.closer(open) + 1;
                // An empty one only holds back the optimiser.
                let is_empty = code.text(open + 1) == "\"\""
                    && matches!(code.text(open + 2), ":" | "::" | ")");
                edits.remove(index..end);
                let call = format!("::{MARKER}{}_()", statements.len());
                edits.replace(
                    index,
                    if is_empty {
                        "::stream_executor::hold_optimizer()"
                    } else {
                        &call
                    },
                );
                statements.extend((!is_empty).then_some(index));
                index = end;
            } else {
                index += 1;
            }
        }
        Self { statements }
    }

    /// What must come before the source.
    pub(super) fn declarations(&self) -> String {
        let declare = |nth| format!("extern \"C\" void {MARKER}{nth}_();\n");
        (0..self.statements.len()).map(declare).collect()
    }

    /// The refusal of the first statement that a compiler's or linker's log complains of.
    pub(super) fn blamed_in(&self, listing: &Listing<'_>, log: &str) -> Option<String> {
        let mut statements = self.statements.iter().enumerate();
        let (_, &index) = statements.find(|(nth, _)| log.contains(&format!("{MARKER}{nth}_")))?;
        Some(refusal(&listing.place(index), "inline PTX (asm)"))
    }
}

/// Puts the features that a failed source uses in front of the compiler's log, which only says
/// that their names are unknown.
pub(super) fn explain(listing: &Listing<'_>, log: &str) -> String {
    let code = &listing.code;
    let mut lines = Vec::from_iter(UNDECLARED.iter().filter_map(|(prefixes, feature)| {
        let index = (0..code.len()).find(|&index| {
            let word = code.text(index);
            prefixes.iter().any(|prefix| word.starts_with(prefix)) && log.contains(word)
        })?;
        Some(refusal(&listing.place(index), feature))
    }));
    let is_runtime_call = |&index: &usize| {
        let word = code.text(index);
        let rest = word.strip_prefix("cuda").or(word.strip_prefix("cublas"));
        rest.is_some_and(|rest| rest.starts_with(char::is_uppercase))
            && code.text(index + 1) == "("
            && log.contains(word)
    };
    if let Some(call) = (0..code.len()).find(is_runtime_call) {
        lines.push(host_code(&listing.place(call), "calls of the CUDA runtime"));
    }
    lines.push(log.to_owned());
    lines.join("\n")
}
