//! Where each 64-bit CPython keeps what a stack needs, in bytes. The end-to-end tests compare what is read through
//! these offsets with each interpreter's own idea of its stack.

/// Of `ob_size` in any object of variable size.
pub const SIZE: usize = 16;
pub const TYPE_BASIC_SIZE: usize = 32;
pub const BYTES_DATA: usize = 32;
pub const STRING_STATE: usize = 32;
/// The `owner` of a frame that marks an entry from C, and has no code.
pub const OWNED_BY_C_STACK: u8 = 3;
/// The code flag of a function, as opposed to the body of a module or class.
pub const NEW_LOCALS: u32 = 2;

#[derive(Clone, Copy)]
pub struct Layout {
    /// In the thread state: the innermost frame, or the `_PyCFrame` that holds it at `c_frame_current`.
    pub thread_frame: usize,
    pub c_frame_current: Option<usize>,
    pub frame_previous: usize,
    pub frame_code: usize,
    pub frame_instruction: usize,
    pub frame_owner: Option<usize>,
    /// The fixed part of a code object. From 3.11 on, the instructions follow it.
    pub code_size: usize,
    pub code_file: usize,
    pub code_name: usize,
    pub code_first_line: usize,
    pub code_lines: usize,
    pub code_identity: Identity,
    pub instructions: Instructions,
    /// Where the characters start, in an ASCII string and in any other.
    pub string_data: (usize, usize),
}

/// How to tell a code object from an earlier one at its address.
#[derive(Clone, Copy)]
pub enum Identity {
    Serial { at: usize },
    Fields { flags: usize },
}

#[derive(Clone, Copy)]
pub enum Instructions {
    /// A frame holds an index, and lines are in a table of deltas.
    Indexed,
    /// A frame holds a pointer, and lines are in a table of locations.
    Inline { first_traceable: usize },
}

pub const V3_10: Layout = Layout {
    thread_frame: 24,
    c_frame_current: None,
    frame_previous: 24,
    frame_code: 32,
    frame_instruction: 96,
    frame_owner: None,
    code_size: 176,
    code_file: 104,
    code_name: 112,
    code_first_line: 40,
    code_lines: 120,
    code_identity: Identity::Fields { flags: 36 },
    instructions: Instructions::Indexed,
    string_data: (48, 72),
};

pub const V3_11: Layout = Layout {
    thread_frame: 56,
    c_frame_current: Some(8),
    frame_previous: 48,
    frame_instruction: 56,
    code_size: 184,
    code_file: 112,
    code_name: 128,
    code_first_line: 72,
    code_lines: 136,
    code_identity: Identity::Fields { flags: 48 },
    instructions: Instructions::Inline { first_traceable: 168 },
    ..V3_10
};

pub const V3_12: Layout = Layout {
    c_frame_current: Some(0),
    frame_previous: 8,
    frame_code: 0,
    frame_owner: Some(70),
    code_size: 192,
    code_first_line: 68,
    code_identity: Identity::Serial { at: 92 },
    instructions: Instructions::Inline { first_traceable: 176 },
    string_data: (40, 56),
    ..V3_11
};

pub const V3_13: Layout = Layout {
    thread_frame: 72,
    c_frame_current: None,
    code_size: 200,
    instructions: Instructions::Inline { first_traceable: 184 },
    ..V3_12
};
