//! Reads a call without allocating, several times faster than serde can.
//!
//! The scanner knows only the spelling that umtrace writes. The reader respells any other line through
//! [`schema::Call`](crate::schema::Call) first, which also says what is wrong with a bad one.

use std::borrow::Cow;

use memchr::memchr3;
use serde::Deserialize;
use serde::de::IntoDeserializer;
use serde::de::value::{Error as NameError, StrDeserializer};

use crate::schema::{Allocated, Call, Hex, MemoryKind, Transfer, Wide, parse_integer};

/// serde_json's own limit.
const MAX_DEPTH: u32 = 128;

/// A [`Call`] that borrows from its line. The fields mean the same.
#[derive(Clone, Debug, PartialEq)]
pub struct CallLine<'a> {
    /// The JSON itself, without its line end.
    pub text: &'a str,
    pub seq: u64,
    pub api: Cow<'a, str>,
    pub args: Fields<'a>,
    pub out: Fields<'a>,
    /// `None` if the call never returned.
    pub status: Option<Cow<'a, str>>,
    pub thread: u32,
    pub device: Option<u32>,
    pub time: u64,
    pub duration: Option<u64>,
    pub stack: u32,
    pub stream: Option<Cow<'a, str>>,
    pub allocated: Option<Allocated>,
    pub freed: Option<Hex>,
    pub transfer: Option<Transfer>,
    pub more_transfers: Vec<Transfer>,
    pub launch: Option<LaunchLine<'a>>,
    pub reset: Option<u32>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct LaunchLine<'a> {
    pub kernel: u32,
    pub grid: [u32; 3],
    pub block: [u32; 3],
    pub shared: Wide,
    pointers: Json<'a>,
}

/// The members of `args` or `out`, taken apart only on demand.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Fields<'a>(&'a str);

/// The text of one JSON value.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Json<'a>(pub &'a str);

