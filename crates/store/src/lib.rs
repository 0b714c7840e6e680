//! Result folders that are written whole or not at all.
//!
//! A folder holds its files and a manifest with their checksums. A new result is written to a hidden folder inside it
//! and committed by renaming that folder; only then do its files replace the old ones, the manifest last. A reader
//! that finds a committed folder prefers it, so at every moment either the old result or the new one is complete.
//! The folder itself is never moved, so it may be a link, a mount point or someone's working directory.

mod manifest;
mod save;

use std::path::{Path, PathBuf};
use std::{fs, io};

use manifest::Manifest;
pub use save::{check_destination, save};

/// The version of the folder's format that this program writes, and the newest that it reads.
pub const FORMAT: u32 = 1;

/// The folder, within a result folder, in which a run keeps its progress. Saving a result there removes it.
pub const UNFINISHED: &str = ".backsolve-unfinished";

const MANIFEST: &str = "manifest.json";
/// A result being written, which counts for nothing.
const PARTIAL: &str = ".backsolve-partial";
/// A complete result whose files are being moved into place.
const COMMITTED: &str = ".backsolve-committed";
/// Held while saving, so that two runs take turns.
const LOCK: &str = ".backsolve-lock";

/// Why a result cannot be saved or opened.
#[derive(Debug, thiserror::Error)]
pub enum StoreError {
    /// The operating system refused.
    #[error("cannot {action} {path}: {cause}")]
    Io {
        /// What was tried.
        action: &'static str,
        /// The file or folder.
        path: PathBuf,
        /// The system's reason.
        cause: io::Error,
    },
    /// Saving would touch something that is no part of a result.
    #[error("{0} exists and is not part of a result, so it is left alone; move it, or choose another result folder")]
    Occupied(PathBuf),
    /// There is nothing at the path.
    #[error("there is no result folder at {0}; give the folder that `solve` or `fit` wrote")]
    Missing(PathBuf),
    /// The path is a file, or a folder without a manifest.
    #[error("{0} is not a result folder, as it holds no {MANIFEST}; give the folder that `solve` or `fit` wrote")]
    NotAResult(PathBuf),
    /// A file is not what was saved.
    #[error("the result is damaged: {path} {fault}; restore it, or run again with a new result folder")]
    Damaged {
        /// The file.
        path: PathBuf,
        /// What is wrong with it.
        fault: &'static str,
    },
    /// A later version of the program wrote the folder.
    #[error("{path} has format {format}, from a newer backsolve; this one reads up to {FORMAT}, so upgrade it")]
    Newer {
        /// The folder.
        path: PathBuf,
        /// Its format.
        format: u64,
    },
    /// The name is not that of a plain file, or is reserved.
    #[error("{0:?} cannot name a file of a result")]
    BadName(String),
}

impl StoreError {
    fn io(action: &'static str, path: &Path) -> impl FnOnce(io::Error) -> StoreError {
        move |cause| StoreError::Io { action, path: path.to_owned(), cause }
    }
}

/// The files of a result: each one's name and content.
pub type Files = Vec<(String, Vec<u8>)>;

/// A result opened for reading.
#[derive(Clone, Debug)]
pub struct Saved {
    dir: PathBuf,
    manifest: Manifest,
    /// The files that are in memory.
    held: Files,
}

impl Saved {
    /// Reads the manifest. Each file is verified only when it is read, so an edited report does no harm.
    pub fn open(dir: &Path) -> Result<Saved, StoreError> {
        if !dir.exists() {
            return Err(StoreError::Missing(dir.to_owned()));
        }
        let manifest = Manifest::current(dir)?.ok_or_else(|| StoreError::NotAResult(dir.to_owned()))?;
        Ok(Saved { dir: dir.to_owned(), manifest, held: Files::new() })
    }

    /// A result that is in no folder.
    pub fn in_memory(kind: &str, files: Files) -> Result<Saved, StoreError> {
        Ok(Saved { dir: "memory".into(), manifest: Manifest::new(kind, &files)?, held: files })
    }

    /// Where the result is, for messages.
    pub fn folder(&self) -> &Path {
        &self.dir
    }

    /// The kind given to [`save`].
    pub fn kind(&self) -> &str {
        &self.manifest.kind
    }

    /// The names of the result's files.
    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.manifest.files.keys().map(String::as_str)
    }

    /// The content of a file, exactly as it was saved.
    pub fn read(&self, name: &str) -> Result<Vec<u8>, StoreError> {
        if let Some((_, bytes)) = self.held.iter().find(|file| file.0 == name) {
            return Ok(bytes.clone());
        }
        let path = self.dir.join(name);
        let damaged = |fault| StoreError::Damaged { path: path.clone(), fault };
        let expected = self.manifest.files.get(name).ok_or_else(|| damaged("is not in its manifest"))?;
        let bytes = match read_if_present(&self.dir.join(COMMITTED).join(name))? {
            Some(bytes) => bytes,
            None => read_if_present(&path)?.ok_or_else(|| damaged("is missing"))?,
        };
        if expected.matches(&bytes) { Ok(bytes) } else { Err(damaged("has changed since it was saved")) }
    }
}

fn read_if_present(path: &Path) -> Result<Option<Vec<u8>>, StoreError> {
    match fs::read(path) {
        Err(error) if matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::NotADirectory) => Ok(None),
        other => other.map(Some).map_err(StoreError::io("read", path)),
    }
}
