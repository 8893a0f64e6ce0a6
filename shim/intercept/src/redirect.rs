//! Redirects the entry points of one library.

use std::io;

use libc::{PF_R, PF_W, PROT_EXEC, PROT_READ, PROT_WRITE};
use umtrace_host::Object;

use crate::arch::{Jump, Prologue, SLOT_SIZE};
use crate::image::Definition;
use crate::near::{self, NearPages, SealedPages};
use crate::{Function, Hook, Kind, Route, Sighting};

/// An entry point, and where its calls should go.
pub struct Target<'a> {
    pub function: &'static Function,
    pub definition: Definition<'a>,
    pub route: Route,
}

/// The trampolines of one library. It must be kept until the library is unloaded.
pub struct Redirection {
    _pages: SealedPages,
    witness: Jump,
}

impl Redirection {
    /// False once the library has been unloaded, even if `object` is the same file back in the same place.
    /// It stays true if another tool has hooked our jump, since the trampolines are then still in use.
    pub fn is_in(&self, object: &Object) -> bool {
        object.bytes_from(self.witness.entry).is_some_and(|code| !self.witness.is_undone_in(code))
    }
}

/// Redirects those of `targets` that allow it, and notes the outcome in `sighting`.
pub fn redirect(object: &Object, mut targets: Vec<Target>, sighting: &mut Sighting) -> Option<Redirection> {
    targets.sort_by_key(|target| (target.definition.address, target.function.index));
    let mut accepted: Vec<(Target, Prologue)> = Vec::new();
    for target in targets {
        // A call to an address with two names can be reported under only one.
        let is_alias = accepted.last().is_some_and(|(last, _)| last.definition.address == target.definition.address);
        match intact_prologue(object, &target.definition) {
            Some(prologue) if !is_alias => accepted.push((target, prologue)),
            _ => sighting.refused.push(target.function.symbol),
        }
    }
    if accepted.is_empty() {
        return None;
    }

    let built = NearPages::allocate(&sighting.library.code, accepted.len() * SLOT_SIZE)
        .and_then(|pages| pages.seal(|slots| write_slots(slots, &accepted, sighting)));
    let (pages, jumps) = built.map_err(|error| sighting.failure = Some(format!("no trampolines: {error}"))).ok()?;
    let mut installed = Vec::new();
    if let Err(error) = install(object, &jumps, &mut installed) {
        sighting.failure = Some(format!("its code cannot be changed: {error}"));
    }
    sighting.hooked = installed.len();
    Some(Redirection { _pages: pages, witness: *installed.first()? })
}

/// `None` also if memory differs from the file, as it does under a breakpoint or another tool's hook.
fn intact_prologue(object: &Object, definition: &Definition) -> Option<Prologue> {
    let prologue = Prologue::of(definition.address, definition.body)?;
    object.bytes_from(definition.address)?.starts_with(&definition.body[..prologue.length()]).then_some(prologue)
}

fn write_slots(slots: &mut [u8], accepted: &[(Target, Prologue)], sighting: &mut Sighting) -> Vec<Jump> {
    let mut jumps = Vec::new();
    for (slot, (Target { function, definition, route }, prologue)) in slots.chunks_exact_mut(SLOT_SIZE).zip(accepted) {
        let in_integer_registers =
            function.stack_words == 0 && function.params.iter().all(|param| param.kind != Kind::Float);
        let shortcut = route.shortcut.filter(|_| in_integer_registers);
        let hook = Box::leak(Box::new(Hook {
            function,
            library: sighting.library,
            data: route.data,
            entry: definition.address,
            original: Prologue::original_in(slot.as_ptr().addr()),
            handler: route.handler,
            counter: shortcut.map_or(0, |shortcut| shortcut.counter),
            on_failure: shortcut.map(|shortcut| shortcut.on_failure),
            stack_words: function.stack_words,
        }));
        match prologue.write_slot(slot, hook, route.most_busy) {
            Some(jump) => jumps.push(jump),
            None => sighting.refused.push(function.symbol),
        }
    }
    jumps
}

fn install(object: &Object, jumps: &[Jump], installed: &mut Vec<Jump>) -> io::Result<()> {
    for (segment, flags) in object.code_segments() {
        let inside: Vec<_> = jumps.iter().filter(|jump| segment.contains(&jump.entry)).collect();
        let (Some(first), Some(last)) = (inside.first(), inside.last()) else { continue };
        let span = first.entry..last.end();
        let allow = |flag, protection| if flags & flag == 0 { 0 } else { protection };
        // SAFETY: the code stays executable throughout, since other threads may be running it, and ends up as the
        // loader left it. Each jump is written while it is writable, and leads to a sealed slot.
        unsafe {
            near::protect(&span, PROT_READ | PROT_WRITE | PROT_EXEC)?;
            for jump in inside {
                jump.install();
                installed.push(*jump);
            }
            near::protect(&span, PROT_EXEC | allow(PF_R, PROT_READ) | allow(PF_W, PROT_WRITE))?;
        }
    }
    Ok(())
}
