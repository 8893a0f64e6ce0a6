//! A call as one line of text, in the manner of strace. It runs for every call, so it avoids formatters.

use crate::allocations::Allocations;
use crate::render::{escape, is_plain};
use crate::schema::{Hex, Transfer};
use crate::{CallLine, Catalog, Json, LaunchLine};

/// Appends to `text`, which it keeps free of control characters.
pub struct CallText<'a> {
    text: &'a mut String,
    call: &'a CallLine<'a>,
    catalog: &'a Catalog,
    allocations: &'a Allocations,
    /// Nothing in the call's line needs escaping, which is cheaper to learn once than for each piece.
    is_plain: bool,
}

impl<'a> CallText<'a> {
    /// `allocations` have seen `call`, and perhaps later ones.
    pub fn new(text: &'a mut String, call: &'a CallLine, catalog: &'a Catalog, allocations: &'a Allocations) -> Self {
        let is_plain = is_plain(call.text) && memchr::memchr(b'\\', call.text.as_bytes()).is_none();
        Self { text, call, catalog, allocations, is_plain }
    }

    /// `seq`, seconds since the start and thread, in columns.
    pub fn columns(&mut self) -> &mut Self {
        let call = self.call;
        self.padded(call.seq, 7).push(" ").seconds(call.time, 4).push(" ");
        self.padded(call.thread.into(), 7).push("  ")
    }

    /// `cudaMemset(devPtr=alloc#7+4096, value=0, count=64)`.
    pub fn request(&mut self) -> &mut Self {
        let call = self.call;
        self.quote(&call.api);
        if let Some(launch) = &call.launch {
            return self.launch(launch);
        }
        let (mut names_target, target) = (false, call.transfer.and_then(|transfer| transfer.target));
        self.push("(");
        for (index, (name, value)) in call.args.iter().enumerate() {
            self.comma(index).quote(&name).push("=");
            match call.out.get(&name) {
                Some(written) => _ = self.push("[").value(written).push("]"),
                None => names_target |= self.value_with_address(value).map(Hex) == target,
            }
        }
        self.push(")");
        // The arguments of a symbol, 3D or batched copy do not show what it touches.
        if call.transfer.is_some() && !names_target {
            call.transfers().for_each(|transfer| self.transfer(transfer));
        }
        self
    }

    /// ` = cudaSuccess <0.000012>`.
    pub fn outcome(&mut self) -> &mut Self {
        let call = self.call;
        self.push(" = ").quote(call.status.as_deref().unwrap_or("? (in flight)"));
        if let Some(block) = call.allocated {
            self.push(" (").pointer(block.address.0, None).push(" is ").hex(block.address.0).push(")");
        }
        match call.duration {
            Some(duration) => self.push(" <").seconds(duration, 1).push(">"),
            None => self,
        }
    }

    fn launch(&mut self, launch: &LaunchLine) -> &mut Self {
        let (call, catalog) = (self.call, self.catalog);
        self.push(" ").push(catalog.escaped_kernel(launch.kernel)).push("<<<");
        self.dimensions(launch.grid).push(", ").dimensions(launch.block).push(", ").number(launch.shared.0);
        if let Some(stream) = &call.stream {
            self.push(", ").quote(stream);
        }
        self.push(">>>(");
        for (index, address) in launch.pointers().enumerate() {
            self.comma(index).pointer(address, None);
        }
        self.push(")")
    }

    #[inline]
    fn comma(&mut self, index: usize) -> &mut Self {
        if index > 0 { self.push(", ") } else { self }
    }

    fn dimensions(&mut self, size: [u32; 3]) -> &mut Self {
        match size.map(u64::from) {
            [x, 1, 1] => self.number(x),
            [x, y, z] => self.push("(").number(x).push(",").number(y).push(",").number(z).push(")"),
        }
    }

    fn transfer(&mut self, transfer: &Transfer) {
        self.push(" {").number(transfer.bytes.0).push(" bytes");
        for (word, side) in [(" from ", transfer.source), (" to ", transfer.target)] {
            if let Some(address) = side {
                self.push(word).pointer(address.0, None);
            }
        }
        self.push("}");
    }

    fn value(&mut self, value: Json) -> &mut Self {
        self.value_with_address(value);
        self
    }

    fn value_with_address(&mut self, value: Json) -> Option<u64> {
        let (address, bare) = (value.address(), value.bare());
        match address {
            Some(address) => self.pointer(address, Some(bare)),
            None if bare.starts_with('[') => self.quote(&bare.replace('"', "")),
            None => self.quote(bare),
        };
        address
    }

    /// `digits` spell `address`, where they are at hand.
    fn pointer(&mut self, address: u64, digits: Option<&str>) -> &mut Self {
        match (self.allocations.find_at(address, self.call.seq), digits) {
            (Some(pointer), _) => pointer.write_to(self.text),
            (None, Some(digits)) => _ = self.push(digits),
            (None, None) => _ = self.hex(address),
        }
        self
    }

    fn hex(&mut self, number: u64) -> &mut Self {
        Hex(number).write_to(self.text);
        self
    }

    #[inline]
    fn seconds(&mut self, nanoseconds: u64, width: usize) -> &mut Self {
        let microseconds = nanoseconds / 1000;
        self.padded(microseconds / 1_000_000, width).push(".");
        // The leading 1 supplies the zeros, and a copy of a fixed length needs no call.
        self.push(&itoa::Buffer::new().format(1_000_000 + (microseconds % 1_000_000) as u32)[1..7])
    }

    #[inline(always)]
    fn padded(&mut self, number: u64, width: usize) -> &mut Self {
        let digits = number.checked_ilog10().unwrap_or(0) as usize + 1;
        (digits..width).for_each(|_| self.text.push(' '));
        self.number(number)
    }

    #[inline]
    fn number(&mut self, number: u64) -> &mut Self {
        match u8::try_from(number) {
            Ok(digit @ ..10) => self.text.push(char::from(b'0' + digit)),
            _ => self.text.push_str(itoa::Buffer::new().format(number)),
        }
        self
    }

    /// For a piece of the call's line.
    #[inline(always)]
    fn quote(&mut self, text: &str) -> &mut Self {
        if self.is_plain { self.push(text) } else { self.push(&escape(text)) }
    }

    #[inline(always)]
    fn push(&mut self, text: &str) -> &mut Self {
        self.text.push_str(text);
        self
    }
}
