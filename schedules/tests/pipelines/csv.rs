//! PyTorch's CSV, in and out.

use debubble_schedules::{PyTorchCsv, PyTorchVersion, Transfers};
use debubble_sim::Finding;
use proptest::prelude::*;

use crate::{any_priced_pipeline, config, even_costs, summary};

/// The file as PyTorch would write it, or the error.
fn reread(text: &str) -> String {
    match PyTorchCsv::parse(text) {
        Ok(csv) => csv.placed().map_or_else(|| csv.pipeline().to_csv(), |placed| placed.to_csv()).unwrap(),
        Err(error) => error.to_string(),
    }
}

/// Each finding, with the cells that it points at.
fn findings(text: &str) -> Vec<String> {
    let csv = PyTorchCsv::parse(text).unwrap();
    let costs = even_costs(csv.pipeline(), [1, 1, 1]);
    let (findings, program) = match csv.placed() {
        Some(placed) => placed.to_program(&costs, Transfers::PyTorch).map(|it| (placed.findings(&it), it)),
        None => csv.pipeline().to_program(&costs, Transfers::Overlap).map(|it| (csv.pipeline().findings(&it), it)),
    }
    .unwrap();
    let places = csv.places(&program);
    let describe = |finding| {
        let Finding::Incomplete { message, ops } = finding else { panic!("{finding:?}") };
        let cells: Vec<&str> = ops.iter().map(|op| &text[places.get(*op).unwrap()]).collect();
        format!("{message} [{}]", cells.join(" "))
    };
    findings.into_iter().map(describe).collect()
}

#[test]
fn files_are_read_as_people_save_them() {
    for text in [
        "0F0,0B0\r\n1F0,1B0\r\n\r\n",
        "0F0,0B0\r1F0,1B0",
        "\u{feff}0f0 , 0b0\n\n,1F0,,1B0,",
        "0F0;0B0\n1F0;1B0",
        "0F0\t0B0\n1F0\t1B0",
        "0F0 0B0\n1F0  1B0",
        "\"0F0\",\"0B0\"\n'1F0','1B0'",
        "\"0F0,0B0\"\n\"1F0,1B0\"",
        "sep=;\n0F0;0B0\n1F0;1B0",
        "# 0F9 is not here\n0F0,0B0 # nor 0F8\n\"# quoted, 0F7\"\n1F0,1B0",
        "1F1B\n0F0,0B0\n1F0,1B0",
        "1F1B on 2 GPUs (draft,,\nrank,0,1\n0,0F0,0B0\n1,1F0,1B0",
        "\"Rank 0, GPU 4\",0F0,0B0\n\"Rank 1, GPU 5\",1F0,1B0",
        "Rank #0: 0F0,0B0\nRank #1: 1F0,1B0",
        "worker 2,1F0,1B0\nworker 1,0F0,0B0",
        "1st,0F0,0B0\n2nd,1F0,1B0",
        "| rank | a | b |\n|---|---|---|\n| 0 | 0F0 | 0B0 |\n| 1 | 1F0 | 1B0 |",
    ] {
        assert_eq!(reread(text), "0F0,0B0\n1F0,1B0\n", "{text:?}");
    }
}

#[test]
fn a_pair_survives_any_separator() {
    for text in [
        "0F0;(0F1;0B0)OVERLAP_F_B;0B1",
        "0F0;\"(0F1;0B0)OVERLAP_F_B\";0B1",
        "0F0 (0b0; 0f1)overlap_f_b 0B1",
        "\"0F0,(0F1\";\"0B0)OVERLAP_F_B,0B1\"",
    ] {
        assert_eq!(reread(text), "0F0,(0F1;0B0)OVERLAP_F_B,0B1\n", "{text:?}");
    }
}

#[test]
fn old_files_spell_their_backwards_differently() {
    assert_eq!(reread("0F0,0F1,0BW0,0B1,0W1"), "0F0,0F1,0B0,0I1,0W1\n");
    assert_eq!(reread("0F0,0B0,0W0"), "0F0,0I0,0W0\n");
    assert_eq!(reread("0F0,0F1,0B0,0I1,0W1"), "0F0,0F1,0B0,0I1,0W1\n");
}

