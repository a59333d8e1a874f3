//! Compiles the C interface to Gloo, if the `gloo` feature asks for it.

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    #[cfg(feature = "gloo")]
    link_gloo();
}

#[cfg(feature = "gloo")]
fn link_gloo() {
    const SHIM: &str = "src/collective/engine/gloo/shim.cc";
    println!("cargo::rerun-if-changed={SHIM}");
    let mut build = cc::Build::new();
    match build
        .cpp(true)
        .std("c++17")
        .file(SHIM)
        .try_compile("se_gloo")
    {
        Ok(()) => println!("cargo::rustc-link-lib=gloo"),
        Err(error) => println!(
            "cargo::error=the `gloo` feature needs a C++ compiler and Gloo's headers and library; on \
             Debian and Ubuntu, install `g++` and `libgloo-dev` ({error})"
        ),
    }
}
