//! Where recordings are kept: embedded in the library, and in a folder while they are made.

use std::path::PathBuf;
use std::sync::atomic::{AtomicU64, Ordering};
use std::{env, fs, io};

use super::recording::Recording;
use crate::kernel::source_name;
use crate::violation::violation;

/// The name and the text of each committed file, so that a copied library needs nothing beside it.
const EMBEDDED: &[(&str, &str)] = include!(concat!(env!("OUT_DIR"), "/recordings.rs"));

fn other_folder() -> Option<PathBuf> {
    env::var_os("CUDA_SIM_RECORDINGS")
        .filter(|path| !path.is_empty())
        .map(PathBuf::from)
}

pub(super) fn find(key: &str) -> Option<Recording> {
    let ending = format!("-{key}.txt");
    let on_disk = other_folder().and_then(|folder| {
        let mut files = fs::read_dir(folder).ok()?.flatten();
        let file = files.find(|file| file.file_name().to_string_lossy().ends_with(&ending))?;
        fs::read_to_string(file.path()).ok()
    });
    let embedded = || {
        EMBEDDED
            .iter()
            .find(|file| file.0.ends_with(&ending))
            .map(|file| file.1)
    };
    let text = on_disk.as_deref().or_else(embedded)?;
    Some(Recording::parse(text).unwrap_or_else(|| violation!("the recording *{ending} is damaged")))
}

pub(super) fn save(key: &str, recording: &Recording) {
    let folder = other_folder()
        .unwrap_or_else(|| concat!(env!("CARGO_MANIFEST_DIR"), "/../recordings").into());
    // Named for its first kernel, which unlike the program's name follows from the key.
    let first = recording.ptx.split_once(".entry ");
    let title = match first.and_then(|(_, rest)| rest.split('(').next()) {
        Some(symbol) => source_name(symbol).replace("::", "_"),
        None if recording.ptx.is_empty() => "error".to_owned(),
        None => "empty".to_owned(),
    };
    let path = folder.join(format!("{title}-{key}.txt"));
    if let Err(error) = replace_file(&path, &recording.to_string()) {
        violation!("cannot write {}: {error}", path.display());
    }
}

/// Writes by a rename, so that parallel processes never leave or see half a file.
pub(super) fn replace_file(path: &std::path::Path, text: &str) -> io::Result<()> {
    static DRAFTS: AtomicU64 = AtomicU64::new(0);
    // Leaving an equal file alone spares a rebuild.
    if fs::read_to_string(path).is_ok_and(|current| current == text) {
        return Ok(());
    }
    path.parent().map_or(Ok(()), fs::create_dir_all)?;
    let number = DRAFTS.fetch_add(1, Ordering::Relaxed);
    let draft = path.with_extension(format!("draft-{}-{number}", std::process::id()));
    fs::write(&draft, text)?;
    fs::rename(draft, path)
}
