"""The one page behind the report and the dashboard. It holds all its scripts and styles."""

import base64
import functools
import hashlib
import html
import json
from pathlib import Path
from string import Template

from stream_bayes.support.text import printable, redact

_FOLDER = Path(__file__).with_name("web")
_VENDOR = _FOLDER / "vendor"
_LIBRARIES = ("echarts/echarts.common.min.js", "table-core/index.production.js")
_PACKAGES = {
    "preact": "preact/preact.mjs",
    "preact/hooks": "preact/hooks.mjs",
    "htm": "htm/htm.mjs",
}
_POLICY = "default-src 'none'; style-src 'unsafe-inline'; img-src data:; base-uri 'none'"


def render(title: str, data: str | None = None) -> str:
    """`data` are a report's elements. A page without them asks its server."""
    scripts, allowed = _scripts()
    return Template((_FOLDER / "page.html").read_text("utf-8")).substitute(
        title=html.escape(printable(redact(title))),
        policy=f"{_POLICY}; script-src {allowed}" + "; connect-src 'self'" * (data is None),
        style=(_FOLDER / "page.css").read_text("utf-8"),
        data=data or "",
        scripts=scripts,
    )


@functools.cache
def _scripts() -> tuple[str, str]:
    """The script elements, and the sources that a policy must allow for them.

    A browser loads no module from a file, so an import map gives each one's text as its address.
    """
    modules = {name: _VENDOR / path for name, path in _PACKAGES.items()}
    modules |= {f"#{path.stem}": path for path in sorted((_FOLDER / "modules").glob("*.js"))}
    imports = {
        name: f"data:text/javascript;base64,{base64.b64encode(path.read_bytes()).decode()}"
        for name, path in modules.items()
    }
    scripts = [
        ("importmap", json.dumps({"imports": imports})),
        *(("text/javascript", (_VENDOR / path).read_text("utf-8")) for path in _LIBRARIES),
        ("module", 'import "#main";'),
    ]
    digests = (base64.b64encode(hashlib.sha256(text.encode()).digest()) for _, text in scripts)
    return (
        "\n".join(f'<script type="{kind}">{text}</script>' for kind, text in scripts),
        " ".join(["data:", *(f"'sha256-{digest.decode()}'" for digest in digests)]),
    )
