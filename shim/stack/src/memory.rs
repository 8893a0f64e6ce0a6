//! Reads this process's memory where a bad address must not fault.

use std::io::{self, Read};
use std::os::fd::AsRawFd;

use rustc_hash::FxHashMap;

/// The smallest page size, so a chunk is readable as a whole or not at all.
const CHUNK: usize = 4096;

/// Fills `buffer` from `address`. Returns false, and never faults, if any of it is unreadable.
pub fn read_memory(address: usize, buffer: &mut [u8]) -> bool {
    let local = libc::iovec { iov_base: buffer.as_mut_ptr().cast(), iov_len: buffer.len() };
    let remote = libc::iovec { iov_base: address as *mut _, iov_len: buffer.len() };
    // SAFETY: `local` is exactly `buffer`, and the kernel checks `remote`.
    let copied = unsafe { libc::process_vm_readv(libc::getpid(), &local, 1, &remote, 1, 0) };
    if copied < 0 && io::Error::last_os_error().raw_os_error() != Some(libc::EFAULT) {
        // Some container sandboxes refuse the call.
        return read_through_pipe(address, buffer);
    }
    copied == buffer.len() as isize
}

fn read_through_pipe(address: usize, buffer: &mut [u8]) -> bool {
    let Ok((mut reader, writer)) = io::pipe() else { return false };
    buffer.chunks_mut(CHUNK).enumerate().all(|(index, chunk)| {
        let source = address.wrapping_add(index * CHUNK);
        // SAFETY: the kernel checks `source`. An empty pipe takes a chunk without blocking.
        let written = unsafe { libc::write(writer.as_raw_fd(), source as *const _, chunk.len()) };
        written == chunk.len() as isize && reader.read_exact(chunk).is_ok()
    })
}

/// [`read_memory`] for many small reads, at one system call a page.
#[derive(Default)]
pub(crate) struct PagedReader {
    chunks: FxHashMap<usize, Option<Vec<u8>>>,
}

impl PagedReader {
    /// Fills as much of `buffer` as is readable, and returns that part.
    pub fn read<'a>(&mut self, address: usize, buffer: &'a mut [u8]) -> &'a [u8] {
        let mut filled = 0;
        while filled < buffer.len() {
            let next = address.wrapping_add(filled);
            let chunk = self.chunks.entry(next / CHUNK).or_insert_with(|| {
                let mut bytes = vec![0; CHUNK];
                read_memory(next / CHUNK * CHUNK, &mut bytes).then_some(bytes)
            });
            let Some(chunk) = chunk else { break };
            let available = &chunk[next % CHUNK..];
            let length = available.len().min(buffer.len() - filled);
            buffer[filled..filled + length].copy_from_slice(&available[..length]);
            filled += length;
        }
        &buffer[..filled]
    }

    pub fn word(&mut self, address: usize) -> Option<usize> {
        self.read(address, &mut [0; size_of::<usize>()]).try_into().ok().map(usize::from_ne_bytes)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn both_ways_copy_good_memory_and_refuse_bad() {
        let source: Vec<u8> = (0..3 * CHUNK).map(|index| (index % 251) as u8).collect();
        for read in [read_memory, read_through_pipe] {
            let mut copy = vec![0; source.len()];
            assert!(read(source.as_ptr() as usize, &mut copy));
            assert_eq!(copy, source);
            assert!(!read(8, &mut copy));
            assert!(!read(usize::MAX - 3, &mut copy));
        }
    }
}
