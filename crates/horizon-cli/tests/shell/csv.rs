//! CSV as people export it.

use crate::{Folder, assert_mentions};

const CLEAN: &str = "\
ts,symbol,price,size
2025-03-14T09:30:00.123456789,NA,1187.25,1200
2025-03-14T09:30:01,0700,41.5,300
2025-03-24T15:30:02,IBM,,25000
";

const SELECT: &str = "SELECT ts, symbol, price, size FROM t";

fn arguments<'a>(options: &[&'a str], sql: &'a str) -> Vec<&'a str> {
    let options = options.iter().flat_map(|option| ["--csv", option]);
    (["--table", "t=t.csv", "--format", "csv", "-c", sql]
        .into_iter()
        .chain(options))
    .collect()
}

#[track_caller]
fn read(content: &str, options: &[&str], sql: &str) -> String {
    Folder::with("t.csv", content).run(&arguments(options, sql))
}

#[track_caller]
fn refusal(content: impl AsRef<[u8]>, sql: &str) -> String {
    Folder::with("t.csv", content).fail(&arguments(&[], sql))
}

#[test]
fn exports_give_the_clean_result() {
    let (header, rows) = CLEAN.split_once('\n').unwrap();
    let semicolons = CLEAN.replace(',', ";");
    let everything = format!(
        "\u{feff}Trades, March\n\nTS;Symbol;Price ;SIZE\n\n{}",
        rows.replace(',', ";")
    );
    for export in [
        CLEAN.to_owned(),
        everything.replace('\n', "\r\n") + ";;;\r\n",
        CLEAN.replace(',', "\t"),
        CLEAN.replace(',', " | "),
        CLEAN.replace('\n', "\r"),
        CLEAN.replace('\n', ",\n"),
        CLEAN.replace(",1200", ",\"1,200\"").replace(",,", ",N/A,"),
        format!("\u{feff}{}", CLEAN.trim_end()),
        format!("sep=;\n{semicolons}"),
        format!("Blotter,,,\nExported,2025-03-25,,\n,,,\n{CLEAN}"),
        format!("{header}\n  \n{rows}\n\n"),
        semicolons
            .replace("1187.25", "1.187,25")
            .replace("41.5", "41,5")
            .replace("1200", "1.200"),
        CLEAN
            .replace("2025-03-14T", "14/03/2025 ")
            .replace("2025-03-24T", "24/03/2025 "),
        CLEAN
            .replace("2025-03-14T", "3/14/2025 ")
            .replace("2025-03-24T15:30:02", "3/24/2025 3:30:02 PM"),
        CLEAN
            .replace("2025-03-14T", "20250314-")
            .replace("2025-03-24T", "20250324-"),
    ] {
        assert_eq!(read(&export, &[], SELECT), CLEAN, "{export}");
    }
}

#[test]
fn columns_get_their_types() {
    let file = "a,b,c,d,e,f,g,h,i\n\
        2025-03-04 09:30:00+01:00,2025-03-04,09:30:00.5,TRUE,007,12345678901234567890,NAN,1741098600123456789,1e3\n";
    let expected = "column_name,data_type,is_nullable\n\
        a,\"Timestamp(ns, \"\"UTC\"\")\",YES\nb,Date32,YES\nc,Time64(ns),YES\nd,Boolean,YES\n\
        e,Utf8,YES\nf,Utf8,YES\ng,Utf8,YES\nh,Int64,YES\ni,Float64,YES\n";
    assert_eq!(read(file, &[], "DESCRIBE t"), expected);
    assert_eq!(
        read(file, &[], "SELECT a FROM t"),
        "a\n2025-03-04T08:30:00Z\n"
    );
}

#[test]
fn a_file_without_a_header_or_rows_loses_nothing() {
    let all = "SELECT * FROM t";
    assert_eq!(
        read("\u{feff}1,a\n2,b\n", &[], all),
        "column_1,column_2\n1,a\n2,b\n"
    );
    assert_eq!(read("a,b\n", &[], all), "a,b\n");
    assert_eq!(read("a,b\nx,\ny,z\n", &[], all), "a,b\nx,\ny,z\n");
    assert_eq!(read(",b\n0,x\n1,y\n", &[], all), "column_1,b\n0,x\n1,y\n");
    assert_eq!(read("t,T\n1,2\n", &[], all), "t,T\n1,2\n");
    assert_eq!(
        read("ts\n2025-03-04 09:30:00\n", &[], all),
        "ts\n2025-03-04T09:30:00\n"
    );
    assert_eq!(
        read("a,2025\nx,2\n", &["has_header=true"], all),
        "a,2025\nx,2\n"
    );
}

