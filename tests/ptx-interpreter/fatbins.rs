//! The PTX within a fatbin.

use fastrand::Rng;
use ruzstd::encoding::{CompressionLevel, compress_to_vec};
use stream_executor_ptx::{ErrorKind, ptx_in_fatbin};

const PTX: u16 = 1;
const CUBIN: u16 = 2;
const LZ4: u64 = 0x2000;
const ZSTD: u64 = 0x8000;

/// An entry as nvcc 13 lays it out.
fn entry(kind: u16, architecture: u32, compression: u64, text: &str) -> Vec<u8> {
    let plain = [text.as_bytes(), &[0]].concat();
    let mut payload = match compression {
        LZ4 => lz4_flex::block::compress(&plain),
        ZSTD => compress_to_vec(&plain[..], CompressionLevel::Fastest),
        _ => plain.clone(),
    };
    let mut header = vec![0; 80];
    let mut put =
        |offset: usize, bytes: &[u8]| header[offset..][..bytes.len()].copy_from_slice(bytes);
    put(0, &kind.to_le_bytes());
    put(4, &80u32.to_le_bytes());
    put(16, &(payload.len() as u32).to_le_bytes());
    payload.resize(payload.len().next_multiple_of(8), 0);
    put(8, &(payload.len() as u64).to_le_bytes());
    put(28, &architecture.to_le_bytes());
    put(40, &(0x11 | compression).to_le_bytes());
    put(56, &(plain.len() as u64).to_le_bytes());
    [header, payload].concat()
}

fn fatbin(entries: &[Vec<u8>]) -> Vec<u8> {
    let (magic, entries) = ([0x50, 0xed, 0x55, 0xba, 1, 0, 16, 0], entries.concat());
    [&magic[..], &(entries.len() as u64).to_le_bytes(), &entries].concat()
}

#[test]
fn ptx_is_found_however_it_is_compressed() {
    let text = ".version 8.0\n".repeat(50);
    for compression in [0, LZ4, ZSTD] {
        let bytes = fatbin(&[
            entry(CUBIN, 80, 0, "code"),
            entry(PTX, 80, compression, &text),
        ]);
        assert_eq!(ptx_in_fatbin(&bytes).unwrap(), text);
    }
}

#[test]
fn ptx_for_the_nearest_known_gpu_is_chosen() {
    for (architectures, chosen) in [([75, 90, 86], "86"), ([120, 90, 100], "90")] {
        let entries = architectures.map(|it| entry(PTX, it, 0, &it.to_string()));
        assert_eq!(ptx_in_fatbin(&fatbin(&entries)).unwrap(), chosen);
    }
}

#[test]
fn missing_ptx_is_told_from_damage() {
    let kind = |bytes: &[u8]| ptx_in_fatbin(bytes).unwrap_err().kind;
    assert_eq!(
        kind(&fatbin(&[entry(CUBIN, 80, 0, "code")])),
        ErrorKind::NotFound
    );
    let mut bytes = fatbin(&[entry(PTX, 80, ZSTD, "text")]);
    (0..bytes.len()).for_each(|end| assert_eq!(kind(&bytes[..end]), ErrorKind::Malformed));
    bytes[16 + 56] += 1;
    assert_eq!(kind(&bytes), ErrorKind::Malformed);
    bytes[16 + 61] = 1;
    assert_eq!(kind(&bytes), ErrorKind::TooLarge);
}

#[test]
fn changed_bytes_give_text_or_an_error() {
    let text =
        String::from_iter((0..200).map(|nth| format!("add.u32 %r{nth}, %r1, {};\n", nth * nth)));
    for compression in [LZ4, ZSTD] {
        let (sound, mut errors) = (fatbin(&[entry(PTX, 80, compression, &text)]), 0);
        for seed in 0..random_text::SEEDS {
            let (mut bytes, mut random) = (sound.clone(), Rng::with_seed(seed));
            bytes[random.usize(..sound.len().min(400))] ^= 1 << random.u32(..8);
            errors += u32::from(ptx_in_fatbin(&bytes).is_err());
        }
        assert!(errors > 100, "only {errors} were refused");
    }
}
