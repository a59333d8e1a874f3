//! Where a checked module keeps its variables, from its symbols.

use object::{Object as _, ObjectSection, ObjectSymbol, SectionKind, SymbolKind};

use super::instrument::{GAP, GAP_BYTES};
use super::memory::{Area, Owner};
use crate::host::image::{is_builtin_variable, is_shared_variable};
use crate::host::linked::{READ_ONLY, WRITABLE};

/// The checker's one thread-local.
const ANCHOR: &str = "stream_executor_checker";

/// How the symbols of our own namespace begin. Its thread-locals are touched only while unchecked.
const OURS: &[&str] = &["_ZN15stream_executor", "_ZZN15stream_executor"];

/// A variable of the C library's start-up code, which is in every shared library.
const START_UP_FLAG: &str = "completed.";

#[derive(Debug, Default)]
pub(super) struct Layout {
    /// What the loader has added to each address in the file.
    pub(super) base: usize,
    pub(super) globals: Vec<Area>,
    /// Each starts at its distance from the checker's thread-local.
    pub(super) thread_locals: Vec<Area>,
}

impl Layout {
    /// Reads `library`, whose function `name` has been loaded at `address`.
    pub(super) fn read(library: &[u8], name: &str, address: usize) -> Option<Self> {
        let file = object::File::parse(library).ok()?;
        let offset_of = |name| Some(file.symbol_by_name(name)?.address() as usize);
        let (base, anchor) = (address.wrapping_sub(offset_of(name)?), offset_of(ANCHOR)?);
        let mut layout = Self {
            base,
            ..Self::default()
        };
        let mut gaps = Vec::new();
        for symbol in file.symbols() {
            let (Ok(name), Some(section)) = (symbol.name(), symbol.section_index()) else {
                continue;
            };
            let section = file.section_by_index(section).ok()?;
            let (offset, size) = (symbol.address() as usize, symbol.size() as usize);
            let is_among = |names: &[&str]| section.name().is_ok_and(|name| names.contains(&name));
            let is_thread_local = matches!(
                section.kind(),
                SectionKind::Tls | SectionKind::UninitializedTls
            );
            if name.starts_with(GAP) {
                gaps.extend(is_among(READ_ONLY).then_some(offset));
            } else if size == 0 || name == ANCHOR || name.starts_with(START_UP_FLAG) {
                continue;
            } else if is_thread_local {
                let owner = match name {
                    _ if OURS.iter().any(|prefix| name.starts_with(prefix)) => continue,
                    _ if is_builtin_variable(name) => Owner::BuiltIn,
                    _ if is_shared_variable(name) => Owner::Shared(name.into()),
                    _ => Owner::Nobody,
                };
                let is_writable = owner != Owner::BuiltIn;
                let start = offset.wrapping_sub(anchor);
                layout
                    .thread_locals
                    .push(Area::new(owner, start, size, is_writable));
            } else if symbol.kind() == SymbolKind::Data
                && (is_among(WRITABLE) || is_among(READ_ONLY))
            {
                let owner = Owner::Global(name.into());
                layout
                    .globals
                    .push(Area::new(owner, base + offset, size, is_among(WRITABLE)));
            }
        }

        // Literals have no symbols, so all that is constant may be read, but for the gaps.
        gaps.sort_unstable();
        for section in READ_ONLY
            .iter()
            .filter_map(|name| file.section_by_name(name))
        {
            let mut start = section.address() as usize;
            let whole = start..start + section.size() as usize;
            for &end in gaps
                .iter()
                .filter(|gap| whole.contains(gap))
                .chain([&whole.end])
            {
                if start < end {
                    layout.globals.push(Area::new(
                        Owner::Literals,
                        base + start,
                        end - start,
                        false,
                    ));
                }
                start = end + GAP_BYTES;
            }
        }
        Some(layout)
    }
}
