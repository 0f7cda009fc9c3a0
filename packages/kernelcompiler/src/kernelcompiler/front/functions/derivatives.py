"""The intrinsics of derivatives."""

import kernelinterface as ki

from ...library import primitives
from ..derivatives import regions, rules, variables
from . import implements

implements(ki.pull_back)(regions.pull_back)
implements(ki.push_forward)(regions.push_forward)
implements(ki.detach)(lambda cx, value: variables.detached(cx, cx.levels, value))
implements(ki.call_with_rule)(rules.call_with_rule)
implements(primitives.with_rules)(rules.with_rules)
implements(primitives.with_tangent)(rules.with_tangent)
