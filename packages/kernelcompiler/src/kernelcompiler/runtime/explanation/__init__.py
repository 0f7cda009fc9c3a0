"""`explain`: how a kernel was compiled and what may slow it, in the user's terms.

All that it says is a `Remark`. Passes made some as they decided, and those are stored with the code. The rest
are found when it is asked: `findings` has those for any backend, and `cpu` and `simt` add their devices'. A
`Program` chooses among these with a method `findings(survey)`.
"""

from collections.abc import Iterable

from ...passes.remarks import Remark
from ..dispatch import Program
from . import cpu, findings, simt
from .findings import Survey
from .text import render

__all__ = ["Survey", "cpu", "explain", "findings", "simt"]


def explain(program: Program, survey: Survey, title: str) -> str:
    own = getattr(program, "findings", None)
    found: Iterable[Remark] = own(survey) if own else findings.in_any(survey, program.kernel)
    return render(title, [*found, *survey.remarks])