#[test]
fn what_is_ambiguous_names_the_option_that_settles_it() {
    for (file, cause, option, expected) in [
        (
            "x\n03/04/2025 09:30\n",
            "03/04/2025",
            "t.timestamp_format=%d/%m/%Y",
            "2025-04-03T09:30:00",
        ),
        (
            "x\n03/04/2025 09:30:01.5\n",
            "03/04/2025",
            "timestamp_format=%m/%d/%Y %H:%M:%S.%f",
            "2025-03-04T09:30:01.500",
        ),
        ("x;y\n1,200;a\n", "1,200", "decimal=,", "1.2"),
        (
            "x\n1.5\n2.5\nca. 3\n",
            "ca. 3",
            "types=x:text",
            "1.5\n2.5\nca. 3",
        ),
        ("a,b\nx,y\n1.5,1\n2.5,1\n", "'x'", "skip_rows=1", "1.5\n2.5"),
    ] {
        let name = option.trim_start_matches("t.").split('=').next().unwrap();
        assert_mentions(&refusal(file, "SELECT x FROM t"), &[cause, name]);
        assert_eq!(
            read(file, &[option], "SELECT x FROM t"),
            format!("x\n{expected}\n")
        );
    }
    assert_eq!(
        read("x^y\n1^2\n", &["delimiter=^"], "SELECT y FROM t"),
        "y\n2\n"
    );

    let external = "CREATE EXTERNAL TABLE t STORED AS CSV LOCATION 't.csv' \
                    OPTIONS (timestamp_format '%d/%m/%Y'); SELECT * FROM t";
    let folder = Folder::with("t.csv", "X;code\n03/04/2025;0700\n");
    assert_eq!(folder.csv(external), "x,code\n2025-04-03,0700\n");
}

#[test]
fn a_broken_file_is_refused_with_the_cause() {
    for short_row in ["a,b\n1,2\n3\n4,5\n", "a,b\n1,2\n  \n3\n4,5\n"] {
        assert_mentions(
            &refusal(short_row, "SELECT * FROM t"),
            &["number of fields", "delimiter"],
        );
    }
    assert_mentions(
        &refusal(b"a,b\n1,caf\xe9\n", "SELECT * FROM t"),
        &["line 2 is not UTF-8"],
    );
    let zones = "a\n2025-03-04 09:30:00\n2025-03-04 09:30:00Z\n";
    assert_mentions(&refusal(zones, "SELECT * FROM t"), &["without a time zone"]);
}

#[test]
fn lines_of_spaces_are_skipped_anywhere_but_within_quotes() {
    let rows = " 1,x\n   \t   \r\n".repeat(50_000);
    let file = format!("a,b\n{}{rows}2,\"y\n  \nz\"\n  ", "1,x\n".repeat(300_000));
    let found = read(&file, &[], "SELECT sum(a) s, max(b) b FROM t");
    assert_eq!(found, "s,b\n350002,\"y\n  \nz\"\n");

    let inches = "a,b\n1,5\" disk\n  \n2,\"y\"\"\n  \nz\"\n3,6\" disk\n";
    let lengths = read(inches, &[], "SELECT length(b) n FROM t");
    assert_eq!(lengths, "n\n7\n7\n7\n");
}

#[test]
fn a_late_value_is_kept_or_refused() {
    let early = format!(
        "ts,code,size\n{}",
        "2025-03-04 09:30:00,9984,100\n".repeat(50_000)
    );
    let file = early + "2025-03-04 09:30:00.000000001,0700,0.5\n";
    let latest = read(&file, &[], "SELECT max(ts) ts FROM t");
    assert_eq!(latest, "ts\n2025-03-04T09:30:00.000000001\n");
    assert_mentions(
        &refusal(&file, "SELECT min(code) FROM t"),
        &["'0700'", "types to code:text"],
    );
    assert_mentions(
        &refusal(&file, "SELECT min(size) FROM t"),
        &["'0.5'", "types to size:float"],
    );
    let kept = read(
        &file,
        &["types=code:text,size:float"],
        "SELECT min(code) c, min(size) s FROM t",
    );
    assert_eq!(kept, "c,s\n0700,0.5\n");
}

#[test]
fn files_split_anywhere_and_differ_in_layout() {
    let rows = |line: fn(usize) -> String| (1..=100).map(line).collect::<String>();
    let title = "A title that is longer than some pieces\r\n".repeat(20);
    let folder = Folder::with(
        "d/a.csv",
        title + "x,y\r\n" + &rows(|x| format!("{x},a\r\n")),
    );
    folder.write(
        "d/b.csv",
        "Y;X\n".to_owned() + &rows(|x| format!("\"b\nb\";{x}\n")),
    );
    let sql = "SET datafusion.optimizer.repartition_file_min_size = 1;
               SELECT count(y) n, sum(x) s FROM 'd/'";
    for threads in ["1", "2", "16"] {
        let out = folder.run(&["--threads", threads, "--format", "csv", "-c", sql]);
        assert_eq!(out, "n,s\n200,10100\n");
    }
    folder.write("d/c.csv", "x,z\n1,a\n");
    assert_mentions(
        &folder.fail(&["-c", sql]),
        &["c.csv", "lacks the first file's column 'y'"],
    );
}
