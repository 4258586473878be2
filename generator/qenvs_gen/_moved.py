"""Where modules were before, since released programs name them so."""

from qenvs.support import former_paths

former_paths.keep(
    "qenvs_gen",
    modules={
        "build": "project.build",
        "checks": "analysis.checks",
        "compile": "analysis.compile",
        "diagnostics": "syntax.diagnostics",
        "document": "analysis.document",
        "limits": "syntax.limits",
        "markdown": "emit.markdown",
        "memory": "project.unwritten_package",
        "pages": "emit.pages",
        "reading": "syntax.reading",
        "render": "emit.render",
        "scaffold": "project.scaffold",
        "templating": "emit.templating",
        "validate": "syntax.validate",
        "write": "emit.write",
    },
    names={},
)
