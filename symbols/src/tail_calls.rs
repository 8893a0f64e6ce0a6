//! Recovers the frames that tail calls took off a stack.
//!
//! A call site says which function it called. If that is not the function in the next frame, it got there by tail
//! calls, and its own call sites show the possible chains. Only what all of them agree on is reported.

use crate::call_sites::Callee;
use crate::module::Module;
use crate::names::{api_name, without_clone_suffix};

const MAX_CHAIN_LENGTH: usize = 6;
const MAX_SITES_VISITED: usize = 256;

/// What runs in the frame next to the call.
#[derive(Clone, Copy)]
pub(crate) enum Target<'a> {
    Api(&'a str),
    Symbol(&'a str),
}

impl Target<'_> {
    fn is(self, symbol: &str) -> bool {
        match self {
            Self::Api(name) => api_name(symbol) == api_name(name),
            Self::Symbol(name) => without_clone_suffix(symbol) == without_clone_suffix(name),
        }
    }
}

/// An index into the modules searched, and the address after a jump.
type Jump = (usize, u64);

/// The jumps between the call that returns to `return_address` in `modules[caller]` and `target`, outermost first.
pub(crate) fn recover(modules: &[&Module], caller: usize, return_address: u64, target: Target) -> Vec<Jump> {
    let calls = modules[caller].calls_around(return_address.saturating_sub(1));
    let Some(callee) = calls.as_ref().and_then(|unit| unit.calls.get(&return_address)) else { return Vec::new() };
    let mut search = Search { modules, target, chain: Vec::new(), agreed: None, visited: 0 };
    search.follow(caller, callee);
    search.agreed.filter(|_| search.visited <= MAX_SITES_VISITED).unwrap_or_default()
}

struct Search<'a> {
    modules: &'a [&'a Module],
    target: Target<'a>,
    chain: Vec<Jump>,
    /// The common start of the chains found so far.
    agreed: Option<Vec<Jump>>,
    visited: usize,
}

impl Search<'_> {
    fn follow(&mut self, caller: usize, callee: &Callee) {
        self.visited += 1;
        if self.is_target(caller, callee) {
            let agreed = self.agreed.get_or_insert_with(|| self.chain.clone());
            agreed.truncate(agreed.iter().zip(&self.chain).take_while(|(old, new)| old == new).count());
            return;
        }
        if self.chain.len() == MAX_CHAIN_LENGTH || self.visited > MAX_SITES_VISITED {
            return;
        }
        let Some((module, start)) = self.entry_point(caller, callee) else { return };
        let Some(unit) = self.modules[module].calls_around(start) else { return };
        for (address, next) in unit.tail_calls.get(&start).into_iter().flatten() {
            if !self.chain.contains(&(module, *address)) {
                self.chain.push((module, *address));
                self.follow(module, next);
                self.chain.pop();
            }
        }
    }

    fn is_target(&self, caller: usize, callee: &Callee) -> bool {
        match callee {
            Callee::Declared(name) => self.target.is(name),
            Callee::Defined(start) => {
                self.modules[caller].symbols().covering(*start).is_some_and(|symbol| self.target.is(symbol.name()))
            }
            Callee::Unknown => false,
        }
    }

    fn entry_point(&self, caller: usize, callee: &Callee) -> Option<(usize, u64)> {
        match callee {
            Callee::Defined(start) => Some((caller, *start)),
            Callee::Declared(name) => {
                let is_first_use = |&index: &usize| {
                    !self.modules[..index].iter().any(|&earlier| std::ptr::eq(earlier, self.modules[index]))
                };
                std::iter::once(caller)
                    .chain((0..self.modules.len()).filter(is_first_use))
                    .filter(|&index| self.modules[index].has_source())
                    .find_map(|index| Some((index, self.modules[index].symbols().address_of(name)?)))
            }
            Callee::Unknown => None,
        }
    }
}
