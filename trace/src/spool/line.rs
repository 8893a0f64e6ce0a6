//! Writes a call record as the JSON of a `schema::Call`. Serde would be several times slower, as it would
//! need the arguments in a map; a test holds the two to the same text.

use std::collections::BTreeMap;

use serde::Serialize;
use umtrace_engine::op::Stream;

use super::layout::{Shape, call, unpack};
use super::{Api, Effect, ValueKind};
use crate::schema::{FIRST_INEXACT, Layer};

/// The JSON of names is made once.
struct PreparedApi {
    name: Vec<u8>,
    keys: Vec<Vec<u8>>,
    api: Api,
}

/// Turns ticks into nanoseconds since the start.
#[derive(Default)]
struct Clock {
    anchor_ticks: u64,
    anchor_time: f64,
    rate: f64,
    /// The latest that has been converted.
    latest_ticks: u64,
}

impl Clock {
    fn time(&self, ticks: u64) -> f64 {
        self.anchor_time + ticks.wrapping_sub(self.anchor_ticks) as i64 as f64 * self.rate
    }
}

#[derive(Default)]
pub struct CallWriter {
    apis: Vec<Option<PreparedApi>>,
    statuses: BTreeMap<(Layer, i32), Vec<u8>>,
    clock: Clock,
}

impl CallWriter {
    pub fn new(start_ticks: u64) -> Self {
        let clock = Clock { anchor_ticks: start_ticks, latest_ticks: start_ticks, ..Clock::default() };
        Self { clock, ..Self::default() }
    }

    /// The new rate applies from the latest call on, so that time never jumps back.
    pub fn set_nanoseconds_per_tick(&mut self, rate: f64) {
        let latest_ticks = self.clock.latest_ticks;
        let anchor_time = self.clock.time(latest_ticks);
        self.clock = Clock { anchor_ticks: latest_ticks, anchor_time, rate, latest_ticks };
    }

    pub fn add_api(&mut self, api: Api) {
        let index = usize::from(api.index);
        self.apis.resize_with(self.apis.len().max(index + 1), || None);
        let keys = api.params.iter().map(|param| [json(&param.name), b":".into()].concat()).collect();
        self.apis[index] = Some(PreparedApi { name: json(&api.name), keys, api });
    }

    pub fn add_status(&mut self, layer: Layer, code: i32, name: &str) {
        self.statuses.insert((layer, code), json(name));
    }

