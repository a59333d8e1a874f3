//! Finds NVIDIA's own headers for an NVRTC.

use std::fs::File;
use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};

use super::places::Machine;
use super::program::Nvrtc;
use crate::cache::Cache;

/// A folder that has this file is taken for the toolkit's.
const LANDMARK: &str = "cuda_fp16.h";
/// A header of CCCL, which is NVIDIA's C++ library and comes in a package of its own.
pub(super) const CCCL_LANDMARK: &str = "cuda/std/cstdint";

/// Where the headers are from a folder of libraries: in a toolkit, conda or the wheels of CUDA 13;
/// in the wheels of CUDA 12; and in Debian.
const FROM_LIBRARIES: [&str; 3] = ["../include", "../../cuda_runtime/include", "../../include"];

/// What else to search, from the folder of the landmark: CCCL as CUDA 13 has it, then the wheels of
/// CUDA 12 that hold CCCL and `crt/`.
const COMPANIONS: [&str; 3] = ["cccl", "../../cuda_cccl/include", "../../cuda_nvcc/include"];

/// The toolkit's include folders, with that of the landmark first; none if it is not installed.
#[derive(Debug, Default)]
pub(super) struct Toolkit {
    pub(super) dirs: Vec<PathBuf>,
}

impl Toolkit {
    /// Looks among the user's folders, then beside the library and within it, and then in every
    /// other installation of the library's major version.
    pub(super) fn find(user_dirs: &[PathBuf], nvrtc: &Nvrtc, cache: Option<&Cache>) -> Self {
        let near = |libraries: &Path| {
            let mut found = FROM_LIBRARIES
                .iter()
                .filter_map(|path| Self::at(&libraries.join(path)));
            found.find(|found| {
                found
                    .version()
                    .is_none_or(|(major, _)| major == nvrtc.version.0)
            })
        };
        let bundled = || {
            let (major, minor) = nvrtc.version;
            let folder = cache?
                .folder()
                .join(format!("cuda-{major}.{minor}-headers"));
            nvrtc.unpack_headers(&folder).then(|| Self::at(&folder))?
        };
        if let Some(users) = user_dirs.iter().find_map(|dir| Self::at(dir)) {
            return users;
        }
        let beside = nvrtc.path.parent().and_then(near);
        let mut found = beside.unwrap_or_default();
        // Those within the library have CCCL, but not the headers of the runtime and the driver.
        if !found.has(CCCL_LANDMARK) {
            found.dirs.extend(bundled().unwrap_or_default().dirs);
        }
        if found.dirs.is_empty() {
            let folders = Machine::real().folders();
            found = folders
                .iter()
                .find_map(|folder| near(folder))
                .unwrap_or_default();
        }
        found
    }

    fn at(folder: &Path) -> Option<Self> {
        let root = folder
            .canonicalize()
            .ok()
            .filter(|root| root.join(LANDMARK).is_file())?;
        let companions = COMPANIONS
            .iter()
            .flat_map(|path| root.join(path).canonicalize());
        let dirs = [root.clone()].into_iter().chain(companions).collect();
        Some(Self { dirs })
    }

    /// The release that `cuda.h` states.
    pub(super) fn version(&self) -> Option<(u32, u32)> {
        let file = BufReader::new(File::open(self.locate("cuda.h")?).ok()?);
        let number = |line: String| {
            line.strip_prefix("#define CUDA_VERSION ")?
                .trim()
                .parse()
                .ok()
        };
        let version: u32 = file.lines().map_while(Result::ok).find_map(number)?;
        Some((version / 1000, version % 1000 / 10))
    }

    pub(super) fn locate(&self, header: &str) -> Option<PathBuf> {
        self.dirs
            .iter()
            .map(|dir| dir.join(header))
            .find(|file| file.is_file())
    }

    /// Whether NVIDIA's `header` is there and usable, so that ours is not needed.
    pub(super) fn has(&self, header: &str) -> bool {
        // The runtime's wheel has cooperative groups, but not the library that they are built on.
        let needs_cccl = header.starts_with("cooperative_groups");
        self.locate(header).is_some() && (!needs_cccl || self.locate("nv/target").is_some())
    }

    /// Files whose identity changes when the toolkit does.
    pub(super) fn landmarks(&self) -> impl Iterator<Item = PathBuf> {
        let files = [LANDMARK, CCCL_LANDMARK, "nv/target", "crt/host_defines.h"];
        (self.dirs.iter()).flat_map(move |dir| files.map(|file| dir.join(file)))
    }
}
