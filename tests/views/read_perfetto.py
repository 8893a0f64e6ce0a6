"""Parses a trace with Perfetto's own protobuf schema, checks its structure, and prints its events as JSON."""

import json
import sys
from pathlib import Path
from typing import Any

from perfetto.protos.perfetto.trace.perfetto_trace_pb2 import CounterDescriptor, Trace, TrackEvent


def main(path: str) -> None:
    trace = Trace.FromString(Path(path).read_bytes())
    size = trace.ByteSize()
    trace.DiscardUnknownFields()
    assert trace.ByteSize() == size, "some field is not in the schema, or has the wrong type"

    tracks: dict[int, Any] = {}
    unended: dict[int, dict[str, Any]] = {}
    ended_at: dict[int, int] = {}
    events = []
    names: dict[int, str] = {}
    keys: dict[int, str] = {}
    texts: dict[int, str] = {}
    cleared = [packet.sequence_flags == packet.SEQ_INCREMENTAL_STATE_CLEARED for packet in trace.packet]
    assert cleared[0] and not any(cleared[1:])
    for packet in trace.packet:
        assert packet.trusted_packet_sequence_id
        if packet.HasField("track_descriptor"):
            track = packet.track_descriptor
            assert track.uuid not in tracks and (track.HasField("process") or track.parent_uuid in tracks)
            tracks[track.uuid] = track
            continue
        assert packet.sequence_flags == packet.SEQ_NEEDS_INCREMENTAL_STATE
        names |= {name.iid: name.name for name in packet.interned_data.event_names}
        keys |= {key.iid: key.name for key in packet.interned_data.debug_annotation_names}
        texts |= {text.iid: text.str.decode() for text in packet.interned_data.debug_annotation_string_values}
        event, time = packet.track_event, packet.timestamp
        track = tracks[event.track_uuid]
        assert (event.type == TrackEvent.TYPE_COUNTER) == (track.counter.unit == CounterDescriptor.UNIT_SIZE_BYTES)
        if event.type == TrackEvent.TYPE_SLICE_END:
            begun = unended.pop(track.uuid)
            begun["duration"], ended_at[track.uuid] = time - begun["time"], time
            continue
        process = tracks[track.parent_uuid].process
        entry = {"pid": process.pid, "process": process.process_name, "track": track.name, "time": time}
        entry |= {"name": names[event.name_iid] if event.name_iid else event.name, "value": event.counter_value}
        for note in event.debug_annotations:
            value = getattr(note, note.WhichOneof("value"))
            entry[keys[note.name_iid] if note.name_iid else note.name] = (
                texts[value] if note.string_value_iid else value
            )
        if event.type == TrackEvent.TYPE_SLICE_BEGIN:
            assert track.uuid not in unended and time >= ended_at.get(track.uuid, 0), f"slices overlap: {entry}"
            unended[track.uuid] = entry
        events.append(entry)
    print(json.dumps(events))


if __name__ == "__main__":
    main(sys.argv[1])
