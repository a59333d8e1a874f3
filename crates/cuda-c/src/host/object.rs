//! Reads a compiled object file: what is in it, and what refers to what.

use std::collections::{BTreeMap, BTreeSet};

use object::{
    BinaryFormat, Object as _, ObjectSection, ObjectSymbol, RelocationTarget, SectionKind,
    SymbolFlags, SymbolKind,
};

/// The loader runs or calls what these hold, with nobody having launched anything.
const LOAD_TIME_SECTIONS: &[&str] = &[
    ".ctors",
    ".dtors",
    ".fini",
    ".fini_array",
    ".init",
    ".init_array",
    ".preinit_array",
    "__init_offsets",
    "__mod_init_func",
    "__mod_term_func",
];
/// A shared library's start-up code calls these, if the library defines them.
const LOAD_TIME_SYMBOLS: &[&str] = &[
    "_ITM_deregisterTMCloneTable",
    "_ITM_registerTMCloneTable",
    "__cxa_finalize",
    "__gmon_start__",
    "_fini",
    "_init",
];

/// A function or a variable.
#[derive(Debug, Default)]
pub(super) struct Item {
    pub(super) name: String,
    pub(super) size: u64,
    pub(super) is_thread_local: bool,
    uses: Vec<usize>,
}

#[derive(Debug)]
pub(super) struct Object {
    pub(super) items: Vec<Item>,
    /// The symbols that it needs from elsewhere.
    pub(super) imports: Vec<String>,
    /// Whether loading or unloading it would run its code.
    pub(super) runs_on_load: bool,
}

impl Object {
    pub(super) fn parse(bytes: &[u8]) -> object::Result<Self> {
        let file = object::File::parse(bytes)?;
        let is_mach_o = file.format() == BinaryFormat::MachO;
        let mut object = Self {
            items: Vec::new(),
            imports: Vec::new(),
            runs_on_load: false,
        };
        // The item that starts at each section and address.
        let mut starts = BTreeMap::new();
        for symbol in file.symbols() {
            let name = symbol.name()?;
            // Mach-O puts an underscore before each name; the rest are the assembler's labels.
            let name = match name.strip_prefix('_') {
                Some(name) if is_mach_o => name,
                None if is_mach_o => continue,
                _ => name,
            };
            let Some(section) = symbol.section_index() else {
                object.imports.push(name.to_owned());
                continue;
            };
            let is_resolver = matches!(symbol.flags(), SymbolFlags::Elf { st_info, .. }
                if st_info.st_type() == object::elf::STT_GNU_IFUNC);
            object.runs_on_load |= is_resolver || LOAD_TIME_SYMBOLS.contains(&name);
            if matches!(
                symbol.kind(),
                SymbolKind::Text | SymbolKind::Data | SymbolKind::Tls
            ) {
                let kind = file.section_by_index(section)?.kind();
                starts.insert((section.0, symbol.address()), object.items.len());
                object.items.push(Item {
                    name: name.to_owned(),
                    size: symbol.size(),
                    is_thread_local: matches!(
                        kind,
                        SectionKind::Tls | SectionKind::UninitializedTls
                    ),
                    uses: Vec::new(),
                });
            }
        }
        let item_at = |section: usize, address: u64| {
            let mut before = starts.range((section, 0)..=(section, address));
            before.next_back().map(|(_, &item)| item)
        };
        for section in file.sections() {
            let (index, name) = (section.index().0, section.name()?);
            object.runs_on_load |= section.size() > 0
                && LOAD_TIME_SECTIONS.iter().any(|&special| {
                    let suffix = name.strip_prefix(special);
                    suffix.is_some_and(|suffix| suffix.is_empty() || suffix.starts_with('.'))
                });
            if is_mach_o {
                // Its symbols have no sizes: each reaches to the next.
                let mut end = section.address() + section.size();
                for (&(_, address), &item) in starts.range((index, 0)..(index + 1, 0)).rev() {
                    object.items[item].size = end.saturating_sub(address);
                    end = address;
                }
            }
            for (offset, relocation) in section.relocations() {
                let RelocationTarget::Symbol(target) = relocation.target() else {
                    continue;
                };
                let target = file.symbol_by_index(target)?;
                let used = (target.section_index()).and_then(|at| item_at(at.0, target.address()));
                if let (Some(user), Some(used)) = (item_at(index, section.address() + offset), used)
                {
                    object.items[user].uses.push(used);
                }
            }
        }
        Ok(object)
    }

    /// Everything that the item called `name` refers to, directly or not.
    pub(super) fn reachable(&self, name: &str) -> impl Iterator<Item = &Item> {
        let mut pending = Vec::from_iter(self.items.iter().position(|item| item.name == name));
        let mut seen = BTreeSet::new();
        while let Some(item) = pending.pop() {
            pending.extend(
                self.items[item]
                    .uses
                    .iter()
                    .filter(|&&used| seen.insert(used)),
            );
        }
        seen.into_iter().map(|item| &self.items[item])
    }
}
