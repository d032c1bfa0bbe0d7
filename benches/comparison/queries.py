"""What each workload asks, apart from any engine's way of asking it."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from .datasets import DEPTH_COLUMNS

WIDE_COLUMNS = ("best_bid", "best_ask", *DEPTH_COLUMNS)


@dataclass(frozen=True)
class Markout:
    """`fx_trades` against each of `rights`, at each offset."""

    offsets_ms: range = range(0, 30_001, 5_000)
    keys: tuple[str, ...] = ("symbol",)
    rights: tuple[str, ...] = ("market_data",)
    #: Markouts by group, sums of twenty right columns by group, or every pair.
    output: Literal["markouts", "wide", "rows"] = "markouts"

    @property
    def horizon_unit_ms(self) -> int:
        """Horizons are reported in seconds, unless that would merge some."""
        return 1 if self.offsets_ms.step % 1000 else 1000

    @property
    def left_columns(self) -> tuple[str, ...]:
        """The trade's columns that lead the result."""
        if self.output == "rows":
            return ("symbol", "price")
        return (*(self.keys or ("symbol",)), "side")

    @property
    def right_columns(self) -> tuple[str, ...]:
        return WIDE_COLUMNS if self.output == "wide" else WIDE_COLUMNS[:2]

    @property
    def aliases(self) -> dict[str, str]:
        """The right tables by the aliases that `select_list` gives them."""
        return {f"m{index or ''}": table for index, table in enumerate(self.rights)}

    def select_list(self, horizon: str) -> str:
        """The select list in standard SQL, with the trades as `t`."""
        items = [*(f"t.{name}" for name in self.left_columns), f"{horizon} AS horizon"]
        if self.output != "rows":
            items.append("count(*) AS n")
        for m in self.aliases:
            if self.output == "markouts":
                mid = f"({m}.best_bid + {m}.best_ask) / 2"
                for function, weight, name in (
                    ("avg", "/ t.price * 10000", "avg_markout_bps"),
                    ("sum", "* t.quantity", "total_pnl"),
                ):
                    items.append(
                        f"{function}(CASE t.side"
                        f" WHEN 'buy' THEN ({mid} - t.price) {weight}"
                        f" WHEN 'sell' THEN (t.price - {mid}) {weight}"
                        f" END) AS {name}{m[1:]}"
                    )
            else:
                function = "sum" if self.output == "wide" else ""
                items += [f"{function}({m}.{name})" for name in self.right_columns]
        return ", ".join(items)

    def horizon_join_sql(self, trades: str, rights: dict[str, str]) -> str:
        """The query in QuestDB's syntax, which is also ours."""
        on = f" ON ({', '.join(self.keys)})" if self.keys else ""
        joins = " ".join(f"HORIZON JOIN {rights[m]} {m}{on}" for m in rights)
        first, last = self.offsets_ms[0], self.offsets_ms[-1]
        select = self.select_list(f"h.offset / {self.horizon_unit_ms * 1_000_000}")
        return (
            f"SELECT {select} FROM {trades} t {joins}"
            f" RANGE FROM {first}T TO {last}T STEP {self.offsets_ms.step}T AS h"
        )


@dataclass(frozen=True)
class Asof:
    """One quote for each trade, summed so that no engine pays for output."""

    #: Stands between the trade's time and the quote's.
    comparison: Literal[">=", ">", "<="] = ">="
    tolerance_ms: int | None = None

    def select_list(self, bid: str = "m.best_bid") -> str:
        return f"count({bid}) AS matched, sum({bid} + t.price) AS total"


@dataclass(frozen=True)
class Window:
    """The sum of one column computed over each symbol of `ticks`, in time order."""

    column: Literal["mean", "range", "change", "spread"]
    time: str = "ts"
    price: str = "price"

    def sql(self) -> str:
        price = self.price
        value, frame = {
            "mean": (f"avg({price}) OVER w", "ROWS 99 PRECEDING"),
            "range": (f"sum({price}) OVER w", "RANGE INTERVAL '60 seconds' PRECEDING"),
            "change": (f"abs({price} - lag({price}) OVER w)", ""),
            "spread": (
                f"stddev({price}) OVER w + max({price}) OVER w",
                "ROWS 999 PRECEDING",
            ),
        }[self.column]
        return (
            f"SELECT sum(value) AS total FROM (SELECT {value} AS value FROM ticks"
            f" WINDOW w AS (PARTITION BY symbol ORDER BY {self.time} {frame}))"
        )


@dataclass(frozen=True)
class Study:
    """A folder that holds the same study as `horizon.sql` and as `duckdb.sql`."""

    folder: Path

    def sql(self, engine: str) -> str:
        return (self.folder / f"{engine}.sql").read_text()


Query = Markout | Asof | Window | Study
