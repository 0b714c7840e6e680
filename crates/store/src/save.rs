//! Writing a result folder.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::Path;

use crate::manifest::Manifest;
use crate::{COMMITTED, LOCK, MANIFEST, PARTIAL, StoreError, UNFINISHED};

/// Says, without changing anything, whether [`save`] may write there.
pub fn check_destination(dir: &Path) -> Result<(), StoreError> {
    earlier_result(dir)?;
    let existing = dir.ancestors().find(|path| path.exists()).unwrap_or(Path::new("."));
    // Permission bits do not tell the whole story, so try it.
    tempfile::tempfile_in(existing).map(drop).map_err(StoreError::io("write in", existing))
}

/// Writes the files, whose names hold no folders, as the result in `dir`.
///
/// An earlier result is replaced, and files added to it stay. Any other folder that holds something is refused.
pub fn save(dir: &Path, kind: &str, files: &[(String, Vec<u8>)]) -> Result<(), StoreError> {
    let manifest = Manifest::new(kind, files)?;
    // Checked before the lock file is made too, so that a refused folder stays untouched.
    earlier_result(dir)?;
    fs::create_dir_all(dir).map_err(StoreError::io("create", dir))?;
    let _lock = lock(dir)?;
    move_into_place(dir)?;
    let earlier = earlier_result(dir)?;
    for name in manifest.files.keys() {
        let ours = earlier.as_ref().is_some_and(|earlier| earlier.files.contains_key(name));
        if dir.join(name).symlink_metadata().is_ok_and(|found| !ours || found.is_dir()) {
            return Err(StoreError::Occupied(dir.join(name)));
        }
    }
    commit(dir, &manifest, files, earlier.is_some()).inspect_err(|_| {
        // Frees the space; failing that, the next save does.
        let _ = fs::remove_dir_all(dir.join(PARTIAL));
    })?;
    move_into_place(dir)?;
    // There is usually none, and one that stays does no harm.
    let _ = fs::remove_dir_all(dir.join(UNFINISHED));
    Ok(())
}

/// The manifest of the result in `dir`, or nothing if the place is free.
fn earlier_result(dir: &Path) -> Result<Option<Manifest>, StoreError> {
    if dir.as_os_str().is_empty() {
        return Err(StoreError::io("write to", dir)(io::Error::other("the result folder's name is empty")));
    }
    if let Some(file) = dir.ancestors().find(|path| path.symlink_metadata().is_ok()).filter(|path| !path.is_dir()) {
        return Err(StoreError::Occupied(file.to_owned()));
    }
    if !dir.exists() {
        return Ok(None);
    }
    // Listed before the manifest is read: files that another run moves in meanwhile are then covered by it.
    let mut entries = fs::read_dir(dir).map_err(StoreError::io("read", dir))?;
    let harmless = [LOCK, PARTIAL, COMMITTED, UNFINISHED, ".DS_Store", "Thumbs.db", ".gitkeep", ".gitignore"];
    let empty = entries.all(|entry| entry.is_ok_and(|entry| harmless.iter().any(|name| entry.file_name() == *name)));
    match Manifest::current(dir)? {
        None if !empty => Err(StoreError::Occupied(dir.to_owned())),
        manifest => Ok(manifest),
    }
}

fn lock(dir: &Path) -> Result<File, StoreError> {
    let file = File::options().create(true).append(true).read(true).open(dir.join(LOCK));
    let file = file.map_err(StoreError::io("write in", dir))?;
    // Some network drives have no locks, and a result is still worth saving there.
    let _ = file.lock();
    Ok(file)
}

/// Writes everything aside, and makes it count with one rename.
fn commit(dir: &Path, manifest: &Manifest, files: &[(String, Vec<u8>)], replaces: bool) -> Result<(), StoreError> {
    let partial = dir.join(PARTIAL);
    if partial.exists() {
        fs::remove_dir_all(&partial).map_err(StoreError::io("remove", &partial))?;
    }
    fs::create_dir(&partial).map_err(StoreError::io("write in", dir))?;
    let listing = serde_json::to_vec_pretty(manifest).map_err(|error| StoreError::io("write in", dir)(error.into()))?;
    for (name, bytes) in files.iter().map(|(name, bytes)| (name.as_str(), bytes)).chain([(MANIFEST, &listing)]) {
        write(&partial.join(name), bytes, replaces).map_err(StoreError::io("write", &dir.join(name)))?;
    }
    fs::rename(&partial, dir.join(COMMITTED)).map_err(StoreError::io("write in", dir))
}

fn write(path: &Path, bytes: &[u8], replaces: bool) -> io::Result<()> {
    let mut file = File::create_new(path)?;
    file.write_all(bytes)?;
    // Waiting for the disk can take longer than a small solve, so it is done only where a result is at stake.
    if replaces { file.sync_data() } else { Ok(()) }
}

/// Finishes a committed save, if there is one. It can be interrupted and repeated at any step.
fn move_into_place(dir: &Path) -> Result<(), StoreError> {
    let committed = dir.join(COMMITTED);
    if let Some(new) = Manifest::read(&committed)? {
        for (name, checksum) in Manifest::read(dir)?.into_iter().flat_map(|old| old.files) {
            let path = dir.join(&name);
            // A file that was edited and is not being replaced now belongs to the user.
            if !new.files.contains_key(&name) && fs::read(&path).is_ok_and(|bytes| checksum.matches(&bytes)) {
                fs::remove_file(&path).map_err(StoreError::io("remove", &path))?;
            }
        }
        for name in new.files.keys().map(String::as_str).chain([MANIFEST]) {
            let (from, to) = (committed.join(name), dir.join(name));
            if from.exists() {
                fs::rename(from, &to).map_err(StoreError::io("replace", &to))?;
            }
        }
    }
    if committed.exists() {
        fs::remove_dir_all(&committed).map_err(StoreError::io("remove", &committed))?;
    }
    Ok(())
}
