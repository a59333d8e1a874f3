//! Finds the user's source line for an address, in the debug information of a checked module.

use addr2line::Context;
use addr2line::gimli::{self, AttributeValue, EndianSlice, NativeEndian, UnitOffset, UnitRef};
use object::{Object as _, ObjectSection};

use crate::host::listing::OUR_HEADERS;

/// A file whose path has one of these is not the user's.
const LIBRARY_FILES: &[&str] = &[
    OUR_HEADERS,
    "<entry points>",
    "/include/c++/",
    "/usr/include/",
];

pub(super) struct Lines<'a>(Context<EndianSlice<'a, NativeEndian>>);

impl<'a> Lines<'a> {
    pub(super) fn read(library: &'a [u8]) -> Option<Self> {
        let file = object::File::parse(library).ok()?;
        let section = |id: gimli::SectionId| {
            let data = file
                .section_by_name(id.name())
                .map(|section| section.data());
            let data = data.transpose()?.unwrap_or_default();
            Ok::<_, object::Error>(EndianSlice::new(data, NativeEndian))
        };
        Context::from_dwarf(gimli::Dwarf::load(section).ok()?)
            .ok()
            .map(Self)
    }

    /// The innermost place in the user's files, such as `blur.cu:12`, of the call that returns to
    /// this address in the file.
    pub(super) fn of_call(&self, returns_to: usize) -> Option<String> {
        let call = returns_to.checked_sub(1)? as u64;
        let unit = self.0.find_dwarf_and_unit(call).skip_all_loads()?;
        // The compiler ran in a folder that is gone, and that differs from run to run.
        let folder = unit
            .comp_dir
            .map(|folder| format!("{}/", folder.to_string_lossy()));
        let mut frames = self.0.find_frames(call).skip_all_loads().ok()?;
        while let Ok(Some(frame)) = frames.next() {
            let Some((path, line)) = frame.location.and_then(|at| at.file.zip(at.line)) else {
                continue;
            };
            let relative = folder.as_ref().and_then(|folder| path.strip_prefix(folder));
            let file = relative.map_or(path, |file| file.trim_start_matches("./"));
            let is_implicit = frame
                .dw_die_offset
                .is_some_and(|function| is_implicit(unit, function));
            if !is_implicit && !LIBRARY_FILES.iter().any(|part| file.contains(part)) {
                return Some(format!("{file}:{line}"));
            }
        }
        None
    }
}

/// Whether the compiler wrote a function, as it does a struct's copy constructor. Its line is then
/// that of the struct. A lambda has the same mark, but its lines are the user's.
fn is_implicit(unit: UnitRef<'_, EndianSlice<'_, NativeEndian>>, mut function: UnitOffset) -> bool {
    // An inlined copy refers to its function, and that to its declaration.
    for _ in 0..4 {
        let Ok(entry) = unit.entry(function) else {
            break;
        };
        if entry.attr_value(gimli::DW_AT_artificial).is_some() {
            let name =
                (entry.attr_value(gimli::DW_AT_name)).and_then(|name| unit.attr_string(name).ok());
            return !name.is_some_and(|name| name.starts_with(b"operator()"));
        }
        let origin = entry.attr_value(gimli::DW_AT_abstract_origin);
        match origin.or_else(|| entry.attr_value(gimli::DW_AT_specification)) {
            Some(AttributeValue::UnitRef(origin)) => function = origin,
            _ => break,
        }
    }
    false
}
