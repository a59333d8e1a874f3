//! Turns source files, as editors save them, into the plain UTF-8 that compilers agree on.

/// Decodes UTF-8, UTF-16 (either order, with or without a mark) or, failing those, Latin-1.
pub(crate) fn decode(bytes: &[u8]) -> String {
    let utf16 = |unit: fn([u8; 2]) -> u16| {
        let units = bytes.as_chunks().0.iter().map(|&pair| unit(pair));
        char::decode_utf16(units)
            .map(|decoded| decoded.unwrap_or(char::REPLACEMENT_CHARACTER))
            .collect()
    };
    // Source starts with an ASCII character, so a zero byte there gives UTF-16 away.
    match bytes {
        [0xff, 0xfe, ..] | [1..=0xff, 0, ..] => utf16(u16::from_le_bytes),
        [0xfe, 0xff, ..] | [0, 1..=0xff, ..] => utf16(u16::from_be_bytes),
        _ => {
            let bytes = bytes.strip_prefix(b"\xef\xbb\xbf").unwrap_or(bytes);
            match str::from_utf8(bytes) {
                Ok(text) => text.to_owned(),
                Err(_) => bytes.iter().copied().map(char::from).collect(),
            }
        }
    }
}

/// Drops byte-order marks and a DOS end-of-file mark, and ends every line with one `\n`.
pub(crate) fn normalize(text: &str) -> String {
    let mut text = text.trim_end_matches(['\x1a', '\0']).to_owned();
    // Marks also turn up in the middle, where files have been joined.
    for (saved, plain) in [
        ("\u{feff}", ""),
        ("\r\r\n", "\n"),
        ("\r\n", "\n"),
        ("\r", "\n"),
    ] {
        if text.contains(saved) {
            text = text.replace(saved, plain);
        }
    }
    if !text.ends_with('\n') {
        text.push('\n');
    }
    text
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_way_of_saving_gives_the_same_text() {
        let clean = "// Größe\nint x;\n";
        let utf16 = |text: &str, bytes: fn(u16) -> [u8; 2]| -> Vec<u8> {
            text.encode_utf16().flat_map(bytes).collect()
        };
        let marked = format!("\u{feff}{clean}");
        for saved in [
            marked.clone().into_bytes(),
            clean.replace('\n', "\r\n").into_bytes(),
            clean.replace('\n', "\r").into_bytes(),
            clean.trim_end().into(),
            format!("{clean}\x1a").into_bytes(),
            clean.chars().map(|c| c as u8).collect(),
            utf16(clean, u16::to_le_bytes),
            utf16(clean, u16::to_be_bytes),
            utf16(&marked, u16::to_le_bytes),
            utf16(&marked, u16::to_be_bytes),
        ] {
            assert_eq!(normalize(&decode(&saved)), clean, "{saved:?}");
        }
    }
}
