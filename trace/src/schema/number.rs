//! 64-bit values that survive `jq` and JavaScript, whose numbers are doubles.

use std::fmt;

use serde::de::{Error, Unexpected, Visitor};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

/// From here on, a double no longer tells neighbouring integers apart.
pub const FIRST_INEXACT: u64 = 1 << 53;

/// An address or a handle, written as `"0x7f00"`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Hex(pub u64);

/// A size, written as a number if that is exact and as a decimal string if not.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Wide(pub u64);

impl Hex {
    /// As `Display`, without the cost of a formatter.
    #[inline]
    pub fn write_to(self, text: &mut String) {
        let digit = |place: u32| char::from(b"0123456789abcdef"[(self.0 >> (4 * place)) as usize & 15] & 0x7f);
        text.push_str("0x");
        text.extend((0..=(self.0 | 1).ilog2() / 4).rev().map(digit));
    }
}

impl fmt::Display for Hex {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{:#x}", self.0)
    }
}

impl Serialize for Hex {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl Serialize for Wide {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        if self.0 < FIRST_INEXACT { serializer.serialize_u64(self.0) } else { serializer.collect_str(&self.0) }
    }
}

impl<'de> Deserialize<'de> for Hex {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(AnyInteger).map(Self)
    }
}

impl<'de> Deserialize<'de> for Wide {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(AnyInteger).map(Self)
    }
}

/// Decimal, or hexadecimal after `0x`.
#[inline]
pub fn parse_integer(text: &str) -> Option<u64> {
    text.strip_prefix("0x").map_or_else(|| text.parse(), |digits| u64::from_str_radix(digits, 16)).ok()
}

struct AnyInteger;

impl Visitor<'_> for AnyInteger {
    type Value = u64;

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("an unsigned integer, or a string that holds one")
    }

    fn visit_u64<E: Error>(self, value: u64) -> Result<u64, E> {
        Ok(value)
    }

    fn visit_str<E: Error>(self, text: &str) -> Result<u64, E> {
        parse_integer(text).ok_or_else(|| E::invalid_value(Unexpected::Other("other text"), &self))
    }
}
