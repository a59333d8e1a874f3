//! Finds the PTX in a fatbin, which is a header and then entries that each have their own header.

use std::io::Read;

use crate::error::{Error, ErrorKind, Result};
use crate::image::MAX_MODULE_BYTES;

const MAGIC: u64 = 0xba55_ed50;
const KIND_PTX: u64 = 1;
const FLAG_LZ4: u64 = 0x2000;
const FLAG_ZSTD: u64 = 0x8000;

/// The size of the fields that every entry's header has.
const ENTRY_HEADER_BYTES: usize = 64;

/// The last GPU whose whole instruction set is interpreted.
const LAST_ARCHITECTURE: u64 = 89;

fn damaged() -> Error {
    Error::malformed("the fatbin is truncated or damaged")
}

fn part(bytes: &[u8], offset: usize, size: usize) -> Result<&[u8]> {
    let rest = bytes.get(offset..);
    rest.and_then(|rest| rest.get(..size)).ok_or_else(damaged)
}

fn field(bytes: &[u8], offset: usize, size: usize) -> Result<u64> {
    let mut value = [0; 8];
    value[..size].copy_from_slice(part(bytes, offset, size)?);
    Ok(u64::from_le_bytes(value))
}

/// Returns the PTX within a fatbin. Of several, it takes the newest that is not for a later GPU
/// than sm_89, or else the oldest.
///
/// # Errors
/// [`ErrorKind::NotFound`] means that the fatbin is sound, but holds only machine code.
pub fn ptx_in_fatbin(fatbin: &[u8]) -> Result<String> {
    if field(fatbin, 0, 4)? != MAGIC {
        return Err(Error::malformed("the bytes are not a fatbin"));
    }
    let (start, size) = (field(fatbin, 6, 2)?, field(fatbin, 8, 8)?);
    let mut rest = part(fatbin, start as usize, size as usize)?;
    let mut entries = Vec::new();
    while !rest.is_empty() {
        let header = part(rest, 0, field(rest, 4, 4)? as usize)?;
        if header.len() < ENTRY_HEADER_BYTES {
            return Err(damaged());
        }
        let payload = part(rest, header.len(), field(header, 8, 8)? as usize)?;
        if field(header, 0, 2)? == KIND_PTX {
            entries.push((field(header, 28, 4)?, header, payload));
        }
        rest = &rest[header.len() + payload.len()..];
    }
    let distance = |architecture: u64| {
        let is_later = architecture > LAST_ARCHITECTURE;
        (is_later, architecture.abs_diff(LAST_ARCHITECTURE))
    };
    let (_, header, payload) = (entries.into_iter().min_by_key(|entry| distance(entry.0)))
        .ok_or_else(|| Error::new(ErrorKind::NotFound, "the fatbin holds no PTX"))?;
    let text = decompress(header, payload)?;
    let text = text.split(|&byte| byte == 0).next().unwrap_or_default();
    Ok(String::from_utf8_lossy(text).into_owned())
}

fn decompress(header: &[u8], payload: &[u8]) -> Result<Vec<u8>> {
    let flags = field(header, 40, 8)?;
    if flags & (FLAG_LZ4 | FLAG_ZSTD) == 0 {
        return Ok(payload.to_vec());
    }
    let packed = part(payload, 0, field(header, 16, 4)? as usize)?;
    let size = field(header, 56, 8)?;
    if size > MAX_MODULE_BYTES as u64 {
        return Err(crate::image::too_much_text(size));
    }
    let mut text = Vec::new();
    if flags & FLAG_ZSTD != 0 {
        let decoder = ruzstd::decoding::StreamingDecoder::new(packed).map_err(|_| damaged())?;
        (decoder.take(size + 1).read_to_end(&mut text)).map_err(|_| damaged())?;
    } else {
        text = lz4_flex::block::decompress(packed, size as usize).map_err(|_| damaged())?;
    }
    match text.len() as u64 == size {
        true => Ok(text),
        false => Err(damaged()),
    }
}
