//! Paths, folders, globs, formats and compression.

use crate::{Folder, assert_mentions};

#[test]
fn joins_every_format_and_compression() {
    let folder = Folder::with("trades.csv", "ts,symbol\n2025-03-04 09:30:01,A\n");
    folder.write(
        "quotes.csv",
        "ts,symbol,bid\n2025-03-04 09:30:00.000000001,A,1.5\n2025-03-04 09:30:01.000000001,A,2.5\n",
    );
    let compressed = |name, format, how| {
        format!("'{name}' STORED AS {format} OPTIONS ('format.compression' '{how}')")
    };
    for target in [
        "'q.parquet'".to_owned(),
        "'q.arrow'".to_owned(),
        "'q.jsonl' STORED AS JSON".to_owned(),
        "'q.bin' STORED AS PARQUET".to_owned(),
        compressed("q.csv.gz", "CSV", "gzip"),
        compressed("q.CSV.bz2", "CSV", "bzip2"),
        compressed("q.csv.xz", "CSV", "xz"),
        compressed("q.ndjson.zst", "JSON", "zstd"),
    ] {
        let name = target.split('\'').nth(1).unwrap();
        let result = folder.csv(&format!(
            "COPY (SELECT * FROM 'quotes.csv') TO {target};
             SELECT q.bid FROM 'trades.csv' t HORIZON JOIN '{name}' q ON (symbol) LIST (0, 1ns) AS h
             ORDER BY h.offset"
        ));
        assert_eq!(result, "bid\n1.5\n2.5\n", "{name}");
    }
}

#[test]
fn folders_and_globs_take_what_a_shell_would() {
    let folder = Folder::new();
    for (name, x) in [
        ("d/a.csv", 1),
        ("d/b.csv", 2),
        ("d/sub/c.csv", 4),
        ("d/.hidden/e.csv", 8),
        ("d/._a.csv", 16),
        ("odd [1]/a b%20.csv", 32),
        ("odd [1]/sub/é#.csv", 64),
    ] {
        folder.write(name, format!("x\n{x}\n"));
    }
    folder.write("d/_SUCCESS", "");
    folder.write("d/README.md", "notes");
    for (path, sum) in [
        ("d", 7),
        ("d/", 7),
        ("d/*.csv", 3),
        ("d/*/c.csv", 4),
        ("d/*/*.csv", 4),
        ("d/s*", 4),
        ("d/**/*.csv", 7),
        ("./d/../d/a.csv", 1),
        ("odd [1]", 96),
        ("odd [1]/a b%20.csv", 32),
    ] {
        let table = format!("T={path}");
        let out = folder.run(&[
            "--table",
            &table,
            "--format",
            "csv",
            "-c",
            "SELECT sum(x) s FROM T",
        ]);
        assert_eq!(out, format!("s\n{sum}\n"), "{path}");
    }
}

#[test]
fn what_cannot_be_opened_says_why() {
    let folder = Folder::with("mixed/a.csv", "x\n1\n");
    folder.write("mixed/b.parquet", "not really a Parquet file");
    folder.write("empty.csv", "");
    for (path, cause) in [
        (
            "absent.csv",
            "no Parquet, CSV, JSON Lines or Arrow file is found at 'absent.csv'",
        ),
        ("mixed/", "holds both .csv and .parquet files"),
        (
            "mixed/b.parquet",
            "cannot read 'mixed/b.parquet' as parquet",
        ),
        ("empty.csv", "is empty"),
        (
            "ftp://localhost/a.csv",
            "give a local path or an s3:// address",
        ),
    ] {
        let error = folder.fail(&["-c", &format!("SELECT * FROM '{path}'")]);
        assert_mentions(&error, &[cause]);
    }
}

#[test]
fn a_late_fraction_in_json_is_kept() {
    let folder = Folder::with("t.jsonl", "{\"x\":1}\n".repeat(20_000) + "{\"x\":0.5}\n");
    assert_eq!(folder.csv("SELECT sum(x) s FROM 't.jsonl'"), "s\n20000.5\n");
}
