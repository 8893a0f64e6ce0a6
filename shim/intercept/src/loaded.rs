//! The loader's objects, as they lie in memory.

use std::any::Any;
use std::ffi::{CStr, OsStr, c_int, c_void};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::ops::{ControlFlow, Range};
use std::os::unix::ffi::OsStrExt;
use std::panic::{self, AssertUnwindSafe};
use std::path::{Path, PathBuf};
use std::{ptr, slice};

use libc::{Elf64_Phdr, PF_R, PF_X, PT_DYNAMIC, PT_LOAD, dl_phdr_info};
use object::elf::{DT_NULL, DT_SONAME, DT_STRSZ, DT_STRTAB, DynamicTag};

/// A program or shared library. It cannot be unloaded while this is borrowed.
pub struct Object<'a> {
    info: &'a dl_phdr_info,
}

/// Shows `visit` each object. The loader's list is locked meanwhile, so `visit` must not call the loader.
pub fn for_each_object(mut visit: impl FnMut(&Object) -> ControlFlow<()>) {
    struct Walk<'a> {
        visit: &'a mut dyn FnMut(&Object) -> ControlFlow<()>,
        panic: Option<Box<dyn Any + Send>>,
    }

    unsafe extern "C" fn step(info: *mut dl_phdr_info, _size: usize, walk: *mut c_void) -> c_int {
        // SAFETY: the loader passes a valid description, and the pointer given to it below.
        let (info, walk) = unsafe { (&*info, &mut *walk.cast::<Walk>()) };
        match panic::catch_unwind(AssertUnwindSafe(|| (walk.visit)(&Object { info }))) {
            Ok(flow) => c_int::from(flow.is_break()),
            Err(payload) => {
                walk.panic = Some(payload);
                1
            }
        }
    }

    let mut walk = Walk { visit: &mut visit, panic: None };
    // SAFETY: `step` takes its last argument for a `Walk`, which outlives the call.
    unsafe { libc::dl_iterate_phdr(Some(step), (&raw mut walk).cast()) };
    if let Some(payload) = walk.panic {
        panic::resume_unwind(payload);
    }
}

impl Object<'_> {
    /// How many loads and unloads the process has had.
    pub fn loader_changes(&self) -> u64 {
        self.info.dlpi_adds + self.info.dlpi_subs
    }

    /// What the loader added to each address in the file.
    pub fn bias(&self) -> usize {
        self.info.dlpi_addr as usize
    }

    /// Differs between loaded objects, and from an unloaded one unless the same file came back to the same place.
    pub fn fingerprint(&self) -> u64 {
        let mut hasher = DefaultHasher::new();
        (self.bias(), self.name(), self.header_bytes()).hash(&mut hasher);
        hasher.finish()
    }

    /// A path that opens the object's file. The main program's works even if the file has been deleted.
    pub fn file(&self) -> &Path {
        if self.name().is_empty() { Path::new("/proc/self/exe") } else { Path::new(self.name()) }
    }

    /// The path to show to a person.
    pub fn path(&self) -> PathBuf {
        let target = self.name().is_empty().then(|| self.file().read_link().ok()).flatten();
        target.unwrap_or_else(|| self.file().to_owned())
    }

    pub fn header_bytes(&self) -> &[u8] {
        // SAFETY: program headers are plain integers without padding.
        unsafe { slice::from_raw_parts(self.headers().as_ptr().cast(), size_of_val(self.headers())) }
    }

    /// The addresses of each executable segment, with its `PF_` flags.
    pub fn code_segments(&self) -> impl Iterator<Item = (Range<usize>, u32)> {
        self.segments(PF_X).map(|header| (self.addresses(header), header.p_flags))
    }

    /// From the first byte of code to the last.
    pub fn code(&self) -> Range<usize> {
        let segments = self.code_segments().map(|(range, _)| range);
        segments.reduce(|a, b| a.start.min(b.start)..a.end.max(b.end)).unwrap_or_default()
    }

    /// The memory from `address` to the end of its segment; `None` outside the object's readable segments.
    pub fn bytes_from(&self, address: usize) -> Option<&[u8]> {
        let segment =
            self.segments(PF_R).map(|header| self.addresses(header)).find(|range| range.contains(&address))?;
        // SAFETY: the range lies in a readable segment, which stays mapped while `self` is borrowed.
        Some(unsafe { slice::from_raw_parts(ptr::with_exposed_provenance(address), segment.end - address) })
    }

    /// The names of what the object imports and exports, each ended by a zero byte.
    pub fn dynamic_strings(&self) -> Option<&[u8]> {
        let address = self.dynamic_entry(DT_STRTAB)?;
        // glibc adds the bias in place, unless the dynamic section is read-only.
        let strings = self.bytes_from(address).or_else(|| self.bytes_from(address.wrapping_add(self.bias())))?;
        strings.get(..self.dynamic_entry(DT_STRSZ)?)
    }

    pub fn soname(&self) -> Option<&str> {
        let name = self.dynamic_strings()?.get(self.dynamic_entry(DT_SONAME)?..)?;
        CStr::from_bytes_until_nul(name).ok()?.to_str().ok()
    }

    fn dynamic_entry(&self, wanted: DynamicTag) -> Option<usize> {
        let section = self.addresses(self.headers().iter().find(|header| header.p_type == PT_DYNAMIC)?);
        let (words, _) = self.bytes_from(section.start)?.get(..section.len())?.as_chunks();
        let entries = words.chunks_exact(2).map(|pair| (i64::from_ne_bytes(pair[0]), usize::from_ne_bytes(pair[1])));
        entries.take_while(|&(tag, _)| tag != DT_NULL.0).find(|&(tag, _)| tag == wanted.0).map(|(_, value)| value)
    }

    /// Empty for the main program.
    fn name(&self) -> &OsStr {
        if self.info.dlpi_name.is_null() {
            return OsStr::new("");
        }
        // SAFETY: the loader keeps the name, a C string, for as long as the object.
        OsStr::from_bytes(unsafe { CStr::from_ptr(self.info.dlpi_name) }.to_bytes())
    }

    fn headers(&self) -> &[Elf64_Phdr] {
        if self.info.dlpi_phdr.is_null() {
            return &[];
        }
        // SAFETY: the loader keeps that many headers there for as long as the object.
        unsafe { slice::from_raw_parts(self.info.dlpi_phdr, self.info.dlpi_phnum.into()) }
    }

    fn segments(&self, flag: u32) -> impl Iterator<Item = &Elf64_Phdr> {
        self.headers().iter().filter(move |header| header.p_type == PT_LOAD && header.p_flags & flag != 0)
    }

    fn addresses(&self, header: &Elf64_Phdr) -> Range<usize> {
        let start = self.bias().wrapping_add(header.p_vaddr as usize);
        start..start + header.p_memsz as usize
    }
}
