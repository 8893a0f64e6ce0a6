//! Finds binaries and debug files by build id, whatever they are called.

use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};
use std::{fs, io};

use object::Object;

use crate::elf::Elf;

/// The files to use in place of those that a process had loaded.
#[derive(Clone, Debug, Default)]
pub struct SymbolFiles {
    by_build_id: HashMap<Vec<u8>, PathBuf>,
}

impl SymbolFiles {
    /// Searches `folder` and those below it. Of two files of one build, the one with debug information wins.
    pub fn add_folder(&mut self, folder: &Path) -> io::Result<()> {
        let mut pending = vec![fs::read_dir(folder)?];
        // Links may form a loop.
        let mut visited = HashSet::from([folder.canonicalize()?]);
        while let Some(entries) = pending.last_mut() {
            match entries.find_map(Result::ok).map(|entry| entry.path()) {
                None => _ = pending.pop(),
                Some(path) if !path.is_dir() => _ = self.add_file(path),
                Some(path) if path.canonicalize().is_ok_and(|real| visited.insert(real)) => {
                    pending.extend(fs::read_dir(path));
                }
                Some(_) => {}
            }
        }
        Ok(())
    }

    pub fn is_empty(&self) -> bool {
        self.by_build_id.is_empty()
    }

    pub(crate) fn find(&self, build_id: &[u8]) -> Option<&PathBuf> {
        self.by_build_id.get(build_id)
    }

    fn add_file(&mut self, path: PathBuf) -> Option<()> {
        let elf = Elf::open(&path, &[])?;
        let build_id = elf.parse()?.build_id().ok()?.filter(|id| !id.is_empty())?.to_vec();
        if elf.has_dwarf() || !self.by_build_id.contains_key(&build_id) {
            self.by_build_id.insert(build_id, path);
        }
        Some(())
    }
}
