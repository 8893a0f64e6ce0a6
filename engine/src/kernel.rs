//! A kernel's parameters, and where each lies among the words of a launch's arguments.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ParameterKind {
    /// `element` is the size of the pointee, where the type's name tells it.
    Pointer {
        writable: bool,
        element: Option<u32>,
    },
    Integer {
        signed: bool,
    },
    /// A float, a bool or a function pointer: never an address of data, never a count.
    Scalar,
    /// A struct, or any parameter of a kernel whose name is not mangled.
    Opaque,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Parameter {
    pub kind: ParameterKind,
    pub bytes: u32,
}

/// Built once per kernel and never freed.
#[derive(Debug, PartialEq, Eq)]
pub struct Kernel {
    /// Counts up from 0.
    pub id: u32,
    /// Demangled, without return type and parameter list.
    pub name: String,
    /// Empty when the driver cannot tell.
    pub parameters: Vec<Parameter>,
    pointers: Box<[PointerParameter]>,
    /// The word of each integer that could be a count, and the bits that are set if it is negative.
    counts: Box<[(u16, u64)]>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PointerParameter {
    /// Counted from 1.
    pub position: u16,
    word: u16,
    pub writable: bool,
    pub element: Option<u32>,
}

/// A launch keeps at most this many words of its arguments.
pub const MAX_ARGUMENT_WORDS: usize = 64;

impl Kernel {
    pub fn new(id: u32, name: String, parameters: Vec<Parameter>) -> Self {
        let (mut pointers, mut counts) = (Vec::new(), Vec::new());
        for (position, parameter, words) in
            bind(&parameters, &std::array::from_fn::<_, MAX_ARGUMENT_WORDS, _>(|word| word as u16))
        {
            match parameter.kind {
                ParameterKind::Pointer { writable, element } => {
                    pointers.push(PointerParameter { position, word: words[0], writable, element });
                }
                ParameterKind::Integer { signed } if parameter.bytes <= 8 => {
                    counts.push((words[0], u64::from(signed) << (parameter.bytes * 8 - 1)));
                }
                _ => {}
            }
        }
        Self { id, name, parameters, pointers: pointers.into(), counts: counts.into() }
    }

    /// Each parameter with its position and its words, as far as `arguments` goes.
    pub fn bind<'a>(&'a self, arguments: &'a [u64]) -> impl Iterator<Item = (u16, &'a Parameter, &'a [u64])> {
        bind(&self.parameters, arguments)
    }

    #[inline(always)]
    pub(crate) fn has_typed_pointers(&self) -> bool {
        !self.pointers.is_empty()
    }

    /// The pointer-typed arguments.
    #[inline(always)]
    pub fn typed_pointers<'a>(&'a self, arguments: &'a [u64]) -> impl Iterator<Item = (&'a PointerParameter, u64)> {
        self.pointers.iter().map_while(|pointer| Some((pointer, *arguments.get(usize::from(pointer.word))?)))
    }

    /// The integer arguments that are not negative.
    #[inline(always)]
    pub(crate) fn counts<'a>(&'a self, arguments: &'a [u64]) -> impl Iterator<Item = u64> {
        self.counts
            .iter()
            .filter_map(|&(word, sign)| arguments.get(usize::from(word)).copied().filter(|count| count & sign == 0))
    }
}

fn bind<'a, T>(parameters: &'a [Parameter], mut words: &'a [T]) -> impl Iterator<Item = (u16, &'a Parameter, &'a [T])> {
    (1..).zip(parameters).map_while(move |(position, parameter)| {
        let own;
        (own, words) = words.split_at((parameter.bytes.div_ceil(8) as usize).min(words.len()));
        (!own.is_empty()).then_some((position, parameter, own))
    })
}
