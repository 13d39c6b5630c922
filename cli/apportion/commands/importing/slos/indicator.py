"""Find the histogram and the latency in an SLO's PromQL."""

import math
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal, NamedTuple

import promql_parser as promql

from apportion_models.errors import InputError
from apportion_models.kinds.promql import Matcher

# The parser recurses in native code, where too deep a query would end the process.
MAX_QUERY_CHARACTERS = 2000
NOT_LATENCY = "It is not a latency objective on a histogram."
_WINDOW = re.compile(r"\{\{-?\s*\.?window\s*-?\}\}", re.IGNORECASE)
_OPERATORS: tuple[tuple[promql.MatchOp, Literal["=", "!=", "=~", "!~"]], ...] = (
    (promql.MatchOp.Equal, "="),
    (promql.MatchOp.NotEqual, "!="),
    (promql.MatchOp.Re, "=~"),
    (promql.MatchOp.NotRe, "!~"),
)
_SIZES = ("bytes", "size", "tokens")


@dataclass(frozen=True)
class HistogramSeries:
    """The requests that an SLO judges."""

    histogram: str
    matchers: frozenset[Matcher]
    native: bool = False
    good_only: frozenset[Matcher] = frozenset()
    """What a request must also match to count as good, such as a status."""

    def __post_init__(self) -> None:
        if re.search(r"_(micros|microseconds|nanos|nanoseconds)(_|$)|_[un]s$", self.histogram):
            raise InputError("Its histogram is in too small a unit, as only seconds and milliseconds can be read.")

    @property
    def in_milliseconds(self) -> bool:
        return bool(re.search(r"_(ms|millis|milliseconds)(_|$)", self.histogram))


class Indicator(NamedTuple):
    series: HistogramSeries
    latency_seconds: float


class _Term(NamedTuple):
    """A selector in a query, without its le."""

    name: str
    matchers: frozenset[Matcher]
    sign: int
    bound: float = math.inf
    """It counts the requests that took this long at most."""

    @property
    def histogram(self) -> str:
        return re.sub(r"_(bucket|count)$", "", self.name)


def ratio_indicator(events: object, total: object = None, *, good: bool) -> Indicator:
    """`events` counts the `good` requests or else the bad ones, or is their share if there is no `total`."""
    terms = list(_terms(_parsed(events)))
    if not (fast := {term for term in terms if term.bound < math.inf}):
        no_edge = any(term.name.endswith("_bucket") for term in terms)
        raise InputError('Its bucket has no le="..." that gives the latency.' if no_edge else NOT_LATENCY)
    within = fast.pop()
    if within.histogram.endswith(_SIZES):
        raise InputError(NOT_LATENCY)
    if fast:
        raise InputError("It combines several buckets, and a curve has one latency.")
    if (within.sign > 0) != good:
        raise InputError("Its query counts the fast requests as the bad ones.")
    totals = [*_terms(_parsed(total))] if total is not None else []
    whole = next((t for t in (*totals, *terms) if t.histogram == within.histogram and t != within), within)
    native = not within.name.endswith("_bucket")
    series = HistogramSeries(within.histogram, whole.matchers, native, within.matchers - whole.matchers)
    return Indicator(series, within.bound / (1000 if series.in_milliseconds else 1))


def native_series(selector: object) -> HistogramSeries:
    if not isinstance(found := _parsed(selector), promql.VectorSelector):
        raise InputError("Its metric is not a plain selector.")
    term = _term(found, 1)
    return HistogramSeries(term.name, term.matchers, native=True)


def threshold_indicator(query: object, limit: float) -> tuple[Indicator, float | None]:
    """For a limit on a quantile or a mean of a histogram. The second value is the percentile, or None for the mean."""
    latency, scale = _unscaled(_parsed(query))
    percentile = None
    if isinstance(latency, promql.Call) and latency.func.name == "histogram_quantile":
        terms = list(_terms(latency.args[1]))
        if not (isinstance(latency.args[0], promql.NumberLiteral) and len(terms) == 1):
            raise InputError("Its quantile is not a plain one of one histogram.")
        percentile, (term,) = 100 * latency.args[0].val, terms
        series = HistogramSeries(term.histogram, term.matchers, native=not term.name.endswith("_bucket"))
    else:
        terms = list(_terms(latency)) if isinstance(latency, promql.BinaryExpr) and str(latency.op) == "/" else []
        if len(terms) != 2 or terms[0].name != f"{terms[1].histogram}_sum":
            raise InputError(NOT_LATENCY)
        series = HistogramSeries(terms[1].histogram, terms[1].matchers)
    if series.histogram.endswith(_SIZES):
        raise InputError(NOT_LATENCY)
    return Indicator(series, limit / scale / (1000 if series.in_milliseconds else 1)), percentile


