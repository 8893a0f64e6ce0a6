//! Texts and stacks, each kept once for the whole page. Calls refer to them by number, and 0 is none.

use std::hash::Hash;

use indexmap::{Equivalent, IndexSet};
use serde::Serialize;
use umtrace_trace::render::escape;
use umtrace_trace::schema::Call;

pub type Interned<T> = IndexSet<T, foldhash::fast::RandomState>;

#[inline]
pub fn intern<T: ToOwned + Hash + Equivalent<T::Owned> + ?Sized>(set: &mut Interned<T::Owned>, item: &T) -> usize
where
    T::Owned: Hash + Eq,
{
    set.get_index_of(item).unwrap_or_else(|| set.insert_full(item.to_owned()).0)
}

#[derive(Default, PartialEq, Eq, Hash, Serialize)]
pub struct Stack {
    /// The user's own line.
    pub place: usize,
    pub frames: Vec<usize>,
}

pub struct Names {
    texts: Interned<String>,
    stacks: Interned<Stack>,
    failures: Interned<usize>,
}

impl Default for Names {
    fn default() -> Self {
        let (texts, stacks) = (Interned::from_iter([String::new()]), Interned::from_iter([Stack::default()]));
        Self { texts, stacks, failures: Interned::default() }
    }
}

impl Names {
    #[inline]
    pub fn text(&mut self, text: &str) -> usize {
        intern(&mut self.texts, text)
    }

    pub fn status(&mut self, status: &str) -> usize {
        let number = self.text(status);
        if Call::is_failure(status) {
            self.failures.insert(number);
        }
        number
    }

    pub fn stack(&mut self, stack: Stack) -> usize {
        self.stacks.insert_full(stack).0
    }

    pub fn texts(&self) -> impl Serialize {
        self.texts.iter().map(|text| escape(text)).collect::<Vec<_>>()
    }

    pub fn stacks(&self) -> impl Serialize {
        Vec::from_iter(&self.stacks)
    }

    pub fn failures(&self) -> impl Serialize {
        Vec::from_iter(&self.failures)
    }
}
