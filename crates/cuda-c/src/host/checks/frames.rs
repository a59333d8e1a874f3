//! Bounds the frame of each function of a checked module.
//!
//! The checker hears of a call only once the callee has made its frame, so a stack must have room
//! for the largest one beyond its limit.

use object::Object as _;

use crate::host::stacks::{LOCAL_BYTES, MAX_FRAME_BYTES};
use crate::mangling;

/// The option that has a compiler list its frames by symbol, and the extension of that file.
pub(in crate::host) fn listing(is_gnu: bool) -> (&'static str, &'static str) {
    match is_gnu {
        true => ("-fcallgraph-info=su", "ci"),
        false => ("-fstack-usage", "su"),
    }
}

/// Refuses a frame that is too large, if its function is in `library`: the linker has dropped those
/// that no kernel reaches. An error is a line for the user.
pub(in crate::host) fn check(listing: &str, library: &[u8]) -> Result<(), String> {
    let is_linked = |symbol| {
        object::File::parse(library).is_ok_and(|file| file.symbol_by_name(symbol).is_some())
    };
    let mut frames = listing.lines().filter_map(frame);
    match frames.find(|&(symbol, bytes)| bytes > MAX_FRAME_BYTES && is_linked(symbol)) {
        Some((symbol, bytes)) => Err(format!(
            "error: `{}` has {} KiB of local variables, over the limit of {} KiB",
            function_name(symbol),
            bytes >> 10,
            LOCAL_BYTES >> 10
        )),
        None => Ok(()),
    }
}

/// The symbol and the size, from a line of either compiler's.
fn frame(line: &str) -> Option<(&str, usize)> {
    let (place, bytes) = match line.strip_prefix("node: { title: \"") {
        Some(node) => {
            let (label, _) = node.rsplit_once(" bytes (")?;
            (node.split_once('"')?.0, label.rsplit_once("\\n")?.1)
        }
        None => line.rsplit_once('\t')?.0.rsplit_once('\t')?,
    };
    Some((place.rsplit(':').next()?, bytes.parse().ok()?))
}

/// A kernel's frame is that of the `run_threads<&kernel(…), …>` that it is inlined in.
fn function_name(symbol: &str) -> String {
    let whole = mangling::variable_name(symbol.split('.').next().unwrap_or(symbol));
    let function = match whole.split_once("stream_executor::run_threads<") {
        Some((_, kernel)) => kernel.trim_start_matches(['&', '(']),
        None => &whole,
    };
    let name = function.replace("(anonymous namespace)::", "");
    let name = name.split(['(', '<', ',', '>']).next().unwrap_or_default();
    name.rsplit(' ').next().unwrap_or_default().to_owned()
}
