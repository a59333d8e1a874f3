//! A timeline in Chrome's Trace Event format.
//!
//! A viewer drops or misplaces slices that overlap on one track without nesting, so none do here.

use std::fmt::Write;
use std::time::Duration;

use serde_json::{Value, json};

use crate::types::operation::{Operation, OperationKind};

/// Each operation comes with the index of its device's name.
pub(crate) fn render(
    devices: &[String],
    mut operations: Vec<(usize, Operation)>,
    dropped: u64,
) -> String {
    let mut trace = TraceWriter {
        text: String::new(),
        // A thread with the id of a process would be shown as its main one.
        last_track: devices.len(),
    };
    for (index, name) in devices.iter().enumerate() {
        // Each Host platform and each Mock numbers its devices from 0.
        let namesakes = devices[..index].iter().filter(|other| *other == name);
        let args = json!({ "name": numbered(name, namesakes.count()) });
        trace.push(&json!({ "ph": "M", "name": "process_name", "pid": index + 1, "args": args }));
    }
    if dropped > 0 {
        let since = operations.iter().map(|(_, operation)| operation.end).min();
        trace.push(&json!({
            "ph": "i",
            "s": "g",
            "name": format!("{dropped} earlier operations were dropped"),
            "ts": micros(since.unwrap_or_default()),
        }));
    }
    operations.sort_by_key(|(device, op)| match op.stream {
        0 => (*device, 0, op.start),
        stream => (*device, stream, op.end),
    });
    for stream in operations.chunk_by(|a, b| (a.0, a.1.stream) == (b.0, b.1.stream)) {
        trace.stream(stream);
    }
    let other = json!({ "dropped_operations": dropped });
    let events = trace.text;
    format!("{{\"displayTimeUnit\":\"ns\",\"otherData\":{other},\"traceEvents\":[{events}\n]}}\n")
}

/// The events so far. As one `Value`, those of a full timeline would take many times the memory.
struct TraceWriter {
    text: String,
    last_track: usize,
}

impl TraceWriter {
    fn push(&mut self, event: &Value) {
        let comma = if self.text.is_empty() { "" } else { "," };
        write!(self.text, "{comma}\n{event}").expect("a string takes any text");
    }

    /// Adds the operations of one stream, which are in order.
    fn stream(&mut self, operations: &[(usize, Operation)]) {
        // The stream's tracks, each with the end of its last slice.
        let mut tracks: Vec<(usize, Duration)> = Vec::new();
        for (device, operation) in operations {
            let process = device + 1;
            // Allocations do run side by side, so they get as many tracks as that takes. A stream's
            // operations only seem to, after a correction of the clock or a failure.
            let fits = |&(_, free): &(_, _)| operation.stream != 0 || free <= operation.start;
            let row = tracks.iter().position(fits).unwrap_or(tracks.len());
            if row == tracks.len() {
                let name = numbered(&stream_name(operation), row);
                tracks.push((self.track(process, &name), Duration::ZERO));
            }
            let (track, free) = &mut tracks[row];
            let start = operation.start.max(std::mem::replace(free, operation.end));
            self.slice((process, *track), operation, start);
            for node in &operation.nodes {
                self.slice((process, *track), node, node.start.max(start));
            }
        }
    }

    fn slice(&mut self, (process, track): (usize, usize), operation: &Operation, start: Duration) {
        let kind = operation.kind.to_string();
        self.push(&json!({
            "ph": "X",
            "name": operation.kernel.as_deref().unwrap_or(&kind),
            "cat": kind,
            "pid": process,
            "tid": track,
            "ts": micros(start),
            "dur": micros(operation.end.saturating_sub(start)),
            "args": args(operation),
        }));
    }

    fn track(&mut self, process: usize, name: &str) -> usize {
        self.last_track += 1;
        self.push(&json!({
            "ph": "M",
            "name": "thread_name",
            "pid": process,
            "tid": self.last_track,
            "args": { "name": name },
        }));
        self.last_track
    }
}

fn stream_name(operation: &Operation) -> String {
    match operation.stream_label() {
        None | Some("") => format!("stream {}", operation.stream),
        Some(label) => label.to_owned(),
    }
}

