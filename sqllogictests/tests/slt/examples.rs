//! Every example in the README and the docs runs.
//!
//! The `sql` blocks of a page run in order, on the tables of `docs/sample.sql`. A table in a `text`
//! block directly below one is its expected result.

use std::path::{Path, PathBuf};

use datafusion::arrow::util::pretty::pretty_format_batches;
use datafusion::error::Result;
use datafusion::prelude::SessionContext;
use datafusion_horizon::{HorizonExt, HorizonOptions, parse_sql, plan_statement};

fn root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap()
}

fn read(path: impl AsRef<Path>) -> String {
    std::fs::read_to_string(root().join(path)).unwrap()
}

fn entries(folder: &str) -> impl Iterator<Item = PathBuf> {
    root()
        .join(folder)
        .read_dir()
        .unwrap()
        .map(|entry| entry.unwrap().path())
}

fn pages() -> Vec<PathBuf> {
    let is_page = |path: &PathBuf| path.extension().is_some_and(|extension| extension == "md");
    entries("").chain(entries("docs")).filter(is_page).collect()
}

/// Each SQL block of a page, and its expected result if it shows one.
fn examples(page: &str) -> impl Iterator<Item = (&str, Option<&str>)> {
    page.split("```sql\n").skip(1).map(|block| {
        let (sql, rest) = block.split_once("```").unwrap();
        let shown = rest
            .trim_start()
            .strip_prefix("```text\n")
            .and_then(|text| text.split("```").next());
        (
            sql,
            shown
                .filter(|text| text.starts_with("+-"))
                .map(str::trim_end),
        )
    })
}

/// Runs a script, and gives the last statement's result.
async fn run(ctx: &SessionContext, script: &str) -> Result<String> {
    let mut result = vec![];
    for statement in parse_sql(&ctx.state(), script)? {
        let plan = plan_statement(&ctx.state(), statement).await?;
        result = ctx.execute_logical_plan(plan).await?.collect().await?;
    }
    Ok(pretty_format_batches(&result)?.to_string())
}

#[tokio::test]
async fn sql_examples_give_the_results_shown() {
    // Examples name files by relative paths. No other test here does.
    let folder = tempfile::tempdir().unwrap();
    std::env::set_current_dir(folder.path()).unwrap();
    let setup = read("docs/sample.sql")
        + "COPY trades TO 'trades.parquet'; COPY quotes TO 'quotes.parquet'";

    let mut failures = vec![];
    let mut checked = 0;
    for page in pages() {
        let ctx = SessionContext::new().enable_url_table().with_horizon();
        run(&ctx, &setup).await.unwrap();
        for (sql, shown) in examples(&read(&page)) {
            checked += 1;
            match run(&ctx, sql).await {
                Ok(result) if shown.is_none_or(|shown| shown == result) => {}
                Ok(result) => failures.push(format!("{}:\n{sql}gives\n{result}", page.display())),
                Err(error) => failures.push(format!("{}:\n{sql}fails: {error}", page.display())),
            }
        }
    }
    std::env::set_current_dir(root()).unwrap();
    assert!(
        checked > 0 && failures.is_empty(),
        "{}",
        failures.join("\n\n")
    );
}

#[test]
fn every_page_with_rust_examples_is_a_doctest() {
    let crates = entries("crates").chain([root().join("sqllogictests")]);
    let sources: String = crates
        .filter_map(|path| std::fs::read_to_string(path.join("src/lib.rs")).ok())
        .collect();
    for page in pages()
        .into_iter()
        .filter(|page| read(page).contains("```rust"))
    {
        let included = format!("/{}\")", page.file_name().unwrap().display());
        assert!(
            sources.contains(&included),
            "no lib.rs includes {} as a doctest",
            page.display()
        );
    }
}

#[test]
fn the_reference_lists_every_setting_with_its_default() {
    use datafusion::common::config::ExtensionOptions;

    let reference = read("docs/sql.md");
    for setting in HorizonOptions::default().entries() {
        let row = format!(
            "| `{}` | {} |",
            setting.key,
            setting.value.unwrap_or_default()
        );
        assert!(reference.contains(&row), "docs/sql.md lacks the row {row}");
    }
}