#[test]
fn an_unreadable_cell_is_an_error_with_its_place() {
    for (text, error) in [
        ("0F0,0B0\n1F0,1B0x", "line 2, column 5: cannot read `1B0x`"),
        ("0X0,0B0\n1X0,1B0", "line 2, column 1: cannot read `1X0`"),
        ("0X0,0X1\n1F0,1B0", "line 1, column 5: cannot read `0X1`"),
        ("F0,0B0\n1F0,1B0", "line 1, column 1: cannot read `F0`"),
        ("0F0,0B0\nTotal,2", "line 2, column 1: cannot read `Total`"),
        ("0F0,0B0\nthe end", "line 2, column 1: cannot read `the end`"),
        ("0F,0B0", "`0F`"),
        ("-1F0,0B0", "`-1F0`"),
        ("0F0,0B0,0UNSHARD1", "`0UNSHARD1`"),
        ("0RECV_F0,0F0", "no stage before stage 0"),
        ("(0F0;0F1)OVERLAP_F_B", "one forward and one backward"),
        ("0F0,0B99999999999", "too large"),
        ("0F0,7000000B0", "`7000000B0`: it makes 7000001 stages"),
        ("a title\n# and a comment", "no schedule"),
    ] {
        assert!(reread(text).contains(error), "{text:?} gives {}", reread(text));
    }
}

#[test]
fn what_is_incomplete_is_named_and_pointed_at() {
    const LAST: &str = "1RECV_F0,1F0,1B0,1SEND_B0";
    for (first, second, expected) in [
        ("0F0,0f0,0B0", "", "worker 0: 0F0 runs a second time [0f0 0F0]"),
        ("0B0,0F0", "", "worker 0: 0B0 comes before 0F0, whose result it needs [0B0 0F0]"),
        ("0F0,0W0,0I0", "", "worker 0: 0W0 comes before 0I0, whose result it needs [0W0 0I0]"),
        ("1F0,0F0", "", "worker 0: 1F0 comes before 0F0, whose result it needs [1F0 0F0]"),
        ("0F0,1F0,0B0,1B0", "", "worker 0: 0B0 comes before 1B0, whose result it needs [0B0 1B0]"),
        ("0F0,0F1,0B0,0W0,0I1,0W1", "", "worker 0: 0W0 repeats work that 0B0 does [0W0 0B0]"),
        ("0F0,0F1,0I0", "", "no worker runs 0W0, 0B1 []"),
        ("0F0", "0B0", "worker 1: 0B0 needs what 0F0 kept, which is on worker 0 [0B0 0F0]"),
        ("0F0,0SEND_F0,0B0", LAST, "worker 0: 0B0 has no 0RECV_B0 for its input [0B0]"),
        (
            "0F0,0SEND_F0,0B0,0RECV_B0",
            LAST,
            "worker 0: 0B0 comes before 0RECV_B0, whose result it needs [0B0 0RECV_B0]",
        ),
        (
            "0SEND_F0,0F0,0RECV_B0,0B0",
            LAST,
            "worker 0: 0SEND_F0 comes before 0F0, whose result it needs [0SEND_F0 0F0]",
        ),
        ("0F0,0WAIT_SEND_F0,0SEND_F0,0RECV_B0,0B0", LAST, "worker 0: 0WAIT_SEND_F0 has no 0SEND_F0 before it []"),
        ("0F0,0SEND_F0,0B0", "", "worker 0: 0SEND_F0 is no message between a stage here and one on another worker []"),
        ("0F0,0B0,0REDUCE_GRAD,0REDUCE_GRAD", "", "worker 0: 0REDUCE_GRAD runs a second time []"),
        ("0F0,0B0,5REDUCE_GRAD", "", "worker 0: 5REDUCE_GRAD is for a stage that is not on this worker []"),
    ] {
        assert_eq!(findings(&format!("{first}\n{second}")), [expected]);
    }
}

#[test]
fn export_mends_a_missing_or_early_reduction() {
    for text in ["0UNSHARD,0F0,0F1,0B0,0B1", "0UNSHARD,0F0,0F1,0B0,0REDUCE_GRAD,0B1"] {
        let csv = PyTorchCsv::parse(text).unwrap();
        let placed = csv.placed().unwrap();
        assert_eq!(placed.warnings().iter().map(|warning| warning.kind).collect::<Vec<_>>(), ["missing_reduce_grad"]);
        let mended = placed.for_pytorch(PyTorchVersion::V2_16).to_csv().unwrap();
        assert_eq!(mended, "0UNSHARD,0F0,0F1,0B0,0B1,0REDUCE_GRAD,0WAIT_REDUCE_GRAD\n");
    }
}

