//! Reads the words of a spool. It uses `pread`, because a mapping of a file that shrinks is a `SIGBUS`.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::Path;

use super::layout::{BODY_WORDS, CHUNK_BYTES, CHUNK_WORDS, MAGIC, Progress, WORD_BYTES, chunk, root};
use crate::Problem;

pub type Root = [u64; root::WORDS];

pub struct ChunkHeader {
    pub kind: u64,
    pub progress: Progress,
    pub generation: u64,
}

pub struct SpoolFile(File);

impl SpoolFile {
    /// `None` if the spool has gone, or its process has not finished making it.
    pub fn open(path: &Path) -> Result<Option<Self>, Problem> {
        let file = match File::open(path) {
            Err(error) if error.kind() == std::io::ErrorKind::NotFound => return Ok(None),
            result => result?,
        };
        let mut magic = [0; WORD_BYTES];
        file.read_at(&mut magic, 0)?;
        match u64::from_le_bytes(magic) {
            0 => Ok(None),
            MAGIC => Ok(Some(Self(file))),
            _ => Err(Problem::NotASpool),
        }
    }

    /// Whether a process may still write. Without locks on this file system, it always may.
    pub fn is_held(&self) -> bool {
        self.0.try_lock_shared().is_err() || self.0.unlock().is_err()
    }

    /// Reads the file from `start` on, which makes the kernel allocate and clear its pages. Returns its length.
    pub fn touch_from(&self, start: u64) -> u64 {
        let (mut buffer, mut offset) = (vec![0; CHUNK_BYTES], start);
        while let Ok(bytes @ 1..) = self.0.read_at(&mut buffer, offset) {
            offset += bytes as u64;
        }
        offset
    }

    pub fn root(&self) -> Result<Root, Problem> {
        let mut words: Root = self.read(0, root::WORDS)?.try_into().map_err(|_| Problem::DamagedSpool)?;
        let present = self.0.metadata()?.len() / CHUNK_BYTES as u64;
        words[root::CUT_SHORT] = (present < words[root::CHUNKS]).into();
        words[root::CHUNKS] = words[root::CHUNKS].min(present);
        Ok(words)
    }

    /// What this says is published can be read afterwards, but not in the same read.
    pub fn header(&self, index: u64) -> Result<ChunkHeader, Problem> {
        let words = self.read(index * CHUNK_WORDS as u64, chunk::HEADER_WORDS)?;
        let progress = Progress::from_word(words[chunk::PROGRESS]);
        if usize::from(progress.words) > BODY_WORDS {
            return Err(Problem::DamagedSpool);
        }
        Ok(ChunkHeader { kind: words[chunk::KIND], progress, generation: words[chunk::GENERATION] })
    }

    /// The words `start..end` of a chunk's body, or as many of them as a body has.
    pub fn body(&self, index: u64, start: usize, end: usize) -> Result<Vec<u64>, Problem> {
        let first = index * CHUNK_WORDS as u64 + (chunk::HEADER_WORDS + start) as u64;
        self.read(first, end.min(BODY_WORDS).saturating_sub(start))
    }

    fn read(&self, first: u64, words: usize) -> Result<Vec<u64>, Problem> {
        let mut bytes = vec![[0; WORD_BYTES]; words];
        match self.0.read_exact_at(bytes.as_flattened_mut(), first * WORD_BYTES as u64) {
            Err(error) if error.kind() == std::io::ErrorKind::UnexpectedEof => Err(Problem::DamagedSpool),
            Err(error) => Err(error.into()),
            Ok(()) => Ok(bytes.into_iter().map(u64::from_le_bytes).collect()),
        }
    }
}
