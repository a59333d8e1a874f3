//! Reads what a cubin says of a kernel that the driver has no call for.

use object::{Object, ObjectSection};

/// The format of an attribute whose data follows it. Others have their value in place of a length.
const SIZED: u8 = 4;
/// `EIATTR_REQNTID`, which is what `.reqntid` becomes.
const REQUIRED_BLOCK: u8 = 0x10;

/// The symbol and the block of each kernel that accepts only one block.
pub fn required_blocks(cubin: &[u8]) -> Vec<(String, [u32; 3])> {
    let Ok(file) = object::File::parse(cubin) else {
        return Vec::new();
    };
    let blocks = file.sections().filter_map(|section| {
        let symbol = section.name().ok()?.strip_prefix(".nv.info.")?;
        Some((symbol.to_owned(), required_block(section.data().ok()?)?))
    });
    blocks.collect()
}

fn required_block(mut attributes: &[u8]) -> Option<[u32; 3]> {
    loop {
        let (&[format, name, low, high], rest) = attributes.split_first_chunk()?;
        let len = usize::from(u16::from_le_bytes([low, high])) * usize::from(format == SIZED);
        let (data, rest) = rest.split_at_checked(len)?;
        if name == REQUIRED_BLOCK {
            return bytemuck::try_pod_read_unaligned(data).ok();
        }
        attributes = rest;
    }
}