proptest! {
    #![proptest_config(config(300))]

    #[test]
    fn export_then_import_changes_nothing((pipeline, costs) in any_priced_pipeline()) {
        prop_assume!(pipeline.fits_pytorch().is_ok());
        let csv = PyTorchCsv::parse(&pipeline.to_csv().unwrap()).unwrap();
        prop_assert_eq!((csv.pipeline(), csv.placed()), (&pipeline, None));

        let placed = pipeline.placed_by_pytorch();
        let expected = summary(&placed.to_program(&costs, Transfers::PyTorch).unwrap());
        for version in [PyTorchVersion::V2_11, PyTorchVersion::V2_16] {
            let written = placed.for_pytorch(version);
            let csv = PyTorchCsv::parse(&written.to_csv().unwrap()).unwrap();
            let read = csv.placed().unwrap();
            prop_assert_eq!(read, &written);
            prop_assert_eq!(&read.for_pytorch(version), read);
            prop_assert_eq!(&read.for_pytorch(PyTorchVersion::V2_11), &placed);

            let program = read.to_program(&costs, Transfers::PyTorch).unwrap();
            prop_assert_eq!((read.findings(&program), read.sharding_findings(&program)), (vec![], vec![]));
            prop_assert_eq!(read.warnings(), []);
            prop_assert_eq!(&summary(&program), &expected);
        }
    }

    /// Any jumble of steps gets a program and a verdict.
    #[test]
    fn no_file_panics(
        text in "(([0-2](F|B|I|W|BW|SEND_[FB]|RECV_[FB]|WAIT_SEND_[FB])[01]|[0-2](UNSHARD|RESHARD|(WAIT_)?REDUCE_GRAD)|\\([0-2]F[01];[0-2]B[01]\\)OVERLAP_F_B)[,,,\n]){1,16}",
    ) {
        let Ok(csv) = PyTorchCsv::parse(&text) else { return Ok(()) };
        let costs = even_costs(csv.pipeline(), [1, 1, 1]);
        for program in Transfers::ALL.iter().filter_map(|transfers| csv.pipeline().to_program(&costs, *transfers).ok()) {
            let places = csv.clone().compute_only().places(&program);
            prop_assert!(program.ops().filter_map(|op| places.get(op.id())).all(|place| text.get(place).is_some()));
        }
        prop_assert!(findings(&text).len() <= 10);
    }
}

const PRINTED: &str = "        Rank 0 Rank 1
Step 0: 0F0          
Step 1:        1F0    <-- ERROR HERE
Step 2:        1B0   
Step 3: 0B0";

#[test]
fn pytorchs_printed_table_is_read_by_position() {
    let logged = |ranks: &[&str]| {
        let lines =
            PRINTED.lines().flat_map(|line| ranks.iter().map(move |rank| format!("[{rank}]:E0803 x.py:22] {line}\n")));
        format!("Traceback:\n{}Step 9: loss 2.1\nRuntimeError", lines.collect::<String>())
    };
    for text in [
        PRINTED.into(),
        PRINTED.replace(' ', "\u{a0}"),
        PRINTED.trim().replace('\n', "\r\n"),
        logged(&["rank0"]),
        logged(&["rank9", "rank10"]),
    ] {
        assert_eq!(reread(&text), "0F0,0B0\n1F0,1B0\n", "{text}");
    }
    for (from, to, why) in [
        ("       1F0", " 1F0", "line 3, column 10: cannot read `1F0`: it does not start under a `Rank` heading"),
        ("Step 2:        1B0", "", "the table has no step 2"),
        ("Step 3", "Step 0", "keep only one table"),
        ("Rank 0 Rank 1", "", "above its steps is missing"),
        ("1B0", "1X0", "cannot read `1X0`"),
    ] {
        assert!(reread(&PRINTED.replace(from, to)).contains(why), "{why}");
    }
}

#[test]
fn a_file_with_reductions_and_no_transfers_is_a_compute_order() {
    let text = "0UNSHARD,0F0,0B0,0REDUCE_GRAD\n1F0,1B0,1REDUCE_GRAD,1WAIT_REDUCE_GRAD";
    assert_eq!((reread(text), findings(text)), ("0F0,0B0\n1F0,1B0\n".into(), vec![]));
}
