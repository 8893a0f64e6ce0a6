//! The part of Perfetto's protobuf schema that a trace of track events needs, and its encoding.

use crate::format::view::push_varint;

pub const TRACE_PACKET: u64 = 1;

pub mod packet {
    pub const TIMESTAMP: u64 = 8;
    pub const SEQUENCE_ID: u64 = 10;
    pub const TRACK_EVENT: u64 = 11;
    pub const TRACK_DESCRIPTOR: u64 = 60;
}

pub mod track {
    pub const UUID: u64 = 1;
    pub const NAME: u64 = 2;
    pub const PROCESS: u64 = 3;
    pub const PARENT_UUID: u64 = 5;
    pub const COUNTER: u64 = 8;
}

pub mod process {
    pub const PID: u64 = 1;
    pub const NAME: u64 = 6;
}

pub mod counter {
    pub const UNIT: u64 = 3;
    pub const UNIT_BYTES: u64 = 3;
}

pub mod event {
    pub const ANNOTATION: u64 = 4;
    pub const TYPE: u64 = 9;
    pub const TRACK_UUID: u64 = 11;
    pub const NAME: u64 = 23;
    pub const COUNTER_VALUE: u64 = 30;
}

pub mod annotation {
    pub const NUMBER: u64 = 3;
    pub const TEXT: u64 = 6;
    pub const NAME: u64 = 10;
}

#[derive(Clone, Copy)]
pub enum EventType {
    Begin = 1,
    End = 2,
    Instant = 3,
    Counter = 4,
}

const LENGTH_DELIMITED: u64 = 2;

/// Appends fields to the message that is being written.
#[derive(Default)]
pub struct Message(pub Vec<u8>);

impl Message {
    #[inline]
    pub fn number(&mut self, field: u64, value: u64) -> &mut Self {
        push_varint(&mut self.0, field << 3);
        push_varint(&mut self.0, value);
        self
    }

    #[inline]
    pub fn text(&mut self, field: u64, text: &str) -> &mut Self {
        push_varint(&mut self.0, field << 3 | LENGTH_DELIMITED);
        push_varint(&mut self.0, text.len() as u64);
        self.0.extend_from_slice(text.as_bytes());
        self
    }

    #[inline]
    pub fn nested(&mut self, field: u64, fill: impl FnOnce(&mut Self) -> &mut Self) -> &mut Self {
        push_varint(&mut self.0, field << 3 | LENGTH_DELIMITED);
        self.0.push(0);
        let start = self.0.len();
        let end = fill(self).0.len();
        // The length is written after the content, then moved in front of it, where one byte was kept for it.
        push_varint(&mut self.0, (end - start) as u64);
        let mut length = [0; 10];
        let length = &mut length[..self.0.len() - end];
        length.copy_from_slice(&self.0[end..]);
        self.0.pop();
        if length.len() > 1 {
            self.0.copy_within(start..end, start - 1 + length.len());
        }
        self.0[start - 1..][..length.len()].copy_from_slice(length);
        self
    }

    #[inline]
    pub fn annotate(&mut self, name: &str, text: &str) -> &mut Self {
        self.nested(event::ANNOTATION, |note| note.text(annotation::NAME, name).text(annotation::TEXT, text))
    }

    #[inline]
    pub fn annotate_number(&mut self, name: &str, value: u64) -> &mut Self {
        self.nested(event::ANNOTATION, |note| note.text(annotation::NAME, name).number(annotation::NUMBER, value))
    }

    #[inline]
    pub fn event(&mut self, time: u64, track: u64, kind: EventType, fill: impl FnOnce(&mut Self) -> &mut Self) {
        self.nested(TRACE_PACKET, |packet| {
            packet.number(packet::TIMESTAMP, time).number(packet::SEQUENCE_ID, 1);
            packet.nested(packet::TRACK_EVENT, |event| {
                fill(event.number(event::TYPE, kind as u64).number(event::TRACK_UUID, track))
            })
        });
    }

    pub fn track(&mut self, uuid: u64, fill: impl FnOnce(&mut Self) -> &mut Self) {
        self.nested(TRACE_PACKET, |packet| {
            packet.number(packet::SEQUENCE_ID, 1);
            packet.nested(packet::TRACK_DESCRIPTOR, |track| fill(track.number(track::UUID, uuid)))
        });
    }
}
