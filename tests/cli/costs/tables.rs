//! Reading, writing, interpolating and drawing tables.

use debubble_model::{
    Estimator, MeasuredTime, Measurement, ModelPart, ModelShape, PointKey, PointOutcome, StageMeasurements, Table,
};
use debubble_sim::internal::{LinkCurve, LinkOp};
use debubble_sim::{Bytes, Nanos};

use super::{MS, column, origin, result, simulate, warnings};
use crate::common::{Folder, debubble};

fn measurement(forward: u64) -> Measurement {
    let mut costs = Measurement::default();
    [costs.forward, costs.backward, costs.update] =
        [forward, 2 * forward, 7].map(|time| Some(MeasuredTime::new(Nanos(time))));
    costs
}

/// A layer whose forward takes `time(batch, tokens, context)`.
fn table(contexts: &[u32], time: impl Fn(u64, u64, u64) -> u64) -> Table {
    let mut table = Table::default();
    for (batch, tokens) in [1, 3].into_iter().flat_map(|batch| [100, 200, 400].map(|tokens| (batch, tokens))) {
        for context in contexts {
            let key = PointKey::new(ModelPart::Layer, batch, tokens).with_context(*context);
            let forward = time(batch.into(), tokens.into(), (*context).into());
            table.points.insert(key, PointOutcome::Measured(measurement(forward)));
        }
    }
    table
}

fn json(table: &Table) -> String {
    let mut text = Vec::new();
    table.write_json(&mut text).unwrap();
    String::from_utf8(text).unwrap()
}

fn forward(estimator: &Estimator, batch: u32, tokens: u32, context: u32) -> u64 {
    estimator.at(batch, tokens, context).forward.unwrap().mean.0
}

fn stage(forward: u64, microbatches: &[u64]) -> StageMeasurements {
    let mut stage = StageMeasurements::default();
    stage.costs = measurement(forward * MS);
    stage.costs.update = None;
    stage.microbatches = microbatches.iter().map(|forward| measurement(forward * MS)).collect();
    stage
}

fn full_table() -> Table {
    let mut table = table(&[0, 100], |batch, tokens, context| batch * (tokens + context));
    table.source.gpu = Some("a <card>".into());
    table.model = ModelShape::preset("gpt3-1b").ok();
    table.points.insert(PointKey::new(ModelPart::Head, 9, 9).with_tensor_parallel(2), PointOutcome::OutOfMemory);
    table.stages = vec![stage(1, &[2, 3])];
    table.stages[0].message = Some(Bytes(5));
    table.links.push(LinkCurve::new(LinkOp::Send, vec![(1, Nanos(2)), (3, Nanos(4))]));
    table
}

#[test]
fn both_formats_read_back() {
    assert_eq!(Table::parse(&json(&full_table())), Ok(full_table()));
    let original = Table::parse(include_str!("../../../examples/gpt3-13b.h200.json")).unwrap();
    let mut text = Vec::new();
    original.write_terapipe(1, &mut text).unwrap();
    assert_eq!(Table::parse(str::from_utf8(&text).unwrap()), Ok(original));
}

