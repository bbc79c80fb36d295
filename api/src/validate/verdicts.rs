//! Small programs that compare the checker's verdicts with real NCCL.
//!
//! A message of no stated size is larger than NCCL buffers.

use debubble_gpu::{Backend, Caller, Compute, NcclBackend, Rendezvous};
use debubble_sim::internal::Timing;
use debubble_sim::{Assumptions, Bytes, Graph, Program, ProgramFile};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::error::Result;
use crate::replay::Behaviour;

const BUFFER: Bytes = Bytes(1 << 20);

/// What the checker and NCCL said of one program.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct VerdictCase {
    /// What the program does.
    pub name: String,
    /// What the checker assumed, as one would type it.
    pub options: String,
    /// What the checker says.
    pub expected: Behaviour,
    /// What NCCL did.
    pub observed: Behaviour,
    /// The error that NCCL gave, if that is why the run never ended.
    pub failure: Option<String>,
}

impl VerdictCase {
    /// Whether NCCL did what the checker says.
    pub fn agrees(&self) -> bool {
        self.expected == self.observed && self.failure.is_none()
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Assumed {
    Plain,
    Cold,
    Buffered,
}

struct TestProgram {
    name: &'static str,
    assumed: Assumed,
    program: Program,
}

pub(super) fn run(caller: Caller<'_>) -> Result<Vec<VerdictCase>> {
    let mut cases = Vec::new();
    for programs in programs().chunk_by(|one, other| one.program.worker_count() == other.program.worker_count()) {
        let mut nccl = NcclBackend::open(caller, Rendezvous::default(), Some(programs[0].program.worker_count()))?;
        for test in programs {
            let expected = test.expected();
            nccl.options.cold = test.assumed == Assumed::Cold;
            nccl.options.expects_stall = expected == Behaviour::Hangs;
            let seen = nccl.run(&test.program, &Compute::Timed, 1)?.remove(0);
            let (name, options, observed) = (test.name.into(), test.options(), Behaviour::observed(&seen));
            cases.push(VerdictCase { name, options, expected, observed, failure: seen.failure });
        }
    }
    Ok(cases)
}

impl TestProgram {
    fn new(name: &'static str, assumed: Assumed, workers: &Value) -> Self {
        let text = json!({"version": 1, "comms": {"a": [0, 1], "b": [0, 1]}, "workers": workers}).to_string();
        Self { name, assumed, program: ProgramFile::parse(&text).expect("the programs are valid programs").program }
    }

    fn expected(&self) -> Behaviour {
        let mut assumptions = Assumptions::default();
        assumptions.cold = self.assumed == Assumed::Cold;
        assumptions.buffer = (self.assumed == Assumed::Buffered).then_some(BUFFER);
        let graph = Graph::new(&self.program, assumptions);
        Behaviour::expected(&Timing::default().simulate(&graph)).behaviour
    }

    fn options(&self) -> String {
        match self.assumed {
            Assumed::Plain => String::new(),
            Assumed::Cold => "--cold".into(),
            Assumed::Buffered => format!("--buffer {}", BUFFER.to_string().replace(' ', "")),
        }
    }
}

fn send(peer: u32, data: &str) -> Value {
    json!({"op": "send", "peer": peer, "data": data})
}

fn recv(peer: u32, data: &str) -> Value {
    json!({"op": "recv", "peer": peer, "data": data})
}

fn group(ops: [Value; 2]) -> Value {
    json!({"op": "group", "ops": ops})
}

fn with(mut op: Value, field: &str, value: impl Into<Value>) -> Value {
    op[field] = value.into();
    op
}

/// On a communicator, and a stream of the same name.
fn on(name: &str, op: Value) -> Value {
    with(with(op, "comm", name), "stream", name)
}

/// Two workers that do the same, each with the other as its peer.
fn both(ops: impl Fn(u32) -> Vec<Value>) -> Value {
    json!([ops(1), ops(0)])
}

/// Those that hang come last for each number of workers, since a hang ends the ranks.
fn programs() -> Vec<TestProgram> {
    use Assumed::{Buffered, Cold, Plain};
    let crossed =
        |bytes: u64| both(|peer| [send(peer, "x"), recv(peer, "x")].map(|op| with(op, "bytes", bytes)).into());
    let early_receives = |comm_of: fn(u32) -> &'static str| {
        let (incoming, outgoing) =
            (|peer| on(comm_of(peer), recv(peer, "x")), |peer| on(comm_of(1 - peer), send(peer, "x")));
        both(|peer| vec![with(incoming(peer), "stream", "in"), outgoing(peer)])
    };
    let swapped = json!([[send(1, "x"), send(1, "y")], [recv(0, "y"), recv(0, "x")]]);
    let swapped_in_group = json!([[group([send(1, "x"), send(1, "y")])], [group([recv(0, "y"), recv(0, "x")])]]);

    let collective = |op: &str, data: &str| json!({"op": op, "data": data, "bytes": 1 << 16});
    let rooted = |op, root: u32| with(collective(op, op), "root", root);
    let unrooted = ["all_reduce", "all_gather", "reduce_scatter", "all_to_all"].map(|op| collective(op, op));
    let every_collective = [&unrooted[..], &[rooted("broadcast", 1), rooted("reduce", 2)]].concat();
    let sums = |order: [&str; 2]| order.map(|data| collective("all_reduce", data));
    let sums_apart = json!([sums(["x", "y"]), sums(["x", "y"]), sums(["y", "x"]), sums(["x", "y"])]);
    let ring: Value = (0..4).map(|own| json!([group([send((own + 1) % 4, "x"), recv((own + 3) % 4, "x")])])).collect();
    let receiving = |[first, second]: [&str; 2]| {
        json!([
            [on("a", send(1, "a")), on("b", send(1, "b"))],
            [on(first, recv(0, first)), on(second, recv(0, second))],
            [],
            []
        ])
    };
    vec![
        TestProgram::new(
            "an exchange in one group",
            Plain,
            &both(|peer| vec![group([send(peer, "x"), recv(peer, "x")])]),
        ),
        TestProgram::new(
            "early receives, a communicator each way",
            Plain,
            &early_receives(|sender| ["a", "b"][sender as usize]),
        ),
        TestProgram::new("swapped receives", Plain, &swapped),
        TestProgram::new("swapped receives in a group", Plain, &swapped_in_group),
        TestProgram::new("small sends that cross", Buffered, &crossed(4096)),
        TestProgram::new("large sends that cross", Plain, &crossed(0)),
        TestProgram::new("early receives on one communicator", Plain, &early_receives(|_| "a")),
        TestProgram::new("every collective", Plain, &json!(vec![every_collective; 4])),
        TestProgram::new("all-reduces in different orders", Plain, &sums_apart),
        TestProgram::new("a ring of groups", Plain, &ring),
        TestProgram::new("two communicators in opposite orders", Plain, &receiving(["b", "a"])),
        TestProgram::new("two communicators in the same order", Cold, &receiving(["a", "b"])),
        TestProgram::new("two communicators in opposite orders", Cold, &receiving(["b", "a"])),
    ]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_programs_cover_each_behaviour() {
        use Behaviour::{Completes as C, Hangs as H, WrongMessage as W};
        let expected: Vec<Behaviour> = programs().iter().map(TestProgram::expected).collect();
        assert_eq!(expected, [C, C, W, W, C, H, H, C, W, C, C, C, H]);
    }
}