    /// `record` is as long as its shape says.
    pub fn write(&mut self, record: &[u64], out: &mut Vec<u8>) {
        let shape = Shape::from_word(record[call::SHAPE]);
        let (arguments, rest) = record[call::FIXED_WORDS..].split_at(shape.arguments.into());
        let (effects, outputs) = rest.split_at(shape.effects.into());
        let (thread, stack) = unpack(record[call::THREAD_AND_STACK]);
        let (status, device) = unpack(record[call::STATUS_AND_DEVICE]);
        let api = self.apis.get(usize::from(shape.api)).and_then(Option::as_ref);
        let mut line = Line(out);

        line.text(r#"{"type":"call","seq":"#).number(record[call::SEQ]).text(r#","api":"#);
        match api {
            Some(api) => line.bytes(&api.name).text(r#","args":"#).parameters(api, arguments, outputs),
            None => line.text(r#""function "#).number(shape.api).text(r#"","args":{}"#),
        };
        if shape.returned {
            line.text(r#","status":"#);
            match api.and_then(|api| self.statuses.get(&(api.api.layer, status as i32))) {
                Some(name) => line.bytes(name),
                None => line.quoted(status as i32),
            };
        }
        line.text(r#","thread":"#).number(thread);
        if shape.returned && device != call::NO_DEVICE {
            line.text(r#","device":"#).number(device);
        }
        let start = record[call::START_TICKS];
        self.clock.latest_ticks = self.clock.latest_ticks.max(start);
        line.text(r#","time":"#).number(self.clock.time(start) as u64);
        if shape.returned {
            let ticks = record[call::END_TICKS].saturating_sub(start);
            line.text(r#","duration":"#).number((ticks as f64 * self.clock.rate) as u64);
        }
        line.text(r#","stack":"#).number(stack);
        line.effects(effects, shape.returned && status == 0).text("}\n");
    }
}

fn json(value: &(impl Serialize + ?Sized)) -> Vec<u8> {
    serde_json::to_vec(value).unwrap_or_default()
}

struct Line<'a>(&'a mut Vec<u8>);

impl Line<'_> {
    #[inline]
    fn bytes(&mut self, bytes: &[u8]) -> &mut Self {
        self.0.extend_from_slice(bytes);
        self
    }

    #[inline]
    fn text(&mut self, text: &str) -> &mut Self {
        self.bytes(text.as_bytes())
    }

    fn serialize(&mut self, value: impl Serialize) -> &mut Self {
        // Neither a `Vec` nor a string, a float or a unit variant can make this fail.
        let _ = serde_json::to_writer(&mut *self.0, &value);
        self
    }

    #[inline]
    fn number(&mut self, number: impl itoa::Integer + TryInto<u8>) -> &mut Self {
        match number.try_into() {
            // Half of all numbers, and a copy of constant length needs no call.
            Ok(digit @ 0..10) => self.bytes(&[b'0' + digit]),
            _ => self.text(itoa::Buffer::new().format(number)),
        }
    }

    fn quoted(&mut self, number: impl itoa::Integer + TryInto<u8>) -> &mut Self {
        self.text("\"").number(number).text("\"")
    }

    fn wide(&mut self, number: u64) -> &mut Self {
        if number < FIRST_INEXACT { self.number(number) } else { self.quoted(number) }
    }

    fn hex(&mut self, number: u64) -> &mut Self {
        let digits: [u8; 16] = std::array::from_fn(|at| b"0123456789abcdef"[(number >> (60 - 4 * at)) as usize & 15]);
        self.text("\"0x").bytes(&digits[(number | 1).leading_zeros() as usize / 4..]).text("\"")
    }

    fn separated<T>(&mut self, items: impl IntoIterator<Item = T>, mut write: impl FnMut(&mut Self, T)) -> &mut Self {
        for (index, item) in items.into_iter().enumerate() {
            if index > 0 {
                self.text(",");
            }
            write(self, item);
        }
        self
    }

    fn triple(&mut self, [x, y, z]: [u32; 3]) -> &mut Self {
        self.text("[").number(x).text(",").number(y).text(",").number(z).text("]")
    }

    fn hex_list(&mut self, words: &[u64]) -> &mut Self {
        self.text("[").separated(words, |line, &word| _ = line.hex(word)).text("]")
    }

    fn parameters(&mut self, api: &PreparedApi, mut arguments: &[u64], outputs: &[u64]) -> &mut Self {
        let params = || api.keys.iter().zip(&api.api.params);
        let given = params()
            .map_while(|(key, param)| Some((key, &param.kind, arguments.split_off(..usize::from(param.words))?)));
        self.text("{").separated(given, |line, (key, kind, words)| _ = line.bytes(key).value(kind, words)).text("}");
        let mut written =
            params().filter_map(|(key, param)| Some((key, param.output.as_ref()?))).zip(outputs).peekable();
        if written.peek().is_some() {
            self.text(r#","out":{"#);
            self.separated(written, |line, ((key, kind), &word)| _ = line.bytes(key).value(kind, &[word])).text("}");
        }
        self
    }

    fn value(&mut self, kind: &ValueKind, words: &[u64]) -> &mut Self {
        match (kind, words) {
            (ValueKind::I32, &[word]) => self.number(word as i32),
            (ValueKind::U32, &[word]) => self.number(word as u32),
            (ValueKind::I64, &[word]) if (word as i64).unsigned_abs() < FIRST_INEXACT => self.number(word as i64),
            (ValueKind::I64, &[word]) => self.quoted(word as i64),
            (ValueKind::U64, &[word]) => self.wide(word),
            (ValueKind::Hex, &[word]) => self.hex(word),
            (ValueKind::F32, &[word]) => self.serialize(f32::from_bits(word as u32)),
            (ValueKind::Dim3, &[xy, z]) => self.triple([unpack(xy).0, unpack(xy).1, z as u32]),
            (ValueKind::Named(names), &[word]) => match names.get(word as u32 as usize) {
                Some(name) => self.serialize(name),
                None => self.number(word as i32),
            },
            _ => self.hex_list(words),
        }
    }

    /// Of each kind but transfers, the last counts. Memory changes hands only if the call `succeeded`.
    fn effects(&mut self, words: &[u64], succeeded: bool) -> &mut Self {
        let (mut stream, mut allocated, mut freed, mut launch, mut reset) = (None, None, None, None, None);
        let (mut transfers, mut device_memory) = (0, None);
        for effect in Effect::decode_all(words) {
            match effect {
                Effect::Stream(which) => stream = Some(which),
                Effect::Allocated { address, bytes, kind } => allocated = Some((address, bytes, kind)),
                Effect::Freed { address } => freed = Some(address),
                Effect::Transfer { .. } => transfers += 1,
                Effect::Launch { kernel, grid, block, shared, pointers } => {
                    launch = Some((kernel, grid, block, shared, pointers));
                }
                Effect::Reset { device } => reset = Some(device),
                Effect::DeviceMemory { free, total } => device_memory = Some((free, total)),
            }
        }
        match stream {
            Some(Stream::Legacy) => self.text(r#","stream":"legacy""#),
            Some(Stream::PerThread) => self.text(r#","stream":"per-thread""#),
            Some(Stream::Handle(handle)) => self.text(r#","stream":"#).hex(handle),
            None => self,
        };
        if let Some((address, bytes, kind)) = allocated.filter(|_| succeeded) {
            self.text(r#","allocated":{"address":"#).hex(address).text(r#","bytes":"#).wide(bytes);
            self.text(r#","kind":"#).serialize(kind).text("}");
        }
        if let Some(address) = freed.filter(|_| succeeded) {
            self.text(r#","freed":"#).hex(address);
        }
        if transfers > 0 {
            self.transfers(words, transfers);
        }
        if let Some((kernel, grid, block, shared, pointers)) = launch {
            self.text(r#","launch":{"kernel":"#).number(kernel).text(r#","grid":"#).triple(grid);
            self.text(r#","block":"#).triple(block).text(r#","shared":"#).wide(shared);
            self.text(r#","pointers":"#).hex_list(pointers).text("}");
        }
        if let Some(device) = reset.filter(|_| succeeded) {
            self.text(r#","reset":"#).number(device);
        }
        if let Some((free, total)) = device_memory {
            self.text(r#","device_memory":{"free":"#).wide(free).text(r#","total":"#).wide(total).text("}");
        }
        self
    }

    fn transfers(&mut self, effects: &[u64], count: usize) {
        let transfers = Effect::decode_all(effects).filter_map(|effect| match effect {
            Effect::Transfer { bytes, target, source } => Some((bytes, target, source)),
            _ => None,
        });
        for (index, (bytes, target, source)) in transfers.enumerate() {
            self.text([r#","transfer":"#, r#","more_transfers":["#, ","][index.min(2)])
                .text(r#"{"bytes":"#)
                .wide(bytes);
            if let Some(address) = target {
                self.text(r#","target":"#).hex(address);
            }
            if let Some(address) = source {
                self.text(r#","source":"#).hex(address);
            }
            self.text("}");
        }
        if count > 1 {
            self.text("]");
        }
    }
}