#[test]
fn a_damaged_table_is_refused_with_its_place() {
    let good = json(&full_table());
    let folder = Folder::new();
    let cases = [
        (good[..good.len() / 2].into(), "cut off"),
        (good.replace("\"version\": 1", "\"version\": 2"), "version 2 is unknown"),
        (good.replace("debubble-table", "debubble-program"), "\"debubble-table\" is needed"),
        (good.replacen("\"forward\"", "\"forwrad\"", 1), "did you mean `forward`"),
        (good.replacen("\"tokens\":200", "\"tokens\":100", 1), "line 6, column 3: the layer at batch 1, tokens 100"),
        (good.replacen("\"batch\":1", "\"batch\":0", 1), "start at 1"),
        (good.replacen("\"mean_ns\":100", "\"mean_ns\":-100", 1), "line 5"),
        (good.replace("[[1,2],[3,4]]", "[[3,4],[1,2]]"), "must rise"),
        (good.replace("\"heads\":16", "\"heads\":0"), "between 1"),
        (r#"{"1_8_0": {"forward_mean": 1}}"#.into(), "`1_8_0`: missing field `backward_mean`"),
        (r#"{"1_8_0": {"forward_mean": -1, "backward_mean": 1}}"#.into(), "-1.0 is not a time"),
        (r#"{"1_8_0": {"forward_mean": 1, "backward_mean": 1}, "1_8": {}}"#.into(), "`1_8` is not a key"),
        (r#"{"1_8_8": {"forward_mean": 1, "backward_mean": 1}}"#.into(), "without a context"),
        (r#"{"tensor_sizes": [1, 2], "mean": [1]}"#.into(), "1 times for 2"),
        (r#"{"hidden_size": 8}"#.into(), "not a latency table"),
        (json(&Table::default()), "no measurement"),
        ("0F0,0B0".into(), "neither a latency table nor a log"),
    ];
    for (text, words) in cases {
        folder.write("t.json", text).run("simulate 1f1b --costs t.json").refuses_with(words);
    }
    folder
        .write("t.json", good)
        .run("simulate 1f1b --costs t.json --model llama3-8b")
        .refuses_with("measured for gpt3-1b");
}

#[test]
fn a_cost_is_linear_between_points() {
    let estimator =
        Estimator::new(&table(&[0], |batch, tokens, _| 1000 + batch * tokens), ModelPart::Layer, 1).unwrap();
    for (batch, tokens) in [(1, 100), (3, 400), (1, 150), (2, 200), (2, 333)] {
        assert_eq!(forward(&estimator, batch, tokens, 0), u64::from(1000 + batch * tokens));
        assert_eq!(estimator.extrapolation(batch, tokens, 0), None);
    }
}

#[test]
fn extrapolation_continues_attention_and_names_the_key() {
    let time = |batch, tokens, _| batch * tokens * (50 + tokens);
    let mut table = table(&[0], time);
    table.points.insert(PointKey::new(ModelPart::Layer, 3, 800), PointOutcome::OutOfMemory);
    let estimator = Estimator::new(&table, ModelPart::Layer, 1).unwrap();
    assert_eq!(forward(&estimator, 6, 1600, 0), time(6, 1600, 0));
    assert_eq!(estimator.at(6, 1600, 0).update, Some(MeasuredTime::new(Nanos(7))));
    let warning = |batch, tokens, context| estimator.extrapolation(batch, tokens, context).unwrap().message;
    assert!(warning(1, 50, 0).contains("batch 1, tokens 50, context 0, tensor-parallel 1"));
    assert!(warning(4, 100, 0).contains("batch sizes go from 1 to 3"));
    assert!(warning(3, 900, 0).contains("ran out of memory at batch 3, tokens 800"));
    assert!(warning(1, 100, 8).contains("no point with a context"));

    let halved = Estimator::new(&table, ModelPart::Layer, 2).unwrap();
    assert_eq!(forward(&halved, 1, 100, 0), time(1, 100, 0) / 2);
    assert!(halved.extrapolation(1, 100, 0).unwrap().message.contains("tensor-parallel 2"));
    let result = simulate("1f1b --costs examples/gpt3-13b.h200.json --layers 40 --tokens 4096");
    assert!(warnings(&result, "extrapolation").contains("tokens 4096"));
}

#[test]
fn the_context_fit_recovers_its_own_model() {
    let time = |b, s, c| 90 * b * s + if c > 0 { 500 + 7 * b * s + 11 * b * c + 2 * b * s * c } else { 0 };
    let estimator = Estimator::new(&table(&[0, 100, 300, 900], time), ModelPart::Layer, 1).unwrap();
    assert_eq!(forward(&estimator, 2, 150, 640), time(2, 150, 640));
    assert!(estimator.context_fit().unwrap().held_out_error.unwrap().1 < 1e-9);
    // One context cannot tell all four terms apart, and must still fit.
    let estimator = Estimator::new(&table(&[0, 300], time), ModelPart::Layer, 1).unwrap();
    assert_eq!(forward(&estimator, 3, 200, 300), time(3, 200, 300));
}

#[test]
fn the_held_out_error_comes_from_unseen_points() {
    let time = |b, s, c| if (b, s, c) == (3, 400, 900) { 2 * b * s * (100 + c) } else { b * s * (100 + c) };
    let estimator = Estimator::new(&table(&[0, 100, 300, 900], time), ModelPart::Layer, 1).unwrap();
    // The fit bends towards the odd point, but one that has not seen it misses it by half.
    assert!(forward(&estimator, 3, 400, 900) > time(3, 400, 900) * 3 / 4);
    assert!(estimator.context_fit().unwrap().held_out_error.unwrap().1 > 0.499);
}

#[test]
fn stages_keep_their_microbatches_and_can_be_cut_anew() {
    let mut table = Table::default();
    table.stages = vec![stage(4, &[2, 6]), stage(8, &[])];
    table.stages[0].transfer = Some(MeasuredTime::new(Nanos(MS)));
    let folder = Folder::new();
    folder.write("t.json", json(&table));
    let run = |line: &str| result(folder.run(&format!("simulate {line} --costs t.json --json")));
    assert_eq!(run("gpipe -p 2 -m 1")["step_time_ns"], (3 * 2 + 3 * 8 + 2) * MS);
    assert_eq!(run("gpipe -p 2 -m 1 --transfer-time 0")["step_time_ns"], (3 * 2 + 3 * 8) * MS);
    assert_eq!(column(&run("gpipe -p 2 -m 3"), "workers", "busy_ns"), [3 * (2 + 6 + 4) * MS, 3 * 24 * MS]);
    let finer = run("gpipe -p 4 -m 1");
    assert_eq!(column(&finer, "workers", "busy_ns"), [3 * MS, 3 * MS, 12 * MS, 12 * MS]);
    assert_eq!([origin(&finer, "forward"), origin(&finer, "split")], ["measured", "assumed"]);
    assert_eq!(column(&run("gpipe -p 2 -m 1 --layout 3,1"), "stage_costs", "forward_ns"), [8 * MS, 4 * MS]);
    folder.run("simulate gpipe --costs t.json --costs t.json").refuses_with("keep one");
}

#[test]
fn plot_lists_and_draws_every_section() {
    let folder = Folder::new();
    let run = folder.write("t.json", json(&full_table())).run("plot t.json -o t.svg");
    for words in
        ["a <card>", "12 points, batch 1 to 3, tokens 100 to 400", "held-out", "out of memory", "send: 1 B in 2 ns"]
    {
        assert!(run.stdout.contains(words), "{words}: {run:?}");
    }
    for words in ["a &lt;card&gt;", "One layer, batch 1", "with a context", "Each stage", "Bandwidth"] {
        assert!(folder.read("t.svg").contains(words), "{words}");
    }
    folder.run("plot t.json -o t.png").refuses_with(".svg");
    folder.run("plot t.json -o t.svg --microbatch-size 2").refuses_with("only 1, 3");
    assert!(debubble("plot deepseek-v3").stdout.contains("operator table"));
}