def _parsed(query: object) -> promql.Expr:
    if not isinstance(query, str) or not query.strip():
        raise InputError("It has no PromQL query.")
    # Text that was pasted from a web page has no-break spaces, which PromQL does not take for spaces.
    query = _WINDOW.sub("5m", query.replace("\xa0", " "))
    if len(re.sub(r"\s", "", query)) > MAX_QUERY_CHARACTERS:
        raise InputError(f"Its query is longer than {MAX_QUERY_CHARACTERS:,} characters.")
    try:
        return promql.parse(query)
    except ValueError as error:
        raise InputError(f"Its query cannot be read as PromQL: {ascii(str(error))[1:-1]}.") from None


def _unscaled(expression: promql.Expr) -> tuple[promql.Expr, float]:
    """Without the constant factors that change its unit, and their product."""
    if isinstance(expression, promql.ParenExpr):
        return _unscaled(expression.expr)
    if isinstance(expression, promql.BinaryExpr) and (operator := str(expression.op)) in ("*", "/"):
        inner, factor = expression.lhs, expression.rhs
        if operator == "*" and isinstance(inner, promql.NumberLiteral):
            inner, factor = factor, inner
        if isinstance(factor, promql.NumberLiteral) and 0 < factor.val < math.inf:
            inner, scale = _unscaled(inner)
            return inner, scale * factor.val if operator == "*" else scale / factor.val
    return expression, 1


def _terms(expression: promql.Expr, sign: int = 1) -> Iterator[_Term]:
    """Each selector, and whether it is added or subtracted. Sums, rates and guards against gaps change neither."""
    match expression:
        case promql.VectorSelector():
            yield _term(expression, sign)
        case promql.MatrixSelector():
            yield _term(expression.vector_selector, sign)
        case promql.UnaryExpr():
            yield from _terms(expression.expr, -sign)
        case promql.ParenExpr() | promql.AggregateExpr() | promql.SubqueryExpr():
            yield from _terms(expression.expr, sign)
        case promql.BinaryExpr():
            yield from _terms(expression.lhs, sign)
            yield from _terms(expression.rhs, -sign if str(expression.op) == "-" else sign)
        case promql.Call() if expression.func.name == "histogram_fraction":
            yield from _fraction(expression, sign)
        case promql.Call():
            for argument in expression.args:
                yield from _terms(argument, sign)


def _fraction(call: promql.Call, sign: int) -> Iterator[_Term]:
    lower, upper = (each.val if isinstance(each, promql.NumberLiteral) else math.nan for each in call.args[:2])
    if upper == math.inf and lower > 0:  # The slow requests, which are all less the fast ones.
        upper, sign = lower, -sign
    elif not lower <= 0 < upper:
        raise InputError("Its histogram_fraction is not from 0 to a latency.")
    yield from (term._replace(bound=upper) for term in _terms(call.args[2], sign))


def _term(selector: promql.VectorSelector, sign: int) -> _Term:
    if selector.matchers.or_matchers:
        raise InputError("Its selector has an `or`, which Prometheus does not know.")
    name, bound, matchers = selector.name or "", math.inf, set()
    for found in selector.matchers.matchers:
        matcher = Matcher(found.name, found.value, next(text for op, text in _OPERATORS if op == found.op))
        if matcher.label == "__name__" and matcher.operator == "=":
            name = matcher.value
        elif matcher.label == "le":
            bound = _edge(matcher)
        else:
            matchers.add(matcher)
    if bound < math.inf and not name.endswith("_bucket"):
        raise InputError("Its le is not on a histogram's _bucket series, as with a recording rule.")
    return _Term(name, frozenset(matchers), sign, bound)


def _edge(matcher: Matcher) -> float:
    """Prometheus 3 respells le="1" as "1.0", so selectors often match both, as with 1(\\.0)? or 1|1.0."""
    spellings = [matcher.value]
    if matcher.operator == "=~":
        spellings = re.sub(r"\((\?:)?\.0\)\?", "", matcher.value.replace("\\", "")).strip("^$()").split("|")
    try:
        (edge,) = {float(spelling) for spelling in spellings}
    except ValueError:
        edge = math.nan
    if matcher.operator.startswith("!") or not edge > 0:
        raise InputError(f"Its {ascii(str(matcher))[1:-1]} is not one latency above 0.")
    return edge
