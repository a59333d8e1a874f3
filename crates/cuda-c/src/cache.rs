//! Compiled modules on disk, shared by every process of one user.
//!
//! An entry is a list of byte strings behind a checksum, in a file named by its key. It appears by
//! a rename, so a reader sees all of it or none. No failure here is an error: it costs a compile.

use std::fs::{self, DirBuilder, File};
use std::io::{self, Read, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

/// Room for some thousands of typical modules.
const MAX_BYTES: u64 = 256 << 20;
const ENTRY_EXTENSION: &str = "module";
const PARTIAL_EXTENSION: &str = "partial";
/// A partial file of this age belongs to a process that died.
const ABANDONED_AFTER: Duration = Duration::from_secs(3600);

/// A hash of everything that shapes an entry.
#[derive(Clone, Debug)]
pub(crate) struct Key(blake3::Hasher);

impl Key {
    /// Begins with what tells this compiler, its headers included, from any other build of it.
    pub(crate) fn new(target: &str) -> Self {
        let mut key = Self(blake3::Hasher::new());
        key.add(env!("CARGO_PKG_VERSION"))
            .add(env!("SOURCE_HASH"))
            .add(target);
        key
    }

    pub(crate) fn add(&mut self, part: impl AsRef<[u8]>) -> &mut Self {
        let part = part.as_ref();
        self.0.update(&(part.len() as u64).to_le_bytes());
        self.0.update(part);
        self
    }

    /// Adds a list, with its length, so that an item cannot pass for one of the next list.
    pub(crate) fn add_all<T: AsRef<[u8]>>(&mut self, parts: &[T]) -> &mut Self {
        self.add(parts.len().to_string());
        parts.iter().fold(self, Self::add)
    }

    /// Adds what tells a program or library from another build of it, without reading it.
    pub(crate) fn add_file_identity(&mut self, path: &Path) -> &mut Self {
        let path = fs::canonicalize(path).unwrap_or_else(|_| path.to_owned());
        let stamp = fs::metadata(&path).map(|file| (file.len(), file.mtime(), file.mtime_nsec()));
        self.add(path.as_os_str().as_encoded_bytes())
            .add(format!("{:?}", stamp.ok()))
    }

    pub(crate) fn finish(&self) -> [u8; 32] {
        self.0.finalize().into()
    }

    fn checksum(&self, body: &[u8]) -> [u8; 32] {
        self.clone().add(body).finish()
    }
}

#[derive(Debug)]
pub(crate) struct Cache {
    folder: PathBuf,
    max_bytes: u64,
}

impl Cache {
    /// The user's cache, unless it is switched off or there is no private place for it.
    pub(crate) fn open() -> Option<Self> {
        let absolute = |name| {
            std::env::var_os(name)
                .map(PathBuf::from)
                .filter(|path| path.is_absolute())
        };
        let folder = match std::env::var_os("STREAM_EXECUTOR_CACHE_DIR") {
            Some(folder) if folder.is_empty() => return None,
            Some(folder) => PathBuf::from(folder),
            None if cfg!(target_os = "macos") => {
                absolute("HOME")?.join("Library/Caches/stream-executor")
            }
            None => absolute("XDG_CACHE_HOME")
                .or_else(|| Some(absolute("HOME")?.join(".cache")))?
                .join("stream-executor"),
        };
        Self::at(&folder)
            .inspect_err(|error| tracing::debug!(?folder, %error, "compiling without a cache"))
            .ok()
    }

    pub(crate) fn at(folder: &Path) -> io::Result<Self> {
        DirBuilder::new()
            .recursive(true)
            .mode(0o700)
            .create(folder)?;
        if !is_private(&fs::metadata(folder)?) {
            return Err(io::Error::other("other users can write to the folder"));
        }
        Ok(Self {
            folder: std::path::absolute(folder)?,
            max_bytes: MAX_BYTES,
        })
    }

    pub(crate) fn folder(&self) -> &Path {
        &self.folder
    }

    fn path(&self, key: &Key) -> PathBuf {
        let name = format!("{}.{ENTRY_EXTENSION}", key.0.finalize().to_hex());
        self.folder.join(name)
    }

    /// The fields stored under `key`, unless they are absent or damaged.
    pub(crate) fn get(&self, key: &Key) -> Option<Vec<Vec<u8>>> {
        let file = File::open(self.path(key)).ok()?;
        if !is_private(&file.metadata().ok()?) {
            return None;
        }
        let mut bytes = Vec::new();
        (&file).take(self.max_bytes).read_to_end(&mut bytes).ok()?;
        let (checksum, mut body) = bytes.split_first_chunk()?;
        if key.checksum(body) != *checksum {
            return None;
        }
        let mut fields = Vec::new();
        while let Some((length, rest)) = body.split_first_chunk() {
            let (field, rest) = rest.split_at_checked(u64::from_le_bytes(*length) as usize)?;
            fields.push(field.to_vec());
            body = rest;
        }
        // Eviction goes by this time. On a read-only disk nothing is evicted either.
        let _ = file.set_modified(SystemTime::now());
        Some(fields)
    }

    pub(crate) fn put<T: AsRef<[u8]>>(&self, key: &Key, fields: &[T]) {
        if let Err(error) = self.write(key, fields).and_then(|()| self.evict()) {
            tracing::debug!(folder = ?self.folder, %error, "could not cache a module");
        }
    }

    fn is_too_large(&self, entry_bytes: u64) -> bool {
        entry_bytes > self.max_bytes / 2
    }

    fn write<T: AsRef<[u8]>>(&self, key: &Key, fields: &[T]) -> io::Result<()> {
        if self.is_too_large(fields.iter().map(|field| field.as_ref().len() as u64).sum()) {
            return Err(io::Error::other("it would push most other entries out"));
        }
        let mut body = Vec::new();
        for field in fields.iter().map(T::as_ref) {
            body.extend((field.len() as u64).to_le_bytes());
            body.extend(field);
        }
        let mut file = tempfile::Builder::new()
            .suffix(&format!(".{PARTIAL_EXTENSION}"))
            .tempfile_in(&self.folder)?;
        file.write_all(&key.checksum(&body))?;
        file.write_all(&body)?;
        file.persist(self.path(key))?;
        Ok(())
    }

    /// Removes the entries used longest ago, until the rest fit. Other files are left alone.
    fn evict(&self) -> io::Result<()> {
        let mut entries = Vec::new();
        for file in fs::read_dir(&self.folder)?.flatten() {
            // Another process may be evicting too, so any file can vanish.
            let Ok(metadata) = file.metadata() else {
                continue;
            };
            let (path, used) = (file.path(), metadata.modified()?);
            let extension = path.extension().unwrap_or_default();
            if extension == ENTRY_EXTENSION && self.is_too_large(metadata.len()) {
                let _ = fs::remove_file(path);
            } else if extension == ENTRY_EXTENSION {
                entries.push((used, metadata.len(), path));
            } else if extension == PARTIAL_EXTENSION
                && used.elapsed().is_ok_and(|age| age > ABANDONED_AFTER)
            {
                let _ = fs::remove_file(path);
            }
        }
        entries.sort();
        let mut total = 0;
        for (_, bytes, path) in entries.into_iter().rev() {
            total += bytes;
            if total > self.max_bytes {
                let _ = fs::remove_file(path);
            }
        }
        Ok(())
    }
}

/// Entries hold code that this process will run, so nobody else may be able to write them.
fn is_private(metadata: &fs::Metadata) -> bool {
    // SAFETY: `geteuid` has no preconditions.
    metadata.uid() == unsafe { libc::geteuid() } && metadata.mode() & 0o022 == 0
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::PermissionsExt;

    use super::*;

    fn fresh() -> (tempfile::TempDir, Cache) {
        let root = tempfile::tempdir().unwrap();
        let cache = Cache::at(&root.path().join("a cache")).unwrap();
        (root, cache)
    }

    #[test]
    fn entry_comes_back_under_its_own_key_only() {
        let (_root, cache) = fresh();
        let key = Key::new("t").add("ab").add("c").clone();
        cache.put(&key, &["one", "", "three"]);
        assert_eq!(cache.get(&key).unwrap(), [&b"one"[..], b"", b"three"]);
        assert_eq!(cache.get(Key::new("t").add("a").add("bc")), None);
    }

    #[test]
    fn any_damage_reads_as_a_miss() {
        let (_root, cache) = fresh();
        let key = Key::new("t");
        cache.put(&key, &["payload"]);
        let whole = fs::read(cache.path(&key)).unwrap();
        for at in 0..whole.len() {
            let mut flipped = whole.clone();
            flipped[at] ^= 1;
            for damaged in [&flipped, &whole[..at]] {
                fs::write(cache.path(&key), damaged).unwrap();
                assert_eq!(cache.get(&key), None);
            }
        }
    }

    #[test]
    fn entries_used_longest_ago_make_room() {
        let (_root, mut cache) = fresh();
        cache.max_bytes = 3500;
        let keys = ["a", "b", "c", "d"].map(Key::new);
        let bystander = cache.folder.join("notes.txt");
        fs::write(&bystander, [0; 9000]).unwrap();
        for (age, key) in [30, 20, 10].into_iter().zip(&keys) {
            cache.put(key, &[[0; 1000]]);
            let then = SystemTime::now() - Duration::from_secs(age);
            File::open(cache.path(key))
                .unwrap()
                .set_modified(then)
                .unwrap();
        }
        cache.get(&keys[0]).unwrap();
        cache.put(&keys[3], &[[0; 1000]]);
        assert_eq!(
            keys.map(|key| cache.get(&key).is_some()),
            [true, false, true, true]
        );
        assert!(bystander.exists());
    }

    #[test]
    fn huge_entry_leaves_the_others_cached() {
        let (_root, mut cache) = fresh();
        cache.max_bytes = 3500;
        let [small, later, huge] = ["small", "later", "huge"].map(Key::new);
        cache.put(&small, &[[0; 1000]]);
        for bytes in [3000, 4000] {
            cache.put(&huge, &[vec![0; bytes]]);
            assert!(cache.get(&small).is_some() && !cache.path(&huge).exists());
        }
        // Another version of the library may have left one.
        fs::write(cache.path(&huge), [0; 4000]).unwrap();
        cache.put(&later, &[[0; 1000]]);
        assert!(cache.get(&small).is_some() && !cache.path(&huge).exists());
    }

    #[test]
    fn readers_never_see_part_of_a_write() {
        let (_root, cache) = fresh();
        let key = Key::new("t");
        cache.put(&key, &[[9; 50_000]]);
        std::thread::scope(|scope| {
            for fill in 0..4 {
                let (cache, key) = (&cache, &key);
                scope.spawn(move || {
                    for _ in 0..20 {
                        cache.put(key, &[[fill; 50_000]]);
                        assert_eq!(cache.get(key).unwrap()[0].len(), 50_000);
                    }
                });
            }
        });
    }

    #[test]
    fn folder_is_private_or_unused() {
        let (_root, cache) = fresh();
        assert_eq!(fs::metadata(&cache.folder).unwrap().mode() & 0o777, 0o700);
        fs::set_permissions(&cache.folder, fs::Permissions::from_mode(0o777)).unwrap();
        assert!(Cache::at(&cache.folder).is_err());
    }
}
