"""The shell and the package, driven through a pseudo-terminal."""

import sys

import pexpect
import pytest

ENDLESS = "SELECT max(value % 7) FROM generate_series(1, 1000000000000000)"
PROMPT = "horizon> "


@pytest.fixture
def spawn(environment, tmp_path):
    children = []

    def spawn(command):
        options = {"env": environment, "cwd": tmp_path, "dimensions": (50, 80), "timeout": 30}
        children.append(pexpect.spawn(command[0], command[1:], encoding="utf-8", **options))
        return children[-1]

    yield spawn
    for child in children:
        child.close(force=True)


def enter(child, keys, *expected):
    child.expect_exact(PROMPT)
    child.send(keys)
    for text in expected:
        child.expect_exact(text)


def leave(child):
    enter(child, "\x04")
    child.expect(pexpect.EOF)
    assert child.wait() == 0


def test_statements_span_lines_and_errors_keep_the_prompt(spawn, shell):
    child = spawn(shell)
    enter(child, "SELECT 'a;\rb' AS s,\r6 * 7 AS n\r;\r", r"│ a;\nb │ 42 │", "1 row in")
    enter(child, "SELECT nothing;\r", "error: No field named nothing", "^^^^^^^")
    enter(child, ".format csv\r", "\n")
    enter(child, "SELECT 1 + 1 AS a, 2 + 2 AS b;\r", "2,4")
    leave(child)


def test_history_outlives_the_process(spawn, shell):
    child = spawn(shell)
    enter(child, "SELECT 1000 +\r234;\r", "1234")
    leave(child)
    child = spawn(shell)
    enter(child, "\x1b[A\r", "1234")
    leave(child)


def test_tab_completes_keywords_names_and_paths(spawn, shell, tmp_path):
    (tmp_path / "executions.csv").write_text("quantity\n777\n")
    child = spawn([*shell, "--table", "blotter=executions.csv"])
    enter(child, "SELE\t quantit\t + 1 FROM blo\t;\r", "778")
    enter(child, "SELECT quantity + 2 FROM 'exec\t';\r", "779")
    leave(child)


def test_a_terminal_gets_a_trimmed_table(spawn, shell):
    wide = ", ".join(f"value AS column_number_{n}" for n in range(10))
    child = spawn([*shell, "-c", f"SELECT {wide} FROM generate_series(1, 100000)"])
    lines = child.read().splitlines()
    assert lines[-1] == "40 of 100,000 rows and 4 of 10 columns shown"
    assert "100000" in lines[-3]
    assert len(lines) == 46
    assert max(map(len, lines)) <= 80


def test_ctrl_c_stops_a_query_that_shows_progress_and_keeps_the_prompt(spawn, shell):
    child = spawn(shell)
    for _ in range(2):
        enter(child, f"{ENDLESS};\r", "█", "rows read")
        child.sendintr()
        child.expect_exact("interrupted")
    enter(child, "SELECT half typed", "typed")
    child.sendintr()
    child.expect_exact("\n")
    enter(child, "SELECT 6 * 7;\r", "42")
    leave(child)


def test_an_interrupted_copy_leaves_nothing(spawn, shell, tmp_path):
    (tmp_path / "out.csv").write_text("precious")
    copy = "COPY (SELECT * FROM generate_series(1, 1000000000000000)) TO 'out.csv'"
    child = spawn([*shell, "-c", copy])
    child.expect_exact("█")
    child.sendintr()
    child.expect(pexpect.EOF)
    assert child.wait() == 130
    assert [path.name for path in tmp_path.iterdir()] == ["out.csv"]
    assert (tmp_path / "out.csv").read_text() == "precious"


def test_python_shows_progress_and_raises_keyboard_interrupt(spawn):
    program = f"""
import datafusion_horizon as hz
session = hz.Session()
try:
    session.sql({ENDLESS!r}).to_arrow()
except KeyboardInterrupt:
    print("then", session.sql("SELECT 6 * 7 AS n").to_arrow()["n"][0])
"""
    child = spawn([sys.executable, "-c", program])
    child.expect_exact("█")
    child.sendintr()
    child.expect_exact("then 42")
