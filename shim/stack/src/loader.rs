//! Asks the dynamic loader which objects are in memory.

use std::ffi::{CStr, OsStr, c_int, c_void};
use std::ops::{ControlFlow, Range};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::slice;

use gimli::{BaseAddresses, EhFrame, EhFrameHdr, NativeEndian, UnwindSection};
use libc::{Elf64_Phdr, dl_phdr_info};
use object::elf::{ELF_NOTE_GNU, FileHeader64, NT_GNU_BUILD_ID};
use object::read::elf::NoteIterator;

#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) struct LoadedObject {
    /// As it was given to the loader: possibly relative, and empty for the program.
    name: PathBuf,
    pub build_id: Vec<u8>,
    /// What to add to an ELF virtual address to get an address in memory.
    pub bias: usize,
    pub code: Range<usize>,
    pub is_executable: bool,
    pub unwind_tables: Option<UnwindTables>,
}

/// Where `.eh_frame_hdr` and `.eh_frame` are mapped.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) struct UnwindTables {
    pub index: Range<usize>,
    pub entries: Range<usize>,
}

/// A number that grows with each load and unload.
pub(crate) fn generation() -> u64 {
    let mut generation = 0;
    each_object(&mut |info| {
        generation = info.dlpi_adds + info.dlpi_subs;
        ControlFlow::Break(())
    });
    generation
}

pub(crate) fn loaded_objects() -> Vec<LoadedObject> {
    let mut objects = Vec::new();
    each_object(&mut |info| {
        objects.extend(LoadedObject::describe(info));
        ControlFlow::Continue(())
    });
    objects
}

type Visitor<'a> = &'a mut dyn FnMut(&dl_phdr_info) -> ControlFlow<()>;

fn each_object(mut visit: Visitor) {
    unsafe extern "C" fn callback(info: *mut dl_phdr_info, _size: usize, visit: *mut c_void) -> c_int {
        // SAFETY: the loader passes a valid `info`, and the pointer that it was given below.
        unsafe { (*visit.cast::<Visitor>())(&*info).is_break().into() }
    }
    // SAFETY: `visit` outlives the call and has the type that `callback` expects.
    unsafe { libc::dl_iterate_phdr(Some(callback), (&raw mut visit).cast()) };
}

/// # Safety
/// `range` lies in a readable segment of an object that stays loaded while the bytes are used.
pub(crate) unsafe fn mapped_bytes(range: &Range<usize>) -> &'static [u8] {
    // SAFETY: the caller's promise.
    unsafe { slice::from_raw_parts(range.start as *const u8, range.len()) }
}

impl LoadedObject {
    fn describe(info: &dl_phdr_info) -> Option<Self> {
        // SAFETY: the loader keeps the name and the program headers valid during its callback.
        let (name, headers) =
            unsafe { (CStr::from_ptr(info.dlpi_name), slice::from_raw_parts(info.dlpi_phdr, info.dlpi_phnum.into())) };
        let bias = info.dlpi_addr as usize;
        let span = |header: &Elf64_Phdr| {
            let start = bias.wrapping_add(header.p_vaddr as usize);
            start..start.saturating_add(header.p_memsz as usize)
        };
        let of_type = |kind| headers.iter().filter(move |header| header.p_type == kind);
        let segments = |flag| of_type(libc::PT_LOAD).filter(move |header| header.p_flags & flag != 0).map(span);
        let readable_end = |address| segments(libc::PF_R).find(|range| range.contains(&address)).map(|range| range.end);
        // Tools that rewrite binaries can leave headers that point outside every segment.
        let contents = |header: &Elf64_Phdr| {
            let range = span(header);
            // SAFETY: the range is in a readable segment, and nothing is unloaded during the callback.
            (range.end <= readable_end(range.start)?).then(|| unsafe { mapped_bytes(&range) })
        };

        let build_id = of_type(libc::PT_NOTE).find_map(|header| find_build_id(contents(header)?, header.p_align));
        let unwind_tables = of_type(libc::PT_GNU_EH_FRAME).find_map(|header| {
            let index = span(header);
            let bases = BaseAddresses::default().set_eh_frame_hdr(index.start as u64);
            let parsed = EhFrameHdr::new(contents(header)?, NativeEndian).parse(&bases, 8).ok()?;
            let start = parsed.eh_frame_ptr().direct().ok()? as usize;
            // No header in memory gives the section's size.
            Some(UnwindTables { index, entries: start..readable_end(start)? })
        });
        Some(Self {
            name: OsStr::from_bytes(name.to_bytes()).into(),
            build_id: build_id.unwrap_or_default(),
            bias,
            code: segments(libc::PF_X).reduce(|all, next| all.start.min(next.start)..all.end.max(next.end))?,
            is_executable: name.is_empty(),
            unwind_tables,
        })
    }

    /// The working directory may have changed since the load, so the kernel resolves relative names.
    pub fn absolute_path(&self) -> PathBuf {
        if self.name.is_absolute() {
            return self.name.clone();
        }
        file_mapped_at(self.code.start).unwrap_or_else(|| self.name.clone())
    }
}

fn find_build_id(notes: &[u8], alignment: u64) -> Option<Vec<u8>> {
    let endian = object::NativeEndian;
    NoteIterator::<FileHeader64<object::NativeEndian>>::new(endian, alignment, notes)
        .ok()?
        .map_while(Result::ok)
        .find(|note| note.name() == ELF_NOTE_GNU && note.n_type(endian) == NT_GNU_BUILD_ID)
        .map(|note| note.desc().to_vec())
}

fn file_mapped_at(address: usize) -> Option<PathBuf> {
    std::fs::read("/proc/self/maps").ok()?.split(|&byte| byte == b'\n').find_map(|line| {
        let mut fields = line.splitn(6, |&byte| byte == b' ');
        let (start, end) = str::from_utf8(fields.next()?).ok()?.split_once('-')?;
        let range = usize::from_str_radix(start, 16).ok()?..usize::from_str_radix(end, 16).ok()?;
        let path = fields.nth(4)?.trim_ascii_start();
        let path = path.strip_suffix(b" (deleted)").unwrap_or(path);
        range.contains(&address).then(|| OsStr::from_bytes(path).into())
    })
}

impl UnwindTables {
    /// The extent of the function, or the part of a split function, around `address`.
    ///
    /// # Safety
    /// The object is still loaded.
    pub unsafe fn function_at(&self, address: usize) -> Option<Range<usize>> {
        // SAFETY: both ranges were checked against the object's segments.
        let (index, entries) = unsafe { (mapped_bytes(&self.index), mapped_bytes(&self.entries)) };
        let bases =
            BaseAddresses::default().set_eh_frame_hdr(self.index.start as u64).set_eh_frame(self.entries.start as u64);
        let index = EhFrameHdr::new(index, NativeEndian).parse(&bases, 8).ok()?;
        let entries = EhFrame::new(entries, NativeEndian);
        let entry = index.table()?.fde_for_address(&entries, &bases, address as u64, EhFrame::cie_from_offset).ok()?;
        Some(entry.initial_address() as usize..entry.end_address() as usize)
    }
}
