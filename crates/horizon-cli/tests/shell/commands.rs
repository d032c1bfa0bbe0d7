//! Options, scripts, formats and errors.

use std::io::{BufRead, BufReader};

use crate::{Folder, assert_mentions, text};

#[test]
fn runs_commands_and_files_in_order_and_prints_only_rows() {
    let folder = Folder::with(
        "fill.sql",
        "\u{feff}INSERT INTO t VALUES (1), (2);\r\n-- done;\r\n",
    );
    let create = "-- a comment first\nCREATE TABLE t (x INT)";
    let select = "SELECT sum(x) AS total FROM t";
    let out = folder.run(&[
        "--format", "csv", "-c", create, "-f", "fill.sql", "-c", select,
    ]);
    assert_eq!(out, "total\n3\n");
}

#[test]
fn splits_stdin_only_at_real_semicolons() {
    let script = "SELECT 'é;\n;' AS \"a;\"; /* ; */ SELECT\n2 AS b -- ;\n;;\nSELECT 3 AS c";
    let output = Folder::new().pipe(&["--format", "jsonl"], script);
    let expected = "{\"a;\":\"é;\\n;\"}\n{\"b\":2}\n{\"c\":3}\n";
    assert_eq!(text(&output.stdout), expected);
}

#[test]
fn prints_each_format() {
    let rows = "SELECT * FROM (VALUES (1, 'a,b', [1]), (200, NULL, [2, 3])) t(n, s, l)";
    let none = "SELECT 1 AS n WHERE false";
    let print = |format, sql| Folder::new().run(&["--format", format, "-c", sql]);
    let table = "\
┌─────┬──────┬────────┐
│   n │ s    │ l      │
├─────┼──────┼────────┤
│   1 │ a,b  │ [1]    │
│ 200 │ NULL │ [2, 3] │
└─────┴──────┴────────┘
";
    assert_eq!(print("table", rows), table);
    assert_eq!(
        print("csv", rows),
        "n,s,l\n1,\"a,b\",[1]\n200,,\"[2, 3]\"\n"
    );
    let json = r#"[{"n":1,"s":"a,b","l":[1]},{"n":200,"s":null,"l":[2,3]}]"#;
    assert_eq!(print("json", rows).trim_end(), json);
    assert_eq!(print("csv", none), "n\n");
    assert_eq!(print("json", none), "[]\n");
}

#[test]
fn an_endless_result_streams_and_ends_quietly_with_its_reader() {
    let endless = "SELECT * FROM generate_series(1, 1_000_000_000_000_000)";
    for format in ["table", "csv", "jsonl"] {
        let folder = Folder::new();
        let mut child = (folder.command(&["--format", format, "-c", endless]).spawn()).unwrap();
        let lines = BufReader::new(child.stdout.take().unwrap()).lines();
        assert_eq!(lines.take(5).count(), 5);
        let output = child.wait_with_output().unwrap();
        assert_eq!(
            (output.status.code(), text(&output.stderr)),
            (Some(0), String::new())
        );
    }
}

#[test]
fn an_error_points_into_the_script_and_ends_it() {
    let script =
        "SELECT 1 AS a;\n\nSELECT a,\n  prise FROM (SELECT 1 AS a, 2 AS price);\nSELECT 2;";
    let output = Folder::new().pipe(&["--format", "csv"], script);
    assert_eq!(
        (output.status.code(), text(&output.stdout)),
        (Some(1), "a\n1\n".into())
    );
    let place = "at line 4, column 3\n  |   prise FROM (SELECT 1 AS a, 2 AS price)\n  |   ^^^^^\n";
    assert_mentions(
        &text(&output.stderr),
        &["error: No field named prise", place],
    );

    let syntax = Folder::new().fail(&["-c", "SELECT 1,\n  2 3"]);
    assert_mentions(&syntax, &["Expected", "at line 2", "^"]);
    let hint = Folder::new().fail(&["-c", "SELECT * FROM a t HORIZON JOIN b q ON (s)"]);
    assert_mentions(&hint, &["has no offsets", "^"]);
}

#[test]
fn options_reach_the_session() {
    let folder = Folder::new();
    let show = "SELECT value FROM information_schema.df_settings WHERE name LIKE '%target_partitions' \
                OR name = 'datafusion.runtime.memory_limit' ORDER BY name";
    let arguments = [
        "--threads",
        "3",
        "--memory-limit",
        "256MB",
        "--format",
        "csv",
        "--timing",
    ];
    let output = folder.pipe(&arguments, show);
    assert_eq!(text(&output.stdout), "value\n3\n256M\n");
    assert_mentions(&text(&output.stderr), &["2 rows in ", " ms"]);
    assert!(!folder.csv(show).contains("unlimited"));

    let usage = folder.pipe(&["--memory-limit", "lots"], "");
    assert_eq!(usage.status.code(), Some(2));
    assert_mentions(&text(&usage.stderr), &["'lots' is not a size"]);
    assert_mentions(&folder.run(&["--help"]), &["Examples:", "HORIZON JOIN"]);
    assert_mentions(&folder.fail(&["-f", "absent.sql"]), &["absent.sql"]);
}

#[test]
fn the_demo_shows_a_curve_that_rises_from_the_spread() {
    let output = Folder::new().pipe(&["demo", "--quotes", "100000", "--format", "csv"], "");
    assert_mentions(&text(&output.stderr), &["HORIZON JOIN", "7 rows in"]);
    let bps = |line: &str| line.rsplit(',').next().unwrap().parse::<f64>().unwrap();
    let curve: Vec<_> = text(&output.stdout).lines().skip(1).map(bps).collect();
    assert!((curve[1] + 1.0).abs() < 0.02 && curve[5] > 0.0, "{curve:?}");
}