/// Numbers a repeated name, as in `host:0 (2)`. The first keeps its plain name.
fn numbered(name: &str, earlier: usize) -> String {
    match earlier {
        0 => name.to_owned(),
        _ => format!("{name} ({})", earlier + 1),
    }
}

/// Returns the fields that the operation's span would have, under the same names.
fn args(operation: &Operation) -> Value {
    let nanos = |from, to: Duration| to.saturating_sub(from).as_nanos() as u64;
    let mut args = json!({
        "stream": operation.stream,
        "queue_wait_ns": nanos(operation.queued, operation.start),
        "device_time_ns": nanos(operation.start, operation.end),
    });
    if let Some(name) = &operation.kernel {
        let is_graph = operation.kind == OperationKind::Replay;
        args[if is_graph { "graph" } else { "kernel" }] = json!(name);
    }
    if operation.bytes > 0 {
        args["bytes"] = json!(operation.bytes);
    }
    if let Some(kind) = operation.failure {
        args["failure"] = json!(format!("{kind:?}"));
    }
    args
}

fn micros(time: Duration) -> f64 {
    time.as_nanos() as f64 / 1e3
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::types::kind::PlatformKind;

    /// Renders fills of one stream that ran at these times, in µs, and gives the events.
    fn events(stream: u64, times: &[(u64, u64)], dropped: u64) -> Vec<Value> {
        let fill = |&(start, end)| Operation {
            kind: OperationKind::Fill,
            kernel: None,
            bytes: 4,
            device: (PlatformKind::Host, 0),
            stream,
            stream_label: Some("label".into()),
            queued: Duration::ZERO,
            start: Duration::from_micros(start),
            end: Duration::from_micros(end),
            failure: None,
            nodes: Vec::new(),
        };
        let operations = times.iter().map(|times| (0, fill(times))).collect();
        let text = render(&["host:0".into()], operations, dropped);
        let trace: Value = serde_json::from_str(&text).unwrap();
        assert_eq!(trace["otherData"]["dropped_operations"], dropped);
        trace["traceEvents"].as_array().unwrap().clone()
    }

    /// The track, start and length of each slice, and the length that it states.
    fn slices(events: &[Value]) -> Vec<[f64; 4]> {
        let slices = events.iter().filter(|event| event["ph"] == "X");
        Vec::from_iter(slices.map(|e| {
            let values = [&e["tid"], &e["ts"], &e["dur"], &e["args"]["device_time_ns"]];
            values.map(|value| value.as_f64().unwrap())
        }))
    }

    #[test]
    fn neighbours_that_seem_to_overlap_are_cut_and_keep_their_order() {
        // The clock is corrected after the first, and the third fails, so it has the host's times.
        let expected = [
            [2., 10., 10., 10e3],
            [2., 20., 5., 7e3],
            [2., 25., 5., 29e3],
            [2., 40., 1., 1e3],
        ];
        let times = [(10, 20), (18, 25), (1, 30), (40, 41)];
        assert_eq!(slices(&events(1, &times, 0)), expected);
    }

    #[test]
    fn allocations_that_overlap_keep_their_times_on_further_tracks() {
        let events = events(0, &[(5, 8), (0, 10), (9, 12), (10, 11)], 0);
        let expected = [
            [2., 0., 10., 10e3],
            [3., 5., 3., 3e3],
            [3., 9., 3., 3e3],
            [2., 10., 1., 1e3],
        ];
        assert_eq!(slices(&events), expected);
        let names = events.iter().filter_map(|e| e["args"]["name"].as_str());
        assert_eq!(Vec::from_iter(names), ["host:0", "label", "label (2)"]);
    }

    #[test]
    fn dropped_operations_are_marked_where_the_record_becomes_whole() {
        let marks = |dropped| {
            let events = events(1, &[(3, 4), (5, 6)], dropped).into_iter();
            Vec::from_iter(events.filter(|event| event["ph"] == "i"))
        };
        assert!(marks(0).is_empty());
        let name = "7 earlier operations were dropped";
        let mark = json!({ "ph": "i", "s": "g", "name": name, "ts": 4.0 });
        assert_eq!(marks(7), [mark]);
    }
}
