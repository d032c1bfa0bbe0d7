"""The one check that two engines gave the same answer."""

import numpy as np
import pyarrow as pa

#: Engines add floats in different orders. This is relative to a column's largest value.
TOLERANCE = 1e-9


def canonical(answer: pa.Table) -> pa.Table:
    """Strings and doubles, in sorted rows, with the columns named by position."""
    columns = {}
    for index, column in enumerate(answer.columns):
        numeric = not (_is_text(column.type) or pa.types.is_dictionary(column.type))
        if pa.types.is_dictionary(column.type):
            column = column.cast(column.type.value_type)
        kind = pa.float64() if numeric else pa.string()
        columns[str(index)] = column.cast(kind, safe=False)
    return pa.table(columns).sort_by([(name, "ascending") for name in columns])


def difference(expected: pa.Table, actual: pa.Table) -> str | None:
    """Where two canonical answers differ, if they do."""
    if expected.shape != actual.shape:
        return f"{actual.shape} rows and columns, not {expected.shape}"
    for want, got in zip(expected.columns, actual.columns, strict=True):
        a, b = want.to_numpy(), got.to_numpy()
        if want.type == got.type == pa.float64():
            values = np.nan_to_num(a)
            # Counts and checksums must be exact, unless they are too large to be.
            largest = np.abs(values).max(initial=0)
            exact = largest < 2**53 and (values % 1 == 0).all()
            slack = 0 if exact else TOLERANCE * largest
            same = np.isclose(a, b, rtol=0, atol=slack, equal_nan=True)
        else:
            same = a == b
        same &= want.is_null().to_numpy() == got.is_null().to_numpy()
        if not same.all():
            row = int(same.argmin())
            return f"row {row} is {_row(actual, row)}, not {_row(expected, row)}"
    return None


def _is_text(kind: pa.DataType) -> bool:
    return kind in (pa.string(), pa.large_string(), pa.string_view())


def _row(table: pa.Table, row: int) -> list[object]:
    return [column[row].as_py() for column in table.columns]
