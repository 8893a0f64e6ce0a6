//! The memory that a transfer or a launch uses, looked up once for all rules.

use arrayvec::ArrayVec;

use crate::kernel::PointerParameter;
use crate::model::memory::{Memory, Slot};
use crate::op::{Action, Claim, Kernel, MAX_ARGUMENT_WORDS, ParameterKind, Side, Transfer};
use crate::region::Region;

/// A side of a transfer that is given by address.
#[derive(Clone, Copy, Debug)]
pub struct Touch {
    pub region: Region,
    pub claim: Claim,
    /// The target of the transfer.
    pub writes: bool,
    pub slot: Option<Slot>,
}

/// The target, then the source.
pub type Sides = [Option<Touch>; 2];

impl Side<'_> {
    #[inline(always)]
    pub(crate) fn may_be_host(&self) -> bool {
        matches!(self, Self::Linear { claim: Claim::Any | Claim::Host, .. })
    }
}

impl<'a> Transfer<'a> {
    #[inline(always)]
    pub fn sides(&self) -> [Option<&Side<'a>>; 2] {
        [Some(&self.target), if let Action::Copy { source } = &self.action { Some(source) } else { None }]
    }

    #[inline(always)]
    pub(crate) fn may_touch_host(&self) -> bool {
        self.sides().into_iter().flatten().any(Side::may_be_host)
    }

    #[inline(always)]
    pub(crate) fn touches(&self, memory: &Memory) -> Sides {
        let [target, source] = self.sides();
        [self.touch(target, true, memory), self.touch(source, false, memory)]
    }

    #[inline(always)]
    pub(crate) fn touch(&self, side: Option<&Side>, writes: bool, memory: &Memory) -> Option<Touch> {
        let Side::Linear { address, pitch, slice_pitch, claim } = *side? else { return None };
        let region = Region { address, shape: self.shape, pitch, slice_pitch };
        Some(Touch { region, claim, writes, slot: memory.find(address) })
    }

    /// As in "cudaMemcpy writes 8 bytes into", for the target or the source.
    pub(crate) fn phrase(&self, target: bool) -> (&'static str, &'static str) {
        match self.action {
            Action::Copy { .. } if !target => ("reads", "from"),
            Action::Copy { .. } | Action::Memset => ("writes", "into"),
            Action::Prefetch { .. } => ("moves", "of"),
            Action::Advise { .. } => ("covers", "of"),
        }
    }

    /// As in "the source of cudaMemcpy".
    pub(crate) fn role(&self, target: bool) -> &'static str {
        match self.action {
            Action::Copy { .. } if target => "destination",
            Action::Copy { .. } => "source",
            _ => "pointer",
        }
    }
}

/// A kernel argument that is, or may be, an address.
#[derive(Clone, Copy, Debug)]
pub struct Pointer {
    /// Counted from 1.
    pub position: u16,
    pub address: u64,
    pub writable: bool,
    /// False for a word of a struct, an integer or an argument of unknown type.
    pub typed: bool,
    pub element: Option<u32>,
    pub slot: Option<Slot>,
}

impl Pointer {
    pub fn describe(&self, kernel: &Kernel) -> String {
        let whole = self.typed || kernel.parameters[usize::from(self.position) - 1].bytes == 8;
        format!("{}argument {} of `{}`", if whole { "" } else { "a pointer inside " }, self.position, kernel.name)
    }
}

pub type Pointers = ArrayVec<Pointer, MAX_ARGUMENT_WORDS>;

impl Kernel {
    /// The pointer-typed arguments, without nulls and those that mark the end of a range.
    #[inline(always)]
    pub(crate) fn pointers(&self, arguments: &[u64], memory: &Memory, found: &mut Pointers) {
        for (parameter, address) in self.typed_pointers(arguments).filter(|&(_, address)| address != 0) {
            let PointerParameter { position, writable, element, .. } = *parameter;
            let pointer = Pointer { position, address, writable, typed: true, element, slot: memory.find(address) };
            if !found.last().is_some_and(|previous| self.ends_range(previous, &pointer, memory)) {
                let _ = found.try_push(pointer);
            }
        }
    }

    /// Allocations are neighbours, so one past the end of one is also the start of the next.
    /// `(begin, end)` is told from `(a, b, count)` by the lack of a count, or by the neighbour's age.
    #[inline(always)]
    fn ends_range(&self, previous: &Pointer, pointer: &Pointer, memory: &Memory) -> bool {
        let Some(begin) = previous.slot.map(|slot| &memory[slot]).filter(|begin| begin.end() == pointer.address) else {
            return false;
        };
        std::hint::cold_path();
        let counts = || self.parameters.iter().any(|parameter| matches!(parameter.kind, ParameterKind::Integer { .. }));
        let long_gone = || memory.freed_at(pointer.address).is_some_and(|freed| freed.by.call < begin.origin.call);
        previous.position + 1 == pointer.position
            && (previous.writable, previous.element) == (pointer.writable, pointer.element)
            && (!counts() || long_gone())
    }

    /// Every other word that is large enough to be an address.
    pub(crate) fn loose_words(&self, arguments: &[u64], memory: &Memory) -> Vec<Pointer> {
        let loose = self.bind(arguments).filter(|(_, parameter, _)| {
            parameter.bytes >= 8 && matches!(parameter.kind, ParameterKind::Opaque | ParameterKind::Integer { .. })
        });
        loose
            .flat_map(|(position, _, words)| words.iter().map(move |&address| (position, address)))
            .filter(|(_, address)| (1 << 32..1 << 56).contains(address))
            .map(|(position, address)| Pointer {
                position,
                address,
                writable: true,
                typed: false,
                element: None,
                slot: memory.find(address),
            })
            .collect()
    }
}
