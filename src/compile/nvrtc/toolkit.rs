//! Finds NVIDIA's own headers, which NVRTC does not carry.

use std::path::{Path, PathBuf};

/// A folder that has this file is taken for the toolkit's.
const LANDMARK: &str = "cuda_fp16.h";

/// The toolkit's include folders; none if it is not installed.
#[derive(Debug, Default)]
pub(super) struct Toolkit {
    pub(super) dirs: Vec<PathBuf>,
}

impl Toolkit {
    /// Looks among the user's folders, then beside the library, where the headers are sure to be
    /// of its version, then where the environment points.
    pub(super) fn find(user_dirs: &[PathBuf], library: &Path) -> Self {
        let beside = library.parent().into_iter().flat_map(|lib| {
            // A toolkit or a CUDA 13 wheel; then the wheels of CUDA 12.
            ["../include", "../../cuda_runtime/include"].map(|path| lib.join(path))
        });
        let named = ["CUDA_HOME", "CUDA_PATH"]
            .into_iter()
            .filter_map(|name| Some(Path::new(&std::env::var_os(name)?).join("include")));
        let root = (user_dirs.iter().cloned().chain(beside).chain(named))
            .filter(|dir| dir.join(LANDMARK).is_file())
            .find_map(|dir| dir.canonicalize().ok());
        let dirs = root.into_iter().flat_map(|root| [root.join("cccl"), root]);
        Self {
            dirs: dirs.filter(|dir| dir.is_dir()).collect(),
        }
    }

    /// Whether NVIDIA's `header` is there and usable, so that ours is not needed.
    pub(super) fn has(&self, header: &str) -> bool {
        let has_file = |file| self.dirs.iter().any(|dir| dir.join(file).is_file());
        // The runtime's wheel has cooperative groups, but not the library that they are built on.
        has_file(header) && (!header.starts_with("cooperative_groups") || has_file("nv/target"))
    }

    /// Files whose identity changes when the toolkit does.
    pub(super) fn landmarks(&self) -> impl Iterator<Item = PathBuf> {
        (self.dirs.iter()).flat_map(|dir| [LANDMARK, "nv/target"].map(|file| dir.join(file)))
    }
}
