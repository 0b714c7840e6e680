//! The list of a result's files.

use std::collections::BTreeMap;
use std::path::Path;

use serde::{Deserialize, Serialize};

use crate::{COMMITTED, FORMAT, MANIFEST, StoreError, read_if_present};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Manifest {
    format: u32,
    pub kind: String,
    pub files: BTreeMap<String, Checksum>,
}

/// Guards against accidents, not forgery.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Checksum {
    bytes: u64,
    crc32: u32,
}

impl Checksum {
    fn of(bytes: &[u8]) -> Checksum {
        Checksum { bytes: bytes.len() as u64, crc32: crc32fast::hash(bytes) }
    }

    pub fn matches(self, bytes: &[u8]) -> bool {
        self == Checksum::of(bytes)
    }
}

impl Manifest {
    pub fn new(kind: &str, files: &[(String, Vec<u8>)]) -> Result<Manifest, StoreError> {
        let mut listed = BTreeMap::new();
        for (name, bytes) in files {
            if !is_plain_name(name) || listed.insert(name.clone(), Checksum::of(bytes)).is_some() {
                return Err(StoreError::BadName(name.clone()));
            }
        }
        Ok(Manifest { format: FORMAT, kind: kind.to_owned(), files: listed })
    }

    /// The manifest that counts: that of a save interrupted after its commit, or else the folder's own.
    pub fn current(dir: &Path) -> Result<Option<Manifest>, StoreError> {
        Manifest::read(&dir.join(COMMITTED))?.map_or_else(|| Manifest::read(dir), |manifest| Ok(Some(manifest)))
    }

    pub fn read(dir: &Path) -> Result<Option<Manifest>, StoreError> {
        /// All that a later format is sure to share with this one.
        #[derive(Deserialize)]
        struct Version {
            format: u64,
        }

        let path = dir.join(MANIFEST);
        let Some(bytes) = read_if_present(&path)? else { return Ok(None) };
        if let Ok(Version { format }) = serde_json::from_slice(&bytes)
            && format > u64::from(FORMAT)
        {
            return Err(StoreError::Newer { path: dir.to_owned(), format });
        }
        match serde_json::from_slice::<Manifest>(&bytes) {
            // Listed files get deleted, so a name must not lead out of the folder.
            Ok(manifest) if manifest.files.keys().all(|name| is_plain_name(name)) => Ok(Some(manifest)),
            _ => Err(StoreError::Damaged { path, fault: "is not a valid manifest" }),
        }
    }
}

fn is_plain_name(name: &str) -> bool {
    !name.is_empty()
        && !name.starts_with('.')
        && !name.eq_ignore_ascii_case(MANIFEST)
        && !name.contains(|c: char| c.is_control() || matches!(c, '/' | '\\' | ':'))
}
