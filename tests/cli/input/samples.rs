//! A small file for each reader, and a command that reads it.

use std::io::Write;

use debubble_model::{ModelShape, NcclLog, Table};
use debubble_schedules::PyTorchCsv;
use debubble_schedules::internal::{Layer, TaskGraph};
use debubble_sim::{ProgramFile, WorkerId};
use debubble_traces::{Dump, ProfiledRun, Trace};

use crate::common::{Folder, Run};

pub struct Sample {
    pub text: &'static str,
    /// It reads the file `in_0`, or the folder that holds it.
    pub command: &'static str,
    /// The reader alone: whether it accepts a text.
    pub accepts: fn(&str) -> bool,
}

pub const CSV: Sample = Sample {
    text: "0F0,0SEND_F0,0F1,0SEND_F1,0RECV_B0,0B0,0RECV_B1,0I1,0W1,0REDUCE_GRAD\n\
           1RECV_F0,1F0,1RECV_F1,(1F1;1B0)OVERLAP_F_B,1SEND_B0,1B1,1SEND_B1,1REDUCE_GRAD\n",
    command: "simulate in_0 --activation 1MiB",
    accepts: |text| PyTorchCsv::parse(text).is_ok(),
};

pub const PROGRAM: Sample = Sample {
    text: r#"{"version": 1, "comms": {"pp": [0, 1]}, "resident": [{"weights": "1MiB"}, 0],
 "workers": [
  [{"op": "compute", "name": "F0", "time": "2000µs", "allocates": 64, "writes": ["x"],
    "actions": [{"kind": "F", "stage": 0, "microbatch": 3}]},
   {"op": "record", "event": "done"},
   {"op": "wait", "event": "done", "stream": "out"},
   {"op": "group", "comm": "pp", "stream": "out", "ops": [{"op": "send", "peer": 1, "bytes": 1024, "time": 1}]},
   {"op": "broadcast", "root": 0, "bytes": 8, "time": "1ms", "frees": 64},
   {"op": "sync"}],
  [{"op": "recv", "peer": 0, "bytes": 1024, "comm": "pp", "data": "x"},
   {"op": "host", "time": 2},
   {"op": "broadcast", "root": 0, "bytes": 8}]]}
"#,
    command: "simulate in_0",
    accepts: |text| ProgramFile::parse(text).is_ok(),
};

pub const GRAPH: Sample = Sample {
    text: include_str!("../../../examples/fan-out.graph.json"),
    command: "simulate in_0 --transfers overlap --bandwidth 1GB/s",
    accepts: |text| TaskGraph::parse(text).is_ok(),
};

pub const LAYERS: Sample = Sample {
    text: include_str!("../../../examples/transformer.layers.json"),
    command: "simulate fsdp -p 2 --layer-file in_0 --bandwidth 50GB/s",
    accepts: |text| Layer::parse_all(text).is_ok(),
};

pub const TABLE: Sample = Sample {
    text: r#"{"format": "debubble-table", "version": 1,
 "points": [
  {"key": {"part": "layer", "batch": 1, "tokens": 512, "context": 0, "tensor_parallel": 1},
   "costs": {"forward": {"mean_ns": 1000000, "spread_ns": 10}, "backward": {"mean_ns": 2000000}}},
  {"key": {"part": "layer", "batch": 1, "tokens": 512, "context": 512, "tensor_parallel": 1},
   "costs": {"forward": {"mean_ns": 1200000}, "backward": {"mean_ns": 2400000}}},
  {"key": {"part": "layer", "batch": 1, "tokens": 2048, "context": 0, "tensor_parallel": 1},
   "costs": {"forward": {"mean_ns": 5000000}, "backward": {"mean_ns": 9000000}}}],
 "links": [{"operation": "send", "gpus": 2, "nodes": 1, "times_ns": [[1024, 9000], [1048576, 50000]]}]}
"#,
    command: "simulate terapipe -p 2 -m 2 --slices 2 --tokens 2048 --message 1MB --costs in_0",
    accepts: |text| Table::parse(text).is_ok(),
};

pub const TERAPIPE_TABLE: Sample = Sample {
    text: r#"{"1_1024_0": {"forward_mean": 0.002, "backward_mean": 0.004, "update_mean": 0.001, "forward_std": 0},
 "2_2048_0": {"forward_mean": 0.008, "backward_mean": 0.016, "update_mean": 0.001, "py_forward_mean": 0.001}}
