//! A call's arguments and effects, as one line of JSON.
//!
//! Each of its `pointers` is a role, an address, the name of the allocation there and perhaps a size of its own.

use umtrace_trace::CallLine;
use umtrace_trace::allocations::Allocations;
use umtrace_trace::schema::{Hex, Wide};

/// Written in two steps, since a free's pointer has its name before the call and an allocation's after it.
#[derive(Default)]
pub struct Details(String);

impl Details {
    pub fn begin(&mut self, call: &CallLine, allocations: &Allocations) {
        self.0.clear();
        self.0.extend(["{\"args\":", call.args.text(), ",\"out\":", call.out.text()]);
        if let Some(bytes) = call.transfer.map(|transfer| transfer.bytes).or(call.allocated.map(|block| block.bytes)) {
            self.size(",\"bytes\":", bytes);
        }
        if let Some(launch) = &call.launch {
            for (key, axes) in [(",\"grid\":[", launch.grid), ("],\"block\":[", launch.block)] {
                for (separator, length) in [key, ",", ","].into_iter().zip(axes) {
                    self.0.extend([separator, itoa::Buffer::new().format(length)]);
                }
            }
            self.size("],\"shared\":", launch.shared);
        }
        self.0.push_str(",\"pointers\":[");
        if let Some(address) = call.freed {
            self.pointer("freed", address.0, None, allocations);
        }
    }

    pub fn finish(&mut self, call: &CallLine, allocations: &Allocations) -> &str {
        if let Some(block) = call.allocated {
            self.pointer("allocated", block.address.0, Some(block.bytes), allocations);
        }
        for (index, transfer) in call.transfers().enumerate() {
            for (role, side) in [("source", transfer.source), ("target", transfer.target)] {
                if let Some(address) = side {
                    self.pointer(role, address.0, (index > 0).then_some(transfer.bytes), allocations);
                }
            }
        }
        for address in call.launch.iter().flat_map(|launch| launch.pointers()) {
            self.pointer("argument", address, None, allocations);
        }
        // A refused free has no effect to name its pointer by.
        if call.failed() && self.0.ends_with('[') {
            let addresses = call.addresses();
            for address in addresses.filter(|&address| allocations.find(address).is_some()) {
                self.pointer("argument", address, None, allocations);
            }
        }
        self.0.push_str("]}");
        &self.0
    }

    fn pointer(&mut self, role: &str, address: u64, bytes: Option<Wide>, allocations: &Allocations) {
        let separator = if self.0.ends_with('[') { "[\"" } else { ",[\"" };
        self.0.extend([separator, role, "\",\""]);
        Hex(address).write_to(&mut self.0);
        self.0.push_str("\",\"");
        allocations.find(address).inspect(|pointer| pointer.write_to(&mut self.0));
        self.0.push('"');
        bytes.inspect(|&bytes| self.size(",", bytes));
        self.0.push(']');
    }

    /// As a string, which JavaScript reads exactly.
    fn size(&mut self, key: &str, bytes: Wide) {
        self.0.extend([key, "\"", itoa::Buffer::new().format(bytes.0), "\""]);
    }
}
