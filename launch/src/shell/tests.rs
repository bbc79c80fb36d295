use super::*;

/// The words of each `run` command, with `?` for a mark.
fn runs(script: &str) -> Result<String> {
    let wanted = Wanted { is_job: |words| words.iter().any(|word| word == "run"), variables: &[] };
    let commands = follow(script, &[], wanted)?.commands;
    let lines: Vec<String> =
        commands.iter().map(|command| command.words.join("|").replace(unknown::is_mark, "?")).collect();
    Ok(lines.join("\n"))
}

fn check(cases: &[(&str, &str)]) {
    for (script, expected) in cases {
        assert_eq!(runs(script).as_deref(), Ok(*expected), "{script}");
    }
}

#[test]
fn words_expand_as_in_bash() {
    check(&[
        (r#"a="1 2"; run $a "$a" '$a' x${a}y \$a"#, "run|1|2|1 2|$a|x1|2y|$a"),
        (
            r#"a=(1 "2 3"); a+=(4); run "${a[@]}" ${a[@]} "${a[*]}" ${a[1]} ${#a[@]}"#,
            "run|1|2 3|4|1|2|3|4|1 2 3 4|2|3|3",
        ),
        ("a=\"1 \\\n 2\"; a+=\" 3\"; run $a \\\n 4 # 5", "run|1|2|3|4"),
        (r#": "${a:=4}"; b=; run $a ${b:-5} ${b-6} ${c:+7} ${a:+8} ${1:-9}"#, "run|4|5|8|9"),
        ("a=4; let b=a*2; ((a++)); run $((a * $b + 2**3)) $(expr $a \\* 2) `echo $a`", "run|48|10|5"),
        ("a=Llama-8B; run ${a,,} ${a#Llama-} ${a//a/o}", "run|llama-8b|8B|Llomo-8B"),
        ("a=2; run ${b:-$((a * $a))} `# why` \\\n 5", "run|4|5"),
        ("export a=1 b=2; a=3 true; run $a $b c=$a", "run|1|2|c=1"),
        ("a=$(cat <<EOF\n1 ${b:-2}\nEOF\n); run $a", "run|1|2"),
    ]);
}

#[test]
fn branches_loops_and_functions_are_followed() {
    check(&[
        ("a=7B; if [ $a = 1B ]; then b=1; elif [[ $a == 7* && -z $c ]]; then b=2; else b=3; fi; run $b", "run|2"),
        ("a=x; case $a in y|z) b=1;; x) b=2;; *) b=3;; esac; [ $b -gt 1 ] && c=4 || c=5; run $b $c", "run|2|4"),
        ("f() { local x=$1; shift; run $x \"$@\"; return; run no; }; f 1 2 3", "run|1|2|3"),
        (
            "for a in 1 2 3; do [ $a = 3 ] && break; b+=$a; done; for ((i=0; i<2; i++)); do b+=x; done; run $b",
            "run|12xx",
        ),
        ("a=1; (a=2); echo run; while true; do run $a; done", "run|1"),
        ("if [ $# -lt 2 ]; then exit 1; fi; run 1; exit; run 2", "run|1"),
        ("c=\"run 'a b'\"; srun -N 2 bash -c \"$c\"; eval $c", "srun|-N|2|bash|-c|run|a b\nrun|a b"),
    ]);
}

#[test]
fn what_only_a_run_could_tell_is_marked() {
    check(&[
        ("run $a $(nproc) $((a + 1)) $((1 / 0)) \"$@\"", "run|?|?|?|?|?"),
        ("a='1 2'; if [ -d x ]; then a+=' 3'; fi; run $a 4", "run|1|2|?3|4"),
        ("if [ -d x ]; then a='--a 1 --b'; else a='--c --a 1'; fi; run $a", "run|--a|1|?--b|?--c"),
        ("if grep -q x y; then a=1; else a=2; fi; run $a", "run|?1|?2"),
        ("a=1; if [ -f x ]; then a=2; exit; fi; run $a", "run|1"),
        ("case $1 in a) b=1;; *) b=2;; esac; run $b", "run|?1|?2"),
    ]);
}

#[test]
fn scripts_past_the_limits_are_refused() {
    for (script, expected) in [
        ("a=x; while true; do a=$a$a; done".into(), "over the limit of 256 KiB"),
        ("a=(x); while true; do a+=(\"${a[@]}\"); done".into(), "limit"),
        ("f() { f; }; f".into(), "nest deeper"),
        ("while :; do while :; do while :; do :; done; done; done".into(), "loops too long"),
        ("( ".repeat(200) + "a" + &" )".repeat(200), "nest deeper"),
        (format!("run $(({}1))", "(".repeat(40)), "shell script"),
        ("run \"open".into(), "cannot be read as a shell script"),
        ("run 1 \\ \n --two".into(), "line 2: --two starts a command of its own"),
    ] {
        let error = runs(&script).unwrap_err().to_string();
        assert!(error.contains(expected), "{script}: {error}");
    }
}
