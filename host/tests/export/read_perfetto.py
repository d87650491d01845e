"""Reads a trace with Perfetto's own schema, and prints its events in the viewer's order.

A field that the schema lacks, or an event that a viewer could not place, is an error.
"""

import json
import sys
from collections import defaultdict
from pathlib import Path

from perfetto.protos.perfetto.trace.perfetto_trace_pb2 import Trace, TracePacket, TrackEvent


def track_names(trace: Trace) -> dict[int, tuple[int, str]]:
    tracks: dict[int, tuple[int, str]] = {}
    for track in (it.track_descriptor for it in trace.packet if it.HasField("track_descriptor")):
        if track.HasField("thread"):
            tracks[track.uuid] = (track.thread.tid, "calls")
        elif track.HasField("process"):
            tracks[track.uuid] = (track.process.pid, "process")
        else:
            tracks[track.uuid] = (tracks[track.parent_uuid][0], track.name)
    return tracks


def named_events(trace: Trace) -> list[tuple[TracePacket, str]]:
    assert trace.packet[0].sequence_flags == TracePacket.SEQ_INCREMENTAL_STATE_CLEARED
    names: dict[int, str] = {}
    events = []
    for packet in trace.packet:
        assert packet.trusted_packet_sequence_id != 0
        names.update((name.iid, name.name) for name in packet.interned_data.event_names)
        if packet.HasField("track_event"):
            event = packet.track_event
            events.append((packet, names[event.name_iid] if event.name_iid else event.name))
    return sorted(events, key=lambda event: event[0].timestamp)


def main() -> None:
    data = Path(sys.argv[1]).read_bytes()
    trace = Trace.FromString(data)
    trace.DiscardUnknownFields()
    assert trace.ByteSize() == len(data), "the schema lacks a field"
    tracks = track_names(trace)
    stacks: dict[int, list[tuple[str, int]]] = defaultdict(list)
    for packet, name in named_events(trace):
        event, time = packet.track_event, packet.timestamp
        stack = stacks[event.track_uuid]
        if event.type == TrackEvent.TYPE_SLICE_END:
            name, start = stack.pop()
            details = {"type": "end", "duration": time - start}
        else:
            details = {it.name: it.string_value for it in event.debug_annotations}
            details |= {"type": "begin", "callers": [frame[0] for frame in stack]}
        if event.type == TrackEvent.TYPE_SLICE_BEGIN:
            stack.append((name, time))
        tid, track = tracks[event.track_uuid]
        if len(sys.argv) == 2 or name in sys.argv[2:]:
            print(json.dumps({"name": name, "tid": tid, "track": track, "time": time} | details))
    assert not any(stacks.values()), "a slice never ends"


main()
