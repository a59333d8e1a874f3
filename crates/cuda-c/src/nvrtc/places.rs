//! Where NVRTC, and the libraries that come the same way, are installed in practice.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

/// The newest major version whose files are looked for. `libnvrtc.so` may be of any.
const NEWEST_MAJOR: u32 = 15;

/// The environment, and the root of the file system. A test gives its own.
pub(super) struct Machine<'a> {
    pub(super) variable: &'a dyn Fn(&str) -> Option<OsString>,
    pub(super) root: &'a Path,
}

impl Machine<'_> {
    pub(super) fn real() -> Machine<'static> {
        Machine {
            variable: &|name| std::env::var_os(name),
            root: Path::new("/"),
        }
    }

    /// Each file that may be NVRTC, best first: what the user has pointed at or activated, and then
    /// what the system has. A bare name is for the loader to find, by an rpath or its own cache.
    pub(super) fn libraries(&self) -> Vec<PathBuf> {
        let mut names = vec!["libnvrtc.so".to_owned()];
        names.extend(
            (12..=NEWEST_MAJOR)
                .rev()
                .map(|major| format!("libnvrtc.so.{major}")),
        );
        names.push("libnvrtc.so.11.2".to_owned());
        let files_in = |folders: Vec<PathBuf>| {
            let files = folders
                .iter()
                .flat_map(|folder| names.iter().map(|name| folder.join(name)));
            Vec::from_iter(files.filter(|file| file.is_file()))
        };
        let mut files = files_in(self.chosen_folders());
        // The name with no version comes last here, since it may be the toolkit's stub.
        files.extend(names[1..].iter().chain(&names[..1]).map(PathBuf::from));
        files.extend(files_in(self.system_folders()));
        files
    }

    /// Each folder in which a CUDA installation may keep its libraries, best first.
    pub(super) fn folders(&self) -> Vec<PathBuf> {
        [self.chosen_folders(), self.system_folders()].concat()
    }

    fn chosen_folders(&self) -> Vec<PathBuf> {
        let set = |name| (self.variable)(name).filter(|value| !value.is_empty());
        let library_path = set("LD_LIBRARY_PATH").unwrap_or_default();
        let mut folders = Vec::from_iter(std::env::split_paths(&library_path));
        // The stubs are only for the linker.
        folders.retain(|folder| !folder.as_os_str().is_empty() && !folder.ends_with("stubs"));
        for name in ["CUDA_HOME", "CUDA_PATH", "VIRTUAL_ENV", "CONDA_PREFIX"] {
            folders.extend(
                set(name)
                    .iter()
                    .flat_map(|prefix| folders_under(prefix.as_ref())),
            );
        }
        folders.iter().flat_map(std::path::absolute).collect()
    }

    fn system_folders(&self) -> Vec<PathBuf> {
        let local = self.root.join("usr/local");
        let mut prefixes = vec![local.join("cuda")];
        prefixes.extend(children(&local, "cuda-"));
        prefixes.extend(["opt/cuda", "usr"].map(|prefix| self.root.join(prefix)));
        prefixes
            .iter()
            .flat_map(|prefix| folders_under(prefix))
            .collect()
    }
}

/// Each file that may be NVIDIA's library `name`, in the order in which NVRTC is looked for.
pub fn places_of(name: &str) -> Vec<PathBuf> {
    let files_in = |folders: Vec<PathBuf>| {
        let files = folders.into_iter().map(|folder| folder.join(name));
        Vec::from_iter(files.filter(|file| file.is_file()))
    };
    let machine = Machine::real();
    let (chosen, system) = (machine.chosen_folders(), machine.system_folders());
    [files_in(chosen), vec![name.into()], files_in(system)].concat()
}

/// The library folders of a toolkit, a conda environment, Debian's packages and Python's wheels.
fn folders_under(prefix: &Path) -> Vec<PathBuf> {
    let lib = prefix.join("lib");
    let mut folders = vec![prefix.join("lib64"), lib.clone()];
    folders.extend(
        children(&prefix.join("targets"), "")
            .iter()
            .map(|target| target.join("lib")),
    );
    folders.push(lib.join(format!("{}-linux-gnu", std::env::consts::ARCH)));
    for python in children(&lib, "python") {
        // CUDA 13 and later have one folder, `cu13`. CUDA 12 has one for each wheel.
        let wheels = python.join("site-packages/nvidia");
        let mut homes = children(&wheels, "cu1");
        homes.extend(["cuda_nvrtc", "cuda_runtime", "nccl"].map(|wheel| wheels.join(wheel)));
        folders.extend(homes.iter().map(|home| home.join("lib")));
    }
    folders.retain(|folder| folder.is_dir());
    folders
}

/// The entries of `folder` whose names begin with `start`, highest version first.
fn children(folder: &Path, start: &str) -> Vec<PathBuf> {
    let entries = std::fs::read_dir(folder).into_iter().flatten().flatten();
    let mut names =
        Vec::from_iter(entries.filter_map(|entry| entry.file_name().into_string().ok()));
    names.retain(|name| name.starts_with(start));
    names.sort_by_cached_key(|name| {
        let numbers = name
            .split(|c: char| !c.is_ascii_digit())
            .flat_map(str::parse::<u32>);
        (std::cmp::Reverse(Vec::from_iter(numbers)), name.clone())
    });
    names.iter().map(|name| folder.join(name)).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_layout_is_found_and_the_users_choice_comes_first() {
        let root = tempfile::tempdir().unwrap();
        let debian = format!(
            "usr/lib/{}-linux-gnu/libnvrtc.so.11.2",
            std::env::consts::ARCH
        );
        let expected = [
            "first/libnvrtc.so.12",
            "second/libnvrtc.so.13",
            "home/lib64/libnvrtc.so",
            "path/targets/sbsa-linux/lib/libnvrtc.so.13",
            "venv/lib/python3.12/site-packages/nvidia/cu13/lib/libnvrtc.so.13",
            "venv/lib/python3.12/site-packages/nvidia/cuda_nvrtc/lib/libnvrtc.so.12",
            "conda/lib/libnvrtc.so.13",
            "conda/lib/python3.11/site-packages/nvidia/cuda_nvrtc/lib/libnvrtc.so.12",
            "usr/local/cuda/lib64/libnvrtc.so.12",
            "usr/local/cuda-12.10/lib64/libnvrtc.so.12",
            "usr/local/cuda-12.9/lib64/libnvrtc.so.12",
            "opt/cuda/lib64/libnvrtc.so.13",
            &debian,
        ];
        let at = |path: &str| root.path().join(path);
        for file in expected.into_iter().chain(["stubs/libnvrtc.so"]).map(at) {
            std::fs::create_dir_all(file.parent().unwrap()).unwrap();
            std::fs::write(file, "").unwrap();
        }
        let variable = |name: &str| {
            let folders: &[&str] = match name {
                "LD_LIBRARY_PATH" => &["stubs", "first", "second"],
                "CUDA_HOME" => &["home"],
                "CUDA_PATH" => &["path"],
                "VIRTUAL_ENV" => &["venv"],
                "CONDA_PREFIX" => &["conda"],
                _ => &[],
            };
            std::env::join_paths(folders.iter().copied().map(at)).ok()
        };
        let machine = Machine {
            variable: &variable,
            root: root.path(),
        };
        let mut found = machine.libraries();
        found.retain(|file| file.is_absolute());
        assert_eq!(found, expected.map(at));
    }
}