impl<'a> CallLine<'a> {
    /// `None` unless `text` is a call, spelled as umtrace spells it.
    pub fn scan(text: &'a str) -> Option<Self> {
        let mut line = Scanner::new(text);
        let call = Self {
            text,
            seq: line.after(r#"{"type":"call","seq":"#)?.number()?,
            api: line.after(r#","api":"#)?.string()?,
            args: line.after(r#","args":"#)?.fields()?,
            out: line.optional(r#","out":"#, Scanner::fields)?.unwrap_or(Fields("{}")),
            status: line.optional(r#","status":"#, Scanner::string)?,
            thread: line.after(r#","thread":"#)?.number()?,
            device: line.optional(r#","device":"#, Scanner::number)?,
            time: line.after(r#","time":"#)?.number()?,
            duration: line.optional(r#","duration":"#, Scanner::number)?,
            stack: line.after(r#","stack":"#)?.number()?,
            stream: line.optional(r#","stream":"#, Scanner::string)?,
            allocated: line.optional(r#","allocated":"#, Scanner::allocated)?,
            freed: line.optional(r#","freed":"#, Scanner::wide)?.map(Hex),
            transfer: line.optional(r#","transfer":"#, Scanner::transfer)?,
            more_transfers: line.optional(r#","more_transfers":"#, Scanner::transfers)?.unwrap_or_default(),
            launch: line.optional(r#","launch":"#, Scanner::launch)?,
            reset: line.optional(r#","reset":"#, Scanner::number)?,
        };
        (line.rest() == b"}").then_some(call)
    }

    #[inline]
    pub fn failed(&self) -> bool {
        self.status.as_deref().is_some_and(Call::is_failure)
    }

    #[inline]
    pub fn succeeded(&self) -> bool {
        self.status.is_some() && !self.failed()
    }

    pub fn transfers(&self) -> impl Iterator<Item = &Transfer> {
        self.transfer.iter().chain(&self.more_transfers)
    }

    /// Every address and handle that the call was given or gave back. Some may come twice.
    pub fn addresses(&self) -> impl Iterator<Item = u64> {
        let arguments = self.args.iter().chain(self.out.iter()).filter_map(|(_, value)| value.address());
        let sides = self.transfers().flat_map(|transfer| [transfer.target, transfer.source]);
        let effects = sides.chain([self.freed, self.allocated.map(|block| block.address)]).flatten();
        arguments.chain(effects.map(|address| address.0)).chain(self.launch.iter().flat_map(LaunchLine::pointers))
    }

    /// What the call allocated, or asked to copy, set, prefetch or advise.
    pub fn bytes(&self) -> u64 {
        let allocated = self.allocated.filter(|block| block.kind != MemoryKind::Symbol);
        let sizes = allocated.map(|block| block.bytes).into_iter().chain(self.transfers().map(|part| part.bytes));
        sizes.fold(0, |sum, bytes| sum.saturating_add(bytes.0))
    }
}

impl<'a> LaunchLine<'a> {
    pub fn pointers(&self) -> impl Iterator<Item = u64> + use<'a> {
        self.pointers.items().filter_map(Json::integer)
    }
}

impl<'a> Fields<'a> {
    /// The JSON object itself.
    pub fn text(self) -> &'a str {
        self.0
    }

    pub fn iter(self) -> impl Iterator<Item = (Cow<'a, str>, Json<'a>)> {
        let mut scanner = Scanner::new(self.0);
        std::iter::from_fn(
            #[inline(always)]
            move || {
                // The opening brace, or a comma.
                scanner.at += 1;
                Some((scanner.string()?, scanner.after(":")?.value(0)?))
            },
        )
    }

    #[inline]
    pub fn get(self, name: &str) -> Option<Json<'a>> {
        // Most calls have no outputs.
        if self.0 == "{}" {
            return None;
        }
        self.iter().find_map(|(key, value)| (key == name).then_some(value))
    }
}

impl<'a> Json<'a> {
    pub fn string(self) -> Option<Cow<'a, str>> {
        Scanner::new(self.0).string()
    }

    /// An unsigned integer in any of its spellings.
    pub fn integer(self) -> Option<u64> {
        parse_integer(self.bare())
    }

    /// Without the quotation marks at its ends.
    #[inline]
    pub(crate) fn bare(self) -> &'a str {
        let is_text = |byte: u8| byte != b'"';
        let start = self.0.bytes().position(is_text).unwrap_or(0);
        &self.0[start..self.0.bytes().rposition(is_text).map_or(0, |last| last + 1)]
    }

    /// An address or a handle.
    #[inline]
    pub fn address(self) -> Option<u64> {
        self.0.starts_with("\"0x").then(|| self.integer())?
    }

    /// Empty unless this is a list.
    pub fn items(self) -> impl Iterator<Item = Json<'a>> {
        let mut scanner = Scanner::new(if self.0.starts_with('[') { self.0 } else { "" });
        std::iter::from_fn(move || {
            scanner.at += 1;
            scanner.value(0)
        })
    }
}

#[cold]
fn unescape(quoted: &str) -> Option<String> {
    serde_json::from_str(quoted).ok()
}

/// Looks at eight bytes at a time. These strings are too short to repay a call of `memchr`.
#[inline(always)]
fn quote_or_escape(bytes: &[u8]) -> Option<usize> {
    const ONES: u64 = u64::from_le_bytes([1; 8]);
    let (words, tail) = bytes.as_chunks::<8>();
    for (index, word) in words.iter().enumerate() {
        // The lowest bit that this sets is the top bit of the first byte that equals `byte`.
        let marks = |byte: u8| {
            let difference = u64::from_le_bytes(*word) ^ (ONES * u64::from(byte));
            difference.wrapping_sub(ONES) & !difference & (ONES << 7)
        };
        if let found @ 1.. = marks(b'"') | marks(b'\\') {
            return Some(index * 8 + found.trailing_zeros() as usize / 8);
        }
    }
    tail.iter().position(|byte| matches!(byte, b'"' | b'\\')).map(|at| words.len() * 8 + at)
}

/// Among the first `length` of `bytes`. It works in whole vectors while `bytes` last, which spares a slow tail.
#[inline(always)]
fn has_odd_quotes(bytes: &[u8], length: usize) -> bool {
    let (mut lanes, mut done) = ([false; 16], 0);
    for chunk in bytes.as_chunks::<16>().0.iter().take(length.div_ceil(16)) {
        let wanted = (length - done).min(16) as u8;
        lanes = std::array::from_fn(|lane| lanes[lane] ^ ((chunk[lane] == b'"') & ((lane as u8) < wanted)));
        done += usize::from(wanted);
    }
    let odd = u128::from_le_bytes(lanes.map(u8::from)).count_ones() % 2 == 1;
    bytes[done..length].iter().fold(odd, |odd, &byte| odd ^ (byte == b'"'))
}

/// Each method gives `None` when the text is not what it reads.
struct Scanner<'a> {
    text: &'a str,
    at: usize,
}

impl<'a> Scanner<'a> {
    fn new(text: &'a str) -> Self {
        Self { text, at: 0 }
    }

    #[inline]
    fn rest(&self) -> &'a [u8] {
        self.text.as_bytes().get(self.at..).unwrap_or_default()
    }

    /// Always inlined, so that the comparison is with a constant.
    #[inline(always)]
    fn after(&mut self, literal: &str) -> Option<&mut Self> {
        self.rest().starts_with(literal.as_bytes()).then(|| {
            self.at += literal.len();
            self
        })
    }

    #[inline(always)]
    fn optional<T>(&mut self, key: &str, read: impl FnOnce(&mut Self) -> Option<T>) -> Option<Option<T>> {
        if self.after(key).is_some() { read(self).map(Some) } else { Some(None) }
    }

    #[inline(always)]
    fn number<T: TryFrom<u64>>(&mut self) -> Option<T> {
        let (mut length, mut number) = (0, 0u64);
        for digit in self.rest().iter().take_while(|byte| byte.is_ascii_digit()) {
            number = number.checked_mul(10)?.checked_add(u64::from(digit - b'0'))?;
            length += 1;
        }
        self.at += length;
        T::try_from(number).ok().filter(|_| length > 0)
    }

    /// Passes over a string, and returns whether it has escapes.
    #[inline(always)]
    fn skip_string(&mut self) -> Option<bool> {
        self.after("\"")?;
        let mut escaped = false;
        loop {
            let rest = self.rest();
            let length = quote_or_escape(rest)?;
            self.at += length + 1;
            if rest[length] == b'"' {
                return Some(escaped);
            }
            (escaped, self.at) = (true, self.at + 1);
        }
    }

    #[inline(always)]
    fn string(&mut self) -> Option<Cow<'a, str>> {
        let start = self.at;
        if self.skip_string()? {
            return unescape(self.text.get(start..self.at)?).map(Cow::Owned);
        }
        self.text.get(start + 1..self.at - 1).map(Cow::Borrowed)
    }

    fn wide(&mut self) -> Option<u64> {
        self.number().or_else(|| parse_integer(&self.string()?))
    }

    fn list(&mut self, open: &str, close: &str, mut item: impl FnMut(&mut Self) -> Option<()>) -> Option<()> {
        if self.after(open)?.after(close).is_some() {
            return Some(());
        }
        loop {
            item(self)?;
            if self.after(",").is_none() {
                return self.after(close).map(drop);
            }
        }
    }

    #[inline(always)]
    fn value(&mut self, depth: u32) -> Option<Json<'a>> {
        let start = self.at;
        match self.rest().first()? {
            b'"' => _ = self.skip_string()?,
            b'[' | b'{' => self.skip_nested(depth + 1)?,
            b'-' | b'0'..=b'9' => {
                let is_numeric = |byte: &&u8| matches!(byte, b'0'..=b'9' | b'-' | b'+' | b'.' | b'e' | b'E');
                self.at += self.rest().iter().take_while(is_numeric).count();
            }
            _ => _ = ["null", "true", "false"].iter().find(|word| self.after(word).is_some())?,
        }
        self.text.get(start..self.at).map(Json)
    }

    fn skip_nested(&mut self, depth: u32) -> Option<()> {
        match self.rest().first().filter(|_| depth < MAX_DEPTH)? {
            b'[' => self.list("[", "]", |scanner| scanner.value(depth).map(drop)),
            _ => self.list("{", "}", |scanner| {
                scanner.skip_string()?;
                scanner.after(":")?.value(depth).map(drop)
            }),
        }
    }

    /// A list or an object. One that is flat and has no escapes, as nearly all are, is passed over unread.
    #[inline]
    fn bracketed(&mut self, open: u8, close: u8) -> Option<&'a str> {
        let (start, inside) = (self.at, self.rest().strip_prefix(&[open])?);
        let length = if inside.first() == Some(&close) { 0 } else { memchr3(open, close, b'\\', inside)? };
        let in_string = has_odd_quotes(inside, length);
        if inside[length] == close && !in_string {
            self.at += length + 2;
        } else {
            self.skip_nested(1)?;
        }
        self.text.get(start..self.at)
    }

    #[inline]
    fn fields(&mut self) -> Option<Fields<'a>> {
        self.bracketed(b'{', b'}').map(Fields)
    }

    fn allocated(&mut self) -> Option<Allocated> {
        let address = Hex(self.after(r#"{"address":"#)?.wide()?);
        let bytes = Wide(self.after(r#","bytes":"#)?.wide()?);
        let name = self.after(r#","kind":"#)?.string()?;
        let name: StrDeserializer<NameError> = name.as_ref().into_deserializer();
        self.after("}")?;
        Some(Allocated { address, bytes, kind: MemoryKind::deserialize(name).ok()? })
    }

    fn transfer(&mut self) -> Option<Transfer> {
        let transfer = Transfer {
            bytes: Wide(self.after(r#"{"bytes":"#)?.wide()?),
            target: self.optional(r#","target":"#, Self::wide)?.map(Hex),
            source: self.optional(r#","source":"#, Self::wide)?.map(Hex),
        };
        self.after("}").map(|_| transfer)
    }

    fn transfers(&mut self) -> Option<Vec<Transfer>> {
        let mut transfers = Vec::new();
        self.list("[", "]", |scanner| scanner.transfer().map(|transfer| transfers.push(transfer)))?;
        Some(transfers)
    }

    #[inline(always)]
    fn triple(&mut self) -> Option<[u32; 3]> {
        let triple = [self.after("[")?.number()?, self.after(",")?.number()?, self.after(",")?.number()?];
        self.after("]").map(|_| triple)
    }

    fn launch(&mut self) -> Option<LaunchLine<'a>> {
        let launch = LaunchLine {
            kernel: self.after(r#"{"kernel":"#)?.number()?,
            grid: self.after(r#","grid":"#)?.triple()?,
            block: self.after(r#","block":"#)?.triple()?,
            shared: Wide(self.after(r#","shared":"#)?.wide()?),
            pointers: Json(self.after(r#","pointers":"#)?.bracketed(b'[', b']')?),
        };
        self.after("}").map(|_| launch)
    }
}
