//! Numbers the loaded objects. A file keeps its number when it is unloaded and loaded again.

use std::ops::Range;
use std::path::PathBuf;

use rustc_hash::FxHashMap;

use crate::New;
use crate::loader::LoadedObject;

/// The module of code that belongs to no object, such as a JIT's. Its offsets are addresses.
const ANONYMOUS: u32 = 0;

/// A loaded executable or shared library.
#[derive(Clone, Debug)]
pub struct ModuleInfo {
    /// Announced only once a stack has a frame in this module.
    pub id: u32,
    pub path: PathBuf,
    pub build_id: Vec<u8>,
    /// Whether this is the program itself.
    pub is_executable: bool,
    pub code: Range<usize>,
}

struct ModuleFile {
    path: PathBuf,
    build_id: Vec<u8>,
    announced: bool,
}

pub(crate) struct Modules {
    /// Indexed by module id.
    files: Vec<ModuleFile>,
    /// Sorted by address.
    loaded: Vec<(LoadedObject, u32)>,
}

impl Default for Modules {
    fn default() -> Self {
        let anonymous = ModuleFile { path: "[anonymous]".into(), build_id: Vec::new(), announced: false };
        Self { files: vec![anonymous], loaded: Vec::new() }
    }
}

impl Modules {
    pub fn replace_loaded(&mut self, objects: Vec<LoadedObject>) {
        let known: FxHashMap<_, _> = self.loaded.drain(..).collect();
        for object in objects {
            let id = known.get(&object).copied().unwrap_or_else(|| self.number(&object));
            self.loaded.push((object, id));
        }
        self.loaded.sort_by_key(|(object, _)| object.code.start);
    }

    fn number(&mut self, object: &LoadedObject) -> u32 {
        let path = object.absolute_path();
        let known = self.files.iter().position(|file| file.build_id == object.build_id && file.path == path);
        known.unwrap_or_else(|| {
            self.files.push(ModuleFile { path, build_id: object.build_id.clone(), announced: false });
            self.files.len() - 1
        }) as u32
    }

    fn find(&self, address: usize) -> Option<&(LoadedObject, u32)> {
        let index = self.loaded.partition_point(|(object, _)| object.code.end <= address);
        self.loaded.get(index).filter(|(object, _)| object.code.contains(&address))
    }

    pub fn object_at(&self, address: usize) -> Option<&LoadedObject> {
        self.find(address).map(|(object, _)| object)
    }

    pub fn info(&self, address: usize) -> Option<ModuleInfo> {
        let (object, id) = self.find(address)?;
        let file = &self.files[*id as usize];
        Some(ModuleInfo {
            id: *id,
            path: file.path.clone(),
            build_id: file.build_id.clone(),
            is_executable: object.is_executable,
            code: object.code.clone(),
        })
    }

    /// A return address as module id and ELF virtual address.
    pub fn frame_of(&self, return_address: usize) -> (u32, u64) {
        match self.find(return_address.wrapping_sub(1)) {
            Some((object, id)) => (*id, return_address.wrapping_sub(object.bias) as u64),
            None => (ANONYMOUS, return_address as u64),
        }
    }

    /// The inverse of [`Self::frame_of`], while the module is loaded.
    pub fn address_of(&self, (module, offset): (u32, u64)) -> Option<usize> {
        let (object, _) = self.loaded.iter().find(|(_, id)| *id == module)?;
        Some(object.bias.wrapping_add(offset as usize))
    }

    pub fn announce_once(&mut self, id: u32, on_new: &mut dyn FnMut(New)) {
        let file = &mut self.files[id as usize];
        if !file.announced {
            on_new(New::Module { id, path: &file.path, build_id: &file.build_id });
            file.announced = true;
        }
    }
}
