//! `COPY` leaves its target alone unless it succeeds.

use crate::{Folder, assert_mentions};

const FAILS_HALFWAY: &str =
    "(SELECT value % 3 AS part, 1 / (value - 50000) AS x FROM generate_series(1, 100000))";

#[test]
fn a_failed_copy_changes_nothing() {
    let folder = Folder::new();
    let files = [
        "out.csv",
        "out.parquet",
        "out.json",
        "out.arrow",
        "old/a.csv",
    ];
    files.iter().for_each(|file| folder.write(file, "precious"));
    let before = folder.entries();
    for target in [
        "'out.csv'",
        "'out.parquet'",
        "'out.json'",
        "'out.arrow'",
        "'new/deep/out.csv'",
        "'old/' STORED AS CSV",
        "'new/' STORED AS PARQUET PARTITIONED BY (part)",
    ] {
        for prefix in ["", "EXPLAIN ANALYZE"] {
            let error = folder.fail(&["-c", &format!("{prefix} COPY {FAILS_HALFWAY} TO {target}")]);
            assert_mentions(&error, &["ivide by zero"]);
            assert_eq!(folder.entries(), before, "{target}");
        }
    }
    for file in files {
        assert_eq!(std::fs::read(folder.path(file)).unwrap(), b"precious");
    }
}

#[test]
fn a_copy_replaces_a_file_even_one_that_it_reads() {
    let folder = Folder::with("my 100% file.csv", "x\n1\n2\n");
    let copy = "COPY (SELECT x * 10 AS x FROM 'my 100% file.csv') TO 'my 100% file.csv'";
    assert_eq!(folder.csv(copy), "");
    assert_eq!(folder.entries(), ["my 100% file.csv"]);
    assert_eq!(
        folder.csv("SELECT * FROM 'my 100% file.csv'"),
        "x\n10\n20\n"
    );
}

#[test]
fn a_copy_adds_to_a_partitioned_folder() {
    let folder = Folder::new();
    let copy = "COPY (SELECT * FROM (VALUES ('a', 1), ('b c', 2)) t(k, x)) TO 'out' \
                STORED AS PARQUET PARTITIONED BY (k);";
    let read = "SELECT k, sum(x) AS x FROM 'out/' GROUP BY k ORDER BY k;";
    let sums = folder.csv(&[copy, read, copy, read].concat());
    assert_eq!(sums, "k,x\na,1\nb c,2\nk,x\na,2\nb c,4\n");
    let globbed = read.replace("out/", "out/*/*.parquet");
    assert_eq!(folder.csv(&globbed), "k,x\na,2\nb c,4\n");
    folder.csv("COPY (SELECT 1 AS x WHERE false) TO 'none/' STORED AS CSV");
    assert!(
        folder
            .entries()
            .iter()
            .all(|entry| !entry.contains(".horizon"))
    );
}
