//! Names the shared library, and embeds the recordings of NVRTC.

use std::path::{Path, PathBuf};
use std::{env, fs};

fn main() {
    println!("cargo::rustc-cdylib-link-arg=-Wl,-soname,libcuda.so");
    // The simulator's state must outlive a probe that opens the library and closes it again.
    println!("cargo::rustc-cdylib-link-arg=-Wl,-z,nodelete");

    println!("cargo::rerun-if-changed=../recordings");
    let package = PathBuf::from(env::var_os("CARGO_MANIFEST_DIR").expect("Cargo sets it"));
    let files = fs::read_dir(package.join("../recordings"))
        .into_iter()
        .flatten()
        .flatten();
    let mut entries: Vec<String> = files
        .filter(|file| {
            file.path()
                .extension()
                .is_some_and(|extension| extension == "txt")
        })
        .map(|file| {
            format!(
                "({:?}, include_str!({:?})),\n",
                file.file_name(),
                file.path()
            )
        })
        .collect();
    entries.sort();
    let out = env::var_os("OUT_DIR").expect("Cargo sets it");
    fs::write(
        Path::new(&out).join("recordings.rs"),
        format!("&[{}]", entries.concat()),
    )
    .expect("the output folder is writable");
}
