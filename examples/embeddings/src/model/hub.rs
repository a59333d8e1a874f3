//! Downloading the model from Hugging Face, once.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use ureq::Agent;
use ureq::tls::{RootCerts, TlsConfig};

use super::{CONFIG, TOKENIZER, WEIGHTS};

pub const MODEL: &str = "sentence-transformers/all-MiniLM-L6-v2";

/// Returns the model's folder in the user's cache, after getting the files that it lacks. Blocks.
pub fn fetch(hub: &str) -> Result<PathBuf> {
    let cache = std::env::var_os("XDG_CACHE_HOME").filter(|it| !it.is_empty());
    let cache = (cache.map(PathBuf::from)).or_else(|| Some(std::env::home_dir()?.join(".cache")));
    let cache = cache.context("there is no home folder to keep the model in; give `--model`")?;
    let folder = cache.join("stream-executor-models").join(MODEL);
    for name in [CONFIG, TOKENIZER, WEIGHTS] {
        if !folder.join(name).exists() {
            let url = format!("{}/{MODEL}/resolve/main/{name}", hub.trim_end_matches('/'));
            eprintln!("embeddings: downloading {url}");
            download(&url, &folder, name).with_context(|| {
                format!(
                    "downloading {url} to {} (or give `--model`)",
                    folder.display()
                )
            })?;
        }
    }
    Ok(folder)
}

/// The file appears only once it is whole.
fn download(url: &str, folder: &Path, name: &str) -> Result<()> {
    #[expect(
        deprecated,
        reason = "the files are public, and the other provider takes minutes to build"
    )]
    let provider = rustls::crypto::ring::default_provider();
    let tls = TlsConfig::builder()
        .root_certs(RootCerts::PlatformVerifier)
        .unversioned_rustls_crypto_provider(Arc::new(provider));
    let config = Agent::config_builder()
        .tls_config(tls.build())
        .timeout_connect(Some(Duration::from_secs(30)))
        .timeout_global(Some(Duration::from_secs(1800)));
    let response = config.build().new_agent().get(url).call()?;
    std::fs::create_dir_all(folder)?;
    let mut file = tempfile::NamedTempFile::new_in(folder)?;
    std::io::copy(&mut response.into_body().into_reader(), &mut file)?;
    file.as_file().sync_all()?;
    file.persist(folder.join(name))?;
    Ok(())
}
