//! Reads a shared library: what it calls, and where its variables can be.

use std::ops::Range;

use object::{BinaryFormat, Object as _, ObjectSection, ObjectSymbol};

/// Sections that stay writable once loaded, and hold none of the loader's tables.
pub(super) const WRITABLE: &[&str] = &[".bss", ".data", "__bss", "__common", "__data"];
pub(super) const READ_ONLY: &[&str] = &[".data.rel.ro", ".rodata", "__const"];

pub(super) struct Linked<'a>(object::File<'a>);

impl<'a> Linked<'a> {
    pub(super) fn parse(library: &'a [u8]) -> object::Result<Self> {
        object::File::parse(library).map(Self)
    }

    /// Whether it needs the symbol `name` from another library.
    pub(super) fn imports(&self, name: &str) -> bool {
        self.symbol(name)
            .is_some_and(|symbol| symbol.is_undefined())
    }

    /// Where its data is in memory, given that its symbol `name` has been loaded at `address`.
    pub(super) fn data(&self, name: &str, address: usize) -> Data {
        let Some(symbol) = self.symbol(name) else {
            return Data::default();
        };
        let base = address.wrapping_sub(symbol.address() as usize);
        let ranges = |names: &[&str]| {
            let sections = self.0.sections();
            let named = sections.filter(|s| s.name().is_ok_and(|name| names.contains(&name)));
            Vec::from_iter(named.map(|section| {
                let start = base.wrapping_add(section.address() as usize);
                start..start.wrapping_add(section.size() as usize)
            }))
        };
        Data {
            writable: ranges(WRITABLE),
            read_only: ranges(READ_ONLY),
        }
    }

    fn symbol(&self, name: &str) -> Option<object::Symbol<'a, '_>> {
        let (mut symbols, prefix) = match self.0.format() {
            BinaryFormat::MachO => (self.0.symbols(), "_"),
            _ => (self.0.dynamic_symbols(), ""),
        };
        symbols.find(|symbol| symbol.name().ok().and_then(|n| n.strip_prefix(prefix)) == Some(name))
    }
}

/// The addresses of a loaded library's own data.
#[derive(Debug, Default)]
pub(super) struct Data {
    writable: Vec<Range<usize>>,
    read_only: Vec<Range<usize>>,
}

impl Data {
    pub(super) fn can_write(&self, address: usize, size: usize) -> bool {
        covers(&self.writable, address, size)
    }

    pub(super) fn can_read(&self, address: usize, size: usize) -> bool {
        self.can_write(address, size) || covers(&self.read_only, address, size)
    }
}

fn covers(ranges: &[Range<usize>], address: usize, size: usize) -> bool {
    let end = address.checked_add(size);
    end.is_some_and(|end| (ranges.iter()).any(|range| range.start <= address && end <= range.end))
}
