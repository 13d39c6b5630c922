"""Fill in a page's template. Every value is escaped, unless the template says otherwise."""

from jinja2 import Environment, PackageLoader, StrictUndefined
from plotly.offline import get_plotlyjs

from apportion.escapes import escaped


def _without_controls(value: object) -> object:
    """A page may be printed to a terminal. Markup is left alone: it is ours, or its parts have been through here."""
    return escaped(value) if type(value) is str else value


_TEMPLATES = Environment(
    loader=PackageLoader("apportion.report"),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    keep_trailing_newline=True,
    finalize=_without_controls,
)
_TEMPLATES.policies["json.dumps_kwargs"] = {"separators": (",", ":")}


def render_page(template: str, **values: object) -> str:
    return _TEMPLATES.get_template(template).render(plotly_script=_plotly_script(), **values)


def _plotly_script() -> str:
    """Two of its strings hold a control character. Spelled out it means the same, and survives being printed."""
    return escaped(get_plotlyjs())
