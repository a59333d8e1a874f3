//! Seeded text, for the tests that no input makes a parser of ours panic or run away.

use fastrand::Rng;

/// How many texts each test tries.
pub const SEEDS: u64 = 1500;

/// Up to 60 of the words of `vocabulary`, with any of `gaps` after each.
pub fn babble(random: &mut Rng, vocabulary: &str, gaps: &[&str]) -> String {
    let words = Vec::from_iter(vocabulary.split_whitespace());
    let pick = |_| {
        [
            words[random.usize(..words.len())],
            gaps[random.usize(..gaps.len())],
        ]
    };
    let mut parts = Vec::from_iter((0..60).flat_map(pick));
    parts.truncate(random.usize(..=parts.len()));
    parts.concat()
}

/// `text` with some runs of its characters dropped, repeated or moved.
pub fn mutate(random: &mut Rng, text: &str) -> String {
    let mut characters = Vec::from_iter(text.chars());
    for _ in 0..random.usize(1..6) {
        let start = random.usize(..=characters.len());
        let run = Vec::from_iter(
            characters.drain(start..characters.len().min(start + random.usize(..12))),
        );
        for _ in 0..random.usize(..3) {
            let at = random.usize(..=characters.len());
            characters.splice(at..at, run.iter().copied());
        }
    }
    String::from_iter(characters)
}
