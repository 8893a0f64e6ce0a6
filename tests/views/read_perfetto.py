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
    for packet in trace.packet:
        assert packet.trusted_packet_sequence_id
        if packet.HasField("track_descriptor"):
            track = packet.track_descriptor
            assert track.uuid not in tracks and (track.HasField("process") or track.parent_uuid in tracks)
            tracks[track.uuid] = track
            continue
        event, time = packet.track_event, packet.timestamp
        track = tracks[event.track_uuid]
        assert (event.type == TrackEvent.TYPE_COUNTER) == (track.counter.unit == CounterDescriptor.UNIT_SIZE_BYTES)
        if event.type == TrackEvent.TYPE_SLICE_END:
            begun = unended.pop(track.uuid)
            begun["duration"], ended_at[track.uuid] = time - begun["time"], time
            continue
        process = tracks[track.parent_uuid].process
        entry = {"pid": process.pid, "process": process.process_name, "track": track.name, "time": time}
        entry |= {"name": event.name, "value": event.counter_value}
        entry |= {note.name: getattr(note, note.WhichOneof("value")) for note in event.debug_annotations}
        if event.type == TrackEvent.TYPE_SLICE_BEGIN:
            assert track.uuid not in unended and time >= ended_at.get(track.uuid, 0), f"slices overlap: {entry}"
            unended[track.uuid] = entry
        events.append(entry)
    print(json.dumps(events))


if __name__ == "__main__":
    main(sys.argv[1])