"#,
    command: "simulate 1f1b -p 2 -m 2 --tokens 1536 --costs in_0",
    accepts: |text| Table::parse(text).is_ok(),
};

pub const TERAPIPE_LINKS: Sample = Sample {
    text: "{\"tensor_sizes\": [1, 1024, 2048],\n \"mean\": [0.0001, 0.001, 0.002]}\n",
    command: "simulate 1f1b -p 2 -m 2 --tokens 1500 --costs in_0",
    accepts: |text| Table::parse(text).is_ok(),
};

pub const LOG: Sample = Sample {
    text: include_str!("../../../examples/links.nccl-tests.txt"),
    command: "simulate 1f1b -p 4 -m 2 --gpus-per-node 2 --message 10MB --costs in_0",
    accepts: |text| NcclLog::parse(text).is_ok(),
};

pub const CONFIG: Sample = Sample {
    text: include_str!("../../../examples/small-model.config.json"),
    command: "simulate 1f1b -p 2 -m 2 --forward 1 --model in_0",
    accepts: |text| ModelShape::from_config("model", text).is_ok(),
};

pub const TRACE: Sample = Sample {
    text: r#"{"distributedInfo": {"rank": 0, "world_size": 1},
 "traceEvents": [
  {"ph": "X", "cat": "user_annotation", "name": "PP:0F0", "ts": 10.5, "dur": 50},
  {"ph": "X", "cat": "cuda_runtime", "name": "launch", "ts": 20, "dur": 1, "args": {"correlation": 1}},
  {"ph": "X", "cat": "kernel", "name": "gemm", "ts": 30, "dur": 1000, "args": {"correlation": 1}},
  {"ph": "X", "cat": "user_annotation", "name": "PP:0B0", "ts": 100, "dur": 50},
  {"ph": "X", "cat": "cuda_runtime", "name": "launch", "ts": 120, "dur": 1, "args": {"correlation": 2}},
  {"ph": "X", "cat": "kernel", "name": "gemm", "ts": 1030, "dur": 2000, "args": {"correlation": 2}},
  {"ph": "X", "cat": "user_annotation", "name": "Optimizer.step#Adam.step", "ts": 200, "dur": 50}]}
"#,
    command: "import in_0",
    accepts: |text| Trace::parse(text).and_then(|trace| ProfiledRun::new(vec![trace])).is_ok(),
};

pub const DUMP: Sample = Sample {
    text: include_str!("../checking/hang-json/rank_0.json"),
    command: "check .",
    accepts: |text| Dump::parse(WorkerId(0), text.as_bytes()).is_ok(),
};

pub const JSON: [&Sample; 9] =
    [&PROGRAM, &GRAPH, &LAYERS, &TABLE, &TERAPIPE_TABLE, &TERAPIPE_LINKS, &CONFIG, &TRACE, &DUMP];

pub fn all() -> impl Iterator<Item = &'static Sample> {
    JSON.into_iter().chain([&CSV, &LOG])
}

impl Sample {
    pub fn folder(&self, content: &[u8]) -> Folder {
        let folder = Folder::new();
        folder.write("in_0", content);
        if self.command == DUMP.command {
            folder.write("in_1", include_str!("../checking/hang-json/rank_1.json"));
        }
        folder
    }

    pub fn run(&self, content: impl AsRef<[u8]>) -> Run {
        self.folder(content.as_ref()).run(self.command)
    }

    /// Runs it with the first `from` replaced.
    #[track_caller]
    pub fn with(&self, from: &str, to: &str) -> Run {
        assert!(self.text.contains(from), "the sample has no {from}");
        self.run(self.text.replacen(from, to, 1))
    }

    /// Asserts that each form gives all that the clean file gives.
    #[track_caller]
    pub fn assert_same(&self, forms: impl IntoIterator<Item = impl AsRef<[u8]>>) {
        let clean = self.run(self.text);
        assert!(clean.status <= 1 && !clean.stdout.is_empty(), "{clean:?}");
        for (index, form) in forms.into_iter().enumerate() {
            let run = self.run(form);
            assert_eq!((&run.stderr, &run.stdout), (&clean.stderr, &clean.stdout), "form {index}: {}", self.command);
        }
    }
}

pub fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut packer = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    packer.write_all(bytes).unwrap();
    packer.finish().unwrap()
}
