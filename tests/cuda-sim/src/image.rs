//! Binary module images that only the simulated driver loads: PTX in a truthful container.

/// The first bytes of a cubin.
pub const ELF_MAGIC: [u8; 4] = *b"\x7fELF";
/// The first bytes of a fatbin.
pub const FATBIN_MAGIC: [u8; 4] = 0xba55_ed50_u32.to_le_bytes();

/// How a simulated cubin starts: a 64-bit little-endian ELF, marked in its identity's padding.
pub const CUBIN_START: [u8; 16] = *b"\x7fELF\x02\x01\x01\x33\x07cudasim";
/// Where the NUL-terminated PTX lies in a simulated cubin: after the ELF header.
pub const CUBIN_PTX_OFFSET: usize = 64;

/// The size of a fatbin's header, whose last 8 bytes give the size of the rest.
pub const FATBIN_HEADER_SIZE: usize = 16;
/// What follows the header in a simulated fatbin, before the NUL-terminated PTX.
pub const FATBIN_MARK: [u8; 8] = *b"cudasim\0";

/// A cubin for the architecture in the `.target` line of `ptx`. The simulated devices are sm_90.
pub fn cubin(ptx: &str) -> Vec<u8> {
    const EXECUTABLE: u16 = 2;
    const MACHINE_CUDA: u16 = 190;
    const SECTION_HEADER_SIZE: u16 = 64;
    const SECTION_NAMES: &[u8] = b"\0.ptx\0.shstrtab\0";

    let code = padded(ptx);
    let names_offset = CUBIN_PTX_OFFSET + code.len();
    let table_offset = names_offset + SECTION_NAMES.len();

    let mut image = CUBIN_START.to_vec();
    image.extend(
        [EXECUTABLE, MACHINE_CUDA]
            .map(u16::to_le_bytes)
            .as_flattened(),
    );
    image.extend(1u32.to_le_bytes());
    // No entry point and no program headers; then the section table, and no flags.
    image.extend(
        [0, 0, table_offset as u64]
            .map(u64::to_le_bytes)
            .as_flattened(),
    );
    image.extend(0u32.to_le_bytes());
    // The sizes of the three kinds of header, with three sections, of which the last holds names.
    let sizes = [CUBIN_PTX_OFFSET as u16, 56, 0, SECTION_HEADER_SIZE, 3, 2];
    image.extend(sizes.map(u16::to_le_bytes).as_flattened());
    image.extend(&code);
    image.extend(SECTION_NAMES);
    image.extend([0; SECTION_HEADER_SIZE as usize]);
    for (name, kind, offset, size) in [
        (1, 1, CUBIN_PTX_OFFSET, code.len()),
        (6, 3, names_offset, SECTION_NAMES.len()),
    ] {
        image.extend([name, kind].map(u32::to_le_bytes).as_flattened());
        let fields = [0, 0, offset as u64, size as u64, 0, 1, 0];
        image.extend(fields.map(u64::to_le_bytes).as_flattened());
    }
    image
}

/// A fatbin that holds `ptx`, which the driver then treats as it treats bare PTX.
pub fn fatbin(ptx: &str) -> Vec<u8> {
    let code = padded(ptx);
    let mut image = FATBIN_MAGIC.to_vec();
    image.extend(
        [1, FATBIN_HEADER_SIZE as u16]
            .map(u16::to_le_bytes)
            .as_flattened(),
    );
    image.extend(((FATBIN_MARK.len() + code.len()) as u64).to_le_bytes());
    image.extend(FATBIN_MARK);
    image.extend(code);
    image
}

/// The text and at least one NUL, up to a multiple of 8 bytes.
fn padded(ptx: &str) -> Vec<u8> {
    let mut bytes = ptx.as_bytes().to_vec();
    bytes.resize((bytes.len() + 1).next_multiple_of(8), 0);
    bytes
}

#[cfg(test)]
mod tests {
    use super::*;

    fn field(image: &[u8], offset: usize, size: usize) -> usize {
        image[offset..][..size]
            .iter()
            .rfold(0, |value, byte| value << 8 | usize::from(*byte))
    }

    #[test]
    fn a_cubin_ends_where_its_section_table_does() {
        let image = cubin("text");
        assert!(image.starts_with(&ELF_MAGIC));
        assert!(image[CUBIN_PTX_OFFSET..].starts_with(b"text\0"));
        let table_size = field(&image, 58, 2) * field(&image, 60, 2);
        assert_eq!(field(&image, 40, 8) + table_size, image.len());
    }

    #[test]
    fn a_fatbin_header_gives_the_whole_size() {
        let image = fatbin("text");
        assert_eq!(field(&image, 6, 2) + field(&image, 8, 8), image.len());
    }
}
