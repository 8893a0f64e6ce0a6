//! Maps ELF files, and finds the separate file that holds a module's debug information.

use std::ffi::OsStr;
use std::fs::File;
use std::ops::Deref;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::Arc;

use gimli::{EndianReader, NativeEndian};
use memmap2::Mmap;
use object::read::elf::ElfFile64;
use object::{CompressionFormat, Object, ObjectSection};

const DEBUG_ROOT: &str = "/usr/lib/debug";

/// A shared view of part of a file, which keeps the mapping alive.
pub(crate) type Bytes = EndianReader<NativeEndian, Storage>;

#[derive(Clone, Debug)]
pub(crate) enum Storage {
    Mapped(Arc<Mmap>),
    Decompressed(Arc<[u8]>),
}

impl Deref for Storage {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        match self {
            Self::Mapped(map) => map,
            Self::Decompressed(bytes) => bytes,
        }
    }
}

// SAFETY: the bytes are behind an `Arc`, so moving a `Storage` does not move them.
unsafe impl gimli::StableDeref for Storage {}
// SAFETY: a clone shares the same `Arc`.
unsafe impl gimli::CloneStableDeref for Storage {}

#[derive(Clone)]
pub(crate) struct Elf(Bytes);

impl Elf {
    /// None if the file is unreadable, or not the build that `build_id` names. An empty id matches any build.
    pub fn open(path: &Path, build_id: &[u8]) -> Option<Self> {
        // The path comes from a trace, and opening a FIFO would block.
        let file = path.is_file().then(|| File::open(path))?.ok()?;
        // SAFETY: the mapping is read-only, and linkers replace a binary instead of rewriting it in place.
        let map = unsafe { Mmap::map(&file) }.ok()?;
        let elf = Self(Bytes::new(Storage::Mapped(Arc::new(map)), NativeEndian));
        let found = elf.parse()?.build_id().ok()?;
        (build_id.is_empty() || found == Some(build_id)).then_some(elf)
    }

    pub fn parse(&self) -> Option<ElfFile64<'_>> {
        ElfFile64::parse(self.0.bytes()).ok()
    }

    /// The view of `part`, which was borrowed from this file.
    pub fn share(&self, part: &[u8]) -> Option<Bytes> {
        let start = (part.as_ptr() as usize).checked_sub(self.0.as_ptr() as usize)?;
        (start + part.len() <= self.0.len()).then(|| self.0.range(start..start + part.len()))
    }

    /// Empty if the section is missing or damaged.
    pub fn section(&self, name: &str) -> Bytes {
        let contents = || {
            let stored = self.parse()?.section_by_name(name)?.compressed_data().ok()?;
            match stored.format {
                CompressionFormat::None => self.share(stored.data),
                _ => Some(Bytes::new(Storage::Decompressed(stored.decompress().ok()?.into()), NativeEndian)),
            }
        };
        contents().unwrap_or_else(|| self.0.range(0..0))
    }

    pub fn has_dwarf(&self) -> bool {
        self.parse().is_some_and(|file| file.has_debug_symbols())
    }

    /// Looks where GDB does: by build id, then by `.gnu_debuglink`.
    pub fn separate_debug_file(&self, path: &Path) -> Option<Self> {
        let file = self.parse()?;
        let build_id = file.build_id().ok()?.unwrap_or_default();
        if let [first, rest @ ..] = build_id {
            let rest: String = rest.iter().map(|byte| format!("{byte:02x}")).collect();
            let by_id = format!("{DEBUG_ROOT}/.build-id/{first:02x}/{rest}.debug");
            if let Some(found) = Self::open(by_id.as_ref(), build_id) {
                return Some(found);
            }
        }
        let (name, checksum) = file.gnu_debuglink().ok()??;
        let path = path.canonicalize().ok()?;
        let folder = path.parent()?;
        [folder.into(), folder.join(".debug"), Path::new(DEBUG_ROOT).join(folder.strip_prefix("/").ok()?)]
            .iter()
            .filter_map(|folder| Self::open(&folder.join(OsStr::from_bytes(name)), build_id))
            // The checksum touches the whole file, so it serves only where there is no build id.
            .find(|debug| debug.has_dwarf() && (!build_id.is_empty() || crc32fast::hash(&debug.0) == checksum))
    }
}
